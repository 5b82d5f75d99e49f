"""The one loss behind SFT and every RL method: weighted channels of per-token advantages, and KL to the reference."""

from dataclasses import dataclass

import torch
from torch import Tensor

KL_CHOICES = 8  # the reference's likeliest tokens at each position, over which KL is summed exactly
MAX_LOG_RATIO = 3.0  # so that one freak token outside them cannot drown a batch


@dataclass(frozen=True)
class Objective:
    clip_low: float = 0.2
    clip_high: float = 0.2
    kl: float = 0.0
    importance_cap: float | None = None


def policy_loss(log_probs: Tensor, old: Tensor, advantages: Tensor, weights: Tensor, objective: Objective) -> Tensor:
    """[T], from `advantages` [channels, T]. Each channel is clipped on its own.

    `old` holds the trainer's own log-probabilities from before this batch's first update.
    """
    ratio = (log_probs - old).exp()
    clipped = ratio.clamp(1 - objective.clip_low, 1 + objective.clip_high)
    return -weights @ torch.minimum(ratio * advantages, clipped * advantages)


def importance(old: Tensor, sampled: Tensor, cap: float) -> Tensor:
    """Truncated weights that correct for a sampler whose probabilities are not quite the trainer's."""
    return (old - sampled).exp().clamp(max=cap)


def kl_loss(log_probs: Tensor, reference: Tensor, tokens: Tensor) -> Tensor:
    """KL(reference || policy) [T], from three [T, 1 + KL_CHOICES]: the sampled token, then the reference's likeliest.

    On average its gradient is that of GRPO's term, r - log r - 1 with r = reference / policy. But that term acts
    only on tokens that get sampled, so a choice that has faded never comes back, and the policy collapses. Here the
    likeliest tokens are summed over, sampled or not, and the sampled token stands in for all the others.
    """
    likeliest = _kl_terms(log_probs[:, 1:], reference[:, 1:]).sum(1)
    # Subtracting this from both divides the sampled token's term by its chance of being sampled.
    chance = log_probs[:, 0].detach()
    sampled = _kl_terms(log_probs[:, 0] - chance, (reference[:, 0] - chance).clamp(max=MAX_LOG_RATIO))
    return likeliest + sampled * (tokens[:, :1] != tokens[:, 1:]).all(1)


def _kl_terms(own: Tensor, start: Tensor) -> Tensor:
    """Each is at least 0 and flat where the two agree, and over the whole vocabulary they add up to the KL."""
    return start.exp() * (start - own) + (own.exp() - start.exp())
