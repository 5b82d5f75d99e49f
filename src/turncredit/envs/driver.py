"""Runs an environment's code, so that whatever it does affects only its own episode."""

import asyncio
import copy
import inspect
import math
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from turncredit.deadline import within
from turncredit.envs.attempt import Attempt, Scorer, Step
from turncredit.envs.base import Environment, Outcome, Result
from turncredit.envs.outages import EnvironmentFailure, UserFailure, is_outage, is_safe_to_retry
from turncredit.envs.pace import Pace
from turncredit.envs.prompted import Prompted
from turncredit.envs.redaction import Redaction
from turncredit.envs.tools import ToolError, check_schemas
from turncredit.envs.users import User
from turncredit.envs.worker import Worker
from turncredit.episodes.forest import CANDIDATE, Call, Image, Message, Task
from turncredit.episodes.images import ImageError, plain
from turncredit.errors import TurncreditError, one_line
from turncredit.sandbox import SandboxError

FIRST_RETRY_SECONDS = 0.5
_USER = "the simulated user"
_OUTSIDERS = ("env.reward", "env.score", _USER)  # which may wait, whatever the environment does


@dataclass(frozen=True)
class Driver:
    environment: type[Environment]
    options: dict[str, Any]
    timeout_seconds: float
    retries: int
    reward: Scorer | None = None  # these two take the place of the environment's own
    score: Scorer | None = None
    pace: Pace | None = None
    user: User | None = None
    redaction: Redaction | None = None
    candidates: bool = False  # whether to ask the environment for its candidate turns and their labels

    @property
    def scores(self) -> bool:
        return bool(self.score) or self.environment.provides("score")

    def lanes(self, wanted: int) -> int:
        """How many episodes may be played at once."""
        return min(wanted, self.environment.max_episodes or wanted)

    @asynccontextmanager
    async def instance(self) -> AsyncIterator["Instance"]:
        worker = Worker()
        instance = Instance(self, worker)
        try:
            yield instance
        finally:
            closing = asyncio.ensure_future(instance.close()) if instance.closes else None
            try:
                if closing:
                    await asyncio.shield(closing)
            finally:
                if closing and not closing.done():  # cancelled meanwhile, but what it holds must still be let go
                    await closing
                worker.close()


