"""Keeps the numbers behind each turn's credit, and sums them up."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from turncredit.credit.base import Credit


def explain(credits: Sequence[Credit]) -> dict[str, float]:
    """Writes each channel's mean advantage and its parts to `Turn.evidence["credit"]`. Returns their means."""
    seen: defaultdict[str, list[float]] = defaultdict(list)
    for credit in credits:
        for row, episode in enumerate(credit.episodes):
            for k, turn in enumerate(episode.turns):
                shown: dict[str, float] = {"advantage": 0.0}
                for channel in credit.channels:
                    advantage = np.asarray(channel.advantages[row][k])
                    shown["advantage"] += channel.weight * float(advantage.sum()) / max(advantage.size, 1)
                    shown |= {name: float(table[row][k]) for name, table in channel.parts.items()}
                turn.evidence["credit"] = {name: value for name, value in shown.items() if not math.isnan(value)}
                for name, value in turn.evidence["credit"].items():
                    seen[name].append(value)
    sizes = np.abs(seen.pop("advantage", [0.0]))
    means = {name: sum(values) / len(values) for name, values in seen.items()}
    means |= {"advantage_size": float(sizes.mean()), "credited_turns": float((sizes > 0).mean())}
    return {f"credit/{name}": value for name, value in means.items()}
