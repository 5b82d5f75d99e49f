"""Times a whole GRPO step in turncredit and in TRL. Each runs alone, in a process of its own."""

import argparse
import importlib
import multiprocessing
import resource
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib.metadata import version

from workload import WORKLOADS


def measure(module: str, workload: str, steps: int, options: dict) -> tuple[list[float], float]:
    """The seconds of each step but the first, and the process's peak resident memory in GB."""
    with redirect_stdout(sys.stderr):
        seconds = importlib.import_module(module).time_steps(WORKLOADS[workload], steps + 1, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds[1:], peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="shared-prompt")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one to warm up")
    parser.add_argument("--micro-batches", type=int, nargs="*", default=[1, 4], help="TRL's sizes to try")
    arguments = parser.parse_args()
    trainers = {"turncredit": ("turncredit_step", {})}
    for size in arguments.micro_batches:
        trainers[f"TRL {version('trl')}, micro-batch {size}"] = "trl_step", {"micro_batch": size}

    print("| Trainer | Median step | Range | Peak memory | Against turncredit |\n|---|---|---|---|---|")
    ours = None
    for name, (module, options) in trainers.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(measure, module, arguments.workload, arguments.steps, options).result()
        median = statistics.median(seconds)
        ours = ours or median
        spread = f"{min(seconds):.1f} to {max(seconds):.1f} s"
        print(f"| {name} | {median:.1f} s | {spread} | {peak:.2f} GB | {median / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
