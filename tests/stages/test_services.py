"""Runs on real S3 and a real MLflow server, when all is well and when it is not."""

import json
import shutil
import sys
import uuid

import pytest
import torch

from runs import after_each_step, begin, evaluate_roles, finish, history, prepared, saved_steps, train, weights
from services import S3_SECRET, forward, free_ports, serving
from turncredit.errors import TurncreditError
from turncredit.stages import run as run_frame
from turncredit.stages.conclude import conclude
from turncredit.stages.grpo import grpo
from turncredit.stages.run import Run
from turncredit.tracking.bucket import Bucket, parse
from turncredit.tracking.store import open_store


@pytest.fixture
def own():
    """An experiment and a model name of the test's own."""
    return {"mlflow__experiment": (name := uuid.uuid4().hex), "mlflow__model_name": f"agent.{name}"}


def children(run):
    return {each.data.tags["turncredit.stage"]: each for each in run.tracker.children()}


def steps(client, run_id, key):
    return sorted(point.step for point in client.get_metric_history(run_id, key))


def test_a_run_on_s3_resumes_to_the_same_weights_as_one_in_a_folder(s3, client, tiny_folder, tmp_path, monkeypatch):
    def stop(step):
        if step == 3:
            raise KeyboardInterrupt

    straight, run = train(begin(tmp_path / "run", tiny_folder)), begin(s3, tiny_folder)
    after_each_step(monkeypatch, stop)
    with pytest.raises(KeyboardInterrupt):
        grpo(run)
    assert saved_steps(run) == [3]
    assert history(train(Run.open(s3))) == history(straight)
    torch.testing.assert_close(weights(run.trained), weights(straight.trained), rtol=0, atol=0)
    assert not Bucket("tests").list(parse(run.store.uri("checkpoints"))[1])


def test_mlflow_has_a_child_for_each_stage_with_its_curves_datasets_and_model(s3, client, tiny_folder, own):
    run = begin(s3, tiny_folder, **own)
    version = client.get_model_version(*finish(run)["registered"].split("/")[1:])
    stages, parent = children(run), client.get_run(run.mlflow_run_id)
    evaluations = {f"evaluate-{role}" for role in ("baseline", "champion", "final")}
    assert stages.keys() == {"prepare", "sft", "rollout", "grpo", "package", "promote", *evaluations}
    assert {(each.info.status, each.data.tags["mlflow.parentRunId"]) for each in stages.values()} == {
        ("FINISHED", run.mlflow_run_id)
    }
    assert steps(client, stages["grpo"].info.run_id, "reward") == [*range(1, 7)]
    assert steps(client, run.mlflow_run_id, "grpo/reward") == [*range(1, 7)]

    def digests(each):
        return {used.dataset.digest for used in each.inputs.dataset_inputs}

    training, held_out = (run.datasets[side]["digest"] for side in ("training", "held_out"))
    assert [digests(each) for each in (parent, stages["grpo"], stages["evaluate-final"])] == [
        {training, held_out},
        {training},
        {held_out},
    ]
    (output,) = client.get_run(stages["grpo"].info.run_id).outputs.model_outputs
    logged = client.get_logged_model(output.model_id)
    assert (logged.artifact_location, logged.status) == (version.source, "READY")


@pytest.mark.parametrize(
    ("traces", "count"), [("[orders]", 0), ("false", 0), ("true", 16), ("['toy_envs:Letters']", 16)]
)
def test_episodes_become_traces_only_where_the_config_allows(s3, client, tiny_folder, own, traces, count):
    run = begin(s3, tiny_folder, mlflow__traces=traces, train__steps=1, **own)
    finish(run)
    found = client.search_traces(locations=[run.tracker.experiment_id])
    assert len(found) == count
    for trace in found:
        assert [span.name for span in trace.data.spans][1:] == ["turn 1", "turn 2"][: len(trace.data.spans) - 1]
        assert "Write about task-" in trace.data.request


def test_training_goes_on_while_mlflow_answers_503_and_no_metric_is_lost(
    s3, client, mlflow_url, tiny_folder, own, monkeypatch
):
    refused, down = [], []

    def flaky(*request):
        refused.extend(down)
        return (503, {}, b"") if down else forward(mlflow_url, *request)

    with serving(flaky) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        run = begin(s3, tiny_folder, env__options__padding="x" * 10_000, env__name="toy_envs:Padded", **own)
        with monkeypatch.context() as patch:
            patch.setattr(run_frame, "FLUSH_SECONDS", 0.5)
            after_each_step(patch, lambda step: step == 2 and down.append(True))
            assert grpo(run)["steps"] == 6  # and its process would now be gone, with what it could not send
        assert refused and len(steps(client, run.mlflow_run_id, "grpo/reward")) < 6
        down.clear()
        run.tracker.log("rollout", {"pass@1": 0.5})
        finish(Run.open(s3))
        assert steps(client, children(run)["grpo"].info.run_id, "reward") == [*range(1, 7)]
    logged = client.get_run(run.mlflow_run_id)
    assert steps(client, run.mlflow_run_id, "grpo/reward") == [*range(1, 7)]
    assert (logged.info.status, logged.data.metrics["rollout/pass_at_1"]) == ("FINISHED", 0.5)
    assert logged.data.params["env.options.padding"] == "x" * 6000


