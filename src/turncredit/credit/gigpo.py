"""GiGPO (arXiv 2505.10978): turns that answer the same observation are compared by what came of them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic.dataclasses import dataclass

from turncredit.config import Amount, Share
from turncredit.credit.base import Channel, Method, Normalise
from turncredit.episodes.forest import Episode


@dataclass
class GiGpo(Method):
    discount: Share = 0.95
    step_weight: Amount = 1.0  # ω

    reads = ("reward", "observation")

    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        """The reward comes at an episode's last turn."""
        rewards = np.array([episode.reward for episode in episodes], np.float64)
        alike: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)
        for row, episode in enumerate(episodes):
            for k, turn in enumerate(episode.turns):
                heard = tuple(episode.turns[k - 1].observations) if k else ()
                alike[turn.evidence.get("observation", heard)].append((row, k))
        steps, peers = ([[0.0] * len(episode.turns) for episode in episodes] for _ in range(2))
        for places in alike.values():
            returns = [rewards[row] * self.discount ** (len(episodes[row].turns) - 1 - k) for row, k in places]
            for (row, k), value in zip(places, normalise(returns).tolist(), strict=True):
                steps[row][k], peers[row][k] = value, len(places) - 1
        pairs = zip(normalise(rewards).tolist(), steps, strict=True)
        advantages = [[outcome + self.step_weight * step for step in row] for outcome, row in pairs]
        return [Channel("turns", advantages, parts={"step_advantage": steps, "peers": peers})]
