import asyncio
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from torch.utils.flop_counter import FlopCounterMode

import tiny
from turncredit.sampling.local import LocalSampler
from turncredit.sampling.sampler import Request
from turncredit.training import attention
from turncredit.training.batch import Batch
from turncredit.training.decoder import Decoder
from turncredit.training.loss import Objective
from turncredit.training.packing import TokenPath
from turncredit.training.trainer import Trainer
from turncredit.training.weights import Weights


def build(name):
    if name == "shared-keys":
        torch.manual_seed(0)
        inputs = {"vocab_size_per_layer_input": tiny.VOCABULARY, "hidden_size_per_layer_input": 0}
        layers = {"layer_types": ["full_attention"] * 2, "num_kv_shared_layers": 1, "global_head_dim": 16}
        return hf.Gemma4ForCausalLM(hf.Gemma4TextConfig(**tiny.SHAPE, **inputs, **layers, head_dim=16)).eval()
    if name == "biased":
        torch.manual_seed(0)
        model = hf.LlamaForCausalLM(hf.LlamaConfig(**tiny.SHAPE, attention_bias=True, mlp_bias=True)).eval()
        for weight in (each for key, each in model.named_parameters() if key.endswith("bias")):
            weight.data.normal_(0, 0.1)
        return model
    model = tiny.model("llama" if name == "lora" else name)
    if name == "lora":
        peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False))
    return model


def taped(name="llama", room=4096, pack_tokens=4096, cache_tokens=4096, dtype=torch.float32, **settings):
    model = build(name)
    weights, decoder = Weights(model, dtype), Decoder(model)
    decoder.head.chunk_rows = 7
    decoder.start_tape(room, 2**30)
    trainer = Trainer(decoder, weights, pack_tokens, **settings)
    trainer._start = None  # as if it had taken a step
    return trainer, LocalSampler(decoder, cache_tokens)


def play(sampler, seed=0):
    """Two turns, with an observation between them."""
    prompts = [path.ids.tolist() for path in tiny.random_paths(seed, count=5)] * 2
    targets = [[] for _ in prompts]
    for _ in range(2):
        replies = sampler.generate([Request(ids, 4, 1.0, n, frozenset()) for n, ids in enumerate(prompts)])
        targets = [[*own, *range(len(ids), len(ids) + 4)] for own, ids in zip(targets, prompts, strict=True)]
        prompts = [[*ids, *reply.tokens, 1, 2] for ids, reply in zip(prompts, replies, strict=True)]
    paths = [TokenPath(np.array(ids), np.array(own)) for ids, own in zip(prompts, targets, strict=True)]
    advantages = np.linspace(1, -2, 8 * len(paths), dtype=np.float32)
    return Batch(paths, advantages[None], np.ones(1, np.float32), np.ones_like(advantages), None)


def assert_true_to(plain, trainer, batch, tolerance=1e-4):
    expected = torch.cat([tiny.plain_log_probs(plain, path) for path in batch.paths])
    torch.testing.assert_close(trainer.backward(batch)[0], expected, rtol=tolerance, atol=0)
    found = {name: each.grad for name, each in trainer.weights.master.items() if each.grad is not None}
    tiny.assert_same_gradient(found, tiny.gradient(plain, expected), tolerance)


@pytest.mark.parametrize("name", [*tiny.SHARING, "lora", "biased", "shared-keys"])
def test_the_gradient_is_a_plain_passes_from_the_samplers_results_and_from_its_own(name):
    trainer, sampler = taped(name)
    batch = play(sampler)
    for _ in range(2):
        assert_true_to(build(name), trainer, batch)


@pytest.mark.parametrize(
    "limit", [{"room": 1}, {"room": 100}, {"pack_tokens": 90}, {"cache_tokens": 200}, {"room": 100, "pack_tokens": 90}]
)
def test_a_small_tape_pack_or_cache_gives_the_same_gradient(limit):
    trainer, sampler = taped(**limit)
    assert_true_to(build("llama"), trainer, play(sampler))


def test_bf16_stays_close_to_fp32():
    trainer, sampler = taped(dtype=torch.bfloat16)
    assert_true_to(build("llama"), trainer, play(sampler), tolerance=0.06)


def test_nothing_from_older_weights_or_other_tokens_is_used():
    trainer, sampler = taped(objective=Objective(kl=0.1))
    trainer.update(batch := play(sampler), 1e-2)
    trainer.objective, plain = Objective(), build("llama")
    plain.load_state_dict(trainer.decoder.model.state_dict())
    assert_true_to(plain, trainer, play(sampler))  # whose cache is stale
    asyncio.run(sampler.publish(1))
    fresh = play(sampler)
    assert_true_to(plain, trainer, replace(fresh, paths=[*fresh.paths[:-1], batch.paths[0]]))


def test_no_product_or_attention_is_computed_twice(monkeypatch):
    trainer, sampler = taped()
    batch, attended, attend = play(sampler), [], attention.attend_segments
    monkeypatch.setattr(attention, "attend_segments", lambda *each: attended.append(1) or attend(*each))
    (pack,) = trainer.decoder.packs(batch.paths, 4096)
    weights = sum(each.numel() for each in trainer.decoder.model.model.layers.parameters() if each.ndim == 2)
    head = 6 * len(set(pack.sources)) * trainer.decoder.like.numel()
    for passes, attentions in ((2, 0), (3, 2)):  # from the sampler's results, and then from none
        with FlopCounterMode(display=False) as counter:
            trainer.backward(batch)
        counts = counter.get_flop_counts()["Global"]
        assert counts[torch.ops.aten.mm] <= 2 * passes * weights * len(pack.ids) + head
        assert len(attended) == attentions
