"""The policy as a credit method sees it."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from turncredit.credit.base import Floats
from turncredit.episodes.forest import Call, Episode, Fork, Task, Turn
from turncredit.seeds import derive_seed
from turncredit.training.packing import TokenPath

if TYPE_CHECKING:
    from turncredit.stages.agent import Agent

HELD_TOKENS = 2**24  # of whole paths, before they are packed. A large step's would take gigabytes.


class AgentPolicy:
    def __init__(self, agent: "Agent", seed: int) -> None:
        self._agent, self._seed = agent, seed
        self._requests, self._forking = count(), 0

    async def fork(self, forks: Sequence[Fork]) -> list[list[Episode]]:
        agent, seed = self._agent, derive_seed(self._seed, "fork", next(self._requests))
        agent.serving.wake()
        self._forking += 1
        try:
            return await agent.loop.call(agent.serving.sampling(agent.rollout.fork(forks, seed)))
        finally:
            self._forking -= 1

    def score(
        self, turns: Sequence[Turn], reference: bool = False, asides: Sequence[str] | None = None
    ) -> list[Floats]:
        if not turns:
            return []
        self._agent.spent["scored_tokens"] += sum(len(turn.tokens) for turn in turns)
        self._agent.serving.rest()
        lots = self._lots(turns, asides or [""] * len(turns))
        scores = np.concatenate([self._agent.learner.score(paths, reference) for paths in lots])
        if self._forking:
            self._agent.serving.wake()
        return np.split(scores, np.cumsum([len(turn.tokens) for turn in turns]))[:-1]

    def answer(self, turn: Turn) -> str:
        return self._agent.chat.answer(turn)

    def answering(self, fork: Fork, header: str) -> Fork:
        return self._agent.rollout.answering(fork, header)

    def gold_calls(self, task: Task) -> Sequence[Call] | None:
        return self._agent.rollout.driver.environment.gold_calls(task)

    def gold_answer(self, task: Task) -> str | None:
        return self._agent.rollout.driver.environment.gold_answer(task)

    def path(self, turn: Turn, aside: str = "") -> TokenPath:
        """An aside is cut short where it would overfill the context."""
        ids, start = turn.path(), turn.length - len(turn.reply)
        if aside:
            room = self._agent.config.rollout.max_context_tokens - len(ids)
            ids[:start] = self._agent.chat.with_aside(ids[:start], aside, room)
        return TokenPath(np.array(ids), np.arange(len(ids) - len(turn.tokens), len(ids)), turn.images)

    def _lots(self, turns: Sequence[Turn], asides: Sequence[str]) -> Iterator[list[TokenPath]]:
        paths: list[TokenPath] = []
        held = 0
        for turn, aside in zip(turns, asides, strict=True):
            if held > HELD_TOKENS:
                yield paths
                paths, held = [], 0
            paths.append(self.path(turn, aside))
            held += len(paths[-1].ids)
        yield paths
