"""SmolLM2 takes real GRPO steps, through the installed command, in a folder outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from turncredit.stages.run import Run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A model this small never succeeds at these benchmarks, so every group would tie.
SHAPED = """
def reward(attempt):
    return attempt.outcome.reward + 0.1 * len(attempt.calls) - sum(len(step.text) for step in attempt.steps) / 1000
"""


def turncredit(folder, *arguments):
    done = subprocess.run(
        [Path(sys.executable).with_name("turncredit"), *arguments], cwd=folder, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def trained(folder):
    turncredit(folder, "run", "config.yaml", "--out", "run")
    summary, steps = (
        json.loads((folder / "run/summary.json").read_text()),
        Run.open(folder / "run").record("grpo")["history"],
    )
    print(summary, steps[0])
    assert steps[0]["grad_norm"] > 0 and steps[0]["errors"] == 0
    return summary, steps


@pytest.mark.parametrize("kind", [[], ["--mcp"]], ids=["functions", "mcp"])
def test_a_starter_learns_as_it_is_written(tmp_path, kind):
    turncredit(tmp_path, "init", *kind)
    turncredit(tmp_path, "doctor", "config.yaml")
    summary, steps = trained(tmp_path)
    assert steps[0]["calls"] > 0.5 and summary["gain"]["low"] > 0


@pytest.mark.parametrize("name", ["bfcl", "ftrl", "math"])
def test_a_benchmark_gives_a_gradient_on_a_shaped_reward(tmp_path, public_data, name):
    env = {
        "bfcl": {"only": {"suite": ["base"], "scenario": [100, 104, 105, 106, 107, 108, 109]}},
        "ftrl": {"data": str(public_data / "ftrl_test_half.parquet"), "only": {"data_source": ["self/single_hop"]}},
        "math": {"data": str(public_data / "gsm8k_test.jsonl")},
    }[name]
    config = {
        "model": MODEL,
        "env": {"name": name, "reward": "shaped.py", "held_out": 0.4, **env},
        "rollout": {"tasks": 1, "group_size": 4, "max_turns": 2, "max_reply_tokens": 48},
        "train": {"steps": 1},
        "evaluate": {"tasks": 1},
    }
    (tmp_path / "shaped.py").write_text(SHAPED)
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    assert trained(tmp_path)[0]["status"] == "succeeded"
