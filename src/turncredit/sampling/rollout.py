"""The rollout loop: plays episodes concurrently, from their start or from a fork."""

import asyncio
import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random
from weakref import WeakKeyDictionary

from turncredit.config import RolloutConfig
from turncredit.envs import Attempt, Reasoned
from turncredit.envs.driver import Driver, Instance
from turncredit.envs.outages import EnvironmentFailure
from turncredit.episodes.chat import Chat
from turncredit.episodes.forest import Episode, Forest, Fork, Group, Origin, Task, Turn, images_in
from turncredit.errors import TurncreditError
from turncredit.sampling.episode import Setup, open_group, play_episode
from turncredit.sampling.loop import first, together
from turncredit.sampling.sampler import Request, Sample, Sampler
from turncredit.sampling.shard import WHOLE, Shard
from turncredit.sampling.stragglers import Cutoff
from turncredit.seeds import derive_seed

# Far above any tokenizer's average, so a result this long cannot fit, and is not worth tokenising.
CHARACTERS_PER_TOKEN = 64


@dataclass(eq=False)
class _Play:
    """How to play one episode on."""

    group: Group
    seed: int
    temperature: float
    max_turns: int
    turns: list[Turn] = field(default_factory=list)
    prefill: list[int] = field(default_factory=list)  # for the next reply only
    origin: Origin = "policy"
    act: bool = True
    rewarded: bool = True
    demonstrate: bool = False
    whole: bool = False  # whether `prefill` is all of its reply, even with no stop token
    until: str | None = None
    max_tokens: int | None = None
    through: str = ""


class _Reached(Exception):
    """The candidate that an episode was to be played until."""


