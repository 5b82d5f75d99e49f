"""The numbers behind the page's charts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from turncredit.evaluation.scorecard import Figure, estimate

Records = Mapping[str, Mapping[str, Any]]
LEADING = {
    "success": "Success",
    "reward": "Reward",
    "tied_groups": "Tied groups",
    "kl": "KL to the start",
    "call_rate": "Episodes with a call",
    "reply_tokens": "Tokens in a reply",
}
ROLES = {"champion": "Champion", "baseline": "Before", "anchored": "After SFT", "final": "After"}
MOST_POINTS, MOST_CURVES = 200, 100


@dataclass(frozen=True)
class Curve:
    """Its points lie in a square of 100, with y downwards."""

    title: str
    leading: bool
    steps: int
    low: float
    high: float
    last: float
    points: str
    smoothed: str


def curves(records: Records) -> list[Curve]:
    found = []
    for stage in sorted((stage for stage in records if records[stage].get("history")), key=lambda each: each != "grpo"):
        history = records[stage]["history"]
        for name in dict.fromkeys([*LEADING, *sorted({name for step in history for name in step})]):
            values = np.array([step.get(name, np.nan) for step in history], float)
            if np.isfinite(values).any():
                title = LEADING.get(name, name) if stage == "grpo" else f"{stage}: {name}"
                found.append(_curve(title, stage == "grpo" and name in LEADING, values))
    return found[:MOST_CURVES]


def _curve(title: str, leading: bool, values: np.ndarray) -> Curve:
    steps = np.flatnonzero(np.isfinite(values))
    bins = np.array_split(steps, min(len(steps), MOST_POINTS))
    x, y = np.array([(each.mean(), values[each].mean()) for each in bins]).T
    low, high = min(y.min(), 0), y.max() if y.any() else 1
    high, reach = max(high, 0), len(y) // 12
    smoothed = [y[max(k - reach, 0) : k + reach + 1].mean() for k in range(len(y))]

    def points(heights: Sequence[float]) -> str:
        across = x / (len(values) - 1) if len(values) > 1 else [0, 1]
        pairs = zip(across, np.resize(heights, len(across)), strict=True)
        return " ".join(f"{100 * a:.1f},{100 * (high - b) / (high - low):.1f}" for a, b in pairs)

    return Curve(title, leading, len(values), low, high, values[steps[-1]], points(y.tolist()), points(smoothed))


def successes(records: Records) -> Iterator[tuple[str, dict[str, Figure]]]:
    """For the held-out tasks and each guard set, each role's success with its interval."""
    roles = {name: records[stage] for role, name in ROLES.items() if (stage := f"evaluate-{role}") in records}
    if roles:
        yield "Held-out", {name: _success(each) for name, each in roles.items()}
    guards = {name: each.get("guards", {}) for name, each in roles.items()}
    for guard in dict.fromkeys(guard for own in guards.values() for guard in own):
        yield f"Guard {guard}", {name: _success(own[guard]) for name, own in guards.items() if guard in own}


def _success(evaluation: Mapping[str, Any]) -> Figure:
    """An error counts as a failure, as it does in `success`."""
    outcomes = evaluation["outcomes"].values()
    clusters: dict[int, list[float]] = {}
    for family, outcome in zip(evaluation.get("families") or range(len(outcomes)), outcomes, strict=True):
        clusters.setdefault(family, []).append(outcome or 0.0)
    return estimate(list(clusters.values()))
