"""Whether a model has beaten the champion.

Each challenger that is judged against one champion is a look, and each look is a chance to be wrong. The looks' levels
sum to under 5% over a year of weekly ones, which bounds the chance of any false promotion whatever the looks share.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from turncredit.evaluation.paired import (
    FEWEST_FAMILIES,
    Totals,
    bootstrap,
    detectable_gain,
    family_totals,
    paired_gain,
    sign_flip,
)

# Past this share of errors in either evaluation, the verdict is inconclusive.
MAX_ERROR_SHARE = 0.1
FIRST_LEVEL = 0.025  # one side of the 95% interval
LATER_LEVELS = 0.02  # in all. The rest of 5% is kept back, since the first look's bootstrap runs a little over.
YEAR = 52
POWER = 0.8
Evaluation = Mapping[str, Any]


@dataclass(frozen=True)
class Look:
    """What one comparison was able to show."""

    look: int
    level: float
    tasks: int  # with no error on either side
    power: float
    detectable_gain: float | None


@dataclass(frozen=True)
class Judgement:
    verdict: str  # better, not_better or inconclusive
    finding: str
    gate: Look

    @property
    def conclusive(self) -> bool:
        return self.verdict != "inconclusive"

    @property
    def reason(self) -> str:
        gate = self.gate
        where = f"{self.finding}; look {gate.look}, on {gate.tasks} tasks,"
        if gate.detectable_gain is None:
            return f"{where} is too small to detect any gain"
        could = "could detect" if self.conclusive else "would otherwise detect"
        return f"{where} {could} a gain of {gate.detectable_gain:.3f} or more ({gate.power:.0%} power)"

    def void(self, finding: str) -> Self:
        return replace(self, verdict="inconclusive", finding=finding)


def level_of(look: int) -> float:
    """One-sided. Even through the year, so that a late gain fares as an early one; then falling, to a finite sum."""
    return FIRST_LEVEL if look == 1 else LATER_LEVELS / (YEAR - 1) * min(1, YEAR / look) ** 2


def needs_exact_test(totals: Totals, look: int) -> bool:
    """The bootstrap cannot reach the later looks' level, and passes too often over a few families."""
    return look > 1 or bool((totals[:, 1] > 1).any())


def beats(totals: Totals, look: int) -> bool:
    if totals[:, 0].sum() <= 0:
        return False
    return sign_flip(totals) <= level_of(look) if needs_exact_test(totals, look) else bootstrap(totals).low > 0


def sensitivity(totals: Totals, look: int) -> Look:
    level, exact = level_of(look), needs_exact_test(totals, look)
    return Look(look, level, int(totals[:, 1].sum()), POWER, detectable_gain(totals, level, POWER, exact))


def judge(final: Evaluation, champion: Evaluation, margins: Mapping[str, float], look: int = 1) -> Judgement:
    """`margins` are by guard set. `look` counts the challengers of this champion, this one included."""
    compared = champion["outcomes"], final["outcomes"], final.get("families")
    gain, totals = paired_gain(*compared), family_totals(*compared)
    finding = f"{gain.mean:+.2f} against the champion (95% interval {gain.low:+.2f} to {gain.high:+.2f})"
    if needs_exact_test(totals, look):
        finding += f", with p = {sign_flip(totals):.2g} where this look needs {level_of(look):.2g}"
    verdict = "better" if gain.low > 0 and beats(totals, look) else "not_better"
    judged = Judgement(verdict, finding, sensitivity(totals, look))

    guards = {name: (final["guards"][name], champion["guards"][name]) for name in margins}
    for name, pair in [("held-out", (final, champion)), *guards.items()]:
        for metrics in (each["metrics"] for each in pair):
            if metrics["errors"] > MAX_ERROR_SHARE * metrics["n"]:
                return judged.void(f"{metrics['errors']} of {metrics['n']} {name} episodes ended in errors")
    fewest = max(FEWEST_FAMILIES, math.ceil(-math.log2(level_of(look))))  # fewer could all gain and not reach the level
    if 0 < (families := len(set(final.get("families") or ()))) < fewest:
        needed = f"a verdict needs {fewest}; add tasks with new values, raise env.held_out, or split by a finer field"
        return judged.void(f"the held-out tasks have {families} values of split_by, and {needed}")
    for name, (ours, theirs) in guards.items():
        change = paired_gain(theirs["outcomes"], ours["outcomes"]).mean
        if round(change + margins[name], 9) < 0:
            finding += f"; {change:+.2f} on the guard set {name}, whose margin is {margins[name]}"
            return replace(judged, verdict="not_better", finding=finding)
    return judged


def without_keys(evaluation: Evaluation) -> dict[str, Any]:
    """Outcomes by position: a task's key may be a customer's, and stays in the run's store."""
    return {
        "metrics": evaluation["metrics"],
        "outcomes": {str(place): outcome for place, outcome in enumerate(evaluation["outcomes"].values())},
        "families": evaluation.get("families"),
        "guards": {name: without_keys(guard) for name, guard in evaluation.get("guards", {}).items()},
    }
