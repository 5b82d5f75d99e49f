"""Paired comparison of two models on the same tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from turncredit.errors import TurncreditError

RESAMPLES = 10_000
FEWEST_FAMILIES = 6  # fewer would all gain by luck more than one time in 40


@dataclass(frozen=True)
class Gain:
    """The mean gain in success, and its two-sided 95% interval."""

    mean: float
    low: float
    high: float


def paired_gain(
    before: Mapping[str, float | None], after: Mapping[str, float | None], families: Sequence[int] | None = None
) -> Gain:
    """A percentile bootstrap over tasks. None marks an error, and a task with one on either side is left out.

    `families` has a number for each task of `after`. Tasks that share one are not independent, and are drawn together.
    """
    if before.keys() != after.keys():
        raise TurncreditError("the two models were evaluated on different tasks, so they cannot be compared")
    gains: defaultdict[int, list[float]] = defaultdict(list)
    for family, (key, new) in zip(families or range(len(after)), after.items(), strict=True):
        if new is not None and (old := before[key]) is not None:
            gains[family].append(new - old)
    totals = np.array([(sum(each), len(each)) for each in gains.values()]).reshape(-1, 2)
    mean = float(totals[:, 0].sum() / max(totals[:, 1].sum(), 1))
    if len(totals) < (FEWEST_FAMILIES if families else 2):
        return Gain(mean, -1.0, 1.0)
    # Resampling is one multinomial draw over the distinct totals, however many tasks there are.
    values, counts = np.unique(totals, axis=0, return_counts=True)
    drawn = np.random.default_rng(0).multinomial(len(totals), counts / len(totals), RESAMPLES) @ values
    return Gain(mean, *np.quantile(drawn[:, 0] / drawn[:, 1], [0.025, 0.975]).tolist())
