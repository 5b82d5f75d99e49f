import asyncio

import pytest

import tiny
from toy_envs import Letters, settings
from turncredit.config import load_config
from turncredit.envs import Outcome
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.files import read_forest, write_forest
from turncredit.errors import TurncreditError
from turncredit.stages.agent import Agent


def start(model, **changes):
    agent = Agent(str(model), load_config("demo", settings(model, **changes)))
    return agent, agent.trainer(), TaskStream(Letters.tasks(None), 0)


def take_step(agent, trainer, tasks, step):
    return agent.update(trainer, agent.sample(trainer, tasks, step), step, 1e-2)


@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
def test_the_sampler_and_trainer_agree_at_every_step_at_temperature_0_6(tiny_folder, lora):
    parts = start(tiny_folder, lora=lora, rollout__temperature=0.6)
    steps = [take_step(*parts, step) for step in range(3)]
    assert max(metrics["mismatch"] for metrics in steps) < 1e-4
    assert steps[0]["kl"] == 0 != steps[2]["kl"]


@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
@pytest.mark.parametrize("name", ["gemma3-mixed-windows", "qwen3-moe", "qwen3-vl", "lfm2-convolution"])
def test_other_architectures_take_steps_in_bf16(tmp_path, name, lora):
    parts = start(tiny.save(tmp_path, name), lora=lora, precision="bf16", train__activation_tokens=100)
    assert parts[1].decoder.shares == (name not in tiny.UNSHARING)
    first, second = (take_step(*parts, step) for step in range(2))
    assert first["kl"] == 0 < second["kl"] and second["mismatch"] < 0.05


@pytest.mark.parametrize("honest_version", [True, False])
def test_a_sampler_left_on_old_weights_fails_the_step(tiny_folder, honest_version):
    agent, trainer, tasks = start(tiny_folder, precision="bf16")
    stale = agent.sample(trainer, tasks, 1)
    agent.update(trainer, agent.sample(trainer, tasks, 0), 0, 1e-6)
    if honest_version:
        stale.fingerprint = trainer.decoder.fingerprint()
    else:
        for turn in (turn for episode in stale.episodes() for turn in episode.turns):
            turn.version = 1
    with pytest.raises(TurncreditError, match="step 2 was sampled from other weights"):
        agent.update(trainer, stale, 1, 1e-6)


def test_a_method_of_the_users_own_forks_scores_and_trains_from_a_stored_batch(tiny_folder, tmp_path):
    agent, trainer, tasks = start(tiny_folder, method="toy_envs:Counterfactual", credit__options="{alternatives: 3}")
    drifts = []
    for step in range(2):
        write_forest(agent.sample(trainer, tasks, step), tmp_path / "batch")
        forest = read_forest(tmp_path / "batch")
        turn = forest.groups[0].episodes[0].turns[0]
        assert turn.evidence["own"] == pytest.approx(turn.logprobs, abs=1e-4)
        assert len(forest.groups[0].branches) == 4 * 3
        drifts.append(turn.evidence["drift"])
        sampled = sum(len(turn.tokens) for episode in forest.episodes() for turn in episode.turns)
        assert agent.update(trainer, forest, step, 1e-2)["trained_tokens"] == sampled
    assert drifts[0] == 0 != drifts[1]


def test_every_step_runs_on_one_event_loop(tiny_folder, monkeypatch):
    shared = asyncio.Semaphore(1)

    async def outcome(env):
        async with shared:
            await asyncio.sleep(0.001)
        return Outcome(env.score(), False)

    monkeypatch.setattr(Letters, "outcome", outcome)
    agent, trainer, tasks = start(tiny_folder)
    assert [episode.error for step in range(2) for episode in agent.sample(trainer, tasks, step).episodes()] == [
        None
    ] * 32


def test_tied_groups_are_refilled_and_left_out(tiny_folder, monkeypatch):
    monkeypatch.setattr(Letters, "outcome", lambda env: Outcome(env.score() * (int(env.task.key[-1]) % 2), False))
    agent, trainer, tasks = start(tiny_folder, rollout__refill_rounds=20)
    forest = agent.sample(trainer, tasks, 0)
    useful = [group for group in forest.groups if len({episode.reward for episode in group.episodes}) > 1]
    assert len(useful) == 4 < len(forest.groups) == tasks.position
    trained = sum(len(turn.tokens) for group in useful for episode in group.episodes for turn in episode.turns)
    assert agent.update(trainer, forest, 0, 1e-3)["trained_tokens"] == trained
