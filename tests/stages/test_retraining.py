"""Retraining, promotion and lineage, on real S3 and a real MLflow server."""

import hashlib
import json
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import mlflow
import pytest
import torch

from runs import LEARNS, begin, evaluated, finish, prepared, weights
from services import s3_client
from turncredit.cli import main
from turncredit.errors import TurncreditError
from turncredit.stages.package import package
from turncredit.stages.promote import promote
from turncredit.stages.retention import prune
from turncredit.stages.run import Run
from turncredit.tracking import registry
from turncredit.tracking.lineage import chain
from turncredit.tracking.store import open_store


@pytest.fixture
def name():
    return f"agent-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def add_tasks(s3):
    def add(file, numbers, key="task-{}"):
        rows = [{"key": key.format(number), "request": f"Write about {number}."} for number in numbers]
        open_store(s3).write(file, "\n".join(map(json.dumps, rows)).encode())

    add("tasks/week-1.jsonl", range(80))
    return add


@pytest.fixture
def weekly(s3, client, name, add_tasks):
    """The settings of a recurring run."""
    return LEARNS | {"env__data": f"{s3}/tasks/", "mlflow__model_name": name, "retrain__from_champion": "true"}


def champion(client, name):
    return client.get_model_version_by_alias(name, "champion").version


def test_retrainings_follow_the_champion_and_a_worse_one_is_not_promoted(
    s3, client, name, weekly, add_tasks, tiny_folder, capsys
):
    weekly |= {"env__name": "toy_envs:Graded", "evaluate__temperature": 1}
    first = begin(f"{s3}/runs/1", tiny_folder, **weekly | {"train__steps": 8})
    assert first.warm_start and finish(first)["promoted"]

    add_tasks("tasks/week-2.jsonl", range(80, 160))
    second = begin(f"{s3}/runs/2", tiny_folder, **weekly)
    torch.testing.assert_close(weights(second.start), weights(first.trained), rtol=0, atol=0)
    assert len([*first.tasks("training"), *first.tasks("held_out")]) == 80  # its snapshot has not moved
    assert len([*second.tasks("training"), *second.tasks("held_out")]) == 160
    assert finish(second)["promoted"] and champion(client, name) == "2"

    worse = finish(begin(f"{s3}/runs/3", tiny_folder, **weekly | {"env__options__backwards": "true"}))
    assert worse["final"]["success"] < worse["champion"]["success"]
    assert (worse["verdict"], worse["registered"], champion(client, name)) == ("not_better", f"models:/{name}/3", "2")

    capsys.readouterr()
    assert main(["lineage", f"models:/{name}@champion"]) == 0
    printed = capsys.readouterr().out
    heads = [line.split("  (")[0] for line in printed.splitlines() if not line.startswith(" ")]
    assert heads == [f"models:/{name}/2", f"from models:/{name}/1", f"from {tiny_folder}"]
    for run in (first, second):
        assert all(run.facts[key] in printed for key in ("data", "data_digest", "config_digest", "code", "store"))
        snapshot = run.store.read("prepare/training.jsonl")
        assert hashlib.sha256(snapshot).hexdigest().startswith(run.datasets["training"]["digest"])
    assert first.facts["data_digest"] != second.facts["data_digest"] and "toy_envs " in first.facts["code"]
    (used,) = client.get_run(second.mlflow_run_id).inputs.model_inputs
    assert client.get_logged_model(used.model_id).source_run_id == first.mlflow_run_id

    client.delete_model_version(name, "1")
    assert [link.get("note") for link in chain(client, f"models:/{name}/3")][2:] == [
        "deleted from the registry",
        "the base model",
    ]


def test_a_run_is_skipped_only_while_nothing_has_changed(s3, client, name, weekly, add_tasks, tiny_folder, monkeypatch):
    monkeypatch.setenv("CARELESS_PASSWORD", name)  # which must not be scrubbed out of what is read back
    weekly |= {"retrain__skip_unchanged": "true", "mlflow__alias": "'2027'"}  # nor this taken for a version
    assert finish(begin(f"{s3}/runs/1", tiny_folder, **weekly))["promoted"]
    assert prepared(f"{s3}/runs/2", tiny_folder, **weekly) is None
    summary = json.loads(open_store(s3).read("runs/2/summary.json"))
    assert summary["status"] == "skipped" and f"models:/{name}/1" in summary["reason"]
    assert prepared(f"{s3}/runs/3", tiny_folder, **weekly | {"seed": 2})
    add_tasks("tasks/week-2.jsonl", [80])
    assert prepared(f"{s3}/runs/4", tiny_folder, **weekly)
    assert prepared(f"{s3}/runs/5", tiny_folder, **weekly)  # the run before it never reached a verdict


