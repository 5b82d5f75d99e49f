"""Compares sets of runs on the same held-out tasks: their success, and what each spent to get there."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from math import ceil, isnan, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from turncredit.credit.base import Floats
from turncredit.credit.intervals import Interval
from turncredit.errors import TurncreditError
from turncredit.evaluation.metrics import SPENT
from turncredit.evaluation.paired import interval_text, paired_gain

COSTS = (*SPENT, "seconds")
WINDOW_EPISODES = 96  # the least that a point of a curve rests on


@dataclass(frozen=True)
class Trial:
    """One run."""

    seed: int
    outcomes: Sequence[float | None]  # of the held-out tasks, in their order; None is an error
    steps: Sequence[Mapping[str, float]]
    ahead: Mapping[str, float]  # what its own stages spent between the warm start and the first step

    def curve(self, length: int) -> Floats:
        """[length, 1 + costs]: success over the last few steps' episodes, and all that was spent by each step's end.

        A run that ended sooner stays as it ended. A cost that it did not record is NaN.
        """
        spent = np.array([[step.get(name, np.nan) for name in COSTS] for step in self.steps]).reshape(-1, len(COSTS))
        spent = np.vstack([np.zeros(len(COSTS)), spent]).cumsum(0) + [self.ahead.get(name, 0) for name in COSTS]
        window = ceil(WINDOW_EPISODES / self.steps[0]["n"]) if self.steps else 1
        window, solved = min(window, len(self.steps)) or 1, [step["success"] for step in self.steps]
        rates = [sum(solved[k - window : k]) / window if k >= window else np.nan for k in range(len(spent))]
        return np.column_stack([rates, spent])[np.minimum(np.arange(1, length + 1), len(spent) - 1)]


def compare(
    arms: Mapping[str, Sequence[Trial]], baseline: str, families: Sequence[int] | None, target: float | None = None
) -> dict[str, Any]:
    """`target` is the success to reach in training. Unless it is given, it is the one that `baseline` ended with."""
    if baseline not in arms:
        raise TurncreditError(f"the baseline must be one of {', '.join(arms)}, and not {baseline!r}")
    tables = {name: np.array([each.outcomes for each in trials], np.float64) for name, trials in arms.items()}
    played = np.asarray(~np.isnan(np.vstack(list(tables.values()))).any(0))
    if not played.any():
        raise TurncreditError("each task ended in an error in at least one run, so none can be compared")
    clusters = (np.array(families, np.int64) if families else np.arange(len(played)))[played]
    length = max(1, *(len(each.steps) for trials in arms.values() for each in trials))
    curves = {name: np.array([each.curve(length) for each in trials]) for name, trials in arms.items()}
    if target is None:
        target = float(np.nan_to_num(curves[baseline][:, -1, 0].mean(), nan=1))
    rows = []
    for name, trials in arms.items():
        own, mean = tables[name][:, played], curves[name].mean(0)
        paired = [each.seed for each in trials] == [each.seed for each in arms[baseline]]
        gain = difference(tables[baseline][:, played], own, clusters, paired, bool(families))
        rows.append(
            {
                "name": name,
                "seeds": [each.seed for each in trials],
                "steps": [len(each.steps) for each in trials],
                "success": float(own.mean()),
                "by_seed": own.mean(1).tolist(),
                "difference": None if name == baseline else asdict(gain),
                "spent": _costs(mean[-1]),
                "to_target": _reached(mean, target),
                "to_target_by_seed": [_reached(each, target) for each in curves[name]],
                "curve": [{"success": point[0], **_costs(point)} for point in mean.tolist() if not isnan(point[0])],
            }
        )
    return {
        "baseline": baseline,
        "target": target,
        "tasks": int(played.sum()),
        "errors": int((~played).sum()),
        "arms": rows,
    }


def difference(before: Floats, after: Floats, clusters: NDArray[Any], paired: bool, named: bool = False) -> Interval:
    """Both are [seeds, tasks]. With one seed on either side, the interval covers the choice of tasks alone.

    Otherwise it adds the variance over seeds to that over tasks, with Satterthwaite's degrees of freedom.
    """
    from scipy.stats import t

    gains = after.mean(0) - before.mean(0)
    if min(len(before), len(after)) < 2:
        sides = ({str(place): value for place, value in enumerate(each.mean(0).tolist())} for each in (before, after))
        return paired_gain(next(sides), next(sides), clusters.tolist() if named else None)
    mean, places = float(gains.mean()), np.unique(clusters, return_inverse=True)[1]
    residuals = np.bincount(places, gains - mean) * (places.max() + 1) / len(gains)
    samples = [residuals, *([after.mean(1) - before.mean(1)] if paired else [after.mean(1), before.mean(1)])]
    if len(residuals) < 2:
        return Interval(mean, -1.0, 1.0)
    parts = np.array([(each.var(ddof=1) / len(each), len(each) - 1) for each in samples])
    variance = parts[:, 0].sum()
    half = (
        t.ppf(0.975, variance**2 / (parts[:, 0] ** 2 / parts[:, 1]).sum()) * sqrt(variance) if variance > 1e-20 else 0
    )
    return Interval(mean, max(mean - float(half), -1.0), min(mean + float(half), 1.0))


def comparison_table(result: Mapping[str, Any]) -> list[list[str]]:
    target = f"to {result['target']:.2f}"
    table = [["Runs", "Held-out success", f"Over {result['baseline']}", f"Seeds {target}"]]
    table[0] += [f"{cost} {end}" for end in (target, "in all") for cost in ("Sampled", "Scored", "Seconds")]
    for arm in result["arms"]:
        seeds = f" ({', '.join(f'{each:.2f}' for each in arm['by_seed'])})" * (len(arm["seeds"]) > 1)
        over = interval_text(arm["difference"], "+.2f") if arm["difference"] else ""
        reached = f"{sum(map(bool, arm['to_target_by_seed']))} of {len(arm['seeds'])}"
        costs = (_shown(arm[key], name) for key in ("to_target", "spent") for name in COSTS)
        table.append([arm["name"], f"{arm['success']:.2f}{seeds}", over, reached, *costs])
    return table


def comparison_notes(result: Mapping[str, Any]) -> list[str]:
    notes = [f"Differences are paired on {result['tasks']} held-out tasks, with 95% intervals."]
    notes += [f"{result['errors']} more tasks ended in an error in some run."] * bool(result["errors"])
    if any(len(arm["seeds"]) < 2 for arm in result["arms"]):
        notes.append("Where a side has one seed, its interval leaves out how much training varies between seeds.")
    notes.append(
        f"The target is the mean over seeds of success in training, over the last {WINDOW_EPISODES} or more episodes. "
        "Sampled tokens include those of forks."
    )
    if len({steps for arm in result["arms"] for steps in arm["steps"]}) > 1:
        lengths = (f"{arm['name']} {', '.join(map(str, arm['steps']))}" for arm in result["arms"])
        notes.append(f"The runs took unequal numbers of steps: {'; '.join(lengths)}.")
    notes += [f"{name} differs from {result['baseline']}: {text}." for name, text in result["differences"].items()]
    return notes + [f"{name} was left out: {why}." for name, why in result["left_out"].items()]


def _reached(curve: Floats, target: float) -> dict[str, float | None] | None:
    return next((_costs(point) for point in curve if point[0] >= target - 1e-9), None)


def _costs(point: Sequence[float] | Floats) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in zip(COSTS, point[1:], strict=True)}


def _shown(costs: Mapping[str, float | None] | None, name: str) -> str:
    return "never" if not costs else "unknown" if costs[name] is None else f"{costs[name]:,.0f}"
