"""Two CPU ranks under torchrun, against one process."""

import json
import os
import subprocess
import sys

import peft
import pytest
import torch
import transformers

import cases
import tiny
from cases import CASES, RUNS
from turncredit.training.checkpoint import load_part

each_run = pytest.mark.parametrize(("zero", "case"), RUNS)
each_setting = pytest.mark.parametrize(("zero", "case"), [run for run in RUNS if CASES[run[1]].offloads])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zero")
    for name in {case.model for case in CASES.values()} - {"bf16"}:
        tiny.save(folder / name, name)
    tiny.model().bfloat16().save_pretrained(tiny.save(folder / "bf16"))
    for name, case in CASES.items():
        found = cases.train(*cases.prepare(folder, case), folder / "alone" / name)
        (folder / "alone" / name / "rank-0.json").write_text(json.dumps(found))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*torchrun, "--nproc-per-node=2", cases.__file__, folder], env=variables, check=True, timeout=400)
    return folder


def result(folder, zero, case, rank=0):
    return json.loads((folder / zero / case / f"rank-{rank}.json").read_text())


def gradient(folder, zero, case):
    """Read by one process from every rank's part of the checkpoint."""
    weights = cases.prepare(folder, CASES[case])[0].weights
    loaded = sum(load_part(weights, part) for part in (folder / zero / case).glob("rank-?"))
    assert loaded == sum(each.numel() for each in weights.master.values())
    return {name: 10 * piece.moments["exp_avg"] for name, piece in weights.pieces().items()}


def close(case):
    return 30 * CASES[case].tolerance if CASES[case].tolerance < 0.01 else 0.2


@each_run
def test_two_ranks_give_the_gradient_of_one_process(folder, zero, case):
    tiny.assert_same_gradient(gradient(folder, zero, case), gradient(folder, "alone", case), CASES[case].tolerance)


@each_run
def test_both_ranks_report_the_numbers_of_one_process(folder, zero, case):
    found, alone = result(folder, zero, case), result(folder, "alone", case)
    assert found == result(folder, zero, case, rank=1) and found["shakes"] and alone["shakes"]
    assert (found["start"], found["shares"]) == (alone["start"], alone["shares"])
    assert alone["first"]["kl"] == 0 < alone["second"]["kl"] and alone["second"]["grad_norm"] > 0.01
    for step in ("first", "second"):
        del found[step]["packed_tokens"], alone[step]["packed_tokens"]
        assert found[step] == pytest.approx(alone[step], rel=close(case), abs=1e-6)
    for scores in ("reference", "scores"):
        assert found[scores] == pytest.approx(alone[scores], abs=close(case))


@each_setting
def test_two_ranks_go_on_from_one_processs_checkpoint(folder, zero, case):
    assert result(folder, zero, case)["resumed"] == pytest.approx(
        result(folder, "alone", case)["scores"], abs=close(case)
    )


@each_setting
def test_a_gradient_that_is_not_finite_on_one_rank_is_applied_on_neither(folder, zero, case):
    error, unchanged = result(folder, zero, case)["not_finite"]
    assert "not finite" in error and unchanged


@pytest.mark.parametrize("case", ["four-packs-a-rank", "experts", "lora"])
@pytest.mark.parametrize("zero", ["zero2", "zero3"])
def test_an_export_loads_without_deepspeed_and_gives_the_trainers_log_probabilities(folder, zero, case):
    loader = peft.AutoPeftModelForCausalLM if case == "lora" else transformers.AutoModelForCausalLM
    model = loader.from_pretrained(folder / zero / case / "model")
    model.get_output_embeddings().register_forward_hook(lambda *hooked: hooked[2][..., : len(tiny.tokenizer())])
    scores = torch.cat([tiny.plain_log_probs(model, path, 0.7) for path in CASES[case].paths()])
    assert scores.tolist() == pytest.approx(result(folder, zero, case)["scores"], abs=1e-4)


@pytest.mark.parametrize("zero", ["zero2", "zero3"])
def test_under_bf16_the_master_weights_start_unrounded_and_are_saved_in_fp32(folder, zero):
    start, end = (
        transformers.AutoModelForCausalLM.from_pretrained(folder / each) for each in ("llama", f"{zero}/bf16/model")
    )
    assert end.dtype == torch.float32
    weights = cases.prepare(folder, CASES["bf16"])[0].weights
    for part in (folder / zero / "bf16").glob("rank-?"):
        load_part(weights, part)
    name = "model.layers.0.mlp.up_proj.weight"
    # Adam's first step is the rate exactly, after the decay. Rounding to bf16 would be a fifth of that.
    moved = weights.master[name] - start.get_parameter(name) * (1 - 1e-3 * 0.1)
    assert (moved.abs() - 1e-3).abs().median() < 1e-6
