"""The one loss behind SFT and every RL method: weighted channels of per-token advantages, each clipped on its own."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Objective:
    clip_low: float = 0.2
    clip_high: float = 0.2
    kl: float = 0.0  # the weight of the channel that pulls towards the reference
    importance_cap: float | None = None


@dataclass(frozen=True)
class Targets:
    """What is known about T trained tokens."""

    advantages: Tensor  # [channels, T]
    weights: Tensor  # [channels]
    shares: Tensor  # [T] each token's share of the batch's mean
    sampled: Tensor | None = None  # [T] the sampler's log-probabilities
    reference: Tensor | None = None  # [T] the starting policy's

    def __getitem__(self, rows: Tensor) -> "Targets":
        sampled, reference = (None if each is None else each[rows] for each in (self.sampled, self.reference))
        return Targets(self.advantages[:, rows], self.weights, self.shares[rows], sampled, reference)


def policy_loss(log_probs: Tensor, old: Tensor, targets: Targets, objective: Objective) -> Tensor:
    """`old` holds the trainer's own log-probabilities from before this batch's first update.

    The divisor is in `targets.shares`, so the losses of a batch's packs simply add up.
    """
    advantages, weights, shares = targets.advantages, targets.weights, targets.shares
    if targets.reference is not None:
        # On-policy, this advantage gives the gradient of -KL(policy || reference) at each token.
        advantages = torch.cat([advantages, (targets.reference - old)[None]])
        weights = torch.cat([weights, weights.new_tensor([objective.kl])])
    if objective.importance_cap is not None and targets.sampled is not None:
        shares = shares * (old - targets.sampled).exp().clamp(max=objective.importance_cap)
    ratio = (log_probs - old).exp()
    clipped = ratio.clamp(1 - objective.clip_low, 1 + objective.clip_high)
    return -(weights @ torch.minimum(ratio * advantages, clipped * advantages) * shares).sum()
