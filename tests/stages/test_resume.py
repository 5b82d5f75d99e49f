"""Checkpoints in the background, `resume_from` and `train.max_hours`."""

import json
import threading
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from runs import after_each_step, begin, finish, history, prepared, saved_steps, train, weights
from turncredit.errors import TurncreditError
from turncredit.stages.checkpoints import last_checkpoint
from turncredit.stages.ending import end_with_file
from turncredit.stages.grpo import grpo
from turncredit.training.checkpoint import Part


def interrupt(run, monkeypatch, after):
    def stop(step):
        if step == after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_each_step(patch, stop)
        grpo(run)
    return run


@pytest.fixture(scope="module")
def straight(tiny_folder, tmp_path_factory):
    return train(begin(tmp_path_factory.mktemp("straight"), tiny_folder))


def assert_same(run, straight):
    assert history(run) == history(straight)
    torch.testing.assert_close(weights(run.trained), weights(straight.trained), rtol=0, atol=0)


def test_training_goes_on_while_a_checkpoint_is_stored_and_does_not_change_it(
    tiny_folder, tmp_path, monkeypatch, straight
):
    run, write, later = begin(tmp_path, tiny_folder, train__checkpoint_seconds=1e-6), Part.write, threading.Event()

    def step_taken(step):
        if step == 4:
            assert saved_steps(run) == []
            later.set()
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Part, "write", lambda part, folder: later.wait(60) and write(part, folder))
        after_each_step(patch, step_taken)
        grpo(run)
    assert saved_steps(run) == [1]
    assert_same(train(run), straight)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk_is_named_and_the_run_resumes(tiny_folder, tmp_path, monkeypatch, straight):
    run = begin(tmp_path, tiny_folder)
    with monkeypatch.context() as patch, pytest.raises(TurncreditError, match="the disk is full, so grpo could not"):
        patch.setattr(Part, "write", lambda part, folder: Path("/dev/full").write_bytes(b"weights"))
        grpo(run)
    assert "the disk is full" in json.loads(run.home.read("summary.json"))["error"]
    assert_same(train(run), straight)


