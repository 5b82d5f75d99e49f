"""From hidden states to log-probabilities. The sampler and the trainer share this, so they cannot disagree."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

# Logits held at once. A CPU is quickest while they fit in its cache.
CHUNK_LOGITS = {"cpu": 2**23, "cuda": 2**28}
CHUNKS_AT_ONCE = {"cpu": 3, "cuda": 1}  # in the products of `learn`, which are quicker with more rows

# (log-probabilities [n, vocabulary], each target's row of them [t], the targets' numbers [t]) -> tensors [t, ...]
Reader = Callable[[Tensor, Tensor, Tensor], Sequence[Tensor]]
# (what a reader took [t, ...], the targets' numbers [t]) -> their part of the loss
Loss = Callable[[Tensor, Tensor], Tensor]


class Head:
    def __init__(self, model: Any, banned: Collection[int]) -> None:
        config = model.config.get_text_config()
        self._layer = model.get_output_embeddings()
        self.plain = type(self._layer) is nn.Linear and self._layer.bias is None
        self._project = self._layer.forward  # past its hooks, which ZeRO-3 would run for each chunk
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)
        self.banned = torch.tensor(sorted(banned), dtype=torch.long, device=model.device)
        self.chunk_rows = max(1, CHUNK_LOGITS[model.device.type] // config.vocab_size)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._shape(self._project(hidden))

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

        members = self._members(rows)
        chunks = zip(hidden.split(self.chunk_rows), members, strict=True)
        parts = [checkpoint(chunk, states, targets, use_reentrant=False) for states, targets in chunks]
        return [_in_order(column, members) for column in zip(*parts, strict=True)]

    def learn(self, hidden: Tensor, rows: Tensor, temperature: float, reader: Reader, loss: Loss) -> list[Tensor]:
        """The loss, and what `reader` takes, for a `plain` head.

        Each chunk's gradient is worked out while its logits are at hand, so they are computed only once.
        """
        weight, members = self._layer.weight, self._members(rows)
        losses: list[Tensor] = []
        taken: list[Tensor] = []

        def replace_by_gradient(products: Tensor) -> None:
            targets, leaf = members[len(taken)], products.detach().requires_grad_()
            with torch.enable_grad():
                table = self.normalise(self._shape(leaf), temperature)
                (values,) = reader(table, rows[targets] % self.chunk_rows, targets)
                part = loss(values, targets)
            products.copy_(torch.autograd.grad(part, leaf)[0])
            losses.append(part.detach())
            taken.append(values.detach())

        with torch.no_grad():
            size = self.chunk_rows * CHUNKS_AT_ONCE[hidden.device.type]
            room = hidden.new_empty(min(size, len(hidden)), len(weight))
            to_hidden, to_weight = torch.empty_like(hidden), torch.zeros_like(weight) if weight.requires_grad else None
            for states, to_states in zip(hidden.split(size), to_hidden.split(size), strict=True):
                products = torch.mm(states, weight.T, out=room[: len(states)])
                for chunk in products.split(self.chunk_rows):
                    replace_by_gradient(chunk)
                torch.mm(products, weight, out=to_states)
                if to_weight is not None:
                    to_weight.addmm_(products.T, states)
        total = _Known.apply(torch.stack(losses).sum(), [to_hidden, to_weight], hidden, weight)  # type: ignore[no-untyped-call]
        return [total, _in_order(taken, members)]

    def _shape(self, logits: Tensor) -> Tensor:
        if self._scale != 1:
            logits = logits * self._scale
        return torch.tanh(logits / self._cap) * self._cap if self._cap else logits

    def _members(self, rows: Tensor) -> Sequence[Tensor]:
        """Each chunk's targets."""
        return torch.split(rows.argsort(stable=True), (rows // self.chunk_rows).bincount().tolist())


def _in_order(parts: Sequence[Tensor], members: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts))[torch.cat(list(members)).argsort()]


class _Known(torch.autograd.Function):
    """A number whose gradients by `inputs` are known already."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor | None], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return None, None, *(each if each is None else each.mul_(upstream) for each in gradients)
