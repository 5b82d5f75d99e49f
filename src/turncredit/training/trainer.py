"""One optimiser update from a batch. With several ranks, each is given the whole batch, and computes its share."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from turncredit.errors import TurncreditError
from turncredit.training.batch import Batch
from turncredit.training.decoder import Decoder
from turncredit.training.loss import KL_CHOICES, Objective, importance, kl_loss, policy_loss
from turncredit.training.packing import Pack, TokenPath
from turncredit.training.recompute import recomputing
from turncredit.training.weights import Weights


@dataclass
class Trainer:
    decoder: Decoder
    weights: Weights
    pack_tokens: int
    activation_tokens: float = math.inf  # a larger pack recomputes layers, to use no more memory than this many
    objective: Objective = Objective()  # noqa: RUF009 (frozen)
    temperature: float = 1.0
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    max_mismatch: float = math.inf
    keep_reference: bool = False  # for a credit method that scores with the starting policy

    def __post_init__(self) -> None:
        self._reference = self.weights.snapshot() if self.objective.kl or self.keep_reference else None

    def score(self, paths: Sequence[TokenPath], reference: bool = False) -> Tensor:
        with self._as_reference() if reference else nullcontext():
            return self.decoder.score(paths, self.temperature, self.pack_tokens)

    def update(self, batch: Batch, learning_rate: float, passes: int = 1) -> dict[str, float]:
        """Returns metrics of the first pass. A batch with nothing to train leaves the optimiser as it was."""
        if not batch.shares.size:
            return {"trained_tokens": 0}
        old, metrics = self.backward(batch)
        if batch.sampled is not None:
            metrics |= self._check_mismatch(np.abs(old.cpu().numpy() - batch.sampled), batch.stale)
        metrics["grad_norm"] = self._step(learning_rate)
        for _ in range(passes - 1):
            self.backward(batch, old)
            self._step(learning_rate)
        return metrics

    def backward(self, batch: Batch, old: Tensor | None = None) -> tuple[Tensor, dict[str, float]]:
        """Sets the master weights' gradients. Returns the targets' log-probabilities, and metrics.

        The divisor is in `batch.shares`, so the losses of the packs simply add up.
        """
        self.weights.clear_gradient()
        tensor, objective = self.decoder.tensor, self.objective
        found = torch.zeros(2, len(batch.shares), device=self.decoder.like.device)
        packs = list(self.decoder.packs(batch.paths, self.pack_tokens))
        # A layer that kept its activations would keep its gathered weights too.
        kept_tokens = 0 if self.weights.partitioned else self.activation_tokens
        for pack, reference in zip(packs, self._references(packs), strict=True):
            rows = tensor(pack.rows)
            with recomputing(self.decoder.model, kept_tokens / len(pack.ids)):
                log_probs, divergence = self._forward(pack, reference)
            if not pack.filler:
                found[:, rows] = torch.stack([log_probs, divergence]).detach()
            before = log_probs.detach() if old is None else old[rows]
            loss = policy_loss(
                log_probs, before, tensor(batch.advantages[:, pack.rows]), tensor(batch.weights), objective
            )
            if objective.importance_cap and batch.sampled is not None:
                loss = loss * importance(before, tensor(batch.sampled[pack.rows]), objective.importance_cap)
            shares = tensor(batch.shares[pack.rows] * (not pack.filler))
            self.weights.backward((loss + objective.kl * divergence) @ shares)
        seen, kl = self.decoder.ranks.total(found)
        packed = self.decoder.ranks.total(tensor(sum(len(pack.ids) for pack in packs if not pack.filler)))
        metrics = {"trained_tokens": len(seen), "packed_tokens": packed.item(), "nll": -seen.mean().item()}
        return seen, metrics | ({"kl": kl.mean().item()} if objective.kl else {})

    def _references(self, packs: Sequence[Pack]) -> list[Sequence[Tensor]]:
        """All at once, so that the weights are swapped only once."""
        if not self.objective.kl:
            return [()] * len(packs)
        with self._as_reference():
            return [self.decoder.likeliest(pack, self.temperature, KL_CHOICES) for pack in packs]

    def _forward(self, pack: Pack, reference: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Each target's log-probability, and the KL term at its position."""
        if not reference:
            log_probs = self.decoder.log_probs(pack, self.temperature)
            return log_probs, torch.zeros_like(log_probs)
        tokens, start = reference
        log_probs = self.decoder.log_probs(pack, self.temperature, tokens)
        return log_probs[:, 0], kl_loss(log_probs, start, tokens)

    def _as_reference(self) -> AbstractContextManager[None]:
        if self._reference is None:
            raise TurncreditError("to score with the starting policy, a method must list 'reference' in its needs")
        return self.weights.replaced_by(self._reference)

    def _check_mismatch(self, gaps: NDArray[np.float32], stale: NDArray[np.bool_] | None) -> dict[str, float]:
        """Where older weights sampled a token, its gap is mostly what has been learned since, and is no fault."""
        parts = {"mismatch": gaps} if stale is None else {"mismatch": gaps[~stale], "drift": gaps[stale]}
        found = {name: float(part.mean()) for name, part in parts.items() if part.size}
        if not found.get("mismatch", 0) <= self.max_mismatch:
            raise TurncreditError(
                f"the sampler's and the trainer's log-probabilities differ by {found['mismatch']:.3g} a token, over "
                f"train.max_mismatch ({self.max_mismatch:g}): they are not running the same policy"
            )
        return found

    def _step(self, learning_rate: float) -> float:
        norm = self.weights.step(learning_rate, self.weight_decay, self.max_grad_norm)
        if not math.isfinite(norm):
            raise TurncreditError("the gradient is not finite, so it was not applied; lower the learning rate")
        return norm
