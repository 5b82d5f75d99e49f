"""Shows a run's progress: a live bar on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn


def terminal(file: TextIO) -> Console:
    return Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Display:
    def __init__(self, console: Console) -> None:
        self._console = console
        stage, detail = (TextColumn(text, markup=False) for text in ("{task.description:<17}", "{task.fields[detail]}"))
        self.bar = Progress(
            SpinnerColumn(), stage, BarColumn(16), detail, console=console, transient=True, redirect_stdout=False,
            disable=not console.is_terminal, refresh_per_second=4,
        )  # fmt: skip
        self._began = time.monotonic()

    def __call__(self, event: dict[str, Any]) -> None:
        stage = event["stage"]
        if "state" in event:
            for task in self.bar.task_ids:
                self.bar.remove_task(task)
        if event.get("state") == "started":
            self.bar.add_task(stage, total=None, detail="")
        elif event.get("state") == "done":
            self._console.print(f"{stage:<19} {clock(time.monotonic() - self._began):>7}  {event['note']}")
            self._began = time.monotonic()
        elif "step" in event:
            detail = _describe(event)
            for task in self.bar.task_ids:
                self.bar.update(task, completed=event["step"], total=event["steps"], detail=detail)
            if "metrics" in event and not self._console.is_terminal:
                self._console.print(f"  {stage} {detail}")
            elif "metrics" not in event and event["step"]:
                self._console.print(f"  {stage} resumes after step {event['step']}")

    def show_table(self, rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        self._console.print()
        for row in rows:
            self._console.print(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip())


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _describe(event: dict[str, Any]) -> str:
    parts = [f"step {event['step']}/{event['steps']}"]
    if metrics := event.get("metrics"):
        parts.append(f"reward {metrics['reward']:.2f}" if "reward" in metrics else f"loss {metrics['nll']:.3f}")
        parts.append(f"{clock(event['seconds_left'])} left")
    return "  ".join(parts)
