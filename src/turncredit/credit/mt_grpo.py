"""MT-GRPO (arXiv 2505.11821): a turn gets the normalised scores from there on, and the normalised outcome."""

from collections.abc import Sequence

import numpy as np
from pydantic.dataclasses import dataclass

from turncredit.config import Share
from turncredit.credit.base import Channel, Method, Normalise, returns_to_go, within_turn
from turncredit.episodes.forest import Episode


@dataclass
class MtGrpo(Method):
    discount: Share = 1.0  # α

    needs = frozenset({"turn_scores"})
    reads = ("reward", "score")

    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        outcomes = normalise(np.array([episode.reward for episode in episodes]))
        scores = [[np.nan if turn.score is None else turn.score for turn in episode.turns] for episode in episodes]
        relative = within_turn(scores, normalise)
        advantages = [
            (returns_to_go(row.tolist(), self.discount) + outcome * self.discount ** np.arange(len(row))[::-1]).tolist()
            for row, outcome in zip(relative, outcomes, strict=True)
        ]
        return [Channel("turns", advantages, parts={"relative_score": [row.tolist() for row in relative]})]
