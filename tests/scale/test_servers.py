"""Servers that the stage starts, watches and stops itself."""

import pytest

import tiny
from runs import begin, history, saved_steps
from turncredit.errors import TurncreditError

VLLM = {"sampler__name": "vllm", "sft__steps": 0}


def is_server(process):
    return process.info["cmdline"][2:4] == ["-m", "vllm.entrypoints.openai.api_server"]


def test_a_killed_server_engine_or_stage_leaves_no_process_and_loses_no_step(served_folder, tmp_path, stage):
    changes = {"env__name": "toy_envs:Waiting", "env__options__seconds": 0.5, "train__checkpoint_seconds": 999}
    run = begin(
        tmp_path / "run", served_folder, **VLLM, **changes, train__steps=200, train__staleness=1, lora="{rank: 4}"
    )
    saved = 0
    for chosen in (is_server, lambda each: "EngineCore" in " ".join(each.info["cmdline"])):
        training = stage(run)
        training.reach(saved + 2)
        error = training.kill(chosen)
        assert error.startswith("the vLLM server at http://127.0.0.1:"), error
        assert training.steps()[0] == saved
        saved = training.steps()[-1]
        assert saved_steps(run) == [saved]
    training = stage(run)
    training.reach(saved + 1)
    assert sum(map(is_server, training.processes())) == 1
    training.kill(lambda each: each.pid == training.process.pid)


def test_zero_3_ranks_keep_two_replicas_on_their_weights(served_folder, tmp_path, stage):
    changes = {"train__ranks": 2, "train__zero": 3, "sampler__replicas": 2, "precision": "bf16"}
    run = begin(tmp_path / "run", served_folder, **VLLM, **changes, train__learning_rate=5e-3)
    training = stage(run)
    training.reach(1)
    assert sum(map(is_server, training.processes())) == 2
    assert training.process.wait(240) == 0 and not training.processes()
    assert max(step["mismatch"] for step in history(run)) < 0.05 and history(run)[-1]["kl"] > 0.1


def test_a_reload_that_garbles_the_experts_is_caught_before_the_first_step(start, tmp_path):
    """vLLM 0.32 does that on a CPU, even from the model's own files: it does not pack them again for its kernel."""
    agent, _ = start(tiny.save(tmp_path, "served-moe"), **VLLM, precision="bf16")
    with pytest.raises(TurncreditError, match="accepts new weights, but does not then sample as the trainer does"):
        agent.serving.publish(0)


@pytest.mark.parametrize(
    ("python", "arguments", "error"),
    [
        (None, "[--no-such-flag]", "died: it exited with code 2; error: unrecognized arguments: --no-such-flag"),
        ("/no/python", "[]", "died: it could not be run: .*/no/python"),
    ],
)
def test_a_server_that_cannot_start_says_why(start, served_folder, monkeypatch, python, arguments, error):
    if python:
        monkeypatch.setenv("TURNCREDIT_VLLM_PYTHON", python)
    with pytest.raises(TurncreditError, match=error):
        start(served_folder, **VLLM, sampler__arguments=arguments)
