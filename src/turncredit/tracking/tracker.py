"""The run's record in MLflow: a parent run, and a child for each stage. Every call is safe to repeat."""

import json
import os
import posixpath
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from turncredit.config import Config
from turncredit.credentials import scrub, without_passwords
from turncredit.errors import TurncreditError, one_line
from turncredit.tracking import links
from turncredit.tracking.store import is_s3, open_store

PREFIX = "turncredit."
_PARENT = "mlflow.parentRunId"
_MARK = "artifacts/.mlflow-mark"


def connect(run_uri: str) -> MlflowClient:
    """The server in MLFLOW_TRACKING_URI, or else an SQLite store in the run's folder."""
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return MlflowClient(uri)
    if is_s3(run_uri):
        raise TurncreditError("a run that is stored on S3 needs an MLflow server; set MLFLOW_TRACKING_URI")
    database = Path(run_uri, "mlflow.db")
    if not database.exists():
        # MLflow cannot recover from being killed while it creates its tables.
        draft = Path(run_uri, ".mlflow.db.draft")
        for leftover in draft.parent.glob(f"{draft.name}*"):
            leftover.unlink()
        MlflowClient(f"sqlite:///{draft}").search_registered_models()
        draft.rename(database)
    return MlflowClient(f"sqlite:///{database}")


def existing(uri: str | None) -> MlflowClient:
    """For a command that only reads."""
    if not uri:
        raise TurncreditError("set MLFLOW_TRACKING_URI; a local run's is sqlite:///DIR/mlflow.db")
    if uri.startswith("sqlite:///") and not Path(uri.removeprefix("sqlite:///")).exists():
        raise TurncreditError(f"there is no MLflow store at {uri}")  # MLflow would make one
    return MlflowClient(uri, uri)


@contextmanager
def reaching(client: MlflowClient) -> Iterator[None]:
    """Names the server in a failure, and gives up on it in seconds where MLflow would take minutes."""
    retries = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
    chosen = retries in os.environ
    os.environ.setdefault(retries, "2")
    try:
        yield
    except MlflowException as error:
        raise TurncreditError(scrub(f"MLflow at {client.tracking_uri}: {one_line(error):.400}")) from error
    finally:
        if not chosen:
            del os.environ[retries]


def tagged(facts: Mapping[str, str]) -> dict[str, str]:
    return {PREFIX + key: without_passwords(value) for key, value in facts.items() if value}


