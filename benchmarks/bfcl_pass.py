"""The training pass on groups of real BFCL episodes, and the matrix rate that it is measured against."""

import random
import time

import numpy as np
import torch

from harness import Clock
from turncredit.config import Config
from turncredit.credit import Channel, Credit
from turncredit.envs.benchmarks.bfcl import Bfcl
from turncredit.stages.agent import Agent
from turncredit.training.batch import build_batch
from workload import LEARNING_RATE

GROUP, CONTEXT = 8, 8192


def matrix_rate(clock: Clock, precision: str) -> None:
    """Square products, up to the largest size that takes under a few seconds. The best counts."""
    for size in (256, 512, 1024, 2048, 4096):
        matrix = torch.randn(size, size, dtype={"bf16": torch.bfloat16, "fp32": torch.float32}[precision])
        product = matrix @ matrix.T
        clock.start()
        for _ in range(3):
            began = time.perf_counter()
            torch.mm(matrix, matrix.T, out=product)
            clock.lap(0, flops=2 * size**3)
        if time.perf_counter() - began > 0.08:
            break


def train(clock: Clock, model: str, precision: str, steps: int, tiny: bool) -> None:
    """Each step is one task's gold episode, 8 times. Each copy has a first token of its own, so only prompts merge."""
    rollout = {"max_turns": 1 if tiny else 170, "max_context_tokens": CONTEXT}
    config = Config(model=model, precision=precision, env={"name": "bfcl"}, rollout=rollout, train={"kl": 0})
    tasks = list(Bfcl.tasks(None))
    random.Random(0).shuffle(tasks)
    with Agent(model, config, "rl") as agent:
        decoder, text = agent.learner.model.decoder, agent.learner.model.decoder.model.config.get_text_config()
        head = decoder.model.get_output_embeddings().weight.numel()
        body = sum(each.numel() for each in decoder.model.get_decoder().layers.parameters() if each.ndim == 2)
        width = text.num_hidden_layers * text.num_attention_heads * text.head_dim
        played = (next(agent.play([task], 1, 0, 1.0, demonstrate=True).episodes()) for task in tasks)
        whole = (episode for episode in played if episode.end != "context_full")
        for step, episode in zip(range(steps + 1), whole, strict=False):
            credit = Credit([episode] * GROUP, [Channel("gold", [[1.0] * len(episode.turns)] * GROUP)])
            batch = build_batch([credit], "token")
            for number, path in enumerate(batch.paths):
                path.ids[path.targets[0]] = 100 + number
            if not step:  # a short one warms up
                batch.paths[:] = [type(path)(path.ids[-32:], np.arange(1, 32)) for path in batch.paths[:1]]
            packs = list(decoder.packs(batch.paths, 2**30))
            distinct, rows = sum(len(p.ids) for p in packs), sum(len(np.unique(p.sources)) for p in packs)
            attention = 12 * width * sum(int((p.depths + 1).sum()) for p in packs)
            if step:
                clock.start()
            agent.learner.update(batch, LEARNING_RATE)
            counts = {"distinct": distinct, "flops": 6 * (body * distinct + head * rows), "attention": attention}
            clock.lap(sum(len(path.ids) for path in batch.paths), **counts)
