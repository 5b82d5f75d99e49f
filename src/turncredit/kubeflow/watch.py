"""Reads from a TrainJob and its Pods how it is going."""

from collections.abc import Iterator, Sequence
from typing import Literal

from turncredit.errors import TurncreditError
from turncredit.kubeflow.trainjob import Object

State = Literal["queued", "starting", "running", "lost", "complete"]
# A node that is taken away makes the others fail first, and the one that failed first may be the last to say why.
SETTLE_SECONDS = 10.0
# The Pod on a machine that has died looks healthy until Kubernetes misses its heartbeats, which takes about a minute.
SILENCE_SECONDS = 90.0
_STARTING = ("ContainerCreating", "PodInitializing")


class Watch:
    """`lost` means that a Pod was taken away, as from a spot node. Any other failure raises."""

    def __init__(self, name: str, nodes: int, schedule_seconds: float) -> None:
        self._name, self._nodes, self._schedule_seconds = name, nodes, schedule_seconds
        self.loss = "its Pod was deleted"
        self._seen: set[str] = set()
        self._admitted_at: float | None = None
        self._failed_at: float | None = None
        self._failures: dict[str, str] = {}

    def state(self, pods: Sequence[Object], job: Object | None, now: float) -> State:
        """Read the Pods first, so that those which a queue has evicted are seen with their job suspended."""
        if job is None:
            raise TurncreditError(f"TrainJob {self._name} was deleted")
        conditions = _conditions(job, "True")
        if "Complete" in conditions:
            return "complete"
        if job["spec"].get("suspend"):
            self._seen, self._failures, self._admitted_at, self._failed_at = set(), {}, None, None
            return "queued"
        live = [pod for pod in pods if not _leaving(pod)]
        failed = conditions.get("Failed")
        self._failures = dict(_failures(live)) | self._failures
        if self._seen - {pod["metadata"]["uid"] for pod in live} and not failed:
            reasons = (_conditions(pod, "True").get("DisruptionTarget") for pod in pods)
            self.loss = next(filter(None, map(_said, reasons)), self.loss)
            return "lost"
        self._seen |= {pod["metadata"]["uid"] for pod in live}
        if self._failures or failed:
            if any(map(_cut_off, live)):
                self.loss = "its machine stopped answering"
                return "lost"
            self._failed_at = now if self._failed_at is None else self._failed_at
            all_told = failed or len(self._failures) >= len(live)
            if now - self._failed_at >= (SETTLE_SECONDS if all_told else SILENCE_SECONDS):
                causes = [f"node {node}: {cause}" for node, cause in sorted(self._failures.items())]
                raise TurncreditError(f"TrainJob {self._name} failed: {'; '.join(causes) or _said(failed)}")
            return "running"
        self._admitted_at = now if self._admitted_at is None else self._admitted_at
        obstacle = next(filter(None, map(_obstacle, live)), None)
        if len(live) < self._nodes:
            obstacle = (
                obstacle or f"{len(live)} of its {self._nodes} Pods exist; see its events and the namespace's quota"
            )
        if obstacle and now - self._admitted_at > self._schedule_seconds:
            raise TurncreditError(f"TrainJob {self._name} did not start in {self._schedule_seconds:g} s: {obstacle}")
        return "starting" if obstacle or any(pod["status"]["phase"] == "Pending" for pod in live) else "running"


def node_of(pod: Object) -> str:
    return str(pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", "?"))


def _conditions(thing: Object, status: str) -> dict[str, Object]:
    return {each["type"]: each for each in thing.get("status", {}).get("conditions", ()) if each["status"] == status}


def _said(report: Object | None) -> str:
    return ": ".join(filter(None, map((report or {}).get, ("reason", "message"))))


def _leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"] or "DisruptionTarget" in _conditions(pod, "True")


def _cut_off(pod: Object) -> bool:
    """A kubelet would change both conditions. The node controller, which speaks for a silent one, changes the first."""
    return "Ready" in _conditions(pod, "False") and "ContainersReady" in _conditions(pod, "True")


def _failures(pods: Sequence[Object]) -> Iterator[tuple[str, str]]:
    for pod in pods:
        if pod["status"]["phase"] == "Failed":
            yield node_of(pod), _said(pod["status"])
        for container in pod["status"].get("containerStatuses", ()):
            for state in (container["state"], container.get("lastState", {})):  # a Job restarts it in place
                if (ended := state.get("terminated")) and ended["exitCode"]:
                    yield node_of(pod), ended.get("message") or f"{ended.get('reason')}, code {ended['exitCode']}"


def _obstacle(pod: Object) -> str | None:
    if unscheduled := _conditions(pod, "False").get("PodScheduled"):
        return _said(unscheduled)
    waiting = (each["state"].get("waiting") for each in pod["status"].get("containerStatuses", ()))
    return next((_said(each) for each in waiting if each and each.get("reason") not in _STARTING), None)
