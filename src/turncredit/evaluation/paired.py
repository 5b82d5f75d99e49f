"""Paired comparison of two models on the same tasks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from turncredit.errors import TurncreditError

RESAMPLES = 10_000


@dataclass(frozen=True)
class Gain:
    """The mean gain in success, and its two-sided 95% interval."""

    mean: float
    low: float
    high: float


def paired_gain(before: Mapping[str, float | None], after: Mapping[str, float | None]) -> Gain:
    """A percentile bootstrap over tasks. None marks an error, and a task with one on either side is left out."""
    if before.keys() != after.keys():
        raise TurncreditError("the two models were evaluated on different tasks, so they cannot be compared")
    gains = [new - old for key, old in before.items() if old is not None and (new := after[key]) is not None]
    if len(gains) < 2:
        return Gain(sum(gains, 0.0), -1.0, 1.0)
    # Resampling tasks is one multinomial draw over the distinct gains, however many tasks there are.
    values, counts = np.unique(gains, return_counts=True)
    means = np.random.default_rng(0).multinomial(len(gains), counts / len(gains), RESAMPLES) @ values / len(gains)
    low, high = np.quantile(means, [0.025, 0.975]).tolist()
    return Gain(float(np.mean(gains)), low, high)
