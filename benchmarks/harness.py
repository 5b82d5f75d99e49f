"""Runs each contender alone, in a process of its own, and prints how they compare. It needs only Python."""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


class Clock:
    """A contender calls `start` once it has warmed up, and `lap` after each step, with the tokens that it covered."""

    def __init__(self) -> None:
        self.laps: list[dict[str, float]] = []
        self._began: tuple[float, float] | None = None

    def start(self) -> None:
        self._began = time.perf_counter(), time.process_time()

    def lap(self, tokens: int, **notes: float) -> None:
        """Before `start`, this ends the step that warms up."""
        if self._began:
            seconds, cpu = time.perf_counter() - self._began[0], time.process_time() - self._began[1]
            self.laps.append({"seconds": seconds, "cpu": cpu, "tokens": tokens, "peak": peak_bytes(), **notes})
        self.start()


@dataclass(frozen=True)
class Contender:
    name: str
    function: str  # module:name. It takes a `Clock`, and then `options`.
    options: dict = field(default_factory=dict)
    python: str = sys.executable
    variables: dict[str, str] = field(default_factory=dict)

    def laps(self) -> list[dict[str, float]]:
        with tempfile.NamedTemporaryFile("r") as result:
            command = [self.python, __file__, self.function, json.dumps(self.options), result.name]
            done = subprocess.run(command, env=os.environ | self.variables, capture_output=True, text=True)
            if done.returncode:
                raise ChildProcessError(f"{self.name} ended with {done.returncode}:\n{done.stderr[-3000:]}")
            return json.load(result)


def peak_bytes() -> int:
    """Of this process, or of the largest that it has waited for."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak * (1 if sys.platform == "darwin" else 1024)


def median(laps: Sequence[dict[str, float]], key: str = "seconds") -> float:
    return statistics.median(lap[key] for lap in laps)


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(title: str, contenders: Sequence[Contender]) -> list[list[dict[str, float]]]:
    """Each against the first. Equal tokens show that they did the same work."""
    heading(title, "", "Median step", "Range", "CPU time", "Tokens", "Tokens/s", "Peak memory", "Time ratio")
    found = []
    for contender in contenders:
        found.append(laps := contender.laps())
        seconds, tokens = sorted(lap["seconds"] for lap in laps), median(laps, "tokens")
        times = f"{median(laps):.2f} s", f"{seconds[0]:.2f} to {seconds[-1]:.2f} s", f"{median(laps, 'cpu'):.1f} s"
        sizes = f"{tokens:,.0f}", f"{tokens / median(laps):,.0f}", f"{laps[-1]['peak'] / 1e9:.2f} GB"
        row(contender.name, *times, *sizes, f"{median(laps) / median(found[0]):.2f}x")
    return found


if __name__ == "__main__":
    module, name = sys.argv[1].split(":")
    getattr(importlib.import_module(module), name)(clock := Clock(), **json.loads(sys.argv[2]))
    Path(sys.argv[3]).write_text(json.dumps(clock.laps))
