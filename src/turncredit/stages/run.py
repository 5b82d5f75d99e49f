"""A prepared run, and the frame that every later stage runs in."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from turncredit.config import Config
from turncredit.envs.tasks import read_snapshot
from turncredit.episodes.files import check_format
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError, one_line
from turncredit.tracking.events import emit
from turncredit.tracking.store import FolderStore, write_json

if TYPE_CHECKING:
    from turncredit.tracking.tracker import Tracker

FORMAT = 1
Record = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """What `prepare` pinned."""

    folder: Path
    config: Config
    model: str
    champion: str  # the alias's holder, or else the input model
    champion_version: str | None
    mlflow_run_id: str

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        folder = Path(folder)
        pinned = read_record(store_of(folder).fetch("prepare"))
        return cls(folder, Config.model_validate(pinned["config"]), **pinned["run"])

    @property
    def store(self) -> FolderStore:
        return store_of(self.folder)

    def tasks(self, side: str) -> list[Task]:
        return read_snapshot(self.store.fetch("prepare") / f"{side}.jsonl")

    @cached_property
    def tracker(self) -> "Tracker":
        from turncredit.tracking.tracker import Tracker, connect

        return Tracker(connect(self.folder), self.mlflow_run_id)

    def stage(self, name: str, work: Callable[[Path], Record]) -> str:
        """Has `work` fill the stage's artifact and return its record, unless that was done before. Returns its URI."""
        with running(self.folder, name):
            if not self.store.has(name):
                started = time.monotonic()
                try:
                    (self.folder / "summary.json").unlink(missing_ok=True)  # an earlier attempt's failure
                    self.tracker.set_status("RUNNING")
                    with self.store.publish(name) as artifact:
                        record = work(artifact)
                        seconds = record.get("seconds", 0) + time.monotonic() - started
                        write_record(artifact, record | {"seconds": round(seconds, 1)})
                except Exception as error:
                    self._fail(name, error)
                    raise
            record = read_record(self.store.fetch(name))
            if self.store.has(f"checkpoints/{name}") and not record.get("stopped"):
                self.store.delete(f"checkpoints/{name}")
            emit(name, state="done", note=record["note"])
        return self.store.uri(name)

    def reopen(self) -> None:
        """Lets a run that errors stopped early go on from its checkpoint. Its model so far stays in the registry."""
        if self.store.has("promote") and read_record(self.store.fetch("promote"))["summary"]["status"] == "stopped":
            for name in filter(self.store.has, ["evaluate-final", "grpo", "promote"]):
                self.store.delete(name)

    def _fail(self, stage: str, error: Exception) -> None:
        failure = {"method": self.config.method, "status": "failed", "stage": stage, "error": one_line(error)}
        write_json(self.folder / "summary.json", {"format": FORMAT, **failure, "mlflow_run_id": self.mlflow_run_id})
        self.tracker.set_status("FAILED")


def store_of(folder: Path) -> FolderStore:
    return FolderStore(folder / "artifacts")


@contextmanager
def running(folder: Path, stage: str) -> Iterator[None]:
    """Reports a stage's start and any failure. The lock waits out a stage whose runner was killed."""
    emit(stage, state="started")
    try:
        with FileLock(folder / ".stage.lock"):
            yield
    except Exception as error:
        emit(stage, state="failed", error=one_line(error), expected=isinstance(error, TurncreditError))
        raise


def write_record(artifact: Path, record: Record) -> None:
    write_json(artifact / "record.json", {"format": FORMAT, **record})


def read_record(artifact: str | Path) -> Record:
    record: Record = json.loads((Path(artifact) / "record.json").read_text())
    check_format(artifact, record.pop("format"), FORMAT)
    return record
