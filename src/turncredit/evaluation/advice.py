"""Ranks credit methods by how well their advantages follow the true ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from turncredit.credit.base import Floats
from turncredit.evaluation.paired import interval_text

RESAMPLES = 4000
BASELINE = "grpo"
ByTask = Sequence[Sequence[float]]  # a number for each turn of each task's episodes


def rank(truth: ByTask, credits: Mapping[str, ByTask]) -> list[dict[str, Any]]:
    """Best first. Agreement is the correlation over all turns. Intervals resample tasks, alike for each method."""
    count = len(truth)
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    weights = np.vstack([np.ones(count), drawn])  # the first row is the sample itself
    found = {name: _correlation(weights @ _moments(truth, own)) for name, own in credits.items()}
    best = np.isclose(table := np.array(list(found.values())), table.max(0))[:, 1:]
    rows: list[dict[str, Any]] = [
        {"method": name, "agreement": _figure(own), "best_in": float((leads / best.sum(0)).mean())}
        | ({"over_grpo": _figure(own - found[BASELINE])} if name != BASELINE and BASELINE in found else {})
        for (name, own), leads in zip(found.items(), best, strict=True)
    ]
    return sorted(rows, key=lambda row: -row["agreement"]["mean"])


def advice_table(rows: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    table = [["Method", "Agreement", "Over GRPO", "Best in", "Extra sampled", "Scored", "Seconds"]]
    for row in rows:
        over = interval_text(row["over_grpo"], "+.2f") if "over_grpo" in row else ""
        costs = [f"{row[name]:,}" for name in ("sampled_tokens", "scored_tokens")] + [f"{row['seconds']:.1f}"]
        agreement = interval_text(row["agreement"], ".2f")
        table.append([row["method"], agreement, over, f"{row['best_in']:.0%}", *costs])
    return table


def _moments(truth: ByTask, credit: ByTask) -> Floats:
    pairs = ((np.array(x), np.array(y)) for x, y in zip(truth, credit, strict=True))
    return np.array([(len(x), x.sum(), y.sum(), x @ x, y @ y, x @ y) for x, y in pairs], np.float64)


def _correlation(sums: Floats) -> Floats:
    """0 where either side is constant."""
    x, y, xx, yy, xy = sums.T[1:] / np.maximum(sums.T[0], 1)
    spread = np.sqrt(np.maximum(xx - x * x, 0) * np.maximum(yy - y * y, 0))
    return np.asarray(np.divide(xy - x * y, spread, out=np.zeros_like(spread), where=spread > 1e-12))


def _figure(values: Floats) -> dict[str, float]:
    low, high = np.quantile(values[1:], [0.025, 0.975]).tolist()
    return {"mean": float(values[0]), "low": low, "high": high}
