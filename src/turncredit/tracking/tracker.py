"""The run's record in MLflow, and the model registry."""

import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from turncredit.errors import TurncreditError


def connect(folder: Path) -> MlflowClient:
    """The server in MLFLOW_TRACKING_URI, or else an SQLite store in the run's folder."""
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return MlflowClient()
    database = folder / "mlflow.db"
    if not database.exists():
        # MLflow cannot recover from being killed while it creates its tables.
        draft = folder / ".mlflow.db.draft"
        for leftover in folder.glob(f"{draft.name}*"):
            leftover.unlink()
        MlflowClient(f"sqlite:///{draft}").search_registered_models()
        draft.rename(database)
    return MlflowClient(f"sqlite:///{database}")


def start_run(client: MlflowClient, folder: Path, experiment: str, name: str, settings: Mapping[str, Any]) -> str:
    found = client.get_experiment_by_name(experiment)
    location = None if os.environ.get("MLFLOW_TRACKING_URI") else (folder / "mlflow-artifacts").as_uri()
    experiment_id = found.experiment_id if found else client.create_experiment(experiment, location)
    run_id: str = client.create_run(experiment_id, run_name=name).info.run_id
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    client.log_batch(run_id, params=[Param(_legal(key), text[:6000]) for key, text in texts.items()])
    return run_id


def find_version(client: MlflowClient, name: str, alias: str) -> ModelVersion | None:
    """`alias` may also be a version's number."""
    try:
        if alias.isdigit():
            return client.get_model_version(name, alias)
        aliases = client.get_registered_model(name).aliases
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return client.get_model_version(name, aliases[alias]) if alias in aliases else None


def resolve_version(client: MlflowClient, uri: str) -> ModelVersion:
    match = re.fullmatch(r"models:/([^/@]+)[/@]([^/@]+)", uri)
    version = match and find_version(client, match[1], match[2])
    if not version:
        raise TurncreditError(
            f"model: {uri} is not in the MLflow registry; set MLFLOW_TRACKING_URI to the one that has it"
        )
    return version


def download(client: MlflowClient, version: ModelVersion, folder: Path) -> None:
    from mlflow.artifacts import download_artifacts

    files = Path(
        download_artifacts(version.source, dst_path=str(folder / ".download"), tracking_uri=client.tracking_uri)
    )
    for path in list(files.iterdir()):
        path.rename(folder / path.name)


class Tracker:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client = client
        self.run_id = run_id

    def log(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        now = int(time.time() * 1000)
        values = {**metrics, "step": step}
        self.client.log_batch(self.run_id, [Metric(_legal(f"{stage}/{k}"), v, now, step) for k, v in values.items()])

    def last_step(self, stage: str) -> int:
        return int(self.client.get_run(self.run_id).data.metrics.get(f"{stage}/step", 0))

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self.client.update_run(self.run_id, status)
        else:
            self.client.set_terminated(self.run_id, status)

    def register(self, name: str, folder: Path, step: int) -> ModelVersion:
        """A retry finds the version that it made before."""
        source = f"{self.client.get_run(self.run_id).info.artifact_uri}/model-{step}"
        for version in self.client.search_model_versions(f"run_id = '{self.run_id}'"):
            if version.source == source:
                return version
        self.client.log_artifacts(self.run_id, str(folder), f"model-{step}")
        try:
            self.client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        return self.client.create_model_version(name, source, self.run_id)


def _legal(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))[:250]
