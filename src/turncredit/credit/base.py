"""What every credit method is: `gather` evidence, then `assign` advantages from numbers alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from turncredit.episodes.forest import Episode, Fork, Group, Turn

Floats = NDArray[np.float64]
Normalise = Callable[[ArrayLike], Floats]
Need = Literal["fork", "turn_scores", "reference"]


def centre(values: ArrayLike) -> Floats:
    """Subtracts the mean. A constant set gives exactly 0, whatever rounding would make of it."""
    array = np.asarray(values, np.float64)
    return array - array.mean() if array.size and np.ptp(array) else np.zeros_like(array)


def standardise(values: ArrayLike) -> Floats:
    centred = centre(values)
    return centred / (centred.std() + 1e-6) if centred.size else centred


def returns_to_go(rewards: Sequence[float], discount: float) -> Floats:
    """Each turn's reward plus those after it. The discount counts turns, never tokens."""
    later_first = accumulate(reversed(rewards), lambda total, reward: reward + discount * total)
    return np.array(list(later_first), np.float64)[::-1]


@dataclass(frozen=True)
class Channel:
    """One clipped term of the loss."""

    name: str
    advantages: Sequence[Sequence[float | Floats]]  # [episode][turn]: one number, or one for each of `Turn.tokens`
    weight: float = 1.0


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


class Policy(Protocol):
    """What a method may ask of the model while it gathers evidence."""

    async def fork(self, forks: Sequence[Fork]) -> list[list[Episode]]:
        """The branches of each fork. They run together, and leave the original episodes as they were."""

    def score(self, turns: Sequence[Turn], reference: bool = False) -> list[Floats]:
        """The log-probabilities of each turn's tokens, under the current or the starting policy.

        To score a turn after another prompt, pass a copy with another `context`.
        """


class Method(ABC):
    """A subclass takes its options, from `credit.options`, as keyword arguments."""

    needs: ClassVar[frozenset[Need]] = frozenset()

    async def gather(self, groups: Sequence[Group], policy: Policy) -> None:  # noqa: B027 (optional)
        """Writes to `Turn.evidence`, and keeps any branches in `Group.branches`."""

    @abstractmethod
    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        """Advantages for one group. Every episode given has a reward."""