def test_a_held_out_task_that_any_ancestor_trained_on_is_refused(s3, client, name, weekly, add_tasks, tiny_folder):
    add_tasks("tasks/twins.jsonl", range(40), key="twin-{}")
    finish(begin(f"{s3}/runs/1", tiny_folder, **weekly))
    add_tasks("other.jsonl", range(100, 140))
    other = {"env__data": f"{s3}/other.jsonl", "train__steps": 1, "rollout__temperature": 2}
    child = finish(begin(f"{s3}/runs/2", tiny_folder, **weekly | other))
    for number, model in enumerate([child["registered"], child["model"]]):
        with pytest.raises(TurncreditError, match=r"an ancestor was trained on \d+ of the held-out tasks"):
            changes = {"env__held_out": 0.9, "retrain__from_champion": "false"}
            prepared(f"{s3}/refused/{number}", model, **weekly | changes)

    add_tasks("renumbered.jsonl", range(80), key="export-{}")
    run = prepared(f"{s3}/runs/3", tiny_folder, **weekly | {"env__data": f"{s3}/renumbered.jsonl"})
    trained = [task.data for task in Run.open(f"{s3}/runs/1").tasks("training")]
    assert not any(task.data in trained for task in run.tasks("held_out"))
    assert "more are left out" in run.record("prepare")["note"]


def test_a_model_that_loses_ground_on_a_guard_set_is_not_promoted(s3, client, name, weekly, tiny_folder):
    guard = {"guards__accents__env": "toy_envs:Accents"}
    summary = finish(begin(f"{s3}/runs/1", tiny_folder, 2, **weekly | guard), 2)
    assert summary["gain"]["low"] > 0 and not summary["promoted"]
    assert "on the guard set accents" in summary["reason"] and summary["guards"]["accents"]["final"]["n"] == 40
    assert finish(begin(f"{s3}/runs/2", tiny_folder, **weekly | guard | {"guards__accents__margin": 1}))["promoted"]


@pytest.mark.parametrize("head_start", ["weak", "strong"])
def test_two_runs_that_finish_together_leave_the_better_one_in_place(
    s3, client, name, weekly, tiny_folder, monkeypatch, head_start
):
    weekly |= {"env__name": "toy_envs:Graded", "evaluate__temperature": 1}
    runs = {
        kind: evaluated(begin(f"{s3}/runs/{kind}", tiny_folder, **weekly | {"train__steps": steps}))
        for kind, steps in {"weak": 8, "strong": 25}.items()
    }
    for run in runs.values():
        package(run)  # transformers cannot load two models at once in one process
    # Both reach the alias at once, and dawdle between reading and moving it. With no lock, the later write would win.
    together, lock, move = threading.Barrier(2), registry.alias_lock, mlflow.MlflowClient.set_registered_model_alias

    def arrive(client, version):
        together.wait(60)
        time.sleep(0.3 * (version.run_id != runs[head_start].mlflow_run_id))
        return lock(client, version)

    monkeypatch.setattr(registry, "alias_lock", arrive)
    monkeypatch.setattr(mlflow.MlflowClient, "set_registered_model_alias", lambda *all: (time.sleep(1), move(*all)))
    with ThreadPoolExecutor(2) as pool:
        weak, strong = (record["summary"] for record in pool.map(promote, runs.values()))
    assert weak["champion"]["success"] < weak["final"]["success"] < strong["final"]["success"]
    assert f"models:/{name}/{champion(client, name)}" == strong["registered"]
    assert (weak["promoted"], strong["promoted"]) == (head_start == "weak", True)
    assert client.get_registered_model(name).tags == {}


def test_an_overtaken_run_cannot_displace_a_holder_that_met_other_tasks(s3, client, name, weekly, tiny_folder):
    overtaken = begin(f"{s3}/runs/1", tiny_folder, **weekly)
    assert finish(begin(f"{s3}/runs/2", tiny_folder, **weekly | {"evaluate__tasks": 30}))["promoted"]
    assert (finish(overtaken)["verdict"], champion(client, name)) == ("inconclusive", "1")


def test_an_adapter_on_a_registered_model_is_retrained_on_another_machine(
    s3, client, name, weekly, tiny_folder, tmp_path, monkeypatch
):
    hot = {"train__steps": 2, "rollout__temperature": 2}
    finish(begin(f"{s3}/runs/1", tiny_folder, **weekly))
    adapter = finish(begin(f"{s3}/runs/2", tiny_folder, **weekly | hot | {"lora": "{rank: 4}"}))
    monkeypatch.setenv("TURNCREDIT_CACHE", str(tmp_path / "elsewhere"))
    again = begin(f"{s3}/runs/3", adapter["registered"], **weekly | hot | {"retrain__from_champion": "false"})
    assert finish(again)["baseline"] == adapter["final"]


def test_old_checkpoints_are_pruned_and_registered_ones_and_models_never(s3, s3_url, client, name):
    store = open_store(s3)
    kept = ["runs/kept/artifacts/checkpoints/grpo/step-1", "runs/old/artifacts/grpo", "other/artifacts/checkpoints/a"]
    for each in [*kept, "runs/old/artifacts/checkpoints/grpo/step-1"]:
        with store.publish(each) as folder:
            (folder / "weights").write_text("weights")
    client.create_registered_model(name)
    client.create_model_version(name, store.uri(kept[0]))
    assert prune(f"{s3}/runs", 1) == []
    assert prune(f"{s3}/runs", -1) == [store.uri("runs/old/artifacts/checkpoints")]
    left = s3_client(s3_url).list_objects_v2(Bucket="tests", Prefix=s3.rpartition("/")[2])["Contents"]
    assert sorted(each["Key"].split("/", 1)[1] for each in left if each["Key"].endswith("weights")) == sorted(
        f"{each}/weights" for each in kept
    )
