"""MLflow's model registry."""

import json
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import LoggedModelInput, LoggedModelOutput, Metric
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from turncredit.errors import TurncreditError
from turncredit.tracking.lease import lease
from turncredit.tracking.tracker import PREFIX, Tracker, tagged

# Longer than MLflow's client goes on retrying one request, so that a late write cannot land after a takeover.
STALE_SECONDS = 1200.0
_LOCK = f"{PREFIX}lock."


def uri_of(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def facts_of(version: ModelVersion) -> dict[str, str]:
    return {key.removeprefix(PREFIX): value for key, value in version.tags.items() if key.startswith(PREFIX)}


def find_version(client: MlflowClient, name: str, alias: str) -> ModelVersion | None:
    with _if_present():
        if number := client.get_registered_model(name).aliases.get(alias):
            return client.get_model_version(name, number)
    return None


def find_uri(client: MlflowClient, uri: str) -> ModelVersion | None:
    if not (match := re.fullmatch(r"models:/([^/@]+)(?:/([0-9]+)|[/@]([^/@]+))", uri)):
        raise TurncreditError(f"{uri} should be models:/NAME@ALIAS or models:/NAME/VERSION")
    with _if_present():
        return client.get_model_version(match[1], match[2]) if match[2] else find_version(client, match[1], match[3])
    return None


@contextmanager
def _if_present() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise


def resolve_version(client: MlflowClient, uri: str) -> ModelVersion:
    if not (version := find_uri(client, uri)):
        raise TurncreditError(f"{uri} is not in the MLflow registry; set MLFLOW_TRACKING_URI to the one that has it")
    return version


def download(client: MlflowClient, version: ModelVersion, folder: Path) -> None:
    """The weights as they were trained: in fp32, or an adapter. A version that names none is itself those."""
    source = facts_of(version).get("weights") or client.get_model_version_download_uri(version.name, version.version)
    files = Path(download_artifacts(source, dst_path=str(folder / ".download"), tracking_uri=client.tracking_uri))
    for path in list(files.iterdir()):
        path.rename(folder / path.name)


def read_json(client: MlflowClient, run_id: str, file: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(Path(client.download_artifacts(run_id, file, folder)).read_text())


def tried(client: MlflowClient, name: str, inputs: str, champion: str) -> str | None:
    """A version that was trained on these inputs, and that is the champion or was judged against it."""
    for version in client.search_model_versions(f"name = '{name}' and tags.`{PREFIX}inputs` = '{inputs}'"):
        if _was_judged(version) and champion in (uri_of(version), facts_of(version).get("champion", "")):
            return uri_of(version)
    return None


def _was_judged(version: ModelVersion) -> bool:
    return version.tags.get("verdict") in ("better", "not_better")


def look_of(client: MlflowClient, version: ModelVersion, champion: str | None) -> int:
    """Its place among the challengers of that version, or with None, of the input model. A retry keeps its place.

    Tasks, limits and code play no part: a challenger on other tasks is one more chance to be wrong all the same.
    """
    tag, uri = _look_tag(champion), f"models:/{version.name}/{champion}" if champion else ""
    earlier = []
    for other in client.search_model_versions(f"name = '{version.name}'"):
        if str(other.version) == str(version.version):
            if tag in other.tags:
                return int(other.tags[tag])
        # Earlier releases recorded no looks, only the verdict and the champion.
        elif tag in other.tags or (_was_judged(other) and facts_of(other).get("champion", "") == uri):
            earlier.append(int(other.tags.get(tag, 0)))
    return 1 + max([len(earlier), *earlier])  # the highest outlasts the deletion of those before it


def record_look(client: MlflowClient, version: ModelVersion, champion: str | None, look: int) -> None:
    """Under the same `alias_lock` as `look_of`, so that no two versions take one place."""
    client.set_model_version_tag(version.name, version.version, _look_tag(champion), str(look))


def _look_tag(champion: str | None) -> str:
    return f"{PREFIX}look.{champion or 'input'}"


def registered_by(tracker: Tracker, steps: int) -> ModelVersion | None:
    for version in tracker.client.search_model_versions(f"run_id = '{tracker.run_id}'"):
        if facts_of(version).get("steps") == str(steps) or str(version.source).endswith(f"/model-{steps}"):  # 0.1.0's
            return version
    return None


def log_weights(tracker: Tracker, folder: Path, steps: int) -> str:
    """Beside the version and not in it, so that a server never downloads them."""
    tracker.client.log_artifacts(tracker.run_id, str(folder), name := f"weights-{steps}")
    return f"{tracker.client.get_run(tracker.run_id).info.artifact_uri}/{name}"


def register(
    tracker: Tracker, name: str, folder: Path, steps: int, facts: Mapping[str, str], metrics: Mapping[str, float]
) -> ModelVersion:
    """Logs the model that is to be served as the training stage's output, and makes a version of it."""
    client, tags = tracker.client, tagged({**facts, "steps": str(steps)})
    begun = f"source_run_id = '{tracker.run_id}' and tags.`{PREFIX}steps` = '{steps}'"  # by an attempt that was killed
    earlier = client.search_logged_models([tracker.experiment_id], begun)
    logged = next(iter(earlier), None) or client.create_logged_model(
        tracker.experiment_id, name.replace(".", "-"), tracker.run_id, tags, model_type="agent"
    )
    model = logged.model_id
    try:
        client.log_model_artifacts(model, str(folder))
    except Exception:
        client.finalize_logged_model(model, "FAILED")
        raise
    client.finalize_logged_model(model, "READY")
    now, training = logged.creation_timestamp, tracker.child("grpo").info.run_id
    client.log_batch(tracker.run_id, [Metric(key, value, now, steps, model) for key, value in metrics.items()])
    parent = find_uri(client, facts["parent"]) if facts.get("parent") else None
    used = parent and facts_of(parent).get("logged_model")  # a version that is fetched by name has no model_id
    for run_id in (tracker.run_id, training):
        known = client.get_run(run_id)
        outputs = known.outputs.model_outputs if known.outputs else []
        inputs = known.inputs.model_inputs if known.inputs else []
        if model not in [each.model_id for each in outputs]:
            client.log_outputs(run_id, [LoggedModelOutput(model, steps)])
        if used and used not in [each.model_id for each in inputs]:
            client.log_inputs(run_id, models=[LoggedModelInput(used)])
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags, link = tags | tagged({"logged_model": model}), facts.get("kubeflow_url") or None
    # By its location: an SQLite store would look `models:/ID` up in the process's default store, and not in its own.
    return client.create_model_version(name, logged.artifact_location, tracker.run_id, tags, link, model_id=model)


def alias_lock(client: MlflowClient, version: ModelVersion, by_hand: bool = False) -> AbstractContextManager[None]:
    """Kept in the registry itself, so it holds between runs that share nothing else. A run's retry resumes its own."""
    return lease(_Tags(client, version.name), uuid.uuid4().hex if by_hand else str(version.version), STALE_SECONDS)


@dataclass(frozen=True)
class _Tags:
    client: MlflowClient
    model: str

    def read(self) -> dict[str, str]:
        tags = self.client.get_registered_model(self.model).tags
        return {key.removeprefix(_LOCK): value for key, value in tags.items() if key.startswith(_LOCK)}

    def put(self, name: str, value: str) -> None:
        self.client.set_registered_model_tag(self.model, _LOCK + name, value)

    def remove(self, name: str) -> None:
        self.client.delete_registered_model_tag(self.model, _LOCK + name)
