"""From hidden states to log-probabilities. The sampler and the trainer share this, so they cannot disagree."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# Logits held at once. A CPU is quickest while they fit in its cache.
CHUNK_LOGITS = {"cpu": 2**23, "cuda": 2**28}

# (log-probabilities [n, vocabulary], each target's row of them [t], the targets' numbers [t]) -> tensors [t, ...]
Reader = Callable[[Tensor, Tensor, Tensor], Sequence[Tensor]]


class Head:
    def __init__(self, model: Any, banned: Collection[int]) -> None:
        config = model.config.get_text_config()
        self._project = model.get_output_embeddings().forward  # past its hooks, which ZeRO-3 would run for each chunk
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)
        self.banned = torch.tensor(sorted(banned), dtype=torch.long, device=model.device)
        self.chunk_rows = max(1, CHUNK_LOGITS[model.device.type] // config.vocab_size)

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._project(hidden)
        if self._scale != 1:
            logits = logits * self._scale
        return torch.tanh(logits / self._cap) * self._cap if self._cap else logits

    def normalise(self, logits: Tensor, temperature: float) -> Tensor:
        """[N, vocabulary] log-probabilities in fp32."""
        if temperature != 1:
            logits = logits.float() / temperature
        if len(self.banned):
            logits = logits.index_fill(-1, self.banned, -torch.inf)
        return logits.log_softmax(-1, dtype=torch.float32)

    def read(self, hidden: Tensor, rows: Tensor, temperature: float, reader: Reader) -> list[Tensor]:
        """What `reader` takes for each target t from the distribution after `hidden[rows[t]]`.

        One chunk of logits exists at a time: the backward pass computes each again.
        """

        def chunk(states: Tensor, targets: Tensor) -> Sequence[Tensor]:
            return reader(self.normalise(self.logits(states), temperature), rows[targets] % self.chunk_rows, targets)

        order = rows.argsort(stable=True)
        members = order.split((rows // self.chunk_rows).bincount().tolist())
        chunks = zip(hidden.split(self.chunk_rows), members, strict=True)
        parts = [checkpoint(chunk, states, targets, use_reentrant=False) for states, targets in chunks]
        return [torch.cat(column)[order.argsort()] for column in zip(*parts, strict=True)]
