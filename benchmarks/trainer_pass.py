"""Times the trainer's forward, backward and update on random weights in real shapes, beside padded transformers.

It needs only torch, transformers, peft and numpy, and no network.
"""

import argparse
import gc
import itertools
import math
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import transformers

from harness import heading, row
from turncredit.training.batch import Batch
from turncredit.training.decoder import Decoder
from turncredit.training.packing import TokenPath
from turncredit.training.trainer import Trainer
from turncredit.training.weights import Weights

SHAPES = {
    "qwen3-0.6b": (151936, 1024, 3072, 28, 16, 8, 128),
    "qwen3-4b": (151936, 2560, 9728, 36, 32, 8, 128),
    "smollm2-135m": (49152, 576, 1536, 30, 9, 3, 64),
}
FIELDS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
FIELDS += ("num_attention_heads", "num_key_value_heads", "head_dim")
# A shape, whether it has LoRA, the paths, the tokens that they share, and the trained tokens that each adds.
CASES = {"nothing shared": ("qwen3-0.6b", False, 8, 1, 2047), "a BFCL group": ("qwen3-4b", True, 8, 5231, 420)}
PACK_TOKENS = 16384
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def build(shape: str, lora: bool, layers: int | None) -> torch.nn.Module:
    torch.manual_seed(0)
    sizes = dict(zip(FIELDS, SHAPES[shape], strict=True)) | ({"num_hidden_layers": layers} if layers else {})
    config = transformers.Qwen3Config(**sizes, tie_word_embeddings=True)
    with DEVICE:
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16 if lora else torch.float32, attn_implementation="sdpa"
        )
    if lora:
        import peft

        peft.get_peft_model(model, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    return model


def forest(model: torch.nn.Module, ids: np.ndarray, shared: int, tokens: int) -> Callable[[], object]:
    """`tokens` is `train.activation_tokens`."""
    weights = Weights(model, torch.bfloat16)
    trainer = Trainer(Decoder(model), weights, PACK_TOKENS, tokens)
    assert trainer.decoder.shares
    ones = np.ones(ids[:, shared:].size, np.float32)
    paths = [TokenPath(path, np.arange(shared, len(path))) for path in ids]
    return lambda: trainer.update(Batch(paths, ones[None], ones[:1], ones / len(ones), None), 1e-6)


def padded(model: torch.nn.Module, ids: np.ndarray, shared: int, tokens: int) -> Callable[[], object]:
    """`tokens` is the most in a micro-batch, which has at least one path. No layer is recomputed."""
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-6, fused=True)

    def step() -> None:
        for rows in torch.from_numpy(ids).to(DEVICE).split(max(1, tokens // ids.shape[1])):
            with torch.autocast(DEVICE.type, torch.bfloat16):
                logits = model(rows[:, :-1], logits_to_keep=ids.shape[1] - shared, use_cache=False).logits
                loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, shared:].flatten())
            loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def median_seconds(step: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        step()
        getattr(torch, DEVICE.type).synchronize()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, help="instead of each case's own")
    parser.add_argument("--layers", type=int, help="instead of the shape's own")
    parser.add_argument("--tokens", type=int, nargs="+", default=[4096, 16384], help="budgets for activations to try")
    parser.add_argument("--shrink", type=int, default=1, help="divide every length by this")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU", arguments)
    for name, (shape, lora, count, *lengths) in CASES.items():
        shape, (shared, own) = arguments.shape or shape, (max(1, length // arguments.shrink) for length in lengths)
        ids = np.random.default_rng(0).integers(0, SHAPES[shape][0], (count, shared + own))
        ids[:, :shared] = ids[0, :shared]
        title = f"{name}, {shape}, {'LoRA' if lora else 'all weights'}"
        heading(title, "Trainer", "Budget in tokens", "Median step", "Tokens/s")
        best = dict.fromkeys([forest, padded], math.inf)
        for trainer, tokens in itertools.product(best, arguments.tokens):
            try:
                step = trainer(build(shape, lora, arguments.layers), ids, shared, tokens)
                seconds = median_seconds(step, arguments.repeats)
                row(trainer.__name__, tokens, f"{seconds:.2f} s", f"{ids.size / seconds:,.0f}")
                best[trainer] = min(best[trainer], seconds)
            except torch.OutOfMemoryError:
                row(trainer.__name__, tokens, "out of memory", "")
            step = None
            gc.collect()
            torch.cuda.empty_cache()
        print(f"\nAt the best of each, the forest is {best[padded] / best[forest]:.2f}x as fast.", flush=True)


if __name__ == "__main__":
    main()
