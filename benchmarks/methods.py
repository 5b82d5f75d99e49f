"""Whole pipelines with a tiny model: each method's stages, through the Python API or the CLI. And the CLI's start."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Clock, Contender, heading, row
from turncredit.credit.catalog import METHODS

CLI = [sys.executable, "-m", "turncredit"]


def start(options: argparse.Namespace) -> None:
    heading("the command's start", "Command", "Median of 5", "Slowest")
    for words, code in ((["--help"], False), (["run", "demo", "--set", "train.stepz=1"], True)):
        seconds = []
        for _ in range(5):
            began = time.perf_counter()
            assert bool(subprocess.run([*CLI, *words], capture_output=True).returncode) == code
            seconds.append(time.perf_counter() - began)
        row(f"`{' '.join(words)}`", f"{statistics.median(seconds):.2f} s", f"{max(seconds):.2f} s")


def table(options: argparse.Namespace) -> None:
    """A size multiplies the tasks of every stage. All methods begin from one warm start."""
    failures = []
    with tempfile.TemporaryDirectory() as folder:
        Contender("the warm start", "methods:warm", {"folder": folder}).laps()
        heading("every method", "Method", "Through", "Size", "Whole run", "Largest process", "Seconds in each stage")
        for method in options.methods or METHODS:
            for through, size in (each.split(":") for each in options.runs):
                out = f"{folder}/{method}-{through}-{size}"
                own = {"settings": _settings(f"{folder}/warm", method, int(size), options.steps), "out": out}
                try:
                    (lap,) = Contender(method, f"methods:{through}", own).laps()
                except ChildProcessError as error:
                    failures.append(str(error))
                    row(method, through, size, "failed", "", str(error).strip().splitlines()[-1])
                    continue
                stages = json.loads(Path(out, "summary.json").read_text())["seconds"]
                cost = f"{lap['seconds']:.0f} s", f"{lap['peak'] / 1e9:.2f} GB"
                row(method, through, size, *cost, ", ".join(f"{name} {each:.1f}" for name, each in stages.items()))
    if failures:
        raise ChildProcessError("\n".join(failures))


def warm(clock: Clock, folder: str) -> None:
    from small import save_model
    from turncredit.config import load_config
    from turncredit.stages.prepare import prepare
    from turncredit.stages.sft import sft
    from turncredit.training.hub import fetch_model

    plan = "sft={steps: 150, tasks: 2, samples: 4, learning_rate: 6e-3}"
    run = prepare(load_config("demo", [*_settings(save_model(folder), "grpo", 1, 1), plan]), f"{folder}/run", "")
    sft(run)
    Path(folder, "warm").symlink_to(fetch_model(run.start))


def api(clock: Clock, settings: list[str], out: str) -> None:
    clock.start()
    from turncredit.config import load_config
    from turncredit.kubeflow.local import run_pipeline

    run_pipeline(load_config("demo", settings), out)
    clock.lap(0)


def cli(clock: Clock, settings: list[str], out: str) -> None:
    clock.start()
    subprocess.run([*CLI, "run", "demo", *(f"--set={each}" for each in settings), "--out", out], check=True)
    clock.lap(0)


def _settings(model: str, method: str, size: int, steps: int) -> list[str]:
    settings = {
        "model": model,
        "method": method,
        "env.name": f"{Path(__file__).with_name('small.py')}:Dial",
        "sft": {"steps": 2, "tasks": 2 * size, "samples": 4, "learning_rate": 1e-5},
        "rollout": {"tasks": 2 * size, "group_size": 8, "max_turns": 2, "max_reply_tokens": 80},
        "train": {"steps": steps, "learning_rate": 1e-4},
        "evaluate.tasks": 20 * size,
    }
    if method == "toolanchor":
        settings["anchor"] = {"teachers": [{"model": "scripted"}], "tasks": 8 * size}
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]