class Tracker:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client = client
        self.run_id = run_id
        self._children: dict[str, Run] = {}

    @classmethod
    def start(cls, client: MlflowClient, run_uri: str, config: Config, facts: Mapping[str, str]) -> "Tracker":
        """Joins the run that Kubeflow's MLflow plugin made, if there is one. A study's arms cannot all do so."""
        if joined := None if "study" in facts else _plugin_run(client):
            while _PARENT in joined.data.tags:
                joined = client.get_run(joined.data.tags[_PARENT])
        run = joined or _new_run(client, _experiment(client, config.mlflow.experiment, run_uri), run_uri)
        tracker = cls(client, run.info.run_id)
        settings = config.flat() | {"pinned_model": facts["start"]}
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
        # Parameters are write-once, and the plugin logs the pipeline's own under bare names.
        params = {_legal(PREFIX * bool(joined) + key): scrub(text)[:6000] for key, text in texts.items()}
        tags = tagged(facts)
        if link := facts["kubeflow_url"]:
            tags["mlflow.note.content"] = f"[The run in Kubeflow]({link})"
        try:
            client.log_batch(
                tracker.run_id,
                params=[Param(*each) for each in params.items()],
                tags=[RunTag(*each) for each in tags.items()],
            )
            whole = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
            client.log_text(tracker.run_id, scrub(whole), "config.yaml")
        except Exception as error:
            tracker.set_status("FAILED", None)
            raise TurncreditError(f"MLflow cannot store this run's settings: {one_line(error):.400}") from error
        return tracker

    @cached_property
    def experiment_id(self) -> str:
        return str(self.client.get_run(self.run_id).info.experiment_id)

    def child(self, stage: str, start_time: int | None = None) -> Run:
        if stage not in self._children:
            self._children[stage] = next(
                (run for run in self.children() if run.data.tags[f"{PREFIX}stage"] == stage), None
            ) or self._new_child(stage, start_time)
        return self._children[stage]

    def children(self) -> list[Run]:
        return list(self.client.search_runs([self.experiment_id], f"tags.`{PREFIX}run` = '{self.run_id}'"))

    def set_status(self, status: str, *stages: str | None) -> None:
        """None stands for the parent."""
        for stage in stages:
            run_id = self.child(stage).info.run_id if stage else self.run_id
            if status == "RUNNING":
                self.client.update_run(run_id, status)
            else:
                self.client.set_terminated(run_id, status)

    def log(self, stage: str, metrics: Mapping[str, float]) -> None:
        """Sends the values that MLflow lacks."""
        now = int(time.time() * 1000)
        for run_id, prefix in self._targets(stage):
            logged = self.client.get_run(run_id).data.metrics
            points = [Metric(_legal(prefix + key), float(value), now, 0) for key, value in metrics.items()]
            # As text, in which NaN equals itself.
            self.client.log_batch(run_id, [each for each in points if str(logged.get(each.key)) != str(each.value)])

    def log_curves(self, stage: str, history: Sequence[Mapping[str, float]]) -> None:
        """Sends the steps that MLflow lacks. Times follow from the steps' lengths, so a repeat adds no point."""
        for run_id, prefix in self._targets(stage):
            logged = self.client.get_run(run_id).data.metrics.get(f"{prefix}step", 0)
            at, points = self.child(stage).info.start_time, []
            for step, metrics in enumerate(history, 1):
                at += int(metrics["seconds"] * 1000)
                if step > logged:
                    points += [Metric(_legal(prefix + k), v, at, step) for k, v in {**metrics, "step": step}.items()]
            self.client.log_batch(run_id, points)

    def log_datasets(self, run_id: str, datasets: Iterable[Mapping[str, Any]]) -> None:
        inputs = []
        for each in datasets:
            kind, source = "s3" if is_s3(each["uri"]) else "local", json.dumps({"uri": each["uri"]})
            profile = json.dumps({"num_rows": each["tasks"], "source": scrub(each["source"])})
            dataset = Dataset(each["name"], each["digest"], kind, source, profile=profile)
            inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", each["context"])]))
        self.client.log_inputs(run_id, inputs)

    def _targets(self, stage: str) -> list[tuple[str, str]]:
        """A stage's metrics go to its own run, and under its name to the parent, where whole runs are compared."""
        return [(self.child(stage).info.run_id, ""), (self.run_id, f"{stage.removeprefix('evaluate-')}/")]

    def _new_child(self, stage: str, start_time: int | None) -> Run:
        tags = tagged({"run": self.run_id, "stage": stage})
        own = _plugin_run(self.client)
        if own and f"{PREFIX}stage" not in own.data.tags and own.info.experiment_id == self.experiment_id:
            self.client.log_batch(own.info.run_id, tags=[RunTag(*each) for each in tags.items()])
            return own
        return self.client.create_run(self.experiment_id, start_time, tags | {_PARENT: self.run_id}, stage)


def _new_run(client: MlflowClient, experiment: str, run_uri: str) -> Run:
    """A `prepare` that was killed leaves a run that nothing else would end. A mark in the store tells which."""
    home = open_store(run_uri)
    if not (mark := home.read(_MARK)):
        home.write(_MARK, mark := uuid.uuid4().hex.encode())
    for left in client.search_runs([experiment], f"tags.`{PREFIX}mark` = '{mark.decode()}' and status = 'RUNNING'"):
        client.set_terminated(left.info.run_id, "KILLED")
    return client.create_run(experiment, tags=tagged({"mark": mark.decode()}), run_name=run_uri.rpartition("/")[2])


def _plugin_run(client: MlflowClient) -> Run | None:
    """The plugin makes a run for each task, nested under one for the pipeline."""
    run_id = os.environ.get("MLFLOW_RUN_ID")
    return client.get_run(run_id) if run_id and links.in_pod() else None


def _experiment(client: MlflowClient, name: str, run_uri: str) -> str:
    if found := client.get_experiment_by_name(name):
        return str(found.experiment_id)
    location = None if os.environ.get("MLFLOW_TRACKING_URI") else Path(run_uri, "mlflow-artifacts").as_uri()
    try:
        return client.create_experiment(name, location)
    except MlflowException:
        if found := client.get_experiment_by_name(name):  # a run that started at the same moment made it
            return str(found.experiment_id)
        raise


def _legal(name: str) -> str:
    """MLflow also refuses a name that is not a relative path in its plainest form, such as one that holds a URL."""
    return posixpath.normpath(re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))[:250]).lstrip("./") or "_"
