"""Images through a real vLLM server, with the real SmolVLM."""

import numpy as np

from turncredit.config import load_config
from turncredit.envs.corners import Corners
from turncredit.episodes.forest import Fork
from turncredit.stages.agent import Agent
from turncredit.stages.policy import AgentPolicy


def test_vllm_samples_after_images_as_the_trainer_scores_before_and_after_new_weights():
    changes = ["sampler.name=vllm", "rollout.max_context_tokens=1024", "rollout.max_reply_tokens=48", "train.kl=0"]
    changes += ["vision.processor={size: {longest_edge: 512}}"]
    config = load_config(
        "demo-taco", [*changes, "vision.train=true", "precision=fp32", "method=grpo", "credit.options={}"]
    )
    with Agent(config.model, config, "rl") as agent:
        (group,) = agent.play(list(Corners.tasks(None))[:1], 6, 0, 1.0, demonstrate=True).groups
        cropped = next(each for each in group.episodes if len(each.turns) == 2)
        forks = [Fork(group, cropped, turn, act=False, max_tokens=6) for turn in (0, 1)]
        for version in range(2):
            agent.serving.publish(version)
            turns = [each.turns[-1] for (each,) in agent.fork(forks, 0)]
            assert [len(turn.images) for turn in turns] == [1, 2]
            gaps = np.concatenate(AgentPolicy(agent, 0).score(turns)) - np.concatenate([t.logprobs for t in turns])
            print(f"version {version}: log-probabilities differ by up to {np.abs(gaps).max():.2g}")
            assert np.abs(gaps).max() < 0.02
            for name, master in agent.learner.trainer.weights.master.items():
                master.mul_(0.5 if "connector" in name else 1)  # which only an image can show
            agent.learner.trainer.weights.refresh()