def test_the_exit_task_fails_a_run_whose_training_was_killed(s3, client, tiny_folder, own, monkeypatch):
    def kill(step):
        if step == 3:
            raise SystemExit  # no handler for an ordinary exception sees it

    run = begin(s3, tiny_folder, job="this", **own)
    evaluate_roles(run, "baseline", "champion")
    after_each_step(monkeypatch, kill)
    with pytest.raises(SystemExit):
        grpo(run)
    assert "trained nothing" in conclude(s3, "another")["note"]
    assert client.get_run(run.mlflow_run_id).info.status == "RUNNING"

    assert conclude(s3, "this")["note"].startswith("grpo failed: its process was killed")
    assert client.get_run(run.mlflow_run_id).info.status == children(run)["grpo"].info.status == "FAILED"
    assert json.loads(run.home.read("summary.json"))["status"] == "failed"
    assert saved_steps(run) == [3]
    assert not client.search_model_versions(f"run_id = '{run.mlflow_run_id}'")


def test_the_exit_task_finishes_a_promotion_that_was_killed_after_its_verdict(
    s3, client, tiny_folder, own, monkeypatch
):
    run = begin(s3, tiny_folder, job="this", train__steps=1, **own)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("turncredit.stages.promote.write_report", lambda *_: sys.exit())
        finish(run)
    assert conclude(s3, "this")["note"] == "the run succeeded" and run.home.read("report.html")
    assert client.get_run(run.mlflow_run_id).info.status == "FINISHED"


def test_a_run_joins_the_one_that_kubeflows_mlflow_plugin_made(s3, client, tiny_folder, own, monkeypatch):
    experiment = client.create_experiment(uuid.uuid4().hex)
    pipeline = client.create_run(experiment).info.run_id
    group = client.create_run(experiment, tags={"mlflow.parentRunId": pipeline}).info.run_id
    task = client.create_run(experiment, tags={"mlflow.parentRunId": group}).info.run_id
    client.log_param(pipeline, "model", "as the form had it")
    for name, value in {"MLFLOW_RUN_ID": task, "KFP_POD_NAME": "pod", "TURNCREDIT_KUBEFLOW_URL": "http://kfp/"}.items():
        monkeypatch.setenv(name, value)
    run = prepared(s3, tiny_folder, job="job-1", **own)
    joined = client.get_run(pipeline).data
    assert (run.mlflow_run_id, children(run)["prepare"].info.run_id) == (pipeline, task)
    assert (joined.params["model"], joined.params["turncredit.model"]) == ("as the form had it", str(tiny_folder))
    assert "(http://kfp/#/runs/details/job-1)" in joined.tags["mlflow.note.content"]


@pytest.mark.parametrize(
    ("variables", "out", "error"),
    [
        (
            {"AWS_ENDPOINT_URL": "http://127.0.0.1:{closed}"},
            None,
            "s3://tests/.* at http://127.0.0.1:.*Could not connect",
        ),
        ({}, "s3://missing/run", "s3://missing/run/ at .*: the bucket does not exist"),
        ({"AWS_ACCESS_KEY_ID": "someone-else"}, None, "does not know the key in AWS_ACCESS_KEY_ID"),
        ({"AWS_SECRET_ACCESS_KEY": f"{S3_SECRET}!"}, None, "AWS_SECRET_ACCESS_KEY is wrong"),
        ({"AWS_ACCESS_KEY_ID": ""}, None, "there are no credentials"),
        ({"MLFLOW_TRACKING_URI": f"http://me:{S3_SECRET}x@127.0.0.1:{{closed}}"}, None, r"MLflow at http://me:\*\*\*@"),
        ({"MLFLOW_TRACKING_URI": ""}, None, "needs an MLflow server"),
        ({}, "s3://tests", "holds other files, and no run"),
    ],
)
def test_a_service_that_cannot_work_fails_in_prepare_by_name(
    s3, client, tiny_folder, monkeypatch, variables, out, error
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(closed=free_ports(1)[0]))
    with pytest.raises(TurncreditError, match=error) as raised:
        prepared(out or s3, tiny_folder)
    assert S3_SECRET not in str(raised.value)


def test_a_bad_row_under_a_prefix_is_named_by_its_uri(s3, client, tiny_folder):
    for file, text in {"a.jsonl": '{"key": 1}', "_SUCCESS": "done", "day/b.jsonl": '{"key": 2}\n{"ke'}.items():
        open_store(s3).write(f"tasks/{file}", text.encode())
    with pytest.raises(TurncreditError, match=f"^{s3}/tasks/day/b.jsonl, line 2"):
        prepared(f"{s3}/run", tiny_folder, env__data=f"{s3}/tasks/")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_mlflow_ui_shows_the_run_tree_curves_datasets_and_model(s3, client, mlflow_url, tiny_folder, own):
    from playwright.sync_api import expect, sync_playwright

    run = begin(f"{s3}/week-1", tiny_folder, **own)
    finish(run)
    experiment = f"{mlflow_url}/#/experiments/{run.tracker.experiment_id}"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda url: not url.startswith(mlflow_url), lambda route: route.abort())
        page.set_viewport_size({"width": 1700, "height": 1400})
        page.goto(f"{experiment}/runs/{run.mlflow_run_id}")
        for text in ("evaluate-final", run.datasets["training"]["digest"], own["mlflow__model_name"]):
            expect(page.get_by_text(text).first).to_be_visible()
        page.goto(f"{experiment}/runs/{children(run)['grpo'].info.run_id}/model-metrics")
        expect(page.locator(".scatterlayer .js-line").first).to_be_attached()
