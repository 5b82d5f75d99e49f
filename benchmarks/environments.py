"""Times BFCL's replay and forks, a call in the sandbox, and loading a million tasks. No model is used."""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from turncredit.envs import Call
from turncredit.envs.benchmarks import bfcl_wheel
from turncredit.envs.benchmarks.bfcl import Bfcl
from turncredit.sandbox import run_python

OFFICIAL = """
import json, sys, zipfile
sys.path.append(sys.argv[1])
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker
wheel = zipfile.ZipFile(sys.argv[1])
for suite in sys.argv[2:]:
    files = (wheel.open(f"bfcl_eval/data/{part}BFCL_v4_multi_turn_{suite}.json") for part in ("", "possible_answer/"))
    for row, answer in zip(*(map(json.loads, file) for file in files)):
        gold = answer["ground_truth"]
        assert multi_turn_checker([[[call] for call in turn] for turn in gold], gold, row, suite, "gold")["valid"]
"""
# What `prepare` does with the tasks, and then the first batch.
LOAD = """
import sys, pathlib
from turncredit.config import Config
from turncredit.envs.snapshot import TaskFile
from turncredit.envs.tasks import TaskStream
from turncredit.stages import ancestry, datasets, parts
path = pathlib.Path(sys.argv[1])
config = Config(model="none", env={"name": "prompts", "data": str(path)})
sets = datasets.load_sets(config, parts.make_driver(config.env))
marks = ancestry.marks_of(sets["training"].tasks)
ancestry.unseen(sets["held_out"].tasks, ancestry.read_marks(path.parent), marks)
ancestry.write_marks(marks, path.parent)
for side, each in sets.items():
    each.digest, each.tasks.write(path.with_name(side))
TaskStream(TaskFile.open(path.with_name("training")), 0).take(8)
"""


def measured(*arguments: object) -> tuple[float, float, str]:
    """A new Python process's seconds, its peak memory in MB, and its output."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("it failed")
    return time.perf_counter() - began, usage.ru_maxrss / 2**10, output


def spread(seconds: list[float]) -> str:
    return f"{1000 * statistics.median(seconds):.2f} ms at the median, {1000 * max(seconds):.2f} ms at worst"


def bfcl(folder: Path) -> None:
    tasks, forks = list(bfcl_wheel.tasks()), []
    with (folder / "gold.jsonl").open("w") as file:
        for task in tasks:
            turns = [reply for calls in task.data["gold"] for reply in (*([call] for call in calls), [])]
            print(json.dumps({"task": task.key, "turns": turns}), file=file)
    ours, _, output = measured("-m", "turncredit", "replay", "bfcl", folder / "gold.jsonl")
    passed = sum(json.loads(line)["success"] for line in output.splitlines())
    official = measured("-c", OFFICIAL, bfcl_wheel.wheel(), *bfcl_wheel.SUITES)[0]
    print(f"BFCL: {passed} of {len(tasks)} pass in {ours:.1f} s; its own checker takes {official:.1f} s")
    for task in tasks:
        env = Bfcl(task)
        for call in (call for calls in task.data["gold"] for call in calls):
            env.call(Call(**call))
        began = time.perf_counter()
        env.fork()
        forks.append(time.perf_counter() - began)
    print(f"A fork at the end of each: {spread(forks)}")


async def sandbox() -> None:
    code, warm, cold = "import json; print(json.dumps(sum(range(1000))))", [], []
    await asyncio.gather(*(run_python("import time; time.sleep(0.5)") for _ in range(os.cpu_count())))
    for _ in range(300):
        began = time.perf_counter()
        assert (await run_python(code)).stdout == "499500\n"
        warm.append(time.perf_counter() - began)
    cold = [measured("-I", "-c", code)[0] for _ in range(30)]
    print(f"A sandboxed call: {spread(warm)}\nA new Python with no sandbox: {spread(cold)}")


def tasks(folder: Path) -> None:
    for count, characters in ((100_000, 200), (1_000_000, 200), (1_000_000, 2000)):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            path = Path(own, "tasks.jsonl")
            with path.open("w") as file:
                for key in range(count):
                    row = {"key": key, "prompt": f"{key} {'x' * characters}", "answer": key, "stratum": key % 7}
                    print(json.dumps(row), file=file)
            seconds, peak, _ = measured("-c", LOAD, path)
            print(f"{count:,} tasks, {path.stat().st_size / 1e6:,.0f} MB: {seconds:.0f} s, peak {peak:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["bfcl", "sandbox", "tasks"])
    part = parser.parse_args().part
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(sandbox()) if part == "sandbox" else {"bfcl": bfcl, "tasks": tasks}[part](Path(folder))


if __name__ == "__main__":
    main()
