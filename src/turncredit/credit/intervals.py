"""Intervals for a mean over prefixes: one for a sample of fixed size, and one that may be looked at as it grows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 4000
PRIOR_PRECISION = 0.5  # of the mixture over effect sizes; any value is valid, and this one is narrow near 10 values


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float = -math.inf
    high: float = math.inf


def bootstrap(values: Sequence[float], miss: float) -> Interval:
    """Two-sided, by percentiles. `miss` is the chance that it misses the true mean."""
    means = np.random.default_rng(0).choice(values, (RESAMPLES, len(values))).mean(1)
    return Interval(float(np.mean(values)), *np.quantile(means, [miss / 2, 1 - miss / 2]).tolist())


def confidence_sequence(values: Sequence[float], miss: float) -> Interval:
    """For normal values, `miss` bounds the chance that it misses the true mean at any length at all.

    It inverts the scale-invariant t-test's likelihood ratio, mixed over a normal prior, by Ville's inequality.
    """
    count, mean = len(values), float(np.mean(values))
    total = count + PRIOR_PRECISION
    root = (miss**2 * PRIOR_PRECISION / total) ** (1 / count)
    if (room := root * total - PRIOR_PRECISION) <= 0:
        return Interval(mean)
    radius = math.sqrt(np.var(values) * (1 - root) * total / room)
    return Interval(mean, mean - radius, mean + radius)
