"""The training stages under torchrun."""

import json

import pytest
import torch

from runs import begin, history, prepared, saved_steps, train, weights
from turncredit.errors import TurncreditError
from turncredit.stages.checkpoints import last_checkpoint
from turncredit.stages.sft import sft

STEPS = {"train__steps": 12, "env__name": "toy_envs:Waiting", "env__options__seconds": 0.2}


def assert_alike(run, other):
    """Adam magnifies rounding where a gradient is near 0, so this allows a hundredth of the distance moved."""
    start, ends = weights(other.model), [weights(each.trained) for each in (run, other)]
    apart, moved = (torch.cat([(ends[1][name] - each[name]).flatten() for name in start]) for each in (ends[0], start))
    assert apart.norm() < 0.01 * moved.norm()
    assert [step["reward"] for step in history(run)] == pytest.approx([step["reward"] for step in history(other)])


@pytest.fixture(scope="module")
def alone(tiny_folder, tmp_path_factory):
    return train(begin(tmp_path_factory.mktemp("alone"), tiny_folder, **STEPS))


def test_after_a_killed_rank_zero_3_goes_on_from_s3_and_so_do_zero_2_and_one_process(
    s3, client, tiny_folder, stage, alone
):
    run = begin(f"{s3}/first", tiny_folder, **STEPS, train__ranks=2, train__zero=3)
    training = stage(run)
    training.reach(3)
    error = training.kill(lambda each: each.info["environ"].get("RANK") == "1")
    assert (
        error.startswith("rank 1 was killed by SIGKILL") and json.loads(run.home.read("summary.json"))["error"] == error
    )
    saved = last_checkpoint(run.store, "grpo")
    assert len(saved["history"]) >= training.steps()[-1] - 1 and len(saved["parts"]) == 2

    second = begin(f"{s3}/second", tiny_folder, **STEPS, train__ranks=2, train__zero=2, resume_from=run.uri)
    third = begin(f"{s3}/third", tiny_folder, **STEPS, resume_from=run.uri)
    for each in (second, third, run):
        assert_alike(train(each), alone)
    assert sorted(each.step for each in client.get_metric_history(run.mlflow_run_id, "grpo/reward")) == [*range(1, 13)]
    assert saved_steps(run) == []


@pytest.mark.parametrize("victim", ["rank 0", "launcher"])
def test_no_rank_outlives_a_killed_leader_or_launcher(tiny_folder, tmp_path, stage, victim):
    run = begin(tmp_path / "run", tiny_folder, **STEPS, sft__steps=0, train__ranks=2, train__staleness=1)
    training = stage(run)
    training.reach(3)
    error = training.kill(lambda each: each.info["environ"].get("RANK") == {"rank 0": "0"}.get(victim))
    assert victim == "launcher" or error.startswith("rank 0 was killed")
    assert saved_steps(run)[-1] >= 2


def test_an_error_on_the_leader_is_the_one_that_is_told(tiny_folder, tmp_path):
    with pytest.raises(TurncreditError, match=r"^a demonstration failed: there is no tool named 'notte'"):
        sft(prepared(tmp_path, tiny_folder, env__name="toy_envs:Misspelt", train__ranks=2))