class Instance:
    """One episode's environment. It comes to be through `open` or `restore`."""

    attempt: Attempt

    def __init__(self, driver: Driver, worker: Worker) -> None:
        self._driver, self._worker = driver, worker

    @property
    def env(self) -> Environment:
        return self.attempt.env

    async def open(self, task: Task) -> tuple[list[Message], list[dict[str, Any]]]:
        """Returns the opening messages and the tools."""
        # Copies, since an environment may well keep its state in the task's own lists and dicts.
        own, options = copy.deepcopy((task, self._driver.options))
        env = await self.run("setup", lambda: self._driver.environment(own, **options))
        self.attempt = Attempt(own, (), (), env)
        if env.provides("open_episode"):
            await self.run("setup", env.open_episode)
        tools = await self.run("tools", lambda: check_schemas(env.tools, strict=not env.provides("check_call")))
        opening = await self.run("start", env.start)
        if not (isinstance(opening, Sequence) and opening and all(isinstance(each, Message) for each in opening)):
            raise EnvironmentFailure("start must return a list of Message objects")
        if type(env).start is not Prompted.start:  # whose messages are the task's, redacted when it was read
            opening = self._redacted(opening)
        self.attempt = replace(self.attempt, opening=tuple(self._said(each, "start") for each in opening))
        return list(self.attempt.opening), tools

    async def saved(self) -> Attempt:
        """The episode as it stands, for any number of instances to go on from."""
        return await self._forked(self.attempt)

    async def restore(self, saved: Attempt) -> None:
        self.attempt = await self._forked(saved)

    @property
    def closes(self) -> bool:
        return "attempt" in vars(self) and self.env.provides("close_episode")

    async def close(self) -> None:
        with suppress(EnvironmentFailure):  # the episode has its result, or a failure of its own
            await self.run("close_episode", self.env.close_episode)

    async def step(
        self, calls: Sequence[Call], answer: str, before: Sequence[Message] | None = None, last: bool = False
    ) -> list[Message]:
        """Plays one reply. Calls run in the order written. No messages back means that the user has left.

        In a replay, `before` is what was heard the first time. A model that plays the user would not say it again.
        After the `last` reply nothing that it says can matter, so neither does its failure.
        """
        if calls:
            heard = [await self._call(call) for call in calls]
            if self.env.provides("end_turn"):
                await self.run("end_turn", self.env.end_turn)
        else:
            message = await self.run("respond", lambda: self.env.respond(answer))
            if not isinstance(message, str | Message | None):
                raise EnvironmentFailure(f"respond must return text, a Message or None, not {type(message).__name__}")
            heard = [] if message is None else [Message("user", message) if isinstance(message, str) else message]
            heard = [self._said(each, "respond") for each in heard]
        heard, earlier, user = self._redacted(heard), self.attempt.steps, self._driver.user
        if user and not (calls or heard or self.env.done):
            asked = replace(self.attempt, steps=(*earlier, Step(answer, calls, [])))
            try:
                heard = await self._hear(user, asked) if before is None or user.script else list(before)
            except UserFailure:
                if not last:
                    raise
        self.attempt = replace(self.attempt, steps=(*earlier, Step(answer, calls, heard)))
        return heard

    async def score(self) -> float | None:
        if not self._driver.scores:
            return None
        scorer = self._driver.score
        score = await (
            self.run("env.score", lambda: scorer(self.attempt)) if scorer else self.run("score", self.env.score)
        )
        return None if score is None else _finite("score", score.reward if isinstance(score, Outcome) else score)

    async def candidate(self) -> dict[str, str | None]:
        """Evidence for the turn that is about to be played."""
        if not (self._driver.candidates and self.env.provides("candidate_turn")):
            return {}
        name = await self.run("candidate_turn", self.env.candidate_turn)
        if name is not None and not (isinstance(name, str) and re.fullmatch(CANDIDATE, name)):
            raise EnvironmentFailure(f"candidate_turn must return None or a short name, and not {name!r:.80}")
        return {"candidate": name}

    async def labels(self, candidates: Iterable[str | None]) -> dict[str, float]:
        """As an episode's metrics."""
        if not (self._driver.candidates and self.env.provides("candidate_label")):
            return {}
        ask, names = self.env.candidate_label, dict.fromkeys(filter(None, candidates))
        return {f"label.{n}": _finite("label", await self.run("candidate_label", partial(ask, n))) for n in names}

    async def outcome(self) -> Outcome:
        """A reward function that returns a number shapes the reward, and leaves success to the environment."""
        own, scorer = None, self._driver.reward
        if self.env.provides("outcome") or not scorer:
            own = await self.run("outcome", self.env.outcome)
            if not isinstance(own, Outcome):
                raise EnvironmentFailure(f"outcome must return an Outcome, not {type(own).__name__}")
        found = await self.run("env.reward", lambda: scorer(replace(self.attempt, outcome=own))) if scorer else own
        if not isinstance(found, Outcome):
            reward = _finite("reward", found)
            found = Outcome(reward, own.success if own else reward >= 1)
        metrics = {**(own.metrics if own else {}), **found.metrics}
        if bad := [name for name in metrics if not re.fullmatch(r"[\w.@-]{1,60}", str(name))]:
            raise EnvironmentFailure(f"a metric's name may hold letters, digits and _.@-, but one is {bad[0]!r:.80}")
        numbers = {str(name): _finite(f"metric {name}", value) for name, value in metrics.items()}
        return Outcome(_finite("reward", found.reward), bool(found.success), numbers)

    async def run(self, what: str, step: Callable[[], Any]) -> Any:
        try:
            return await self._retrying(what, step)
        except EnvironmentFailure:
            raise
        except Exception as error:
            raise EnvironmentFailure(f"{what} failed: {one_line(error)}") from error

    async def _forked(self, attempt: Attempt) -> Attempt:
        env = await self.run("fork", attempt.env.fork)
        task = getattr(env, "task", attempt.task)
        return replace(attempt, env=env, task=task, user_state=copy.deepcopy(attempt.user_state))

    async def _hear(self, user: User, attempt: Attempt) -> list[Message]:
        if user.has_left(attempt):
            return []
        try:
            said = user.heard(await self.run(_USER, lambda: user.speak(attempt)))
        except EnvironmentFailure as failure:
            raise UserFailure(str(failure)) from failure
        except TurncreditError as error:
            raise UserFailure(f"{_USER} failed: {error}") from error
        return [] if said is None else self._redacted([Message("user", said)])

    def _redacted(self, messages: Sequence[Message]) -> list[Message]:
        return list(map(redaction.message, messages) if (redaction := self._driver.redaction) else messages)

    def _said(self, message: Message, step: str) -> Message:
        try:
            return replace(message, images=self._plain(message.images, step)) if message.images else message
        except ImageError as error:
            raise EnvironmentFailure(str(error)) from None

    def _plain(self, images: Iterable[Image], source: str) -> tuple[Image, ...]:
        """The task's own were made so when it was read."""
        own = self.attempt.task.images
        return tuple(each if each in own else plain(each, f"image {n} of {source}") for n, each in enumerate(images, 1))

    async def _call(self, call: Call) -> Message:
        try:
            call.invalid = call.invalid or self.env.check_call(call)
        except Exception as error:
            raise EnvironmentFailure(f"checking a call failed: {one_line(error)}") from error
        if call.invalid:
            return Message("tool", f"Error: {call.invalid}", name=call.name[:80])
        pace = self._driver.pace
        try:
            value = await self._retrying(f"tool {call.name}", lambda: self.env.call(copy.deepcopy(call)), pace)
            result = Result.of(value)
            return Message("tool", result.text, self._plain(result.images, call.name), call.name)
        except EnvironmentFailure:
            raise
        except ToolError as refusal:
            call.refused = True
            return Message("tool", f"Error: {refusal}", name=call.name)
        except Exception as error:
            # The model's arguments may be the cause, so the episode keeps its place in the group.
            fault, redaction = one_line(error), self._driver.redaction
            call.failure = redaction.text(fault) if redaction else fault
            return Message("tool", f"Error: {fault}", name=call.name)

    async def _retrying(self, what: str, step: Callable[[], Any], pace: Pace | None = None) -> Any:
        """Each try first waits for its turn, off the clock."""
        attempt = 0
        while True:
            if pace:
                await pace.wait()
            if self._driver.environment._never_waits and what not in _OUTSIDERS:
                return step()
            limit = asyncio.timeout(self._driver.timeout_seconds)
            try:
                async with within(limit):
                    value = await self._worker.run(step)
                    return await value if inspect.isawaitable(value) else value
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise EnvironmentFailure(f"{what} was cancelled") from None
            except SystemExit as error:  # from an async step, such as one that runs argparse
                raise RuntimeError(repr(error)) from error
            except SandboxError as error:
                raise EnvironmentFailure(one_line(error)) from error
            except Exception as error:
                if limit.expired():
                    raise EnvironmentFailure(f"{what} took over {self._driver.timeout_seconds:g} s") from None
                if isinstance(error, ToolError | EnvironmentFailure) or not is_outage(error):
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
