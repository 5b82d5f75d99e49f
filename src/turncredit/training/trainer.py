"""One optimiser update from a batch, in one process."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from turncredit.errors import TurncreditError
from turncredit.training.batch import Batch
from turncredit.training.decoder import Decoder
from turncredit.training.loss import Objective, Targets, policy_loss
from turncredit.training.packing import TokenPath
from turncredit.training.weights import Weights


@dataclass
class Trainer:
    decoder: Decoder
    weights: Weights
    pack_tokens: int
    objective: Objective = Objective()  # noqa: RUF009 (frozen)
    temperature: float = 1.0
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    max_mismatch: float = math.inf
    keep_reference: bool = False  # for a credit method that scores with the starting policy

    def __post_init__(self) -> None:
        self.optimiser = torch.optim.AdamW(self.weights.master.values(), weight_decay=self.weight_decay, fused=True)
        self._reference = self.weights.snapshot() if self.objective.kl or self.keep_reference else None

    def score(self, paths: Sequence[TokenPath], reference: bool = False) -> Tensor:
        if not reference:
            return self.decoder.score(paths, self.temperature, self.pack_tokens)
        if self._reference is None:
            raise TurncreditError("to score with the starting policy, a method must list 'reference' in its needs")
        with self.weights.replaced_by(self._reference):
            return self.score(paths)

    def update(self, batch: Batch, learning_rate: float, passes: int = 1) -> dict[str, float]:
        """Returns metrics of the first pass. A batch with nothing to train leaves the optimiser as it was."""
        if not batch.shares.size:
            return {"trained_tokens": 0}
        targets = self.targets(batch)
        old, tokens = self.backward(batch.paths, targets)
        metrics = {"trained_tokens": len(old), "packed_tokens": tokens, "nll": -old.mean().item()}
        if targets.reference is not None:
            metrics["kl"] = (old - targets.reference).mean().item()
        if targets.sampled is not None:
            metrics["mismatch"] = self._check_mismatch(old, targets.sampled)
        metrics["grad_norm"] = self._step(learning_rate)
        for _ in range(passes - 1):
            self.backward(batch.paths, targets, old)
            self._step(learning_rate)
        return metrics

    def targets(self, batch: Batch) -> Targets:
        tensor = self.decoder.tensor
        targets = Targets(tensor(batch.advantages), tensor(batch.weights), tensor(batch.shares))
        return replace(
            targets,
            sampled=None if batch.sampled is None else tensor(batch.sampled),
            reference=self.score(batch.paths, reference=True) if self.objective.kl else None,
        )

    def backward(self, paths: Sequence[TokenPath], targets: Targets, old: Tensor | None = None) -> tuple[Tensor, int]:
        """Sets the master weights' gradients. Returns the targets' log-probabilities and the tokens computed."""
        self.optimiser.zero_grad()
        seen = torch.zeros_like(targets.shares)
        tokens = 0
        for pack in self.decoder.packs(paths, self.pack_tokens):
            rows = self.decoder.tensor(pack.rows)
            log_probs = self.decoder.log_probs(pack, self.temperature)
            seen[rows] = log_probs.detach()
            policy_loss(log_probs, (seen if old is None else old)[rows], targets[rows], self.objective).backward()
            tokens += len(pack.ids)
        return seen, tokens

    def _check_mismatch(self, own: Tensor, sampled: Tensor) -> float:
        mismatch = (own - sampled).abs().mean().item()
        if not mismatch <= self.max_mismatch:
            raise TurncreditError(
                f"the sampler's and the trainer's log-probabilities differ by {mismatch:.3g} a token, over "
                f"train.max_mismatch ({self.max_mismatch:g}): they are not running the same policy"
            )
        return mismatch

    def _step(self, learning_rate: float) -> float:
        norm = torch.nn.utils.clip_grad_norm_(self.weights.master.values(), self.max_grad_norm, foreach=True).item()
        if not math.isfinite(norm):
            raise TurncreditError("the gradient is not finite, so it was not applied; lower the learning rate")
        self.optimiser.param_groups[0]["lr"] = learning_rate
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.weights.refresh()
        return norm
