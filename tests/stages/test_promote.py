"""Counting looks, in a real SQLite registry."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import mlflow

from runs import begin, finish
from turncredit.stages.promote import _contend, promote
from turncredit.tracking import registry


def test_other_tasks_and_limits_go_on_with_the_count_and_a_retry_keeps_its_place(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    monkeypatch.chdir(tmp_path)
    first = begin(tmp_path / "first", tiny_folder, train__steps=1)
    summary = finish(first)
    changes = {"train__steps": 1, "evaluate__tasks": 30, "rollout__max_turns": 3}
    second = finish(begin(tmp_path / "second", tiny_folder, **changes))
    assert [each["gate"]["look"] for each in (summary, second)] == [1, 2]
    assert f"a gain of {second['gate']['detectable_gain']:.3f}" in second["reason"]
    first.store.delete("promote")
    assert promote(first)["summary"]["gate"] == summary["gate"]


def test_each_conclusive_challenger_of_a_champion_takes_one_place(tmp_path, monkeypatch):
    client = mlflow.MlflowClient(uri := f"sqlite:///{tmp_path}/mlflow.db", uri)
    client.create_registered_model("agent")

    def version(**tags):
        return client.create_model_version("agent", str(tmp_path), tags=tags)

    def contend(challenger, won=0, errors=0):
        outcomes = ([1.0] * won + [0.0] * (40 - won - errors) + [None] * errors, [0.0] * 40)
        pair = ({"metrics": {"n": 40, "errors": o.count(None)}, "outcomes": dict(enumerate(o))} for o in outcomes)
        config = SimpleNamespace(guards={}, mlflow=SimpleNamespace(alias="champion", approval=False))
        holder = str(registry.find_version(client, "agent", "champion").version)
        run = SimpleNamespace(tracker=SimpleNamespace(client=client), config=config, champion_version=holder)
        judged = _contend(run, challenger, *pair)
        return judged.verdict, judged.gate.look

    client.set_registered_model_alias("agent", "champion", version(verdict="better").version)
    old = [  # as earlier releases left them
        version(verdict=verdict, **{"turncredit.champion": "models:/agent/1"})
        for verdict in ("not_better", "inconclusive")
    ]
    assert contend(version(), won=20, errors=10) == ("inconclusive", 2)
    assert contend(version(), won=8) == ("not_better", 2)

    record = registry.record_look  # Two runs dawdle between counting and recording. With no lock, they would tie.
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(registry, "record_look", lambda *all: (time.sleep(0.3), record(*all)))
        assert sorted(look for _, look in pool.map(contend, [version(), version()])) == [3, 4]

    client.delete_model_version("agent", old[0].version)
    assert contend(version(), won=20) == ("better", 5)
    assert contend(version(), won=8) == ("better", 1)  # against a new champion
