"""Runs an environment's code, so that whatever it does affects only its own episode."""

import asyncio
import copy
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from turncredit.envs.base import Environment, Outcome, Result
from turncredit.envs.outages import is_outage, is_safe_to_retry
from turncredit.envs.tools import ToolError, check_schemas, misfit
from turncredit.envs.worker import Worker
from turncredit.episodes.forest import Call, Message, Task
from turncredit.errors import one_line

FIRST_RETRY_SECONDS = 0.5


class EnvironmentFailure(Exception):
    """The episode cannot go on or be scored, and the model is not to blame."""


@dataclass(frozen=True)
class Driver:
    environment: type[Environment]
    options: dict[str, Any]
    timeout_seconds: float
    retries: int

    @contextmanager
    def instance(self) -> Iterator["Instance"]:
        worker = Worker()
        try:
            yield Instance(self, worker)
        finally:
            worker.close()


class Instance:
    """One episode's environment. It comes to be through `open` or `copy`."""

    env: Environment

    def __init__(self, driver: Driver, worker: Worker) -> None:
        self._driver, self._worker = driver, worker

    async def open(self, task: Task) -> tuple[list[Message], list[dict[str, Any]]]:
        """Returns the opening messages and the tools."""
        # Copies, since an environment may well keep its state in the task's own lists and dicts.
        task, options = copy.deepcopy((task, self._driver.options))
        self.env = await self.run("setup", lambda: self._driver.environment(task, **options))
        tools = await self.run("tools", lambda: check_schemas(self.env.tools))
        opening = await self.run("start", self.env.start)
        if not (isinstance(opening, Sequence) and opening and all(isinstance(each, Message) for each in opening)):
            raise EnvironmentFailure("start must return a list of Message objects")
        return list(opening), tools

    async def copy(self, original: Environment) -> None:
        self.env = await self.run("fork", original.fork)

    async def step(self, calls: Sequence[Call], answer: str) -> list[Message]:
        """Plays one reply. Calls run in the order written. No messages back means that the user has left."""
        if calls:
            results = [await self._call(call) for call in calls]
            if self.env.provides("end_turn"):
                await self.run("end_turn", self.env.end_turn)
            return results
        message = await self.run("respond", lambda: self.env.respond(answer))
        if not isinstance(message, str | Message | None):
            raise EnvironmentFailure(f"respond must return text, a Message or None, not {type(message).__name__}")
        return [] if message is None else [Message("user", message) if isinstance(message, str) else message]

    async def score(self) -> float | None:
        score = await self.run("score", self.env.score) if self.env.provides("score") else None
        return None if score is None else _finite("score", score)

    async def outcome(self) -> Outcome:
        outcome = await self.run("outcome", self.env.outcome)
        if not isinstance(outcome, Outcome):
            raise EnvironmentFailure(f"outcome must return an Outcome, not {type(outcome).__name__}")
        return Outcome(_finite("reward", outcome.reward), bool(outcome.success))

    async def run(self, what: str, step: Callable[[], Any]) -> Any:
        try:
            return await self._retrying(what, step)
        except EnvironmentFailure:
            raise
        except Exception as error:
            raise EnvironmentFailure(f"{what} failed: {one_line(error)}") from error

    async def _call(self, call: Call) -> Message:
        call.invalid = call.invalid or misfit(call, self.env.tools)
        if call.invalid:
            return Message("tool", f"Error: {call.invalid}", name=call.name[:80])
        try:
            result = Result.of(await self._retrying(f"tool {call.name}", lambda: self.env.call(copy.deepcopy(call))))
            return Message("tool", result.text, tuple(result.images), call.name)
        except EnvironmentFailure:
            raise
        except ToolError as refusal:
            return Message("tool", f"Error: {refusal}", name=call.name)
        except Exception as error:
            # The model's arguments may be the cause, so the episode keeps its place in the group.
            call.failure = one_line(error)
            return Message("tool", f"Error: {call.failure}", name=call.name)

    async def _retrying(self, what: str, step: Callable[[], Any]) -> Any:
        attempt = 0
        while True:
            limit = asyncio.timeout(self._driver.timeout_seconds)
            try:
                async with limit:
                    value = await self._worker.run(step)
                    return await value if inspect.isawaitable(value) else value
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise EnvironmentFailure(f"{what} was cancelled") from None
            except Exception as error:
                if limit.expired():
                    raise EnvironmentFailure(f"{what} took over {self._driver.timeout_seconds:g} s") from None
                if isinstance(error, ToolError) or not is_outage(error):
                    raise
                if attempt == self._driver.retries or not is_safe_to_retry(error):
                    raise EnvironmentFailure(f"{what} is unavailable: {one_line(error)}") from error
            await asyncio.sleep(FIRST_RETRY_SECONDS * 2**attempt)
            attempt += 1


def _finite(what: str, value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        pass
    raise EnvironmentFailure(f"the {what} is {value!r:.80}, not a finite number")
