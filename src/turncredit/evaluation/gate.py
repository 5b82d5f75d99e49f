"""Whether a model has beaten the champion."""

from collections.abc import Mapping
from typing import Any

from turncredit.evaluation.paired import FEWEST_FAMILIES, paired_gain

# Past this share of errors in either evaluation, the verdict is inconclusive.
MAX_ERROR_SHARE = 0.1
Evaluation = Mapping[str, Any]


def judge(final: Evaluation, champion: Evaluation, margins: Mapping[str, float]) -> tuple[str, str]:
    """The verdict (better, not_better or inconclusive) and the reason for it. `margins` are by guard set."""
    guards = {name: (final["guards"][name], champion["guards"][name]) for name in margins}
    for name, pair in [("held-out", (final, champion)), *guards.items()]:
        for metrics in (each["metrics"] for each in pair):
            if metrics["errors"] > MAX_ERROR_SHARE * metrics["n"]:
                return "inconclusive", f"{metrics['errors']} of {metrics['n']} {name} episodes ended in errors"
    if 0 < (families := len(set(final.get("families") or ()))) < FEWEST_FAMILIES:
        needed = f"a verdict needs {FEWEST_FAMILIES}; raise env.held_out, or split by a finer field"
        return "inconclusive", f"the held-out tasks have {families} values of split_by, and {needed}"
    gain = paired_gain(champion["outcomes"], final["outcomes"], final.get("families"))
    reason = f"{gain.mean:+.2f} against the champion (95% interval {gain.low:+.2f} to {gain.high:+.2f})"
    for name, (ours, theirs) in guards.items():
        change = paired_gain(theirs["outcomes"], ours["outcomes"]).mean
        if round(change + margins[name], 9) < 0:
            return "not_better", f"{reason}; {change:+.2f} on the guard set {name}, whose margin is {margins[name]}"
    return "better" if gain.low > 0 else "not_better", reason


def without_keys(evaluation: Evaluation) -> dict[str, Any]:
    """Outcomes by position: a task's key may be a customer's, and stays in the run's store."""
    return {
        "metrics": evaluation["metrics"],
        "outcomes": {str(place): outcome for place, outcome in enumerate(evaluation["outcomes"].values())},
        "families": evaluation.get("families"),
        "guards": {name: without_keys(guard) for name, guard in evaluation.get("guards", {}).items()},
    }
