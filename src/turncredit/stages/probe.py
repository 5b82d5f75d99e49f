"""Tries an environment with no model: does it repeat itself, and does a fork leave the original alone?"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from random import Random
from typing import Any

from turncredit.envs import Attempt, Call, Environment, Reasoned, Task
from turncredit.envs.driver import Driver, Instance
from turncredit.envs.tools import Schema
from turncredit.episodes.forest import Episode, Turn
from turncredit.sampling.episode import Recorded, add_untokenised, play_episode, play_recorded

MOST_TURNS = 40
_SAMPLES = {"string": "test", "integer": 1, "number": 1, "boolean": True, "array": []}
_reached: list[list[str]] = []  # while the network is fenced off, what was tried


class Finding(Exception):
    """What is wrong with the environment, and what to do."""


async def probe(driver: Driver, task: Task) -> list[Call]:
    """Returns the calls that one episode made."""
    declared = any("forking" in vars(each) for each in driver.environment.__mro__ if each is not Environment)
    with _fenced(not declared) as reached:
        try:
            return await _probe(driver, task)
        finally:
            if reached:
                raise Finding(
                    f'it tried to reach {reached[0]}, and was stopped. If that has effects, set forking = "never"; '
                    'if not, set forking = "copy" or "replay" on the class to say so'
                )


async def _probe(driver: Driver, task: Task) -> list[Call]:
    first = await _improvise(driver, task)
    if first.error:
        raise Finding(first.error)
    replies: list[Recorded] = [turn.calls or turn.text for turn in first.turns]
    if difference := _difference(first, await play_recorded(driver, task, replies)):
        raise Finding(
            f"the same replies gave another result the second time on {task.name}: {difference}. Keep state on the "
            'instance, not on the class or the module; seed any randomness from the task; or set forking = "never"'
        )
    if driver.environment.forking == "copy":
        for place in sorted({0, len(replies) // 2, len(replies) - 1}):
            if difference := await _fork_difference(driver, task, first, replies, place):
                raise Finding(
                    f"a fork before turn {place + 1} of {task.name} does not stand alone: {difference}. "
                    'Have fork() copy all the state, or set forking = "replay"'
                )
    return [call for turn in first.turns for call in turn.calls]


async def _improvise(driver: Driver, task: Task) -> Episode:
    """The environment's own demonstration, or else each tool twice with made-up arguments, and then an answer."""
    turns: list[Turn] = []
    waiting: list[Call] = []

    async def start(instance: Instance) -> None:
        _, tools = await instance.open(task)
        waiting.extend(invent(each, task) for each in tools[: MOST_TURNS // 3] * 2)

    async def speak(instance: Instance) -> str:
        reply: Recorded = [waiting.pop(0)] if waiting else str(task.data.get("answer", "Done."))
        if instance.env.provides("demonstrate"):
            shown = await instance.run("demonstrate", lambda: instance.env.demonstrate(Random(len(turns))))
            reply = shown.reply if isinstance(shown, Reasoned) else shown
        return add_untokenised(turns, *((reply, []) if isinstance(reply, str) else ("", reply))).text

    return await play_episode(driver, task, turns, MOST_TURNS, start, speak)


async def _fork_difference(
    driver: Driver, task: Task, plain: Episode, replies: Sequence[Recorded], place: int
) -> str | None:
    """Two forks play the rest while the original waits. Then it plays on."""
    turns: list[Turn] = []
    found: list[str | None] = []
    rest = Episode(plain.turns[place:], plain.reward, plain.success)

    async def restore(saved: Attempt, instance: Instance) -> None:
        await instance.restore(saved)

    async def start(instance: Instance) -> None:
        await instance.open(task)

    async def speak(instance: Instance) -> str:
        if len(turns) == place:
            saved = await instance.saved()
            for _ in range(2):
                found.append(
                    _difference(rest, await play_recorded(driver, task, replies[place:], partial(restore, saved)))
                )
        shown = plain.turns[len(turns)]
        return add_untokenised(turns, shown.text, [Call(c.name, c.arguments, c.invalid) for c in shown.calls]).text

    found.append(_difference(plain, await play_episode(driver, task, turns, len(replies), start, speak)))
    return next(filter(None, found), None)


def _difference(expected: Episode, actual: Episode) -> str | None:
    if actual.error:
        return actual.error
    for before, after in zip(expected.turns, actual.turns, strict=False):
        if before.observations != after.observations:
            what = f"the tool {before.calls[0].name}" if before.calls else "the user"
            said = [" ".join(message.text for message in turn.observations) for turn in (before, after)]
            return f"{what} said {said[0]!r:.100} and then {said[1]!r:.100}"
        if before.score != after.score:
            return f"a turn's score was {before.score} and then {after.score}"
    if len(expected.turns) != len(actual.turns):
        return f"it ended after {len(expected.turns)} turns and then after {len(actual.turns)}"
    if (expected.reward, expected.success) != (actual.reward, actual.success):
        return f"the reward was {expected.reward} and then {actual.reward}"
    return None


def invent(tool: Schema, task: Task) -> Call:
    def value(name: str, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return None
        if choices := schema.get("enum") or schema.get("examples"):
            return choices[0]
        kind = str(schema.get("type", "string"))
        if "anyOf" in schema or kind != "object":
            sample = value(name, schema["anyOf"][0]) if "anyOf" in schema else _SAMPLES.get(kind)
            return task.data[name] if type(task.data.get(name)) is type(sample) and name in task.data else sample
        return {key: value(key, schema.get("properties", {}).get(key)) for key in schema.get("required", [])}

    return Call(tool["function"]["name"], value("", tool["function"].get("parameters", {}) | {"type": "object"}))


@contextmanager
def _fenced(needed: bool) -> Iterator[list[str]]:
    """A class that only inherits `forking` may never have thought about it, and these calls are made up."""
    _install_fence()
    if needed:
        _reached.append([])
    try:
        yield _reached[-1] if needed else []
    finally:
        _reached.clear()


@cache
def _install_fence() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if _reached and event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
            _reached[-1].append(str(arguments[:2] if event == "socket.getaddrinfo" else arguments[1]))
            raise PermissionError("doctor does not let made-up calls reach a service")

    sys.addaudithook(audit)
