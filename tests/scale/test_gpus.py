"""Whole stages on GPUs. Each test runs if the machine has the GPUs and the packages that it needs."""

import importlib.util
import os

import numpy as np
import pytest
import torch
import transformers

import tiny
from runs import begin, history, train
from toy_envs import settings
from turncredit.config import load_config
from turncredit.stages.learner import Learner
from turncredit.stages.memory import RUNTIME
from turncredit.stages.team import Team
from turncredit.training.batch import Batch
from turncredit.training.packing import TokenPath

GPUS = torch.cuda.device_count()
HAS = {name: bool(importlib.util.find_spec(name)) for name in ("deepspeed", "vllm")}
HAS["vllm"] |= "TURNCREDIT_VLLM_PYTHON" in os.environ
CUDA = {"device": "cuda", "precision": "bf16"}
VLLM = {"sampler__name": "vllm", "train__ranks": 1}


def needs(gpus, *packages):
    met = gpus <= GPUS and all(map(HAS.get, packages))
    return pytest.mark.skipif(not met, reason=f"needs {' and '.join([f'{gpus} GPU' + 's' * (gpus > 1), *packages])}")


SETUPS = {
    "overlap": (needs(1), {"train__staleness": 1, "train__ranks": 1}),
    "zero2-offload": (needs(1, "deepspeed"), {"train__zero": 2, "train__offload": "optimiser"}),
    "zero3": (needs(1, "deepspeed"), {"train__zero": 3}),
    "zero3-offload-all": (needs(1, "deepspeed"), {"train__offload": "all"}),
    "sleep-full": (needs(1, "vllm"), VLLM),
    "sleep-lora": (needs(1, "vllm"), VLLM | {"lora": "{rank: 8}"}),
    "nccl-overlap": (needs(2, "vllm"), VLLM | {"train__staleness": 1, "sampler__transfer": "nccl"}),
    "all-at-once": (
        needs(4, "vllm", "deepspeed"),
        {"sampler": "{name: vllm, gpus: 2, tensor_parallel: 2}", "train__staleness": 1, "train__zero": 3},
    ),
}


@pytest.mark.parametrize("changes", [pytest.param(each, marks=mark, id=name) for name, (mark, each) in SETUPS.items()])
def test_it_learns_and_the_sampler_keeps_up(served_folder, tmp_path, changes):
    steps = history(
        train(begin(tmp_path, served_folder, **CUDA, **changes, train__steps=15, train__learning_rate=5e-3))
    )
    assert steps[-1]["reward"] > steps[0]["reward"] + 0.1
    assert max(step.get(key, 0) for step in steps for key in ("mismatch", "probe_mismatch")) < 0.1


@needs(1)
@pytest.mark.parametrize("lora", ["null", "{rank: 16}"])
def test_doctors_estimate_covers_the_peak_of_a_full_pack_and_is_not_twice_it(tmp_path, lora):
    """In Qwen3-0.6B's shape."""
    shape = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 16}
    config = transformers.Qwen3Config(**shape, num_key_value_heads=8, tie_word_embeddings=True)
    transformers.Qwen3ForCausalLM(config).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    learner = Team().create(
        Learner, str(tmp_path), load_config("demo", settings(tmp_path, **CUDA, **VLLM, lora=lora)), "rl"
    )
    paths = [TokenPath(ids, np.arange(4096, 8192)) for ids in np.random.default_rng(0).integers(0, 256, (2, 8192))]
    ones = np.ones(8192, np.float32)
    torch.cuda.reset_peak_memory_stats()
    for _ in range(2):
        learner.update(Batch(paths, ones[None], ones[:1], ones / len(ones), None), 1e-6)
    peak, estimated = torch.cuda.max_memory_allocated(), learner.estimate.training - 2 * RUNTIME
    assert peak <= estimated < 2 * peak, f"{peak / 2**30:.1f} GiB used, and {estimated / 2**30:.1f} estimated"