def test_what_a_kill_kept_from_mlflow_is_sent_once_at_the_end(tiny_folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("turncredit.stages.run.mirror", lambda *_: None)
        run = begin(tmp_path, tiny_folder)
    run.tracker.log("rollout", run.record("rollout")["metrics"])  # as far as the killed attempt came
    end_with_file(run, "advise", "advice.json", {})
    assert {each.info.status for each in run.tracker.children()} == {"FINISHED"}
    assert len(run.tracker.client.get_metric_history(run.mlflow_run_id, "rollout/reward")) == 1


def test_only_the_last_checkpoints_parts_are_kept(tiny_folder, tmp_path, monkeypatch):
    run = interrupt(begin(tmp_path, tiny_folder), monkeypatch, 2)
    litter = tmp_path / "artifacts/checkpoints/grpo/parts/killed/rank-0/step-00000003"
    litter.mkdir(parents=True)
    (litter / "weights.safetensors").write_bytes(b"cut")
    interrupt(run, monkeypatch, 4)
    assert [path.parent.name for path in tmp_path.glob("artifacts/checkpoints/**/weights.*")] == ["step-00000004"]


def test_a_manifest_that_a_superseded_pod_wrote_late_is_passed_over(tiny_folder, tmp_path, monkeypatch, straight):
    run = interrupt(begin(tmp_path, tiny_folder), monkeypatch, 2)
    late = last_checkpoint(run.store, "grpo") | {"format": 2, "parts": {"checkpoints/grpo/parts/old/rank-0/step": {}}}
    with run.store.publish("checkpoints/grpo/step-00000004-old") as folder:
        (folder / "progress.json").write_text(json.dumps(late))
    assert_same(train(run), straight)


def test_a_checkpoint_of_format_1_resumes(tiny_folder, tmp_path, monkeypatch, straight):
    run = interrupt(begin(tmp_path, tiny_folder), monkeypatch, 3)
    saved = last_checkpoint(run.store, "grpo")
    (part,) = saved.pop("parts")
    tensors = {path.name: load_file(path) for path in (tmp_path / "artifacts" / part).iterdir()}
    run.store.delete("checkpoints/grpo")
    with run.store.publish("checkpoints/grpo/step-00000003") as folder:
        for name, held in tensors.items():
            save_file(held, folder / name)
        (folder / "progress.json").write_text(json.dumps(saved | {"format": 1}))
    assert saved_steps(interrupt(run, monkeypatch, 4)) == [4]
    assert_same(train(run), straight)


def test_a_checkpoint_that_lacks_some_weights_is_refused(tiny_folder, tmp_path, monkeypatch):
    run = interrupt(begin(tmp_path, tiny_folder), monkeypatch, 2)
    (file,) = tmp_path.glob("artifacts/checkpoints/**/weights.safetensors")
    save_file({name: each.clone() for name, each in [*load_file(file).items()][1:]}, file)
    with pytest.raises(TurncreditError, match="does not hold this model's weights"):
        grpo(run)


def test_resume_from_goes_on_through_two_failed_runs_with_their_tasks_and_leaves_them_as_they_were(
    tiny_folder, tmp_path, monkeypatch, straight
):
    (tmp_path / "tasks.jsonl").write_text("\n".join(json.dumps({"key": f"task-{n}"}) for n in range(40)))
    data = {"env__data": tmp_path / "tasks.jsonl"}
    failed = interrupt(begin(tmp_path / "failed", tiny_folder, **data), monkeypatch, 3)
    (tmp_path / "tasks.jsonl").write_text("other tasks")
    begin(tmp_path / "second", tiny_folder, **data, resume_from=tmp_path / "failed")
    third = begin(tmp_path / "third", tiny_folder, **data, resume_from=tmp_path / "second", train__max_mismatch=0.1)
    taken = []
    after_each_step(monkeypatch, taken.append)
    summary = finish(third)
    assert taken == [4, 5, 6] and summary["steps"] == 6 and not third.store.has("sft")
    assert_same(third, straight)
    assert saved_steps(failed) == [3] and third.facts["resumed_from"] == str(tmp_path / "second")
    assert len(third.tracker.client.get_metric_history(third.mlflow_run_id, "grpo/reward")) == 6


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"resume_from": "missing"}, "there is no run at .*missing"),
        ({"seed": 2}, "must stay as they were.*seed was 1 and is now 2"),
        ({}, "has finished training"),
    ],
)
def test_resume_from_refuses_what_it_cannot_go_on_from(tiny_folder, tmp_path, straight, changes, error):
    with pytest.raises(TurncreditError, match=error):
        prepared(tmp_path, tiny_folder, **{"resume_from": straight.uri} | changes)


def test_max_hours_ends_training_cleanly_still_evaluates_and_can_be_gone_on_from(tiny_folder, tmp_path, straight):
    summary = finish(begin(tmp_path / "short", tiny_folder, train__max_hours=1e-9))
    assert (summary["status"], summary["steps"], summary["out_of_time"]) == ("succeeded", 1, True)
    assert summary["final"]["n"] and summary["verdict"] != "inconclusive"
    assert "until train.max_hours ran out" in (tmp_path / "short/report.html").read_text()
    assert_same(train(begin(tmp_path / "longer", tiny_folder, resume_from=tmp_path / "short")), straight)


def test_max_hours_counts_the_steps_of_earlier_attempts(tiny_folder, tmp_path, monkeypatch):
    run = interrupt(begin(tmp_path, tiny_folder, train__max_hours=1), monkeypatch, 2)
    (file,) = tmp_path.glob("artifacts/checkpoints/grpo/step-*/progress.json")
    saved = json.loads(file.read_text())
    for step in saved["history"]:
        step["seconds"] = 1300
    file.write_text(json.dumps(saved))
    assert len(history(train(run))) == 2
