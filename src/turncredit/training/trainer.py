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
from turncredit.training.head import Loss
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
        self._start = self.weights.fingerprint() if self.decoder.tape else None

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
        tensor, objective, tape = self.decoder.tensor, self.objective, self.decoder.tape
        found = torch.zeros(2, len(batch.shares), device=self.decoder.like.device)
        packs = list(self.decoder.packs(batch.paths, self.pack_tokens))
        if tape and self.weights.fingerprint() == self._start:
            # Afresh, so that the KL is exactly 0, and the sampler is checked against a pass that owes it nothing.
            tape.find = None
        sampled = tape.sampled(packs) if tape else [None] * len(packs)
        # With a tape there is no need to keep activations. Under ZeRO-3, a layer would keep its gathered weights too.
        kept_tokens = 0 if tape or self.weights.partitioned else self.activation_tokens
        for pack, reference, rows in zip(packs, self._references(packs), sampled, strict=True):
            tokens = reference[0] if reference else tensor(pack.labels)[:, None]
            with tape.training(len(pack.ids), rows) if tape else nullcontext():
                with recomputing(self.decoder.model, kept_tokens / len(pack.ids), graphless=bool(tape)):
                    loss, log_probs = self.decoder.loss(
                        pack, self.temperature, tokens, self._loss(batch, pack, reference, old)
                    )
                self.weights.backward(loss)
            if not pack.filler:
                found[0, tensor(pack.rows)] = log_probs[:, 0]
                found[1, tensor(pack.rows)] = kl_loss(log_probs, reference[1], tokens) if reference else 0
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

    def _loss(self, batch: Batch, pack: Pack, reference: Sequence[Tensor], old: Tensor | None) -> Loss:
        tensor, objective = self.decoder.tensor, self.objective
        rows, advantages, weights = tensor(pack.rows), tensor(batch.advantages[:, pack.rows]), tensor(batch.weights)
        shares = tensor(batch.shares[pack.rows] * (not pack.filler))
        sampled = None if batch.sampled is None else tensor(batch.sampled[pack.rows])

        def part(log_probs: Tensor, targets: Tensor) -> Tensor:
            before = log_probs[:, 0].detach() if old is None else old[rows[targets]]
            loss = policy_loss(log_probs[:, 0], before, advantages[:, targets], weights, objective)
            if objective.importance_cap and sampled is not None:
                loss = loss * importance(before, sampled[targets], objective.importance_cap)
            if reference:
                tokens, start = reference
                loss = loss + objective.kl * kl_loss(log_probs, start[targets], tokens[targets])
            return loss @ shares[targets]

        return part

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
