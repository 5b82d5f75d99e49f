"""Critical-State RL (arXiv 2609.24985): trains one turn alone, as a contextual bandit. `diagnosis` chooses the turn."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from turncredit.config import Amount, Count
from turncredit.credit.base import Channel, Method, Normalise
from turncredit.episodes.forest import CANDIDATE, Episode
from turncredit.errors import TurncreditError


@dataclass
class CriticalState(Method):
    turn: Count | Annotated[str, Field(pattern=f"^{CANDIDATE}$")] | None = None  # None leaves it to the diagnosis
    prefixes: Annotated[Count, Field(ge=8, le=4096)] = 32
    actions: Annotated[Count, Field(ge=2, le=256)] = 8  # n
    continuations: Annotated[Count, Field(ge=2, le=256)] = 4  # m
    min_headroom: Amount = 0.05
    stop_early: bool = True

    needs, scores = frozenset({"fork", "candidates"}), False

    @property
    def fork_at(self) -> str | None:  # type: ignore[override]
        return f"turn-{self.turn}" if isinstance(self.turn, int) else self.turn

    def trained(self, episode: Episode) -> slice:
        if not self.fork_at:
            raise TurncreditError("critical-state needs the option turn: the name or the number of the turn to train")
        return episode.action(self.fork_at)

    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        """The episodes share all before the turn. One that never got there is left out."""
        rows = [[0.0] * len(episode.turns) for episode in episodes]
        acted = [(row, episode) for row, episode in zip(rows, episodes, strict=True) if row[self.trained(episode)]]
        advantages = normalise([episode.label(self.fork_at or "") for _, episode in acted])
        for (row, episode), advantage in zip(acted, advantages.tolist(), strict=True):
            row[self.trained(episode)] = [advantage] * len(row[self.trained(episode)])
        return [Channel("label", rows)]
