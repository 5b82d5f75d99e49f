"""The layout of GPUs, and the estimate of their memory. The shapes are Qwen3's published ones."""

import shlex

import pytest
import transformers

from runs import take_step
from turncredit.cli import main
from turncredit.config import load_config
from turncredit.stages.layout import Layout, lay_out

SIZES = {"8b": (4096, 12288, 36, 32), "32b": (5120, 25600, 64, 64)}


@pytest.fixture
def doctor(tmp_path, capsys):
    """The model's folder holds no weights."""

    def doctor(size, options):
        names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
        shape = dict(zip(names, SIZES[size], strict=True))
        transformers.Qwen3Config(**shape, num_key_value_heads=8).save_pretrained(tmp_path)
        sets = [f"--set=model={tmp_path}", "--set=train.activation_tokens=null", "--set=sampler.name=vllm"]
        code = main(["doctor", "demo", "--only=memory", *sets, *shlex.split(options)])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return doctor


@pytest.mark.parametrize(
    ("size", "options", "words"),
    [
        ("8b", "--gpus 1 --set lora.rank=16", ["8.23 billion weights, 0.0436 billion", "taking turns"]),
        ("8b", "--gpus 8", ["8 GPUs, ZeRO-3", "8 x 1 GPU,"]),
        ("8b", "--gpus 8 --set train.staleness=1", ["4 GPUs, ZeRO-3", "4 x 1 GPU, apart"]),
        ("8b", "--gpus 8 --set lora.rank=16", ["ZeRO-2"]),
        ("32b", "--gpus 32 --set sampler.tensor_parallel=4", ["32.76 billion", "32 GPUs, ZeRO-3", "8 x 4 GPUs"]),
    ],
)
def test_what_fits_is_described(doctor, size, options, words):
    code, text = doctor(size, options)
    assert code == 0 and all(each in text for each in words), text


@pytest.mark.parametrize(
    ("size", "options"), [("8b", "--gpus 1"), ("32b", "--gpus 8"), ("8b", "--gpus 4 --gpu-memory 40")]
)
def test_what_does_not_fit_fails_and_each_piece_of_advice_makes_it_fit(doctor, size, options):
    code, text = doctor(size, options)
    advice = text.partition("Any one of these should:")[2].strip().splitlines()
    assert code == 1 and advice, text
    assert [doctor(size, f"{options} {each}")[0] for each in advice] == [0] * len(advice)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("--gpus 1 --set train.staleness=1", "needs GPUs of its own"),
        ("--gpus 8 --set sampler.gpus=8", "leaves none"),
        ("--gpus 6 --set sampler.tensor_parallel=4", "does not divide the 6 GPUs"),
        ("--gpus 2 --set train.ranks=4", "2 GPUs left to train on"),
        ("--gpus 9", "cannot be shared equally by 2 nodes"),
        ("--gpus 16 --set cluster.gpu_budget=8", "cluster.gpu_budget is 8"),
        ("--set train.zero=2 --set train.offload=all", "needs train.zero: 3"),
        ("--set sampler.name=local --set sampler.urls=[http://a]", "needs sampler.name: vllm"),
        ("--gpus 0", "at least 1"),
        ("--gpu-memory nan", "from 1 to"),
    ],
)
def test_what_cannot_be_laid_out_is_named(doctor, options, error):
    code, text = doctor("8b", options)
    assert code == 1 and error in text


@pytest.mark.parametrize(
    ("purpose", "gpus", "changes", "layout"),
    [
        ("rl", 1, [], Layout(1, ((0,),))),
        ("rl", 4, ["sampler.tensor_parallel=2"], Layout(4, ((0, 1), (2, 3)))),
        ("rl", 8, ["sampler.gpus=2"], Layout(6, ((6,), (7,)))),
        ("rl", 6, ["train.staleness=1", "sampler.tensor_parallel=2"], Layout(4, ((4, 5),))),
        ("rl", 4, ["train.staleness=1", "sampler.urls=[http://a]"], Layout(4, ())),
        ("sft", 8, ["sampler.gpus=2"], Layout(8, ())),
        ("play", 2, ["train.staleness=1"], Layout(1, ((0,), (1,)))),
        ("rl", 0, ["train.ranks=2", "sampler.replicas=2"], Layout(2, ((), ()))),
    ],
)
def test_gpus_are_laid_out(purpose, gpus, changes, layout):
    found = lay_out(load_config("demo", ["sampler.name=vllm", *changes]), purpose, gpus)
    assert found == layout
    if purpose == "rl":
        assert found.shared == (gpus in (1, 4) and bool(layout.servers))


@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
def test_the_estimate_of_the_state_is_what_a_trainer_holds(start, tiny_folder, lora):
    agent, feed = start(tiny_folder, precision="bf16", lora=lora)
    take_step(agent, feed, 0, 1e-3)
    learner = agent.learner
    pieces = learner.model.weights.pieces().values()
    held = {
        "weights": learner.model.decoder.model.parameters(),
        "reference": learner.trainer._reference.values(),
        "optimiser": [each for piece in pieces for each in (piece.master, *piece.moments.values()) if each.ndim],
    }
    assert {
        name: sum(each.nbytes for each in tensors) for name, tensors in held.items()
    }.items() <= learner.estimate.resident.items()
