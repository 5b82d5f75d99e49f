"""`turncredit run` as a user runs it: real processes, through kfp.local."""

import gzip
import json
import os
import random
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import mlflow
import pytest
import torch
import transformers

from services import S3_SECRET, s3_client
from toy_envs import settings
from turncredit.cli import main
from turncredit.config import load_config
from turncredit.seeds import digest
from turncredit.stages.run import Run
from turncredit.tracking.store import open_store

SEED = 2**53 + 1


def launch(*arguments):
    command = [sys.executable, "-m", "turncredit", "run", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and would pass that on.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        command, cwd=Path(__file__).parent, start_new_session=True, preexec_fn=interruptible, **pipes
    )


def run(*arguments):
    process = launch(*arguments)
    output, errors = process.communicate(timeout=600)
    return process.returncode, output, errors


def tiny_run(model, out, **changes):
    learns = {"seed": SEED, "train__steps": 30, "train__learning_rate": 5e-3, "train__kl": 0.01, "sft__steps": 6}
    return ["demo", "--out", out, *(f"--set={each}" for each in settings(model, **learns | changes))]


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def weights_of(folder):
    return (Path(summary_of(folder)["model"]) / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def finished(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli") / "my python3 run"  # kfp.local rewrites that word
    status, output, errors = run(*tiny_run(tiny_folder, folder))
    assert (status, errors) == (0, "")
    return folder, output


def test_a_run_learns_shows_its_progress_and_sums_up(finished):
    folder, output = finished
    summary = summary_of(folder)
    assert (
        summary.items() >= {"format": 1, "method": "grpo", "status": "succeeded", "steps": 30, "promoted": True}.items()
    )
    assert summary["gain"]["low"] > 0.2
    assert all(part in output for part in ("grpo step 30/30  reward", "left", "Held-out success", summary["model"]))
    assert summary["reason"] in (folder / "report.html").read_text()


def test_the_registered_champion_loads_with_plain_transformers(finished, tmp_path, monkeypatch):
    folder, _ = finished
    uri = f"sqlite:///{folder}/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    files = mlflow.artifacts.download_artifacts("models:/orders-agent@champion", dst_path=str(tmp_path))
    registered, trained = map(transformers.AutoModelForCausalLM.from_pretrained, (files, summary_of(folder)["model"]))
    torch.testing.assert_close(registered.state_dict(), trained.bfloat16().state_dict(), rtol=0, atol=0)
    assert transformers.AutoTokenizer.from_pretrained(files).chat_template
    logged = mlflow.MlflowClient(uri).get_run(summary_of(folder)["mlflow_run_id"])
    assert (logged.info.status, logged.data.params["seed"]) == ("FINISHED", str(SEED))


def test_the_configs_values_types_and_digest_pass_through_the_pipeline_unchanged(finished, tiny_folder):
    changes = [each.removeprefix("--set=") for each in tiny_run(tiny_folder, "")[3:]]
    given, run = load_config("demo", changes), Run.open(finished[0])
    assert run.config.model_dump_json() == given.model_dump_json() and run.config.seed == SEED
    assert run.facts["config_digest"] == digest(given.model_dump(mode="json"))


def test_killed_again_and_again_the_same_command_reaches_the_same_weights(finished, tiny_folder, tmp_path):
    arguments, delays = tiny_run(tiny_folder, tmp_path), random.Random(0)
    points = ["sft step 2/", "grpo step 3/", "grpo step 11/", "grpo step 19/", "grpo step 30/", "evaluate-final"]
    for point in [None, *points]:
        with launch(*arguments) as process:
            assert point is None or any(point in line for line in process.stdout)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait({None: 2.5, "evaluate-final": 0.7}.get(point) or delays.uniform(0, 0.05))
            # Once, only the command itself is killed, and its stage is left running.
            (os.kill if point == "grpo step 11/" else os.killpg)(process.pid, signal.SIGKILL)
    assert run(*arguments)[0] == 0
    assert weights_of(tmp_path) == weights_of(finished[0])
    client, summary = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db"), summary_of(tmp_path)
    assert sorted(m.step for m in client.get_metric_history(summary["mlflow_run_id"], "grpo/reward")) == [*range(1, 31)]
    assert len(client.search_model_versions()) == 1


def test_a_changed_config_is_refused_by_name_and_nothing_is_lost(finished, tiny_folder):
    folder, _ = finished
    before = summary_of(folder)
    status, _, errors = run(*tiny_run(tiny_folder, folder, train__steps=31))
    assert status == 1 and "train.steps was 30 and is now 31" in errors
    assert summary_of(folder) == before


def test_a_second_run_cannot_use_a_folder_that_is_in_use(tiny_folder, tmp_path):
    with launch(*tiny_run(tiny_folder, tmp_path)) as first:
        first.stdout.readline()
        status, _, errors = run(*tiny_run(tiny_folder, tmp_path))
        os.killpg(first.pid, signal.SIGINT)
        assert first.stderr.read() == "interrupted; the same command resumes\n"
    assert status == 1 and "another run is using" in errors


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["demo", "--set", "train.stepz=1"], "did you mean train.steps?"),
        (["demo", "--set", "model=HuggingFaceTB/SmolLM2-135M-Instrct"], "the Hugging Face hub did not provide it"),
        (["demo", "--set", "model=./no/such/folder"], "there is no folder ./no/such/folder"),
        (["missing.yaml"], "neither a file nor a bundled recipe (bfcl, browsecomp, demo, "),
    ],
)
def test_a_wrong_key_model_or_path_gets_one_line(arguments, error, tmp_path):
    status, output, errors = run(*arguments, "--out", tmp_path)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert errors.startswith("error: ") and error in errors


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    assert "holds other files" in run("demo", "--out", tmp_path)[2]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_run_on_s3_says_so_resumes_and_leaks_no_credential(
    s3, s3_url, client, mlflow_url, tiny_folder, tmp_path, monkeypatch
):
    markers = [S3_SECRET, "marker-teacher-key", "marker-tracking-password"]
    monkeypatch.setenv("TEACHER_API_KEY", markers[1])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url.replace("//", f"//me:{markers[2]}@"))
    changes = {"env__name": "toy_envs:Careless", "env__options__flag": tmp_path / "flag", "mlflow__traces": "true"}
    arguments = tiny_run(tiny_folder, s3, mlflow__model_name="careless", rollout__max_error_share=1, **changes)
    with launch(*arguments) as process:
        assert any("grpo step 3/" in line for line in process.stdout)
        (tmp_path / "flag").touch()
        errors = process.communicate()[1]
    store = open_store(s3)
    failure = json.loads(store.read("summary.json"))
    assert (process.returncode, failure["status"], failure["stage"]) == (1, "failed", "grpo") and "401 for" in errors
    assert client.get_run(failure["mlflow_run_id"]).info.status == "FAILED"
    assert store.names("artifacts/checkpoints/grpo") and not client.search_model_versions("name = 'careless'")

    (tmp_path / "flag").unlink()
    status, output, _ = run(*arguments)
    parent = client.get_run(failure["mlflow_run_id"])
    assert (status, parent.info.status) == (0, "FINISHED") and b"using ['***', '***'" in store.read("run.log")
    written = [errors, output, json.dumps(failure), str(client.search_runs([parent.info.experiment_id]))]
    written += [str(client.search_model_versions())]
    written += [trace.to_json() for trace in client.search_traces(locations=[parent.info.experiment_id])]
    bucket = s3_client(s3_url)
    for prefix in (s3.removeprefix("s3://tests/"), parent.info.artifact_uri.removeprefix("s3://tests/")):
        for each in bucket.list_objects_v2(Bucket="tests", Prefix=prefix)["Contents"]:
            data = bucket.get_object(Bucket="tests", Key=each["Key"])["Body"].read()
            written.append(str(gzip.decompress(data) if each["Key"].endswith(".gz") else data))
    assert not [marker for marker in markers for text in written if marker in text]


def test_lineage_reads_a_local_runs_store(finished, tiny_folder, capsys):
    uri = f"sqlite:///{finished[0]}/mlflow.db"
    assert main(["lineage", "models:/orders-agent@champion", "--tracking-uri", uri, "--json"]) == 0
    model, base = json.loads(capsys.readouterr().out)
    assert (model["model"], model["store"], base["model"]) == (
        "models:/orders-agent/1",
        str(finished[0]),
        str(tiny_folder),
    )
    for arguments, error in {
        ("models:/nobody@champion", "--tracking-uri", uri): "is not in the MLflow registry",
        ("orders-agent", "--tracking-uri", uri): "should be models:/NAME@ALIAS",
        ("models:/orders-agent/1", "--tracking-uri", f"{uri}x"): "there is no MLflow store",
        ("models:/orders-agent/1",): "set MLFLOW_TRACKING_URI",
    }.items():
        assert main(["lineage", *arguments]) == 1 and error in capsys.readouterr().err
