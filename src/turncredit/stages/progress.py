"""What SFT and RL share from step to step: the place in the tasks, the rate, logging, checkpoints and resume."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from turncredit.config import SftConfig, TrainConfig
from turncredit.envs.tasks import TaskStream
from turncredit.errors import TurncreditError
from turncredit.seeds import derive_seed
from turncredit.stages.ancestry import TRAINED_TASKS
from turncredit.stages.run import Record, Run
from turncredit.tracking.events import emit
from turncredit.training.checkpoint import load_checkpoint, save_checkpoint
from turncredit.training.models import LoadedModel
from turncredit.training.trainer import Trainer


class Progress:
    """Restores the trainer from the stage's last whole checkpoint, if there is one."""

    def __init__(
        self, run: Run, stage: str, trainer: Trainer, plan: SftConfig | TrainConfig, position: int = 0
    ) -> None:
        self._run, self._stage, self._trainer, self._plan = run, stage, trainer, plan
        self._start = trainer.decoder.fingerprint()
        self.history: list[dict[str, float]] = []
        if checkpoints := self._checkpoints():
            with run.store.fetch(checkpoints[-1]) as folder:
                saved = load_checkpoint(trainer, folder)
            if saved["start"] != self._start:
                raise TurncreditError(f"{stage} began from other weights or another precision, so it cannot resume")
            self.history, position = saved["history"], saved["position"]
        self._resumed_seconds = sum(metrics["seconds"] for metrics in self.history)
        self.tasks = TaskStream(run.tasks("training"), task_seed(run, stage), position)
        self._position = position  # as of the last finished step
        self._saved_step, self._logged_step = self.step, 0
        self._saved_at = self._step_began = time.monotonic()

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

    def steps(self) -> Iterator[int]:
        emit(self._stage, step=self.step, steps=self._plan.steps)
        return iter(range(self.step, self._plan.steps))

    def finish_step(self, metrics: dict[str, float]) -> None:
        now = time.monotonic()
        metrics = metrics | {"learning_rate": self.learning_rate, "seconds": now - self._step_began}
        self.history.append(metrics)
        self._position, self._step_began = self.tasks.position, now
        self._run.outbox.send(self._log)
        if now - self._saved_at >= self._run.config.train.checkpoint_seconds and self.step < self._plan.steps:
            self.save()
        recent = [each["seconds"] for each in self.history[-5:]]
        left = (self._plan.steps - self.step) * sum(recent) / len(recent)
        emit(self._stage, step=self.step, steps=self._plan.steps, seconds_left=left, metrics=metrics)

    def save(self) -> None:
        """Older checkpoints go only once the new one is whole."""
        if self.step == self._saved_step:
            return
        with self._run.store.publish(f"checkpoints/{self._stage}/step-{self.step:08d}") as folder:
            progress = {"start": self._start, "position": self._position, "history": self.history}
            save_checkpoint(self._trainer, progress, folder)
        for name in self._checkpoints()[:-1]:
            self._run.store.delete(name)
        self._saved_step, self._saved_at = self.step, time.monotonic()

    def record(self) -> Record:
        return {"steps": self.step, "history": self.history, "seconds": self._resumed_seconds}

    def _log(self) -> None:
        """Steps after the last checkpoint are taken again on a resume, and logged once."""
        if len(history := list(self.history)) > self._logged_step:
            self._run.tracker.log_curves(self._stage, history)
            self._logged_step = len(history)

    def _checkpoints(self) -> list[str]:
        return self._run.store.names(f"checkpoints/{self._stage}")


def save_model(run: Run, model: LoadedModel, artifact: Path) -> None:
    model.save(artifact / "model")
    if run.facts:
        with run.store.fetch("prepare", TRAINED_TASKS) as folder:
            shutil.copy(folder / TRAINED_TASKS, artifact / "model")


def task_seed(run: Run, stage: str) -> int:
    return derive_seed(run.config.seed, "tasks", stage)
