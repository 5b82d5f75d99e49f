import asyncio

import pytest

import tiny
from runs import take_step
from toy_envs import Letters
from turncredit.envs import Outcome
from turncredit.episodes.files import read_forest, write_forest
from turncredit.errors import TurncreditError


@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
def test_the_sampler_and_trainer_agree_at_every_step_at_temperature_0_6(start, tiny_folder, lora):
    parts = start(tiny_folder, lora=lora, rollout__temperature=0.6)
    steps = [take_step(*parts, step, 1e-2) for step in range(3)]
    assert max(metrics["mismatch"] for metrics in steps) < 1e-4
    assert steps[0]["kl"] == 0 != steps[2]["kl"]


@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
@pytest.mark.parametrize("name", ["gemma3-mixed-windows", "qwen3-moe", "qwen3-vl", "lfm2-convolution"])
def test_other_architectures_take_steps_in_bf16(start, tmp_path, name, lora):
    parts = start(tiny.save(tmp_path, name), lora=lora, precision="bf16", train__activation_tokens=100)
    assert parts[0].learner.model.decoder.shares == (name not in tiny.UNSHARING)
    first, second = (take_step(*parts, step, 1e-2) for step in range(2))
    assert first["kl"] == 0 < second["kl"] and second["mismatch"] < 0.05


@pytest.mark.parametrize("honest_version", [True, False])
def test_a_sampler_left_on_old_weights_fails_the_step(start, tiny_folder, honest_version):
    agent, feed = start(tiny_folder, precision="bf16")
    stale = feed.take(1)
    agent.update(feed.take(0), 0, 1e-6)
    if honest_version:
        stale.fingerprint = agent.learner.fingerprint()
    else:
        for turn in (turn for episode in stale.episodes() for turn in episode.turns):
            turn.version = 1
    with pytest.raises(TurncreditError, match="step 2 was sampled from other weights"):
        agent.update(stale, 1, 1e-6)


def test_a_method_of_the_users_own_forks_scores_and_trains_from_a_stored_batch(start, tiny_folder, tmp_path):
    agent, feed = start(tiny_folder, method="toy_envs:Counterfactual", credit__options="{alternatives: 3}")
    drifts = []
    for step in range(2):
        agent.serving.publish(step)
        write_forest(feed.take(step), tmp_path / "batch")
        forest = read_forest(tmp_path / "batch")
        turn = forest.groups[0].episodes[0].turns[0]
        assert turn.evidence["own"] == pytest.approx(turn.logprobs, abs=1e-4)
        assert len(forest.groups[0].branches) == 4 * 3
        drifts.append(turn.evidence["drift"])
        sampled = sum(len(turn.tokens) for episode in forest.episodes() for turn in episode.turns)
        assert agent.update(forest, step, 1e-2)["trained_tokens"] == sampled
    assert drifts[0] == 0 != drifts[1]


def test_every_step_runs_on_one_event_loop(start, tiny_folder, monkeypatch):
    shared = asyncio.Semaphore(1)

    async def outcome(env):
        async with shared:
            await asyncio.sleep(0.001)
        return Outcome(env.score(), False)

    monkeypatch.setattr(Letters, "outcome", outcome)
    _, feed = start(tiny_folder)
    assert [episode.error for step in range(2) for episode in feed.take(step).episodes()] == [None] * 32


def test_tied_groups_are_refilled_and_left_out(start, tiny_folder, monkeypatch):
    monkeypatch.setattr(Letters, "outcome", lambda env: Outcome(env.score() * (int(env.task.key[-1]) % 2), False))
    agent, feed = start(tiny_folder, rollout__refill_rounds=20)
    forest = feed.take(0)
    useful = [group for group in forest.groups if len({episode.reward for episode in group.episodes}) > 1]
    assert len(useful) == 4 < len(forest.groups) == feed.position
    trained = sum(len(turn.tokens) for group in useful for episode in group.episodes for turn in episode.turns)
    assert agent.update(forest, 0, 1e-3)["trained_tokens"] == trained
