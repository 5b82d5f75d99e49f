"""Paired comparison of two models on the same tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from turncredit.credit.intervals import Interval
from turncredit.errors import TurncreditError

RESAMPLES = 10_000
FEWEST_FAMILIES = 6  # fewer would all gain by luck more than one time in 40
Totals = NDArray[np.float64]  # [families, 2]: the summed gain, and the number of tasks


def interval_text(figure: Mapping[str, float], spec: str) -> str:
    return f"{figure['mean']:{spec}} ({figure['low']:{spec}} to {figure['high']:{spec}})"


def paired_gain(
    before: Mapping[str, float | None], after: Mapping[str, float | None], families: Sequence[int] | None = None
) -> Interval:
    """With a 95% interval, by a bootstrap over tasks. A task with an error (None) on either side is left out.

    `families` has a number for each task of `after`. Tasks that share one are not independent, and are drawn together.
    """
    return bootstrap(family_totals(before, after, families), FEWEST_FAMILIES if families else 2)


def family_totals(
    before: Mapping[str, float | None], after: Mapping[str, float | None], families: Sequence[int] | None = None
) -> Totals:
    if before.keys() != after.keys():
        raise TurncreditError("the two models were evaluated on different tasks, so they cannot be compared")
    gains: defaultdict[int, list[float]] = defaultdict(list)
    for family, (key, new) in zip(families or range(len(after)), after.items(), strict=True):
        if new is not None and (old := before[key]) is not None:
            gains[family].append(new - old)
    return np.array([(sum(each), len(each)) for each in gains.values()], float).reshape(-1, 2)


def bootstrap(totals: Totals, fewest: int = 2) -> Interval:
    mean = float(totals[:, 0].sum() / max(totals[:, 1].sum(), 1))
    if len(totals) < fewest:
        return Interval(mean, -1.0, 1.0)
    # Resampling is one multinomial draw over the distinct totals, however many tasks there are.
    values, counts = np.unique(totals, axis=0, return_counts=True)
    drawn = np.random.default_rng(0).multinomial(len(totals), counts / len(totals), RESAMPLES) @ values
    return Interval(mean, *np.quantile(drawn[:, 0] / drawn[:, 1], [0.025, 0.975]).tolist())


def sign_flip(totals: Totals) -> float:
    """The exact chance of a gain this large, if each family's were as likely to have gone to the other model.

    Outcomes must be 0 or 1. With one task to a family, this is the one-sided exact McNemar test.
    """
    gains = totals[:, 0].astype(int)
    chances = np.ones(1)  # by the summed size of the families that go to the new model
    for size, count in zip(*np.unique(abs(gains[gains != 0]), return_counts=True), strict=True):
        log_ways = np.append(0, np.log(np.arange(count, 0, -1) / np.arange(1, count + 1)).cumsum())
        binomial = np.zeros(size * count + 1)
        binomial[::size] = np.exp(log_ways - count * np.log(2))
        chances = np.convolve(chances, binomial)
    return min(float(chances[gains[gains > 0].sum() :].sum()), 1.0)


def detectable_gain(totals: Totals, level: float, power: float, exact: bool) -> float | None:
    """The least true gain that `sign_flip`, or else `bootstrap`, finds at a one-sided level. None if there is none.

    A normal approximation, for models that disagree as much as these two, and at least as much as the gain needs.
    """
    gains, sizes = totals.T
    if 0.5 ** len(totals) > level:
        return None
    tasks, pairs = sizes.sum(), (sizes * (sizes - 1)).sum()  # ordered pairs of tasks within a family
    candidates = np.arange(1, 1001) / 1000
    # For lone tasks, the number that differ. In a family, tasks that move together add to it.
    disagreement = np.maximum((gains**2).sum() - (gains.sum() / tasks) ** 2 * pairs, candidates * tasks)
    spread = np.sqrt(disagreement - candidates**2 * tasks)
    # Flipping signs takes the gain itself for noise, and moves in whole tasks.
    noise, step = (np.sqrt(disagreement + candidates**2 * pairs), 1) if exact else (spread, 0)
    quantile = NormalDist().inv_cdf
    found = candidates[candidates * tasks >= quantile(1 - level) * noise + step + quantile(power) * spread]
    return float(found[0]) if len(found) else None
