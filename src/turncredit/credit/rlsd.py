"""RLSD (arXiv 2604.03128): a teacher that sees the gold answer scales the advantage, token by token."""

from collections.abc import Sequence

import numpy as np
from pydantic.dataclasses import dataclass

from turncredit.config import Share
from turncredit.credit.base import Channel, Floats, Method, Normalise, Policy, by_episode
from turncredit.credit.turnsight import gold_block, teacher_gaps
from turncredit.episodes.forest import Episode, Group, Turn


@dataclass
class Rlsd(Method):
    strength: Share = 0.5  # λ
    bound: Share = 0.5  # ε_w

    needs = frozenset({"reference", "gold_answer"})
    reads = ("reward", "token_gaps")

    async def gather(self, groups: Sequence[Group], policy: Policy) -> None:
        untied = [group for group in groups if len({episode.reward for episode in group.scored}) > 1]
        asked = [(turn, group.task) for group in untied for episode in group.scored for turn in episode.turns]
        turns, blocks = [turn for turn, _ in asked], [[gold_block(policy.gold_answer(task))] for _, task in asked]
        for turn, gaps in zip(turns, teacher_gaps(policy, turns, blocks), strict=True):
            turn.evidence["token_gaps"] = gaps.tolist()

    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        outcomes = normalise(np.array([episode.reward for episode in episodes]))
        pairs = [(turn, outcome) for episode, outcome in zip(episodes, outcomes, strict=True) for turn in episode.turns]
        weights = [self._weights(turn, np.sign(outcome)) for turn, outcome in pairs]
        advantages = (outcome * each for (_, outcome), each in zip(pairs, weights, strict=True))
        means = (each.mean() if each.size else np.nan for each in weights)
        return [Channel("outcome", by_episode(episodes, advantages), parts={"multiplier": by_episode(episodes, means)})]

    def _weights(self, turn: Turn, sign: float) -> Floats:
        gaps = np.array([row[0] for row in turn.evidence.get("token_gaps", [[0.0]] * len(turn.tokens))])
        ratios = np.exp(np.minimum(sign * gaps, 1))  # which is past any bound, and cannot overflow
        return np.asarray(1 - self.strength + self.strength * ratios.clip(1 - self.bound, 1 + self.bound))
