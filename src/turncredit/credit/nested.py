"""What the nested samples from one prefix say about a turn. Tables are [actions, continuations]."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from turncredit.credit.base import Floats

# The alternative that `evidence` tests, in deviations of one prefix's V. 32 prefixes find it 9 times in 10.
TILT = 0.65
SHUFFLES = 200


def trainability(rows: Sequence[Sequence[float]] | Floats) -> float:
    """V: the variance between the actions' true means. It is unbiased, and so may be negative."""
    noise = np.mean([np.var(row, ddof=1) / len(row) for row in rows])
    return round(float(np.var([np.mean(row) for row in rows], ddof=1) - noise), 12)


def headroom(labels: Floats) -> float:
    """The best action's lead over the mean. Each half of the continuations chooses it once, and the other values it."""
    halves = [half.mean(1).round(12) for half in np.array_split(labels, 2, axis=1)]
    leads = [valued[chosen == chosen.max()].mean() - valued.mean() for chosen, valued in (halves, halves[::-1])]
    return round(float(np.mean(leads)), 12)


def strata(labels: Floats, returns: Floats) -> list[float | None]:
    """For each label, V of the returns that came with it. None where fewer than two actions have two of those."""
    found: list[float | None] = []
    for label in np.unique(labels):
        rows = [row[alike] for row, alike in zip(returns, labels == label, strict=True) if alike.sum() > 1]
        found.append(trainability(rows) if len(rows) > 1 else None)
    return found


def evidence(labels: Floats) -> float:
    """The log of a likelihood ratio for "the action matters" against "it does not".

    If it does not, every shuffle of the labels is as likely as the table itself, whatever their distribution. The
    alternative is that exact null, tilted towards a higher V.
    """
    random = np.random.default_rng(0)
    shuffled = random.permuted(np.tile(labels.ravel(), (SHUFFLES, 1)), axis=1).reshape(-1, *labels.shape)
    spread = np.concatenate([labels[None], shuffled]).mean(2).var(1).round(12)  # V rises with it, in a straight line
    if not np.ptp(spread):
        return 0.0
    tilted = TILT * (spread - spread.mean()) / spread.std()
    return float(tilted[0] - np.log(np.exp(tilted).mean()))


@dataclass(frozen=True)
class Prefix:
    trainability: float
    headroom: float
    leak: float  # the mean V of the returns within a label; NaN if no stratum could be tested
    skipped_strata: int
    evidence: float
    reward_variance: float  # of all its returns, whatever caused it
    tied: bool  # whether all its labels are equal

    @classmethod
    def of(cls, labels: Floats, returns: Floats) -> "Prefix":
        every = strata(labels, returns)
        tested = [each for each in every if each is not None]
        leak, skipped = float(np.mean(tested)) if tested else np.nan, len(every) - len(tested)
        variance, tied = float(returns.var(ddof=1)), not np.ptp(labels)
        return cls(trainability(labels), headroom(labels), leak, skipped, evidence(labels), variance, tied)
