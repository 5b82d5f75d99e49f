"""A digest of a sample from every weight. A log-probability cannot tell one small update from rounding."""

import hashlib

import torch
from torch import Tensor, nn


def fingerprint(model: nn.Module) -> str:
    return of_samples(torch.cat([p.detach().flatten()[:: stride(p.numel())].float() for p in model.parameters()]))


def stride(size: int) -> int:
    return size // 4096 | 1


def of_samples(samples: Tensor) -> str:
    return hashlib.blake2b(samples.cpu().numpy().tobytes(), digest_size=8).hexdigest()
