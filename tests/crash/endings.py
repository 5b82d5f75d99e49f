"""The commands that these tests run, and all that one leaves behind which an interruption must not change."""

import gzip
import hashlib
import json
import os
import re
import tempfile
from pathlib import Path

from mlflow import MlflowClient

from services import s3_client
from toy_envs import settings
from turncredit.tracking.registry import download

SEED = os.environ.get("CRASH_SEED", "1")
TIMING = re.compile(r"seconds|credit/share")


def command(model, name="agent", verb="run", **changes):
    """`name` is the experiment's and the registered model's."""
    small = {"train__steps": 4, "train__learning_rate": 5e-3, "mlflow__experiment": name, "mlflow__model_name": name}
    return [verb, "demo", *(f"--set={each}" for each in settings(model, **small | changes))]


def one_of(trace, pattern, random):
    """A plan for a point that matches."""
    return {"at": re.escape(random.choice([line for line in trace.splitlines() if re.fullmatch(pattern, line)]))}


def ending(out, name="agent"):
    """Flat, so that a difference is shown by its name."""
    client = MlflowClient(uri := os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{out}/mlflow.db", uri)
    found = {file: _content(file, data) for file, data in _files(str(out))} | _tracked(client, name)
    return json.loads(json.dumps(found).replace(str(out), "OUT").replace(f"models:/{name}/", "models:/NAME/"))


def assert_same(found, expected):
    keys = sorted(key for key in found.keys() | expected.keys() if found.get(key) != expected.get(key))
    assert not keys, "\n".join(f"{key}: {found.get(key)}\n  and not {expected.get(key)}" for key in keys)


def _files(out):
    if not out.startswith("s3://"):
        paths = (path for path in Path(out).rglob("*") if path.is_file())
        files = ((str(path.relative_to(out)), path.read_bytes()) for path in paths)
        return [(file, data) for file, data in files if not file.startswith("mlflow")]
    client, prefix = s3_client(os.environ["AWS_ENDPOINT_URL"]), f"{out.removeprefix('s3://tests/')}/"
    keys = [each["Key"] for each in client.list_objects_v2(Bucket="tests", Prefix=prefix)["Contents"]]
    return [(key.removeprefix(prefix), client.get_object(Bucket="tests", Key=key)["Body"].read()) for key in keys]


def _content(file, data):
    """Some hold times, ids or the run's own names throughout, and need only be there."""
    if re.search(r"(^|/)\.[^/]*$|\.(log|html|md)$|prepare/record.json|study.json", file):
        return "present"
    if file.endswith(".json") and "/model/" not in file:
        return json.loads(data, object_hook=_untimed)
    return hashlib.sha256(gzip.decompress(data) if file.endswith(".gz") else data).hexdigest()


def _untimed(fields):
    kept = {key: value for key, value in fields.items() if not (TIMING.search(key) or key == "mlflow_run_id")}
    if "table" in kept and any("time" in cell.lower() or "second" in cell.lower() for cell in kept["table"][0]):
        del kept["table"]
    return kept


def _tracked(client, name):
    experiment, found = client.get_experiment_by_name(name).experiment_id, {}
    runs = {run.info.run_id: run for run in client.search_runs([experiment]) if run.info.status != "KILLED"}
    for run_id, run in runs.items():
        parent = runs[run.data.tags.get("turncredit.run", run_id)].data.tags
        title = f"MLflow {parent.get('turncredit.arm', '')}/{run.data.tags.get('turncredit.stage', '')}"
        found.setdefault(title, []).append(run.info.status)
        for key in run.data.metrics:
            points = sorted((each.step, each.value) for each in client.get_metric_history(run_id, key))
            found[f"{title} {key}"] = [(step, None if TIMING.search(key) else repr(value)) for step, value in points]
        found[f"{title} outputs"] = len(client.get_run(run_id).outputs.model_outputs)
    found["logged models"] = [str(each.status) for each in client.search_logged_models([experiment])]
    found["traces"] = len(client.search_traces(locations=[experiment], include_spans=False))
    for model in client.search_registered_models(f"name = '{name}'"):
        found["registered"] = {"aliases": client.get_registered_model(name).aliases, "tags": model.tags}
        for version in client.search_model_versions(f"name = '{name}'"):
            with tempfile.TemporaryDirectory() as folder:
                download(client, version, Path(folder))
                weights = Path(folder, "model.safetensors").read_bytes()
            looks = {key: value for key, value in version.tags.items() if key == "verdict" or ".look." in key}
            found[f"version {version.version}"] = looks | {"weights": _content("weights", weights)}
    return found
