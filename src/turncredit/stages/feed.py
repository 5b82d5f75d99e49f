"""Supplies each step's batch. With staleness s it is begun s steps early, and so with 0 when it is asked for."""

import asyncio
import time
from dataclasses import dataclass

from turncredit.envs.tasks import TaskStream
from turncredit.episodes.forest import Forest
from turncredit.sampling.nested import widen
from turncredit.sampling.shard import WHOLE, Shard
from turncredit.sampling.stragglers import Cutoff
from turncredit.seeds import derive_seed
from turncredit.stages.agent import Agent


@dataclass(frozen=True)
class _Begun:
    position: int
    playing: "asyncio.Task[Forest]"
    cutoff: Cutoff | None

    async def result(self) -> Forest:
        if self.cutoff:
            self.cutoff.needed.set()
        return await self.playing


class Feed:
    """`first` is step 0's batch, if that was played already. If it is `bare`, its evidence is yet to be gathered."""

    def __init__(
        self, agent: Agent, tasks: TaskStream, first: Forest | None = None, shard: Shard = WHOLE, bare: bool = False
    ) -> None:
        self._agent, self._tasks, self._first, self._shard = agent, tasks, first, shard
        self._settings, self._bare = agent.config.rollout, bare
        self._fork_at = agent.method.fork_at if agent.learner.purpose == "rl" else None
        self._size = len(shard.of(range(self._settings.tasks)))
        self._begun: dict[int, _Begun] = {}
        self.metrics: dict[str, float] = {}  # of the last batch

    @property
    def position(self) -> int:
        """Where the next batch's tasks begin. A resumed run plays again those that were begun and not trained on."""
        return min((each.position for each in self._begun.values()), default=self._tasks.position)

    def take(self, step: int, gather: bool = True) -> Forest:
        """The sampler must be at version `step`. Tied groups are made up for, up to `refill_rounds` times."""
        agent, asked = self._agent, time.monotonic()
        given, self._first = None if step else self._first, None
        for ahead in range(step + bool(given), min(step + agent.staleness + 1, agent.config.train.steps or 1)):
            if ahead not in self._begun:
                self._begun[ahead] = self._begin(ahead, 0, self._size)
        if given:
            if self._bare:
                agent.gather(given.groups, self._seed(step, 0))
            return given
        forest, wanted, dropped = Forest([], agent.serving.sampler.fingerprint), self._size, 0
        for attempt in range(1 + self._settings.refill_rounds):
            begun = self._begin(step, attempt, wanted) if attempt else self._begun.pop(step)
            groups = agent.wait(begun.result()).groups
            forest.groups += groups
            if not gather:  # so there is no telling which are tied
                break
            agent.gather(groups, self._seed(step, attempt) + self._shard.index)
            dropped += wanted - len(groups)
            if not (self._settings.refill_rounds and (wanted := sum(agent.credit(group).tied for group in groups))):
                break
        if agent.staleness:
            self.metrics = {
                "dropped_groups": dropped,
                "waited_seconds": time.monotonic() - asked,
                **agent.serving.metrics,
            }
        return forest

    def _begin(self, step: int, attempt: int, groups: int) -> _Begun:
        agent, settings, shard, position = self._agent, self._settings, self._shard, self._tasks.position
        agent.serving.wake()
        tasks = shard.of(self._tasks.take(groups * shard.count))
        cutoff = Cutoff(len(tasks)) if agent.staleness else None

        async def play() -> Forest:
            seed = self._seed(step, attempt)
            size = 1 if self._fork_at else settings.group_size
            forest = await agent.rollout.play(
                tasks, size, seed, settings.temperature, False, shard, cutoff, self._fork_at
            )
            if self._fork_at:
                await widen(
                    agent.rollout, forest.groups, self._fork_at, settings.group_size, derive_seed(seed, "widen")
                )
            return forest

        return _Begun(position, agent.loop.begin(play), cutoff)

    def _seed(self, step: int, attempt: int) -> int:
        return derive_seed(self._agent.config.seed, "rollout", step, attempt)
