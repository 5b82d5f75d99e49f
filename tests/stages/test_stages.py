"""The stages, called as plain functions on a tiny random model, with a real MLflow store."""

import json
import shutil
from itertools import count
from pathlib import Path

import mlflow
import pytest
import torch

from playing import write_rows
from runs import LEARNS, after_each_step, begin, finish, history, prepared, saved_steps, train, weights
from turncredit.errors import TurncreditError
from turncredit.sampling.rollout import Rollout
from turncredit.seeds import derive_seed
from turncredit.stages.grpo import grpo
from turncredit.stages.run import Run
from turncredit.training import checkpoint


@pytest.mark.parametrize("changes", [{}, {"precision": "bf16"}, {"lora": "{rank: 4}"}], ids=["fp32", "bf16", "lora"])
def test_restarts_after_steps_2_and_3_change_nothing(tiny_folder, tmp_path, monkeypatch, changes):
    rows = [json.dumps({"key": f"task-{number}"}) for number in range(27)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(rows))
    changes = changes | {"env__data": tmp_path / "tasks.jsonl", "train__schedule": "linear"}
    straight = train(begin(tmp_path / "straight", tiny_folder, **changes))
    run = begin(tmp_path / "restarted", tiny_folder, **changes)
    assert len(run.tasks("training")) == 12  # so step 3 ends an epoch
    (tmp_path / "tasks.jsonl").unlink()  # the run has its own snapshot
    taken = []

    def stop(step):
        taken.append(step)
        if step in (2, 3):
            raise KeyboardInterrupt

    after_each_step(monkeypatch, stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            grpo(run)
    restarted = train(run)

    assert taken == [1, 2, 3, 4, 5, 6]
    assert history(restarted) == history(straight)
    torch.testing.assert_close(weights(run.trained), weights(straight.trained), rtol=0, atol=0)
    assert [step["learning_rate"] * 1e3 for step in history(straight)] == pytest.approx([0.5, 1, 1, 0.75, 0.5, 0.25])
    # The start is the warm start's: with LoRA, a non-zero adapter.
    assert history(restarted)[0]["kl"] == 0 != history(restarted)[3]["kl"]
    assert all(
        each.any() and not torch.equal(each, weights(run.trained)[name]) for name, each in weights(run.start).items()
    )


@pytest.mark.parametrize("files_written", [0, 1, 2])
def test_a_save_that_fails_after_any_file_leaves_the_last_whole_checkpoint(
    tiny_folder, tmp_path, monkeypatch, files_written
):
    run = begin(tmp_path / "run", tiny_folder)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    straight = train(Run.open(tmp_path / "copy"))

    write, saves = checkpoint.Part.write, count(1)

    def failing(part, folder):
        write(part, folder)
        if next(saves) == 3:
            for name in ["weights.safetensors", "optimiser.safetensors"][files_written:]:
                (folder / name).write_bytes(b"cut")
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TurncreditError, match=r"could not save.*No space"):
        patch.setattr(checkpoint.Part, "write", failing)
        grpo(run)
    assert saved_steps(run) == [2]
    assert json.loads(Path(run.uri, "summary.json").read_text())["status"] == "failed"
    assert run.tracker.client.get_run(run.mlflow_run_id).info.status == "FAILED"

    torch.testing.assert_close(weights(train(run).trained), weights(straight.trained), rtol=0, atol=0)
    logged = run.tracker.client.get_metric_history(run.mlflow_run_id, "grpo/reward")
    assert sorted(each.step for each in logged) == [*range(1, 7)]


def test_the_first_step_trains_on_the_rollout_stages_batch(tiny_folder, tmp_path, monkeypatch):
    run = begin(tmp_path, tiny_folder, train__steps=1)
    monkeypatch.delattr(Rollout, "play")
    (step,) = history(train(run))
    assert step.items() >= (run.record("rollout")["metrics"] | {"sampled_tokens": 0}).items()
    assert step["grad_norm"] > 0


def test_a_batch_with_nothing_to_learn_stops_the_run_before_training(tiny_folder, tmp_path):
    with pytest.raises(TurncreditError, match=r"nothing to learn from.*mean reward 0\.35"):
        begin(tmp_path, tiny_folder, env__name="toy_envs:Constant")


def test_a_demonstration_that_calls_no_real_tool_is_refused(tiny_folder, tmp_path):
    with pytest.raises(TurncreditError, match="a demonstration failed: <<there is no tool named 'notte'>>"):
        begin(tmp_path, tiny_folder, env__name="toy_envs:Misspelt")


def test_a_bad_row_is_named_before_anything_is_pinned(tiny_folder, tmp_path):
    rows = [{"key": number, "request": None if number == 17 else "Hi."} for number in range(30)]
    (tmp_path / "tasks").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(TurncreditError, match=r"cannot start task '17'.*text=None"):
        begin(tmp_path / "run", tiny_folder, env__data=tmp_path / "tasks")


