"""Overlap, with the in-process sampler."""

import time

import numpy as np
import pytest

import toy_envs
from runs import LEARNS, after_each_step, begin, finish, history, take_step, train
from turncredit.envs.tasks import TaskStream
from turncredit.errors import TurncreditError
from turncredit.stages.agent import Agent
from turncredit.stages.grpo import grpo
from turncredit.training.packing import TokenPath


def turns(forest):
    return [turn for episode in forest.episodes() for turn in episode.turns]


def path(turn):
    return TokenPath(np.array(turn.path()), np.arange(turn.length - len(turn.tokens), turn.length))


@pytest.mark.parametrize("staleness", [0, 1, 3])
def test_each_turn_records_the_version_that_sampled_it_and_none_is_too_old(start, tiny_folder, staleness):
    agent, feed = start(tiny_folder, train__staleness=staleness)
    snapshots, lags, weights = [], set(), agent.learner.model.weights
    for step in range(6):
        snapshots.append(weights.snapshot())
        agent.serving.publish(step)
        forest = feed.take(step)
        for turn in turns(forest):
            lags.add(step - turn.version)
            with weights.replaced_by(snapshots[turn.version]):
                assert agent.learner.score([path(turn)]) == pytest.approx(turn.logprobs, abs=1e-4)
        agent.update(forest, step, 1e-3)
    assert max(lags) == staleness and min(lags) == 0


def test_a_turn_from_beyond_the_staleness_fails_the_step(start, tiny_folder):
    agent, feed = start(tiny_folder, train__staleness=1)
    for step in range(2):
        take_step(agent, feed, step, 1e-3)
    agent.serving.publish(2)
    forest = feed.take(2)
    turns(forest)[0].version = 0
    with pytest.raises(TurncreditError, match="step 3 was sampled from other weights"):
        agent.update(forest, 2, 1e-3)


def test_a_sampler_whose_copy_was_not_updated_fails_the_step(start, tiny_folder, monkeypatch):
    agent, feed = start(tiny_folder, train__staleness=1, precision="bf16")
    take_step(agent, feed, 0, 1e-6)
    monkeypatch.setattr(agent.learner, "working_weights", dict)
    with pytest.raises(TurncreditError, match="step 2 was sampled from other weights"):
        take_step(agent, feed, 1, 1e-6)


@pytest.mark.parametrize(("staleness", "weight"), [(0, 1), (1, 0.9)])
def test_overlap_turns_importance_correction_on(start, tiny_folder, staleness, weight):
    norms = []
    for shift in (0, -np.log(0.9)):
        agent, feed = start(tiny_folder, train__staleness=staleness)
        agent.serving.publish(0)
        forest = feed.take(0)
        for turn in turns(forest):
            turn.logprobs = [each + shift for each in turn.logprobs]
        norms.append(agent.update(forest, 0, 1e-3)["grad_norm"])
    assert norms[1] / norms[0] == pytest.approx(weight, rel=1e-3)


def test_the_next_batch_is_played_while_the_trainer_is_busy(start, tiny_folder):
    agent, feed = start(tiny_folder, train__staleness=1)
    take_step(agent, feed, 0, 1e-3)
    playing, deadline = feed._begun[1].playing, time.monotonic() + 60
    while not playing.done():  # this thread runs no event loop meanwhile
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert len(playing.result().groups) == 4


def test_one_slow_episode_does_not_stall_a_step_and_only_its_group_is_left_out(start, tiny_folder):
    first = TaskStream(toy_envs.Letters.tasks(None), 0).take(4)
    toy_envs.STUCK.clear()
    agent, feed = start(tiny_folder, train__staleness=1, env__name="toy_envs:Waiting", env__options__stuck=first[1].key)
    agent.serving.publish(0)
    forest = feed.take(0)
    assert [(group.task, len(group.episodes)) for group in forest.groups] == [(first[each], 4) for each in (0, 2, 3)]
    assert feed.metrics["dropped_groups"] == 1 and feed.metrics["waited_seconds"] < 30


def test_a_batch_that_is_slow_all_through_loses_nothing(start, tiny_folder):
    parts = start(tiny_folder, train__staleness=1, env__name="toy_envs:Waiting", env__options__seconds=1.5)
    assert [take_step(*parts, step, 1e-3)["dropped_groups"] for step in range(2)] == [0, 0]


def test_a_method_forks_scores_and_refills_under_overlap(start, tiny_folder):
    changes = {"method": "toy_envs:Counterfactual", "train__staleness": 2, "rollout__refill_rounds": 1}
    agent, feed = start(tiny_folder, **changes)
    assert all(take_step(agent, feed, step, 1e-3)["grad_norm"] > 0 for step in range(3))


def test_batches_under_way_share_the_limit_on_episodes(start, tiny_folder, monkeypatch):
    live, most, (begins, ends) = set(), [], (toy_envs.Letters.start, toy_envs.Letters.outcome)
    monkeypatch.setattr(toy_envs.Letters, "start", lambda env: live.add(env) or most.append(len(live)) or begins(env))
    monkeypatch.setattr(toy_envs.Letters, "outcome", lambda env: live.remove(env) or ends(env))
    parts = start(tiny_folder, train__staleness=2, rollout__concurrency=5)
    for step in range(3):
        take_step(*parts, step, 1e-3)
    assert max(most) == 5


def test_a_resumed_run_trains_on_each_steps_tasks_once(tiny_folder, tmp_path, monkeypatch):
    trained, update = [], Agent.update

    def recording(agent, forest, step, rate):
        trained.append((step, [group.task.key for group in forest.groups]))
        return update(agent, forest, step, rate)

    def stop(step):
        if step in (1, 3):
            raise KeyboardInterrupt

    monkeypatch.setattr(Agent, "update", recording)
    train(begin(tmp_path / "straight", tiny_folder))
    expected, run = [*trained], begin(tmp_path / "overlapped", tiny_folder, train__staleness=2)
    trained.clear()
    after_each_step(monkeypatch, stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            grpo(run)
    assert len(history(train(run))) == 6 and trained == expected


def test_it_learns_with_overlap_and_reports_the_mismatch(tiny_folder, tmp_path):
    run = begin(tmp_path, tiny_folder, **LEARNS, train__staleness=1)
    assert finish(run)["gain"]["low"] > 0.2
    mismatch, drift = (max(step.get(key, 0) for step in history(run)) for key in ("mismatch", "drift"))
    assert 0 < mismatch < 1e-4 and drift > run.config.train.max_mismatch
    assert f"mismatch up to {mismatch:.2g} and drift up to {drift:.2g}" in run.record("grpo")["note"]
