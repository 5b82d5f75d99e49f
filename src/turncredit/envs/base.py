"""The environment protocol."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Literal, Self

from turncredit.envs.tasks import read_tasks
from turncredit.envs.tools import Schema, converting, schemas_of
from turncredit.episodes.forest import Call, Image, Message, Task
from turncredit.errors import TurncreditError


@dataclass(frozen=True)
class Outcome:
    reward: float
    success: bool


@dataclass(frozen=True)
class Result:
    """What a tool returns when text alone will not do."""

    text: str
    images: tuple[Image, ...] = ()

    @classmethod
    def of(cls, value: object) -> "Result":
        if isinstance(value, Result):
            return value
        return cls(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))


class Environment(ABC):
    """One episode's world. It is made as `cls(task, **env.options)`, and any of its steps may be `async`."""

    # "copy": a fork is a deep copy. "replay": a fork is a new instance that is given the recorded calls again.
    # "never": the tools have real effects, so neither is safe.
    forking: ClassVar[Literal["copy", "replay", "never"]] = "copy"
    done = False  # set it to end the episode after the current turn

    def __init__(self, task: Task) -> None:
        self.task = task

    @classmethod
    def tasks(cls, data: Path | None) -> Iterable[Task]:
        """Every task, for training and held out alike. `data` is the config's `env.data`."""
        if data is None:
            raise TurncreditError(f"env.data is required: {cls.__name__} has no tasks of its own")
        return read_tasks(data)

    @property
    def tools(self) -> list[Schema]:
        return schemas_of(type(self), Environment)

    @abstractmethod
    def start(self) -> Sequence[Message]:
        """The system prompt, if any, and the user's first message."""

    def call(self, call: Call) -> Any:
        """Runs a call that fits one of `tools`."""
        return converting(getattr(type(self), call.name))(self, **call.arguments)

    def respond(self, answer: str) -> str | Message | None:
        """The model replied with no call. Returns the user's next message, or None to end the episode."""
        return None

    def end_turn(self) -> None:  # noqa: B027 (optional)
        """All the calls of one reply have run. The model sees their results only now."""

    def score(self) -> float | None:
        """A verifier's score for the turn just played."""
        return None

    @abstractmethod
    def outcome(self) -> Outcome:
        """Asked once, however the episode ended."""

    def demonstrate(self, random: Random) -> str | Sequence[Call]:
        """The next reply of a warm-start demonstration: an answer, or calls."""
        raise NotImplementedError

    def fork(self) -> Self:
        return copy.deepcopy(self)

    @classmethod
    def provides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Environment, method)
