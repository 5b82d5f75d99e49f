"""Each turn's true advantage under the policy, estimated by playing on many times from before it and from after it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from math import hypot

import numpy as np

from turncredit.episodes.forest import Episode, Fork, Group, Turn
from turncredit.evaluation.scorecard import estimate

Play = Callable[[Sequence[Fork]], list[list[Episode]]]


@dataclass(frozen=True)
class Truth:
    """The mean reward given the turn's reply, less the mean before it, with a 95% interval."""

    mean: float
    low: float
    high: float
    variance: float  # of `mean`, from sampling


def true_advantages(groups: Sequence[Group], play: Play, continuations: int) -> dict[Turn, Truth]:
    """Turns that follow the same history share its value, and a continuation counts for every history that it passes.

    The groups' own rewards are not used, so no method agrees with the result merely by sharing their luck.
    """
    numbers: dict[Hashable, int] = {}

    def points(group: Group, episode: Episode) -> Iterator[int]:
        """A number for the history before each turn, and one for that history with the turn's reply."""
        point = numbers.setdefault(group, len(numbers))
        for turn in episode.turns:
            yield point
            yield (point := numbers.setdefault((point, *turn.reply), len(numbers)))
            point = numbers.setdefault((point, tuple(turn.observations)), len(numbers))

    paths = [(group, episode, list(points(group, episode))) for group in groups for episode in group.scored]
    rewards: dict[int, list[float]] = {point: [] for *_, path in paths for point in path}
    for depth in range(max((len(path) for *_, path in paths), default=0)):
        (k, replied), members = divmod(depth, 2), defaultdict(list)
        for group, episode, path in (each for each in paths if depth < len(each[2])):
            members[path[depth]].append(Fork(group, episode, k, reply=episode.turns[k].reply * replied))
        # In turn from each episode that is there, since what the model cannot see may differ between them.
        forks = [f for at, own in members.items() for f in islice(cycle(own), max(continuations - len(rewards[at]), 0))]
        for fork, (branch,) in zip(forks, play(forks) if forks else [], strict=True):
            for point in islice(points(fork.group, branch), depth, None):
                if point in rewards and branch.reward is not None:
                    rewards[point].append(branch.reward)
    return {
        turn: _difference(rewards[after], rewards[before])
        for _, episode, path in paths
        for turn, before, after in zip(episode.turns, path[::2], path[1::2], strict=True)
        if rewards[before] and rewards[after]
    }


def _difference(after: list[float], before: list[float]) -> Truth:
    """Newcombe's interval. It takes the two as independent, which errs on the wide side where they share samples."""
    q, v = (estimate([[reward] for reward in each]) for each in (after, before))
    mean, variance = q["mean"] - v["mean"], sum(np.var(each) / max(len(each) - 1, 1) for each in (after, before))
    below, above = (
        hypot(q["mean"] - q["low"], v["high"] - v["mean"]),
        hypot(q["high"] - q["mean"], v["mean"] - v["low"]),
    )
    return Truth(mean, mean - below, mean + above, float(variance))
