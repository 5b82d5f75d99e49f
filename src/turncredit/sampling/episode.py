"""Plays one episode in its environment, whatever writes the replies: a sampler, an endpoint or a recording."""

import time
from collections.abc import Awaitable, Callable, Sequence

from turncredit.credentials import quoted
from turncredit.envs.driver import Driver, Instance
from turncredit.envs.outages import EnvironmentFailure, UserFailure
from turncredit.episodes.forest import Call, End, Episode, Group, Task, Turn
from turncredit.errors import TurncreditError

Setup = Callable[[Instance], Awaitable[None]]
# Adds a turn to the episode and returns its answer text; or None if the context has no room for one.
Speak = Callable[[Instance], Awaitable[str | None]]
Recorded = str | Sequence[Call]


async def play_episode(
    driver: Driver, task: Task, turns: list[Turn], max_turns: int, setup: Setup, speak: Speak, rewarded: bool = True
) -> Episode:
    episode, began = Episode(turns), time.monotonic()
    try:
        async with driver.instance() as instance:
            await setup(instance)
            episode.end = await _converse(instance, turns, max_turns, speak)
            if turns and rewarded:  # a task too long to start has no reward, and is no outage either
                outcome = await instance.outcome()
                episode.metrics = {**outcome.metrics, **await instance.labels(episode.candidates)}
                episode.reward, episode.success = outcome.reward, outcome.success
    except EnvironmentFailure as failure:
        episode.end, episode.error = "error", f"{task.name}: {failure}"
        episode.excused = isinstance(failure, UserFailure)
    episode.seconds = time.monotonic() - began
    return episode


async def _converse(instance: Instance, turns: list[Turn], max_turns: int, speak: Speak) -> End:
    while len(turns) < max_turns:
        answer = await speak(instance)
        if answer is None:
            return "context_full"
        turn = turns[-1]
        turn.evidence |= await instance.candidate()
        last = turn.stop == "length" or len(turns) == max_turns
        # A cut reply is played too: a right answer that ends at the limit keeps its reward.
        turn.observations = await instance.step(turn.calls, answer, last=last)
        turn.score = await instance.score()
        if turn.stop == "length":
            return "truncated"
        if instance.env.done or not turn.observations:
            return "finished"
    return "max_turns"


async def open_group(group: Group, instance: Instance) -> None:
    start = await instance.open(group.task)
    if not group.opening:
        group.opening, group.tools = start
    elif start != (group.opening, group.tools):
        name = type(instance.env).__name__
        raise TurncreditError(
            f"{name} started task {quoted(group.task.key)} in two ways; derive the start from the task"
        )


def add_untokenised(turns: list[Turn], text: str, calls: Sequence[Call]) -> Turn:
    """A turn that no tokenizer of ours has seen."""
    turn = Turn.after(turns, [], [])
    turn.text, turn.calls = text, list(calls)
    turns.append(turn)
    return turn


async def play_recorded(driver: Driver, task: Task, replies: Sequence[Recorded], setup: Setup | None = None) -> Episode:
    """Replies that are left when the episode ends are not played."""
    turns: list[Turn] = []

    async def speak(instance: Instance) -> str:
        reply = replies[len(turns)]
        calls = [] if isinstance(reply, str) else [Call(call.name, call.arguments, call.invalid) for call in reply]
        return add_untokenised(turns, reply if isinstance(reply, str) else "", calls).text

    async def start(instance: Instance) -> None:
        await instance.open(task)

    return await play_episode(driver, task, turns, len(replies), setup or start, speak)
