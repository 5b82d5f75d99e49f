"""Faults that other trainers have had in silence, and that no one package's tests can rule out."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import tiny
from runs import begin, prepared, saved_steps, train, weights
from scripted import Script, call, play, rollout
from toy_envs import Notebook
from turncredit.config import RolloutConfig, load_config
from turncredit.credit.base import Channel, Credit, centre
from turncredit.credit.grpo import Grpo
from turncredit.envs import Result, Task
from turncredit.envs.driver import Driver
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Episode, Forest, Turn
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import describe
from turncredit.sampling.local import LocalSampler
from turncredit.sampling.rollout import Rollout
from turncredit.sampling.shard import Shard, shard_names
from turncredit.stages.feed import Feed
from turncredit.stages.grpo import grpo
from turncredit.stages.run import Run
from turncredit.stages.sft import sft
from turncredit.training.batch import build_batch
from turncredit.training.decoder import Decoder
from turncredit.training.loss import Objective
from turncredit.training.packing import TokenPath
from turncredit.training.trainer import Trainer
from turncredit.training.weights import Weights


def test_a_spare_row_that_is_sampled_all_the_same_does_not_stop_the_batch():
    spare = 10**6
    run = rollout(Notebook, [lambda request: [spare, *run.chat.write([], call("note", text="a"))], "42"])
    (episode,) = play(run).episodes
    assert episode.reward == 1 and spare in episode.turns[1].prompt()


def test_a_context_limit_that_falls_inside_an_image_ends_the_episode_and_cuts_no_placeholder():
    picture = tiny.picture(0)

    class Camera(Notebook):
        def call(self, call):
            return Result("", (picture,))

    looks = tiny.looks("qwen3-vl")
    chat = Chat(tiny.tokenizer("qwen3-vl"), images=looks)

    def played(limit):
        script, config = Script(chat, [call("add", a=1), "42"]), RolloutConfig(max_context_tokens=limit)
        return play(Rollout(Driver(Camera, {}, 30, 0), chat, script, config)).episodes[0]

    whole = played(8192).turns[1]
    assert whole.path().count(tiny.IMAGE) == looks.count(picture) > 2
    cut = played(whole.path().index(tiny.IMAGE) + 2)
    assert cut.end == "context_full" and [(turn.path().count(tiny.IMAGE), turn.images) for turn in cut.turns] == [
        (0, ())
    ]


@pytest.mark.parametrize("key", ["rollout.top_p", "sampler.top_p", "rollout.top_k"])
def test_a_cut_distribution_cannot_be_asked_for_in_training(key):
    with pytest.raises(TurncreditError, match=f"unknown key {key}"):
        load_config("demo", [f"{key}=1"])


def test_top_k_and_a_penalty_in_the_model_s_files_do_not_apply_and_the_ratio_is_1(start, tmp_path):
    asked = {"do_sample": True, "top_k": 1, "top_p": 0.1, "repetition_penalty": 5.0}
    (tiny.save(tmp_path) / "generation_config.json").write_text(json.dumps(asked))
    agent, feed = start(tmp_path, rollout__temperature=0.6)
    agent.serving.publish(0)
    turns = [turn for episode in feed.take(0).groups[0].episodes for turn in episode.turns]
    assert len({turn.tokens[0] for turn in turns if not turn.parent}) > 1
    for turn in turns:
        path = TokenPath(np.array(turn.path()), np.arange(turn.length - len(turn.tokens), turn.length))
        assert np.exp(np.subtract(agent.learner.score([path]), turn.logprobs)) == pytest.approx(1, abs=1e-4)


def test_two_shards_over_two_steps_have_32_seeds_that_a_retry_repeats_and_another_run_changes(
    start, tiny_folder, monkeypatch
):
    seen, generate = [], LocalSampler.generate
    monkeypatch.setattr(
        LocalSampler, "generate", lambda own, asked: seen.extend(each.seed for each in asked) or generate(own, asked)
    )

    def seeds(seed):
        agent, _ = start(tiny_folder, seed=seed, rollout__tasks=2)
        agent.chat.stop_ids = frozenset(range(tiny.VOCABULARY))  # so that no reply is cut off, and each gets a second
        seen.clear()
        for name in shard_names(2):
            feed = Feed(agent, TaskStream([Task("the only one")], 0), shard=Shard.parse(name))
            for step in range(2):
                agent.serving.publish(step)
                feed.take(step)
        return sorted(seen)

    first = seeds(1)
    assert len(first) == len(set(first)) == 32 and seeds(1) == first and not set(first) & set(seeds(2))


def test_a_scorer_that_crashes_is_counted_and_left_out_of_the_baseline():
    group = play(rollout(Notebook, ["42", "no", "crash", "42"]), samples=4)
    (channel,) = Grpo().assign(group.scored, centre)
    assert np.ravel(channel.advantages) == pytest.approx([1 / 3, -2 / 3, 1 / 3])
    assert describe(Forest([group]))["errors"] == 1


@pytest.mark.parametrize("masked", [np.nan, -np.inf])
def test_nan_at_a_masked_position_reaches_neither_a_step_s_figures_nor_the_weights(masked):
    def step(value):
        model, turn = tiny.model(), Turn(None, 0, [7, 8], [1, 2, 3, 4], [-5.0, value, -6.0, value])
        held = Weights(model, torch.float32)
        trainer = Trainer(Decoder(model), held, 100, objective=Objective(importance_cap=2), max_mismatch=9)
        credit = Credit([Episode([turn], 1.0)], [Channel("outcome", [[np.array([1.0, 0, -1, 0])]])])
        return trainer.update(build_batch([credit], "token"), 1e-3), held.fingerprint()

    assert step(masked) == step(-1.0)


def test_a_save_that_fails_at_its_manifest_leaves_the_checkpoint_before(tiny_folder, tmp_path, monkeypatch):
    run, write = begin(tmp_path / "run", tiny_folder, train__steps=3), Path.write_text
    shutil.copytree(tmp_path / "run", tmp_path / "copy")

    def failing(path, text, **options):
        if path.name == "progress.json" and len(json.loads(text)["history"]) == 2:
            write(path, text[:20])
            raise OSError("No space left on device")
        return write(path, text, **options)

    with monkeypatch.context() as patch, pytest.raises((OSError, TurncreditError), match="No space"):
        patch.setattr(Path, "write_text", failing)
        grpo(run)
    assert saved_steps(run) == [1]
    straight = train(Run.open(tmp_path / "copy"))
    torch.testing.assert_close(weights(train(run).trained), weights(straight.trained), rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_stage_that_is_configured_for_a_gpu_and_sees_none_fails_the_run_and_says_so(tiny_folder, tmp_path):
    run = prepared(tmp_path, tiny_folder, device="cuda")
    with pytest.raises(TurncreditError, match="GPU"):
        sft(run)
    summary = json.loads(run.home.read("summary.json"))
    assert (summary["status"], summary["stage"]) == ("failed", "sft") and "sees no" in summary["error"]
    assert not saved_steps(run, "sft")
