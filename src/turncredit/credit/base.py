"""What every credit method is: `gather` evidence, then `assign` advantages from numbers alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from turncredit.episodes.forest import Call, Episode, Fork, Group, Task, Turn

Floats = NDArray[np.float64]
Normalise = Callable[[ArrayLike], Floats]
Need = Literal["fork", "replay", "candidates", "turn_scores", "reference", "gold_calls", "gold_answer"]


def centre(values: ArrayLike) -> Floats:
    """Subtracts the mean. A constant set gives exactly 0, whatever rounding would make of it."""
    array = np.asarray(values, np.float64)
    return array - array.mean() if array.size and np.ptp(array) else np.zeros_like(array)


def standardise(values: ArrayLike) -> Floats:
    centred = centre(values)
    return centred / (centred.std() + 1e-6) if centred.size else centred


NORMALISERS: dict[str, Normalise] = {"mean": centre, "std": standardise}


def returns_to_go(rewards: Sequence[float], discount: float) -> Floats:
    """Each turn's reward plus those after it. The discount counts turns, never tokens."""
    later_first = accumulate(reversed(rewards), lambda total, reward: reward + discount * total)
    return np.array(list(later_first), np.float64)[::-1]


def padded(rows: Sequence[ArrayLike]) -> Floats:
    """[episodes, turns], with NaN past each episode's end."""
    table = np.full((len(rows), max(map(np.size, rows), default=0)), np.nan)
    for line, row in zip(table, rows, strict=True):
        line[: np.size(row)] = row
    return table


def unpadded(episodes: Sequence[Episode], table: NDArray[Any]) -> list[list[float]]:
    return [row[: len(episode.turns)].astype(float).tolist() for episode, row in zip(episodes, table, strict=True)]


def by_episode(episodes: Sequence[Episode], values: Iterable[Any]) -> list[list[Any]]:
    """Regroups one value for each turn of each episode."""
    remaining = iter(values)
    return [list(islice(remaining, len(episode.turns))) for episode in episodes]


def within_turn(rows: Sequence[ArrayLike], normalise: Normalise) -> list[Floats]:
    """Normalises over the episodes that have a value at each turn. A NaN gives 0."""
    table = padded(rows)
    found = np.zeros_like(table)
    for k, column in enumerate(table.T):
        found[~np.isnan(column), k] = normalise(column[~np.isnan(column)])
    return [line[: np.size(row)] for line, row in zip(found, rows, strict=True)]


@dataclass(frozen=True)
class Channel:
    """One clipped term of the loss."""

    name: str
    advantages: Sequence[Sequence[float | Floats]]  # [episode][turn]: one number, or one for each of `Turn.tokens`
    weight: float = 1.0
    parts: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)  # the numbers behind them, or NaN


@dataclass(frozen=True)
class Credit:
    """A group's scored episodes, and their advantages."""

    episodes: Sequence[Episode]
    channels: Sequence[Channel]

    @property
    def tied(self) -> bool:
        """Whether there is nothing to learn from this group."""
        rows = (row for channel in self.channels if channel.weight for row in channel.advantages)
        return not any(np.any(advantage) for row in rows for advantage in row)

    def only(self, trained: Callable[[Episode], slice]) -> "Credit":
        """Without the other turns, which then carry no loss of any kind, and do not count in its divisor."""
        spans = {row: span for row, each in enumerate(self.episodes) if each.turns[(span := trained(each))]}
        episodes = [replace(self.episodes[row], turns=self.episodes[row].turns[span]) for row, span in spans.items()]
        channels = [
            Channel(each.name, [list(each.advantages[row])[span] for row, span in spans.items()], each.weight)
            for each in self.channels
        ]
        return Credit(episodes, channels)


class Policy(Protocol):
    """What a method may ask of the model while it gathers evidence."""

    async def fork(self, forks: Sequence[Fork]) -> list[list[Episode]]:
        """The branches of each fork. They run together, and leave the original episodes as they were."""

    def score(
        self, turns: Sequence[Turn], reference: bool = False, asides: Sequence[str] | None = None
    ) -> list[Floats]:
        """The log-probabilities of each turn's tokens, under the current or the starting policy.

        Each turn's aside is text to show the model just before that turn. For any other prompt, pass a copy of the
        turn with another `context`.
        """

    def answer(self, turn: Turn) -> str:
        """What a reply says outside its reasoning and its calls."""

    def answering(self, fork: Fork, header: str) -> Fork:
        """The fork, with the `keep` and `prefill` that make its turn answer under `header` once it has reasoned."""

    def gold_calls(self, task: Task) -> Sequence[Call] | None: ...

    def gold_answer(self, task: Task) -> str | None: ...


class Method(ABC):
    """A subclass takes its options, from `credit.options`, as keyword arguments."""

    needs: ClassVar[frozenset[Need]] = frozenset()
    reads: ClassVar[tuple[str, ...]] = ("reward",)  # the fields that `turncredit credit` must be given
    scores: ClassVar[bool] = True  # whether a `gather` may call `policy.score`, which needs a model beside vLLM's
    fork_at: str | None = None  # a candidate turn, if the episodes of a group are to share all that comes before it

    def trained(self, episode: Episode) -> slice:
        """The turns that may carry loss."""
        return slice(None)

    async def gather(self, groups: Sequence[Group], policy: Policy) -> None:  # noqa: B027 (optional)
        """Writes to `Turn.evidence`, and keeps any branches in `Group.branches`."""

    @abstractmethod
    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        """Advantages for one group. Every episode given has a reward."""
