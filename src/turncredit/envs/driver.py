"""Runs an environment's code, so that whatever it does affects only its own episode."""

import asyncio
import copy
import inspect
import math
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from turncredit.envs.base import Environment, Outcome, Result
from turncredit.envs.tools import ToolError, Unavailable, misfit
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

    async def open(self, task: Task) -> tuple[Environment, list[Message]]:
        # A copy, since an environment may well keep its state in the task's own lists and dicts.
        env = await self.run("setup", lambda: self.environment(copy.deepcopy(task), **copy.deepcopy(self.options)))
        opening = await self.run("start", env.start)
        if not (isinstance(opening, Sequence) and opening and all(isinstance(each, Message) for each in opening)):
            raise EnvironmentFailure("start must return a list of Message objects")
        return env, list(opening)

    async def step(self, env: Environment, calls: Sequence[Call], answer: str) -> list[Message]:
        """Plays one reply. Calls run in the order written. No messages back means that the user has left."""
        if calls:
            results = [await self._call(env, call) for call in calls]
            if env.provides("end_turn"):
                await self.run("end_turn", env.end_turn)
            return results
        message = await self.run("respond", lambda: env.respond(answer))
        return [] if message is None else [message if isinstance(message, Message) else Message("user", str(message))]

    async def score(self, env: Environment) -> float | None:
        score = await self.run("score", env.score) if env.provides("score") else None
        return None if score is None else _finite("score", score)

    async def outcome(self, env: Environment) -> Outcome:
        outcome = await self.run("outcome", env.outcome)
        if not isinstance(outcome, Outcome):
            raise EnvironmentFailure(f"outcome must return an Outcome, not {type(outcome).__name__}")
        return Outcome(_finite("reward", outcome.reward), bool(outcome.success))

    async def run(self, what: str, step: Callable[[], Any]) -> Any:
        try:
            return await self._retrying(what, step)
        except EnvironmentFailure:
            raise
        except Exception as error:
            raise EnvironmentFailure(f"{what} raised {one_line(error)}") from error

    async def _call(self, env: Environment, call: Call) -> Message:
        call.invalid = call.invalid or misfit(call, env.tools)
        if call.invalid:
            return Message("tool", f"Error: {call.invalid}", name=call.name[:80])
        try:
            result = Result.of(await self._retrying(f"tool {call.name}", lambda: env.call(copy.deepcopy(call))))
        except EnvironmentFailure:
            raise
        except Exception as error:
            # The model's arguments may be the cause, so the episode keeps its place in the group.
            call.failure = str(error) if isinstance(error, ToolError) else one_line(error)
            result = Result(f"Error: {call.failure}")
        return Message("tool", result.text, tuple(result.images), call.name)

    async def _retrying(self, what: str, step: Callable[[], Any]) -> Any:
        attempt = 0
        while True:
            limit = asyncio.timeout(self.timeout_seconds)
            try:
                async with limit:
                    value = await _in_thread(step)
                    return await value if inspect.isawaitable(value) else value
            except ToolError:
                raise
            except Exception as error:
                if limit.expired():
                    raise EnvironmentFailure(f"{what} took over {self.timeout_seconds:g} s") from None
                if not _is_outage(error):
                    raise
                if attempt == self.retries or not _did_nothing(error):
                    raise EnvironmentFailure(f"{what} is unavailable: {one_line(error)}") from error
            await asyncio.sleep(FIRST_RETRY_SECONDS * 2**attempt)
            attempt += 1


def _in_thread(step: Callable[[], Any]) -> "asyncio.Future[Any]":
    """A daemon thread, not a pool's: one that hangs must not hold up other episodes or the process's exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(step())
        except (SystemExit, StopIteration) as error:  # neither can cross into a coroutine
            future.set_exception(RuntimeError(repr(error)))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


def _finite(what: str, value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        pass
    raise EnvironmentFailure(f"the {what} is {value!r:.80}, not a finite number")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _status(error: BaseException) -> object:
    """The HTTP status, wherever requests, httpx, aiohttp or urllib put it."""
    return getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)


def _is_outage(error: BaseException) -> bool:
    kinds = (Unavailable, ConnectionError, TimeoutError, socket.gaierror)
    return any(isinstance(cause, kinds) or _status(cause) in (429, 502, 503, 504) for cause in _causes(error))


def _did_nothing(error: BaseException) -> bool:
    """Only then is a retry safe: after a reset or a gateway's timeout, a write may have gone through."""
    kinds = (Unavailable, ConnectionRefusedError, socket.gaierror)
    return any(isinstance(cause, kinds) or _status(cause) in (429, 503) for cause in _causes(error))
