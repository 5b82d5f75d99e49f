"""A prepared run, and the frame that every later stage runs in."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turncredit.config import Config
from turncredit.disk import explained
from turncredit.envs.snapshot import TaskFile
from turncredit.episodes.files import read_stored
from turncredit.errors import TurncreditError, one_line
from turncredit.stages.datasets import CONVERSATIONS, TaskSet
from turncredit.stages.mirror import mirror
from turncredit.stages.parts import make_driver
from turncredit.tracking.events import emit
from turncredit.tracking.outbox import Outbox
from turncredit.tracking.store import Store, open_store, to_json

if TYPE_CHECKING:
    from turncredit.tracking.tracker import Tracker

FORMAT = 1
KEPT = "kept.jsonl"
OWNER = ".job"  # holds the id of the pipeline run that last prepared this one
# How long a finished stage waits for MLflow. What it could not send goes from its record at the run's end.
FLUSH_SECONDS = 30.0
Record = dict[str, Any]
Work = Callable[[Path], Record]


@dataclass(frozen=True)
class Run:
    """What `prepare` pinned."""

    uri: str
    config: Config
    model: str
    champion: str  # the alias's holder, or else the input model
    champion_version: str | None
    mlflow_run_id: str
    facts: dict[str, str] = field(default_factory=dict)  # its lineage, as MLflow is told it
    datasets: dict[str, Record] = field(default_factory=dict)
    resumes: list[str] = field(default_factory=list)  # the run in `resume_from`, and those that it resumed
    warmed: str = ""  # the warm start that one of them finished

    @classmethod
    def open(cls, uri: str | Path) -> "Run":
        pinned = read_record(store_of(str(uri)), "prepare")
        return cls(str(uri), Config.model_validate(pinned["config"]), **pinned["run"])

    @cached_property
    def home(self) -> Store:
        return open_store(self.uri)

    @cached_property
    def store(self) -> Store:
        return store_of(self.uri)

    @cached_property
    def tracker(self) -> "Tracker":
        from turncredit.tracking.tracker import Tracker, connect

        return Tracker(connect(self.facts.get("study", self.uri)), self.mlflow_run_id)

    @cached_property
    def outbox(self) -> Outbox:
        return Outbox()

    @property
    def warm_start(self) -> bool:
        done = self.warmed or self.config.model_is_registered or self.facts.get("parent")
        return bool(self.config.sft.steps) and not done

    @property
    def start(self) -> str:
        """The policy that the method starts from."""
        return self.store.uri("sft/model") if self.warm_start else self.warmed or self.model

    @property
    def has_anchors(self) -> bool:
        return self.store.has("verify") and bool(self.record("verify")["metrics"]["anchors"])

    @property
    def anchored(self) -> str:
        """The policy that RL starts from."""
        if not self.has_anchors:
            return self.start
        return str(self.record("anchor-sft").get("model") or self.store.uri("anchor-sft/model"))

    @property
    def trained(self) -> str:
        return self.store.uri("grpo/model")

    def tasks(self, side: str) -> TaskFile:
        with self.store.fetch("prepare", f"{side}.jsonl") as folder:
            return TaskFile.open(folder / f"{side}.jsonl")

    def task_set(self) -> TaskSet:
        """The training tasks, with their environment."""
        return TaskSet(self.config.env, make_driver(self.config.env), self.tasks("training"), {})

    def side(self, purpose: str) -> str:
        """The set that sft or rl draws on."""
        return CONVERSATIONS if purpose == "sft" and self.config.imitates_conversations else "training"

    def screens(self, purpose: str) -> bool:
        return self.config.screen.sft and self.warm_start if purpose == "sft" else self.config.screen.rl

    def tasks_for(self, purpose: str) -> TaskFile:
        """What is left of that set after screening."""
        if not self.screens(purpose):
            return self.tasks(self.side(purpose))
        with self.store.fetch(f"screen-{purpose}", KEPT) as folder:
            return TaskFile.open(folder / KEPT)

    def record(self, name: str) -> Record:
        return read_record(self.store, name)

    def stage(self, name: str, work: Work) -> Record:
        """Has `work` fill the stage's artifact and return its record, unless that was done before."""
        with reporting(name), self.store.lock(name):  # which waits out a process that outlived its runner
            if not self.store.has(name):
                self.home.write("summary.json", None)  # an earlier attempt's failure
                with self._tracked(name):
                    self.produce(name, work)
            record = self.record(name)
            self.store.delete(f"shards/{name}")
            if not ended_early(record):
                self.store.delete(f"checkpoints/{name}")
            emit(name, state="done", note=record["note"])
        return record

    def produce(self, name: str, work: Work, stage: str | None = None) -> None:
        started = time.monotonic()
        try:
            with self.store.publish(name) as artifact:
                record = work(artifact)
                seconds = record.get("seconds", 0) + time.monotonic() - started
                write_record(artifact, record | {"seconds": round(seconds, 1)})
        except Exception as error:
            self.write_failure(stage or name, one_line(explained(error, stage or name)))
            raise

    def write_failure(self, stage: str, error: str) -> None:
        failure = {"method": self.config.method, "status": "failed", "stage": stage, "error": error}
        with suppress(TurncreditError, OSError):  # the store may be what failed, and the first error says more
            self.home.write("summary.json", to_json({"format": FORMAT, **failure, "mlflow_run_id": self.mlflow_run_id}))

    @contextmanager
    def _tracked(self, name: str) -> Iterator[None]:
        tracker, outbox = self.tracker, self.outbox
        outbox.send(lambda: tracker.set_status("RUNNING", name, None))
        try:
            yield
            outbox.send(lambda: mirror(self, name))
        except Exception:
            outbox.send(lambda: tracker.set_status("FAILED", name, None))
            raise
        finally:
            del self.__dict__["outbox"]
            outbox.close(FLUSH_SECONDS)


def ended_early(record: Record) -> bool:
    """Whether a stage has steps left, and so keeps its checkpoint."""
    return bool(record.get("stopped") or record.get("out_of_time"))


def store_of(run_uri: str) -> Store:
    return open_store(f"{run_uri}/artifacts")


@contextmanager
def reporting(stage: str) -> Iterator[None]:
    """Reports a stage's start and any failure."""
    emit(stage, state="started")
    with reporting_failure(stage):
        yield


@contextmanager
def reporting_failure(stage: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        told = explained(error, stage)
        emit(stage, state="failed", error=one_line(told), expected=isinstance(told, TurncreditError))
        if told is error:
            raise
        raise told from error


def write_record(artifact: Path, record: Record) -> None:
    (artifact / "record.json").write_bytes(to_json({"format": FORMAT, **record}))


def read_record(store: Store, name: str) -> Record:
    with store.fetch(name, "record.json") as folder:
        return read_stored(store.uri(f"{name}/record.json"), (folder / "record.json").read_bytes(), FORMAT)
