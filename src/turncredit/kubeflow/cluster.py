"""The few calls to Kubernetes that launching a TrainJob takes, from inside a Pod."""

import json
import os
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import kubernetes
from urllib3.exceptions import HTTPError

from turncredit.errors import TurncreditError, one_line
from turncredit.kubeflow.trainjob import GROUP, LABEL, NODE, VERSION, Object

NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
POLL_SECONDS = 2.0
OUTAGE_SECONDS = 300.0  # that the API server may be away for, as in an upgrade
REMOVAL_SECONDS = 900.0
OVERDUE = timedelta(minutes=2)


class Cluster:
    def __init__(self) -> None:
        try:
            kubernetes.config.load_incluster_config()
        except kubernetes.config.ConfigException as error:
            raise TurncreditError(f"a TrainJob is launched from a Pod with a service account: {error}") from None
        self._core, self._custom = kubernetes.client.CoreV1Api(), kubernetes.client.CustomObjectsApi()
        self._namespace = NAMESPACE.read_text()
        self._jobs = GROUP, VERSION, self._namespace, "trainjobs"

    def check(self) -> None:
        if _call(self._custom.list_namespaced_custom_object, *self._jobs, limit=1) is None:
            raise TurncreditError("several nodes and queues need Kubeflow Trainer 2.2 or later, which is not installed")

    def own_pod(self) -> Object:
        found: Object = _call(self._core.read_namespaced_pod, os.environ["KFP_POD_NAME"], self._namespace)
        return found

    def create(self, job: Object) -> None:
        _call(self._custom.create_namespaced_custom_object, *self._jobs, job)

    def job(self, name: str) -> Object | None:
        found: Object | None = _call(self._custom.get_namespaced_custom_object, *self._jobs, name)
        return found

    def pods(self, name: str) -> list[Object]:
        return list(_call(self._core.list_namespaced_pod, self._namespace, label_selector=f"{LABEL}={name}")["items"])

    def remove(self, name: str) -> None:
        """Returns once its Pods have given their GPUs back."""
        _call(self._custom.delete_namespaced_custom_object, *self._jobs, name, propagation_policy="Background")
        deadline = time.monotonic() + REMOVAL_SECONDS
        while self.job(name) or not all(map(_stranded, self.pods(name))):
            if time.monotonic() > deadline:
                raise TurncreditError(f"the Pods of TrainJob {name} are still there after {REMOVAL_SECONDS:g} s")
            time.sleep(POLL_SECONDS)

    def log(self, pod: str, since_seconds: int | None) -> Iterator[str]:
        """Follows it until the container or the connection ends."""
        options = {"container": NODE, "follow": True, "since_seconds": since_seconds, "_preload_content": False}
        for line in self._core.read_namespaced_pod_log(pod, self._namespace, **options):
            yield line.decode(errors="replace")


def _stranded(pod: Object) -> bool:
    """A Pod on a node that has died stays for as long as the node is listed."""
    due = pod["metadata"].get("deletionTimestamp")
    return bool(due) and datetime.now(UTC) > datetime.fromisoformat(due) + OVERDUE


def _call(request: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The answer's JSON, or None if there is no such thing."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return json.loads(request(*arguments, **options, _preload_content=False, _request_timeout=30).data)
        except kubernetes.client.ApiException as error:
            if error.status == 404:
                return None
            fault = json.loads(error.body)["message"] if (error.body or b"")[:1] == b"{" else error.reason
            if error.status == 403 and "cannot" in fault:
                fault += "; add the multi-node component of the manifests, or bind its Role to this account"
            if 400 <= error.status < 500 and error.status != 429:
                raise TurncreditError(f"Kubernetes refused: {fault}") from None
        except HTTPError as error:
            fault = one_line(error)
        if time.monotonic() > deadline:
            raise TurncreditError(f"Kubernetes has not answered for {OUTAGE_SECONDS:g} s: {fault}")
        time.sleep(POLL_SECONDS)
