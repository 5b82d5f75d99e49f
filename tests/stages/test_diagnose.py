"""The diagnosis and the training of one turn, with a real tiny model."""

import json
from pathlib import Path

import numpy as np
import pytest

from runs import after_each_step, begin, finish, prepared, train, warmed, weights, whole_pipeline
from toy_envs import Planted
from turncredit.config import load_config
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.files import read_forest
from turncredit.errors import TurncreditError
from turncredit.kubeflow.form import for_method
from turncredit.stages.diagnose import diagnose
from turncredit.stages.feed import Feed
from turncredit.stages.run import Run

METHOD = {"method": "critical-state", "env__name": "toy_envs:Planted", "sft": "{}", "rollout__group_size": 8}


@pytest.fixture(scope="module")
def model(tiny_folder, tmp_path_factory):
    return warmed(tmp_path_factory.mktemp("planted"), tiny_folder, "toy_envs:Planted")


def test_the_pipeline_finds_the_planted_turn_shows_why_and_learns_it(model, tmp_path):
    summary = whole_pipeline(tmp_path, model, **METHOD, train__steps=12, train__kl=0.01, evaluate__temperature=1)
    assert summary["diagnosis"]["turn"] == "turn-2" and summary["gain"]["low"] > 0
    rows = {row[0]: row for row in summary["diagnosis"]["table"]}
    assert rows["turn-2"][1] == "passes, trained" and rows["turn-1"][1] == "not trainable"
    run = Run.open(tmp_path)
    assert run.record("diagnose")["metrics"]["budget_used"] < 0.6
    shown = Path(run.tracker.client.download_artifacts(run.mlflow_run_id, "diagnose.html", tmp_path)).read_text()
    assert rows["turn-2"][2] in shown and rows["turn-2"][2] in (tmp_path / "report.html").read_text()
    groups = read_forest(tmp_path / "artifacts/diagnose/episodes.jsonl.gz").groups
    assert sum(len(group.branches) for group in groups) == run.record("diagnose")["metrics"]["samples"] // 32 * 31


def test_with_no_trainable_turn_it_trains_nothing_and_says_so(model, tmp_path):
    changes = {"env__options": "{matters: false}", "credit__options": "{min_headroom: 0.3, prefixes: 8}"}
    summary = whole_pipeline(tmp_path, model, **METHOD, **changes)
    assert summary["status"] == "skipped" and summary["reason"].startswith("no turn is worth training")
    run = Run.open(tmp_path)
    assert not any(map(run.store.has, ["evaluate-baseline", "grpo", "promote"]))
    assert run.tracker.client.get_run(run.mlflow_run_id).info.status == "FINISHED"
    assert not run.tracker.client.search_registered_models()


@pytest.mark.parametrize("staleness", [0, 1])
def test_no_other_turn_carries_loss_not_even_kl(start, model, monkeypatch, staleness):
    agent, _ = start(model, **METHOD, credit__options="{turn: 2}", train__kl=0.5, train__staleness=staleness)
    agent.serving.publish(0)
    forest, batches = Feed(agent, TaskStream(Planted.tasks(None), 0)).take(0), []
    update = agent.learner.update
    monkeypatch.setattr(agent.learner, "update", lambda batch, *rest: batches.append(batch) or update(batch, *rest))
    metrics, (batch,) = agent.update(forest, 0, 1e-3), batches
    groups = [group for group in forest.groups if len(group.episodes) == 8]
    assert len(groups) >= 3 and all(len({id(each.turns[0]) for each in group.episodes}) == 1 for group in groups)
    turns = [episode.turns[1] for group in groups for episode in group.episodes]
    assert [(path.ids.tolist(), path.ids[path.targets].tolist()) for path in batch.paths] == [
        (turn.path(), turn.tokens) for turn in turns
    ]
    assert all(path.targets[-1] == len(path.ids) - 1 for path in batch.paths)
    assert metrics["trained_tokens"] == sum(len(turn.tokens) for turn in turns) and metrics["grad_norm"] > 0
    rewards = np.array([[episode.reward for episode in group.episodes] for group in groups])
    expected = np.repeat((rewards - rewards.mean(1, keepdims=True)).ravel(), [len(turn.tokens) for turn in turns])
    assert batch.advantages[0] == pytest.approx(expected) and batch.shares.sum() == pytest.approx(1)


def test_a_forced_turn_is_trained_whatever_the_diagnosis_says(model, tmp_path):
    run = begin(tmp_path / "forced", model, **METHOD, credit__options="{turn: 1, prefixes: 8}")
    assert diagnose(run)["note"] == "training turn-1, as credit.options.turn says; the diagnosis chose turn-2"
    assert finish(run)["diagnosis"]["turn"] == "turn-1"
    with pytest.raises(TurncreditError, match="is recovery, and the first batch has only turn-1, turn-2, turn-3"):
        diagnose(begin(tmp_path / "unknown", model, **METHOD, credit__options="{turn: recovery}"))


def test_an_outage_is_an_error_and_not_a_verdict(model, tmp_path, monkeypatch):
    run = begin(tmp_path, model, **METHOD)
    outcome, asked = Planted.outcome, iter(range(40))
    monkeypatch.setattr(Planted, "outcome", lambda self: outcome(self) if next(asked, None) is not None else 1 / 0)
    with pytest.raises(TurncreditError, match="episodes failed"):
        diagnose(run)
    assert json.loads((tmp_path / "summary.json").read_text())["stage"] == "diagnose"


def test_another_run_resumes_with_the_same_turn_and_ends_with_the_same_weights(model, tmp_path, monkeypatch):
    changes = METHOD | {"credit__options": "{prefixes: 8}"}
    whole, cut = (begin(tmp_path / name, model, **changes) for name in ("whole", "cut"))
    assert diagnose(whole)["table"] == diagnose(cut)["table"]
    train(whole)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        after_each_step(patch, lambda step: 1 / (3 - step))
        train(cut)
    resumed = train(prepared(tmp_path / "resumed", model, **changes, resume_from=cut.uri))
    assert all(each.equal(weights(whole.trained)[name]) for name, each in weights(resumed.trained).items())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env__name": "toy_envs:Live"}, "cannot be forked"),
        ({"rollout__group_size": 1}, "group_size must be at least 2"),
        ({"credit__options": "{continuations: 1}"}, "credit.options.continuations"),
    ],
)
def test_prepare_refuses_what_cannot_be_diagnosed(tiny_folder, tmp_path, changes, message):
    with pytest.raises(TurncreditError, match=message):
        prepared(tmp_path, tiny_folder, **METHOD | changes)


@pytest.mark.parametrize("method", ["critical-state", "toolanchor"])
def test_the_plain_pipeline_names_the_one_to_use(method):
    with pytest.raises(TurncreditError, match=f"add --pipeline {method}"):
        for_method(load_config(f"demo-{method}"), "")
