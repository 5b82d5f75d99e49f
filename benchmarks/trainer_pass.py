"""Times the trainer's forward, backward and update on random weights in real shapes, beside padded transformers.

It needs only torch, transformers and numpy, and no network.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import transformers

from turncredit.training.batch import Batch
from turncredit.training.decoder import Decoder
from turncredit.training.packing import TokenPath
from turncredit.training.trainer import Trainer
from turncredit.training.weights import Weights

SHAPES = {
    "qwen3-0.6b": (151936, 1024, 3072, 28, 16, 8, 128),
    "smollm2-135m": (49152, 576, 1536, 30, 9, 3, 64),
}
FIELDS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
FIELDS += ("num_attention_heads", "num_key_value_heads", "head_dim")
# Paths, the tokens that they share, and the trained tokens that each adds. The second is shaped like a BFCL group.
BATCHES = {"unshared": (8, 1, 2047), "shared-tools": (8, 5231, 420)}
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def build(shape: str) -> torch.nn.Module:
    torch.manual_seed(0)
    config = transformers.Qwen3Config(**dict(zip(FIELDS, SHAPES[shape], strict=True)), tie_word_embeddings=True)
    with DEVICE:
        return transformers.Qwen3ForCausalLM(config)


def forest(shape: str, ids: np.ndarray, shared: int, pack_tokens: int) -> Callable[[], object]:
    model = build(shape)
    weights = Weights(model, torch.bfloat16)
    trainer = Trainer(Decoder(model), weights, pack_tokens)
    assert trainer.decoder.shares
    ones = np.ones(ids[:, shared:].size, np.float32)
    paths = [TokenPath(row, np.arange(shared, len(row))) for row in ids]
    return lambda: trainer.update(Batch(paths, ones[None], ones[:1], ones / len(ones), None), 1e-6)


def padded(shape: str, ids: np.ndarray, shared: int, pack_tokens: int) -> Callable[[], object]:
    model = build(shape)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)

    def step() -> None:
        for rows in torch.from_numpy(ids).to(DEVICE).split(max(1, pack_tokens // ids.shape[1])):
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
    parser.add_argument("--shape", choices=SHAPES, default="qwen3-0.6b")
    parser.add_argument("--pack-tokens", type=int, default=16384)
    parser.add_argument("--shrink", type=int, default=1, help="divide every length by this")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU", arguments)
    for name, (count, *lengths) in BATCHES.items():
        shared, own = (max(1, length // arguments.shrink) for length in lengths)
        ids = np.random.default_rng(0).integers(0, SHAPES[arguments.shape][0], (count, shared + own))
        ids[:, :shared] = ids[0, :shared]
        for trainer in (forest, padded):
            seconds = median_seconds(trainer(arguments.shape, ids, shared, arguments.pack_tokens), arguments.repeats)
            print(f"{name:<13} {trainer.__name__:<7} {seconds:7.2f} s {ids.size / seconds:10,.0f} tokens/s", flush=True)


if __name__ == "__main__":
    main()