@dataclass
class Rollout:
    driver: Driver
    chat: Chat
    sampler: Sampler
    config: RolloutConfig
    keep_states: bool = False  # copy the environment before each turn, so that a fork need not replay
    spent: Counter[str] = field(default_factory=Counter)  # it adds to `sampled_tokens`

    def __post_init__(self) -> None:
        self._states: WeakKeyDictionary[Turn, Attempt] = WeakKeyDictionary()
        self._lanes = asyncio.Semaphore(self.driver.lanes(self.config.concurrency))  # over all batches under way
        # A step waits for its forks, so they must not queue behind the batches that were begun early.
        limited = self.driver.environment.max_episodes
        self._fork_lanes = self._lanes if limited else asyncio.Semaphore(self.config.concurrency)

    async def play(
        self,
        tasks: Sequence[Task],
        samples: int,
        seed: int,
        temperature: float,
        demonstrate: bool = False,
        shard: Shard = WHOLE,
        cutoff: Cutoff | None = None,
        until: str | None = None,
    ) -> Forest:
        """`samples` episodes of each task. With `demonstrate`, the environment writes the replies.

        If `tasks` are a shard of a batch, each gets the seeds that it would have in the whole. Groups that are
        unfinished at the `cutoff` are left out. An episode that reaches the candidate `until` ends there, with no
        reward, in an empty turn to fork from.
        """
        groups, turns = [Group(task) for task in tasks], self.config.max_turns
        plays = [
            _Play(group, derive_seed(seed, group.task.key, shard.place(index), sample), temperature, turns)
            for index, group in enumerate(groups)
            for sample in range(samples)
        ]
        for play in plays:
            play.demonstrate, play.until = demonstrate, until
        ended: dict[_Play, Episode] = {}
        counts: Counter[Group] = Counter()

        def keep(play: _Play, episode: Episode) -> None:
            ended[play] = episode
            counts[play.group] += 1
            if cutoff and counts[play.group] == samples:
                cutoff.group_done()

        playing = self._run_all([(play, partial(open_group, play.group)) for play in plays], keep, self._lanes)
        await (first(playing, cutoff.reached()) if cutoff else playing)
        for play in filter(ended.__contains__, plays):
            play.group.episodes.append(ended[play])
        return Forest([group for group in groups if len(group.episodes) == samples], self.sampler.fingerprint)

    async def fork(self, forks: Sequence[Fork], seed: int) -> list[list[Episode]]:
        if self.driver.environment.forking == "never" and any(fork.act for fork in forks):
            raise TurncreditError(f"{self.driver.environment.__name__} cannot be forked")
        jobs: list[tuple[_Play, Setup]] = []
        for index, fork in enumerate(forks):
            turns = fork.episode.turns
            turn = turns[fork.turn] if fork.turn < len(turns) else Turn.after(turns, [], [])
            history = turn.lineage()[:-1]
            prefill = list(fork.reply) or turn.reply[: fork.keep] + self.chat.encode(fork.prefill)
            temperature = 0.0 if fork.greedy else self.config.temperature
            limit = self.config.max_turns if fork.turns is None else len(history) + fork.turns
            for branch in range(fork.count):
                own_seed = derive_seed(seed, index, branch)
                play = _Play(fork.group, own_seed, temperature, limit, [*history], prefill, fork.origin, fork.act)
                play.rewarded, play.whole, play.max_tokens = fork.rewarded, bool(fork.reply), fork.max_tokens
                play.through = fork.through
                jobs.append((play, partial(self._restore, fork.group, turn)))
        ended: dict[_Play, Episode] = {}
        await self._run_all(jobs, ended.__setitem__, self._fork_lanes)
        episodes = (ended[play] for play, _ in jobs)
        return [[next(episodes) for _ in range(fork.count)] for fork in forks]

    def answering(self, fork: Fork, header: str) -> Fork:
        """The fork, made to answer under `header` as soon as its turn has reasoned."""
        history, rest = fork.episode.turns[: fork.turn], fork.episode.turns[fork.turn :]
        prompt = rest[0].prompt() if rest else self.chat.prompt(fork.group.opening, fork.group.tools, history)
        keep, prefill = self.chat.lead_in(prompt, rest[0].reply if rest else [], header)
        return replace(fork, keep=keep, prefill=prefill)

    async def _run_all(
        self, jobs: Sequence[tuple[_Play, Setup]], keep: Callable[[_Play, Episode], None], lanes: asyncio.Semaphore
    ) -> None:
        pending = iter(jobs)

        async def lane() -> None:
            async with lanes:
                with self.sampler.lane():
                    for play, setup in pending:
                        async with self.sampler.seat(play.group) as sample:
                            keep(play, await self._run(play, setup, sample))

        await together(*(lane() for _ in range(min(len(jobs), self.config.concurrency))))

    async def _run(self, play: _Play, setup: Setup, sample: Sample) -> Episode:
        if not play.act:
            replied = await self._reply(play, None, sample)
            return Episode(play.turns, end="context_full" if replied is None else "max_turns")

        async def keep_state(instance: Instance) -> None:
            if self.keep_states and instance.env.forking == "copy":
                self._states[play.turns[-1]] = await instance.saved()

        async def speak(instance: Instance) -> str | None:
            if play.until:
                coming = Turn.after(play.turns, [], [])
                coming.evidence = {**await instance.candidate()}
                if Episode([*play.turns, coming]).candidates[-1] == play.until:
                    play.turns.append(coming)
                    await keep_state(instance)
                    raise _Reached
            answer = await self._reply(play, instance, sample)
            if answer is not None:
                await keep_state(instance)
            return answer

        try:
            task = play.group.task
            return await play_episode(self.driver, task, play.turns, play.max_turns, setup, speak, play.rewarded)
        except _Reached:
            return Episode(play.turns, end="max_turns")

    async def _reply(self, play: _Play, instance: Instance | None, sample: Sample) -> str | None:
        """Adds a turn to `play`, and returns its answer text; or None if the context has no room for one."""
        parent = play.turns[-1] if play.turns else None
        heard = parent.observations if parent else play.group.opening
        if sum(len(message.text) for message in heard) > CHARACTERS_PER_TOKEN * self.config.max_context_tokens:
            return None
        prompt = self.chat.prompt(play.group.opening, play.group.tools, play.turns)
        given, whole, play.prefill, play.whole = play.prefill, play.whole, [], False
        seed = derive_seed(play.seed, len(play.turns))
        if instance and play.demonstrate:
            written = await instance.run("demonstrate", lambda: instance.env.demonstrate(Random(seed)))
            thought, written = (written.thought, written.reply) if isinstance(written, Reasoned) else ("", written)
            given = self.chat.write(prompt, written, thought=thought)
        room = min(
            play.max_tokens or self.config.max_reply_tokens, self.config.max_context_tokens - len(prompt) - len(given)
        )
        if room < (0 if whole else 1):
            return None

        turn = Turn.after(play.turns, prompt, given, images_in(play.group.opening, play.turns))
        if whole:
            turn.stop = "stop" if given[-1] in self.chat.stop_ids else "length"
        elif not (given and given[-1] in self.chat.stop_ids):
            reply = await sample(Request(prompt + given, room, play.temperature, seed, self.chat.stop_ids, turn.images))
            self.spent["sampled_tokens"] += len(reply.tokens)
            turn.prefill, turn.tokens, turn.logprobs = given, reply.tokens, reply.logprobs
            turn.version, turn.stop, turn.origin = reply.version, reply.stop, play.origin
            if play.through and (length := self.chat.length_through(turn.tokens, play.through)):
                turn.tokens, turn.logprobs, turn.stop = turn.tokens[:length], turn.logprobs[:length], "stop"
        play.turns.append(turn)
        return self.chat.label(turn, prompt)

    async def _restore(self, group: Group, turn: Turn, instance: Instance) -> None:
        """Puts the environment as it was just before `turn`."""
        if turn in self._states:
            await instance.restore(self._states[turn])
            return
        await open_group(group, instance)
        for number, earlier in enumerate(turn.lineage()[:-1], 1):
            heard = await instance.step(copy.deepcopy(earlier.calls), self.chat.answer(earlier), earlier.observations)
            if heard != earlier.observations:
                raise EnvironmentFailure(f"replaying turn {number} gave other observations, so it cannot be forked")
            await instance.score()  # a verifier may keep state of its own
