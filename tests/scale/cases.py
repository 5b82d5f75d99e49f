"""Batches that every ZeRO setting must train on as one process does. Under torchrun, it trains on them all."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

import tiny
from toy_envs import settings
from turncredit.config import load_config
from turncredit.errors import TurncreditError
from turncredit.training.batch import Batch
from turncredit.training.checkpoint import Part, load_part
from turncredit.training.loss import Objective
from turncredit.training.models import load_model
from turncredit.training.packing import TokenPath
from turncredit.training.trainer import Trainer
from turncredit.training.zero import Zero

ZEROS = {
    "zero2": Zero(2),
    "zero3": Zero(3),
    "zero2-offload": Zero(2, "optimiser"),
    "zero3-offload": Zero(3, "optimiser"),
    "zero3-offload-all": Zero(3, "all"),
}


def group(count, shared=60):
    """Paths with one prompt."""
    random = np.random.default_rng(count)
    prompt = random.integers(0, 256, shared)
    rows = [np.concatenate([prompt, random.integers(0, 256, 10 + 3 * index)]) for index in range(count)]
    return [TokenPath(ids, np.arange(shared, len(ids))) for ids in rows]


def one_image():
    ids = np.array([5, 6, tiny.IMAGE_START, *[tiny.IMAGE] * 6, 7, 8, 9, 10])
    return [TokenPath(ids, np.arange(10, 13), (tiny.picture(0),)), *group(3)]


@dataclass(frozen=True)
class Case:
    paths: object = lambda: tiny.random_paths(0)
    model: str = "llama"
    pack_tokens: int = 1000
    changes: dict = field(default_factory=dict)
    chunk_rows: int = 0
    offloads: bool = False  # whether the settings with offload run it too
    tolerance: float = 1e-4


CASES = {
    "four-packs-a-rank": Case(lambda: tiny.random_paths(1, 16), pack_tokens=100, offloads=True),
    "five-rows": Case(lambda: group(5, shared=1), pack_tokens=1),
    "one-row": Case(lambda: group(1)),
    "a-masked-row": Case(lambda: [TokenPath(np.arange(30), np.array([], int)), *group(3)]),
    "a-group-too-large-for-a-pack": Case(lambda: group(8), pack_tokens=100),
    "unequal-chunks-of-logits": Case(model="qwen3", chunk_rows=7),
    "an-image-on-one-rank": Case(one_image, "qwen2.5-vl"),
    "a-trained-tower": Case(one_image, "qwen2.5-vl", changes={"vision__train": "true"}),
    "an-image-with-lora": Case(one_image, "qwen2.5-vl", changes={"lora": "{rank: 4}"}),
    "lora-on-a-model-stored-in-bf16": Case(model="bf16", changes={"lora": "{rank: 4}"}),
    "lora": Case(pack_tokens=100, changes={"lora": "{rank: 4}"}, offloads=True),
    "experts": Case(lambda: [TokenPath(np.array([3, 4]), np.array([1])), *group(2)], "qwen3-moe"),
    "no-sharing": Case(lambda: group(3), "gemma2-softcap"),
    "bf16": Case(pack_tokens=100, changes={"precision": "bf16"}, offloads=True, tolerance=0.05),
}
RUNS = [(zero, case) for zero in ZEROS for case in CASES if ZEROS[zero].offload == "none" or CASES[case].offloads]


def prepare(folder, case, zero=None):
    reference = str(folder / case.model)
    model = load_model(reference, load_config("demo", settings(reference, **case.changes)), zero=zero)
    if case.chunk_rows:
        model.decoder.head.chunk_rows = case.chunk_rows
    paths = case.paths()
    count = sum(len(path.targets) for path in paths)
    advantages, shares = np.linspace(-1, 2, count, dtype=np.float32), np.full(count, 1 / count, np.float32)
    objective = Objective(kl=0.5)
    # Half the layers are recomputed, and no gradient is clipped.
    trainer = Trainer(model.decoder, model.weights, case.pack_tokens, 40, objective, 0.7, 0.1, max_grad_norm=1e9)
    return model, trainer, Batch(paths, advantages[None], np.ones(1, np.float32), shares, None)


def train(model, trainer, batch, out, rank=0):
    """Stores the state after the first step, whose Adam moment is a tenth of the gradient. The second is clipped."""
    found = {"shares": model.decoder.shares, "start": model.weights.fingerprint(), "first": trainer.update(batch, 1e-3)}
    (out / f"rank-{rank}").mkdir(parents=True)
    Part.of(model.weights).write(out / f"rank-{rank}")
    trainer.max_grad_norm = 0.01
    before = model.weights.fingerprint()
    model.weights.shake(0.01)
    shaken = model.weights.fingerprint()
    model.weights.shake(0)
    found["shakes"] = shaken != before == model.weights.fingerprint()
    found["second"] = trainer.update(batch, 1e-3)
    found["reference"] = trainer.score(batch.paths, reference=True).tolist()
    found["scores"] = trainer.score(batch.paths).tolist()
    model.save(None if rank else out / "model")
    return found


def main(folder):
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    for zero, case in RUNS:
        print(zero, case, flush=True)
        out = folder / zero / case
        found = train(*prepare(folder, CASES[case], ZEROS[zero]), out, rank)
        if CASES[case].offloads:
            model, trainer, batch = prepare(folder, CASES[case], ZEROS[zero])
            load_part(model.weights, folder / "alone" / case / "rank-0")
            model.weights.refresh()
            trainer.max_grad_norm = 0.01
            trainer.update(batch, 1e-3)
            found["resumed"], before = trainer.score(batch.paths).tolist(), model.weights.fingerprint()
            batch.advantages[0, -1] = np.inf  # on one rank only
            try:
                trainer.update(batch, 1e-3)
            except TurncreditError as error:
                found["not_finite"] = [str(error), model.weights.fingerprint() == before]
        (out / f"rank-{rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
