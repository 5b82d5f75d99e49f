"""GRPO (arXiv 2402.03300): every turn gets its episode's reward, normalised within the group."""

from collections.abc import Sequence

import numpy as np

from turncredit.credit.base import Channel, Method, Normalise
from turncredit.episodes.forest import Episode


class Grpo(Method):
    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        advantages = normalise(np.array([episode.reward for episode in episodes]))
        pairs = zip(episodes, advantages.tolist(), strict=True)
        return [Channel("outcome", [[advantage] * len(episode.turns) for episode, advantage in pairs])]