def outage_after_step_2(folder, model, monkeypatch, share):
    run = begin(folder / "run", model, env__options__outage=folder / "outage", train__checkpoint_seconds=999)
    after_each_step(monkeypatch, lambda step: step == 2 and (folder / "outage").write_text(str(share)))
    return run


def test_past_the_error_share_training_saves_and_stops_and_promotion_is_inconclusive(
    tiny_folder, tmp_path, monkeypatch
):
    summary = finish(outage_after_step_2(tmp_path, tiny_folder, monkeypatch, 0.6))
    assert (summary["status"], summary["verdict"], summary["promoted"]) == ("stopped", "inconclusive", False)
    assert 2 <= summary["steps"] < 6 and weights(summary["model"])
    assert "the scorer is down" in summary["reason"]

    (tmp_path / "outage").unlink()
    changes = {"env__options__outage": tmp_path / "outage", "train__checkpoint_seconds": 999}
    monkeypatch.undo()
    resumed, straight = (finish(begin(tmp_path / name, tiny_folder, **changes)) for name in ("run", "straight"))
    assert (resumed["status"], resumed["steps"], resumed["registered"]) == ("succeeded", 6, "models:/orders-agent/2")
    torch.testing.assert_close(weights(resumed["model"]), weights(straight["model"]), rtol=0, atol=0)


def test_if_every_episode_fails_the_step_fails_and_the_run_resumes_later(tiny_folder, tmp_path, monkeypatch):
    run = outage_after_step_2(tmp_path, tiny_folder, monkeypatch, 1)
    with pytest.raises(TurncreditError, match="at step 3, 16 of 16 episodes failed"):
        grpo(run)
    (tmp_path / "outage").unlink()
    assert finish(run)["status"] == "succeeded"


def test_the_alias_moves_only_for_a_model_that_beats_its_holder(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    monkeypatch.chdir(tmp_path)
    overtaken = begin(tmp_path / "overtaken", tiny_folder, **LEARNS)
    first = finish(begin(tmp_path / "first", tiny_folder, **LEARNS))
    assert first["promoted"] and first["gain"]["low"] > 0.2

    assert "moved while this run was going" in finish(overtaken)["reason"]

    run = begin(tmp_path / "again", "models:/orders-agent@champion", rollout__temperature=2)
    torch.testing.assert_close(weights(run.start), weights(first["model"]), rtol=0, atol=0)  # and no warm start
    again = finish(run)
    assert again["champion"] == again["baseline"] == first["final"]
    assert (again["verdict"], again["registered"]) == ("not_better", "models:/orders-agent/3")
    assert str(mlflow.MlflowClient().get_model_version_by_alias("orders-agent", "champion").version) == "1"


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"method": "toy_envs:Counterfactual", "env__name": "toy_envs:Live"}, "Live cannot be forked"),
        ({"method": "toy_envs:Counterfactual", "env__name": "orders"}, "orders has no score method"),
        ({"method": "ppo"}, "method: 'ppo' is unknown; use grpo"),
        ({"env__name": "toy_envs:Notebook"}, "has no demonstrate method"),
        ({"env__name": "toy_envs:Missing"}, "cannot import 'toy_envs:Missing'"),
        ({"env__name": "pathlib:Path"}, "not a subclass of Environment"),
        ({"env__options__colour": "red"}, "unexpected keyword argument 'colour'"),
        ({"env__data": "missing.jsonl"}, "there is no file missing.jsonl"),
        ({"env__held_out": 1e-9}, "0 to hold out"),
        ({"rollout__max_context_tokens": 10}, "raise rollout.max_context_tokens"),
        ({"model": "models:/nobody@champion"}, "is not in the MLflow registry"),
        ({"rollout__max_context_tokens": 9000}, "8192 tokens at most"),
        ({"model": "."}, "lacks config.json"),
        ({"env__name": "toy_envs:Unstorable"}, "must hold only JSON values"),
        ({"guards__old__data": "missing.jsonl"}, "guards.old: data: there is no file missing.jsonl"),
    ],
)
def test_prepare_refuses_what_cannot_work_and_leaves_the_folder_free(tiny_folder, tmp_path, changes, error):
    with pytest.raises(TurncreditError, match=error):
        prepared(tmp_path, **{"model": tiny_folder} | changes)
    assert not (tmp_path / "artifacts" / "prepare").exists()


def test_a_gain_on_one_customer_s_tasks_alone_has_no_interval(tiny_folder, tmp_path):
    rows = [{"key": f"task-{number}", "customer": "ab"[number % 2]} for number in range(20)]
    share = sum(derive_seed("split", customer) for customer in "ab") / 2**64  # between the two
    changes = {"env__data": write_rows(tmp_path / "tasks.jsonl", rows), "env__split_by": "customer"}
    summary = finish(begin(tmp_path / "run", tiny_folder, **changes, env__held_out=share, train__steps=1))
    assert (summary["final"]["n"], summary["gain"]["low"]) == (10, -1) and "1 values of split_by" in summary["reason"]
