"""What SFT and RL share from step to step: the place in the tasks, the rate, logging, checkpoints and resume."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from turncredit.config import SftConfig, TrainConfig
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.seeds import derive_seed
from turncredit.stages.ancestry import TRAINED_TASKS
from turncredit.stages.checkpoints import Checkpoints, last_checkpoint
from turncredit.stages.learner import Learner
from turncredit.stages.run import Record, Run, store_of
from turncredit.tracking.events import emit


class Progress:
    """Restores the learner from the last whole checkpoint: the stage's own, or that of a run which this one resumes."""

    def __init__(
        self,
        run: Run,
        stage: str,
        learner: Learner,
        plan: SftConfig | TrainConfig,
        position: int = 0,
        tasks: Sequence[Task] | None = None,
    ) -> None:
        self._run, self._stage, self._plan = run, stage, plan
        self._start = learner.fingerprint()
        self.history: list[dict[str, float]] = []
        self._saved_step = self._logged_step = 0
        for store in (run.store, *map(store_of, run.resumes)):
            if saved := last_checkpoint(store, stage):
                if saved["start"] != self._start:
                    raise TurncreditError(f"{stage} began from other weights or another precision, so it cannot resume")
                learner.load_parts(store.uri(), saved["parts"])
                self.history, position = saved["history"], saved["position"]
                self._saved_step = self.step
                break
        self._resumed_seconds = self._seconds()
        self.tasks = TaskStream(tasks or run.tasks_for("rl"), task_seed(run, stage), position)
        self._position = position  # where the step after the last finished one begins
        self._checkpoints = Checkpoints(run.store, stage, learner)
        self._out_of_time = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """A checkpoint on its way is finished, however training ended."""
        with suppress(*([Exception] if failure else [])):
            self._checkpoints.wait()

    @property
    def step(self) -> int:
        """How many steps are finished."""
        return len(self.history)

    @property
    def learning_rate(self) -> float:
        plan = self._plan
        warmed = min(1.0, (self.step + 1) / max(plan.warmup_steps, 1))
        left = min(1.0, (plan.steps - self.step) / max(plan.steps - plan.warmup_steps, 1))
        return plan.learning_rate * warmed * (left if plan.schedule == "linear" else 1)

    def steps(self, max_hours: float | None = None) -> Iterator[int]:
        """Ends before a step that is likely to pass `max_hours`, counting those of earlier attempts."""
        emit(self._stage, step=self.step, steps=self._plan.steps)
        self._step_began = time.monotonic()
        for step in range(self.step, self._plan.steps):
            if max_hours and step and self._seconds() + self._pace() > max_hours * 3600:
                self._out_of_time = True
                self.save()
                return
            yield step

    def finish_step(self, metrics: dict[str, float], position: int) -> None:
        """`position` is where the next step's tasks begin."""
        now = time.monotonic()
        metrics = metrics | {"learning_rate": self.learning_rate, "seconds": now - self._step_began}
        if "credit/seconds" in metrics:
            metrics["credit/share"] = metrics["credit/seconds"] / metrics["seconds"]
        self.history.append(metrics)
        self._position, self._step_began = position, now
        self._run.outbox.send(self._log)
        if self._checkpoints.idle_seconds >= self._run.config.train.checkpoint_seconds and self.step < self._plan.steps:
            self.save()
        left = (self._plan.steps - self.step) * self._pace()
        emit(self._stage, step=self.step, steps=self._plan.steps, seconds_left=left, metrics=metrics)

    def save(self) -> None:
        if self.step != self._saved_step:
            progress = {"start": self._start, "position": self._position, "history": list(self.history)}
            self._checkpoints.save(self.step, progress)
            self._saved_step = self.step

    def record(self) -> Record:
        record = {"steps": self.step, "history": self.history, "seconds": self._resumed_seconds}
        return record | {"out_of_time": self._out_of_time}

    def _seconds(self) -> float:
        return sum(metrics["seconds"] for metrics in self.history)

    def _pace(self) -> float:
        recent = [each["seconds"] for each in self.history[-5:]]
        return sum(recent) / len(recent)

    def _log(self) -> None:
        """Steps after the last checkpoint are taken again on a resume, and logged once."""
        if len(history := list(self.history)) > self._logged_step:
            self._run.tracker.log_curves(self._stage, history)
            self._logged_step = len(history)


def save_model(run: Run, learner: Learner, artifact: Path) -> None:
    learner.save(artifact / "model")
    if run.facts:
        with run.store.fetch("prepare", TRAINED_TASKS) as folder:
            shutil.copy(folder / TRAINED_TASKS, artifact / "model")


def task_seed(run: Run, stage: str) -> int:
    return derive_seed(run.config.seed, "tasks", stage)
