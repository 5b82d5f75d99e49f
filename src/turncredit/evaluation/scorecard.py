"""One model's results on a set of tasks: success and pass@k with intervals, the benchmark's own metrics, and costs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import comb, sqrt
from typing import Any

import numpy as np

from turncredit.episodes.forest import Episode, Forest, Group, Task, Turn
from turncredit.evaluation.metrics import describe, first_error
from turncredit.evaluation.paired import interval_text

Z = 1.959964
Figure = dict[str, float]


def pass_at(k: int, samples: int, solved: int) -> float:
    """The chance that k of the samples, drawn without replacement, include a success."""
    return 1 - comb(samples - solved, k) / comb(samples, k)


def estimate(clusters: Sequence[Sequence[float]]) -> Figure:
    """A mean and its 95% interval. Values in one cluster, such as one task's samples, are not independent.

    For values from 0 to 1 it is Wilson's interval at the effective sample size, which stays wide at 0% and 100%.
    """
    values, sizes = np.concatenate([np.asarray(each, float) for each in clusters]), np.array(list(map(len, clusters)))
    mean, count = float(values.mean()), len(clusters)
    variance = float(((np.array(list(map(sum, clusters))) - mean * sizes) ** 2).sum()) / len(values) ** 2
    variance, free = variance * count / max(count - 1, 1), max(count - 1, 1)
    t = Z + (Z**3 + Z) / (4 * free) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * free**2)  # Student's, by its series
    if values.min() < 0 or values.max() > 1:
        return {"mean": mean, "low": mean - t * sqrt(variance), "high": mean + t * sqrt(variance), "n": len(values)}
    least = len(values) ** 2 / float((sizes**2).sum())  # as if each cluster's values were all the same
    size = mean * (1 - mean) / max(variance, 1e-15) * (Z / t) ** 2
    size = min(max(size, least), len(values))
    centre, half = mean + Z**2 / (2 * size), Z * sqrt(mean * (1 - mean) / size + Z**2 / (4 * size**2))
    low, high = ((centre + side * half) / (1 + Z**2 / size) for side in (-1, 1))
    return {"mean": mean, "low": min(max(low, 0), mean), "high": max(min(high, 1), mean), "n": len(values)}


def scorecard(forest: Forest, family: Callable[[Task], str], family_metric: str | None) -> dict[str, Any]:
    """Tasks of one `family` count as one cluster. An episode that ended in an error is a failure, unless excused."""
    groups, episodes = forest.groups, list(forest.episodes())
    samples, described = len(groups[0].episodes), describe(forest)

    def over(chosen: Sequence[Group], values: Callable[[Group], Sequence[float]]) -> Figure | None:
        clusters: defaultdict[str, list[float]] = defaultdict(list)
        for group in chosen:
            clusters[family(group.task)] += values(group)
        return estimate([each for each in clusters.values() if each]) if any(clusters.values()) else None

    def passing(k: int) -> Callable[[Group], list[float]]:
        def values(group: Group) -> list[float]:
            solved = [float(episode.success) for episode in group.episodes if not episode.excused]
            return solved if k == 1 or not solved else [pass_at(min(k, len(solved)), len(solved), int(sum(solved)))]

        return values

    def own(name: str) -> Callable[[Group], list[float]]:
        return lambda group: [episode.metrics[name] for episode in group.episodes if name in episode.metrics]

    sizes = sorted({samples, *(2**power for power in range(samples.bit_length()))})
    metrics = {name: over(groups, own(name)) for name in sorted({name for each in episodes for name in each.metrics})}
    if family_metric and (wholes := list(_whole_families(groups, family))):
        metrics[family_metric] = estimate(wholes)
    strata = sorted({group.task.stratum for group in groups})
    return {
        "tasks": len(groups),
        "samples": samples,
        "success": over(groups, passing(1)),
        "pass_at": {str(k): over(groups, passing(k)) for k in sizes},
        "reward": over(groups, lambda group: [e.reward for e in group.episodes if e.reward is not None]),
        "metrics": metrics,
        "strata": {s: over([g for g in groups if g.task.stratum == s], passing(1)) for s in strata if len(strata) > 1},
        "errors": sum(episode.end == "error" for episode in episodes),
        "user_errors": described.get("user_errors", 0),
        "first_error": first_error(forest),
        "cut_off": {end: sum(e.end == end for e in episodes) for end in ("truncated", "context_full", "max_turns")},
        "per_episode": {key: described[key] for key in ("turns", "calls")} | _tokens(episodes),
        "valid_calls": described["valid_calls"],
        "seconds": dict(
            zip(("p50", "p95"), np.quantile([e.seconds for e in episodes], [0.5, 0.95]).tolist(), strict=True)
        ),
    }


def _whole_families(groups: Sequence[Group], family: Callable[[Task], str]) -> Iterator[list[float]]:
    """For each family and each sample, whether all its tasks were solved, unless one was excused."""
    solved = defaultdict(list)
    for group in groups:
        solved[family(group.task)].append([np.nan if e.excused else e.success for e in group.episodes])
    wholes = (np.min(each, axis=0).astype(float) for each in solved.values())
    return filter(None, (each[~np.isnan(each)].tolist() for each in wholes))


def _tokens(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each turn's whole prompt counts, as an endpoint would bill it. An endpoint's turns have only its own counts."""

    def counts(turn: Turn) -> tuple[int, int]:
        if turn.tokens:
            return turn.length - len(turn.tokens), len(turn.tokens)
        return turn.evidence.get("prompt_tokens", 0), turn.evidence.get("completion_tokens", 0)

    totals = np.sum([(0, 0), *(counts(turn) for episode in episodes for turn in episode.turns)], axis=0) / len(episodes)
    return {"prompt_tokens": float(totals[0]), "reply_tokens": float(totals[1])}


def scorecard_rows(card: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    episodes = card["tasks"] * card["samples"]
    figures = {"Success": card["success"]} | {f"  {name}": each for name, each in card["strata"].items()}
    figures |= {f"pass@{k}": each for k, each in card["pass_at"].items() if k != "1"}
    for name, each in (figures | {"Reward": card["reward"]} | card["metrics"]).items():
        if each:
            partial = name not in figures and each["n"] < episodes and (card["errors"] or name == "Reward")
            over = f", over {each['n']} of {episodes} episodes" * bool(partial)
            yield name, interval_text(each, ".3f") + over
    cost = card["per_episode"]
    valid = f", {card['valid_calls']:.0%} of them valid" if cost["calls"] else ""
    yield "An episode", f"{cost['turns']:.1f} turns and {cost['calls']:.1f} calls{valid}"
    yield "Its tokens", f"{cost['prompt_tokens']:,.0f} in prompts and {cost['reply_tokens']:,.0f} in replies"
    yield "Its latency", "{p50:.2f} s at the median, {p95:.2f} s at the 95th percentile".format(**card["seconds"])
    limits = {"truncated": "max_reply_tokens", "context_full": "max_context_tokens", "max_turns": "max_turns"}
    if cut := [f"{count} by rollout.{limits[end]}" for end, count in card["cut_off"].items() if count]:
        yield "Cut off", ", ".join(cut)
    if card["errors"]:
        but = f" but for the simulated user's {card['user_errors']}" * bool(card["user_errors"])
        counted = f"counted as failures in success and pass@k{but}"
        yield "Errors", f"{card['errors']}, {counted}; the first was {card['first_error']}"
