"""A stage's checkpoints. Each is a part from every rank, and a manifest that rank 0 writes once all are stored."""

import json
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from turncredit.episodes.files import read_stored, reading
from turncredit.tracking.names import inside
from turncredit.tracking.store import Store

if TYPE_CHECKING:
    from turncredit.stages.learner import Learner, Parts

FORMAT = 2
MANIFEST = "progress.json"


def last_checkpoint(store: Store, stage: str) -> dict[str, Any] | None:
    """Its manifest. One that a superseded Pod wrote late may name parts that are gone."""
    manifests = (_read(store, name) for name in reversed(_names(store, stage)))
    return next((each for each in manifests if all(map(store.has, each["parts"]))), None)


def _names(store: Store, stage: str) -> list[str]:
    return [name for name in store.names(f"checkpoints/{stage}") if name.rpartition("/")[2].startswith("step-")]


def _read(store: Store, name: str) -> dict[str, Any]:
    with store.fetch(name, MANIFEST) as folder, reading(where := store.uri(f"{name}/{MANIFEST}")):
        manifest = {"parts": {name: None}} | read_stored(where, (folder / MANIFEST).read_bytes(), FORMAT)
        # In format 1, it is its own one part. They are deleted with it, so none may be anything else.
        if not all(inside(part, where).startswith(f"{name.rpartition('/')[0]}/") for part in manifest["parts"]):
            raise ValueError("it names a part that is not one of this stage's checkpoints")
    return manifest


class Checkpoints:
    """Each name holds this attempt's own, so a Pod that was given up for dead cannot overwrite its successor."""

    def __init__(self, store: Store, stage: str, learner: "Learner") -> None:
        self._store, self._stage, self._learner = store, stage, learner
        self._parts, self._attempt = f"checkpoints/{stage}/parts", uuid.uuid4().hex[:12]
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._ended = time.monotonic()
        self._clear_litter()

    @property
    def idle_seconds(self) -> float:
        """Since the last one was whole; 0 while one is being stored."""
        if self._saving and not self._saving.done():
            return 0.0
        self.wait()
        return time.monotonic() - self._ended

    def save(self, step: int, progress: dict[str, Any]) -> None:
        """Returns once the state has been copied."""
        self.wait()
        name, pattern = f"step-{step:08d}", f"{self._parts}/{self._attempt}/rank-{{}}"
        parts = self._learner.upload_parts(self._store.uri(), f"{pattern}/{name}")
        self._saving = self._thread.submit(self._commit, f"{name}-{self._attempt}", progress, parts)

    def wait(self) -> None:
        """Raises whatever kept the last one from being stored."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _commit(self, name: str, progress: dict[str, Any], parts: "Future[Parts]") -> None:
        """Older checkpoints go only once the new one is whole."""
        manifest = {"format": FORMAT, **progress, "parts": parts.result()}
        older = _names(self._store, self._stage)
        with self._store.publish(f"checkpoints/{self._stage}/{name}") as folder:
            (folder / MANIFEST).write_text(json.dumps(manifest))
        for each in older:
            for spent in (each, *_read(self._store, each)["parts"]):
                self._store.delete(spent)
        self._ended = time.monotonic()

    def _clear_litter(self) -> None:
        """Deletes the parts of attempts that no checkpoint needs."""
        needed = [part for each in _names(self._store, self._stage) for part in _read(self._store, each)["parts"]]
        for attempt in self._store.folders(self._parts):
            if not any(part.startswith(f"{attempt}/") for part in needed):
                self._store.delete(attempt)
