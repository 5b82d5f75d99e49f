"""The environment protocol."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import BaseModel

from turncredit.envs.columns import read_tasks
from turncredit.envs.conversations import read_calls
from turncredit.envs.tools import Schema, converting, misfit, schemas_of
from turncredit.episodes.forest import Call, Image, Message, Task
from turncredit.errors import TurncreditError

if TYPE_CHECKING:
    from turncredit.envs.attempt import Step


@dataclass(frozen=True)
class Outcome:
    reward: float
    success: bool
    metrics: Mapping[str, float] = field(default_factory=dict)  # averaged over episodes, and reported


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


@dataclass(frozen=True)
class Reasoned:
    """A demonstration's reply, after a thought."""

    thought: str
    reply: str | Sequence[Call]


class Environment(ABC):
    """One episode's world. It is made as `cls(task, **env.options)`, and any of its steps may be `async`."""

    # "copy": a fork is a deep copy. "replay": a fork is a new instance that is given the recorded calls again.
    # "never": the tools have real effects, so neither is safe.
    forking: ClassVar[Literal["copy", "replay", "never"]] = "copy"
    task_model: ClassVar[type[BaseModel] | None] = None  # checks and converts each row of `env.data`
    split_by: ClassVar[str | None] = None  # the default for `env.split_by`
    family_metric: ClassVar[str | None] = None  # its name for the share of such sets that are solved throughout
    max_episodes: ClassVar[int | None] = None  # how many its services can hold at once
    exclusive_services: ClassVar[bool] = False  # whether two Pods that used them together would disturb each other
    _never_waits: ClassVar[bool] = False  # if so, its steps need no thread and no timeout
    _task_columns: ClassVar[Mapping[str, str]] = {}
    done = False  # set it to end the episode after the current turn

    def __init__(self, task: Task) -> None:
        self.task = task

    @classmethod
    def with_options(cls, options: Mapping[str, Any]) -> type[Self]:
        """Called once in each stage. It may check the options, and return a `variant` with what episodes share."""
        return cls

    @classmethod
    def variant(cls, **members: Any) -> type[Self]:
        return type(cls.__name__, (cls,), {"__module__": cls.__module__, **members})

    @classmethod
    def tasks(cls, data: Path | None) -> Iterable[Task]:
        """Every task, for training and held out alike. `data` is the config's `env.data`."""
        if data is None:
            raise TurncreditError(f"env.data is required: {cls.__name__} has no tasks of its own")
        return read_tasks(data, cls._task_columns, cls.task_model)

    @classmethod
    def gold_calls(cls, task: Task) -> Sequence[Call] | None:
        """The calls that solve a task, in any order, for a credit method that needs them."""
        given = task.data.get("gold_calls")
        return read_calls(given) if given not in (None, "") else None

    @classmethod
    def gold_answer(cls, task: Task) -> str | None:
        answer = task.data.get("answer")
        answer = answer[0] if answer and isinstance(answer, list) else answer
        return None if answer in (None, "", []) else str(answer)

    @property
    def tools(self) -> list[Schema]:
        return schemas_of(type(self), Environment)

    def open_episode(self) -> Any:  # noqa: B027 (optional)
        """Connects to what the episode needs, before anything else is asked of it."""

    def close_episode(self) -> Any:  # noqa: B027 (optional)
        """Lets go of it, however the episode ended."""

    @abstractmethod
    def start(self) -> Sequence[Message]:
        """The system prompt, if any, and the user's first message."""

    def check_call(self, call: Call) -> str | None:
        """Why this call must not run, in words for the model. It cannot be `async`."""
        return misfit(call, self.tools)

    def call(self, call: Call) -> Any:
        """Runs a call that passed `check_call`."""
        return converting(getattr(type(self), call.name))(self, **call.arguments)

    def respond(self, answer: str) -> Any:
        """The model replied with no call. Returns the user's next message, or None to end the episode."""
        return None

    def end_turn(self) -> None:  # noqa: B027 (optional)
        """All the calls of one reply have run. The model sees their results only now."""

    def score(self) -> Any:
        """A verifier's score for the turn just played."""
        return None

    def outcome(self) -> Any:
        """Asked once for an `Outcome`, however the episode ended. With `env.reward`, there need be none."""
        raise NotImplementedError

    def candidate_turn(self) -> Any:
        """For Critical-State RL: the name of the candidate that the coming reply is part of, or None."""
        raise NotImplementedError

    def candidate_label(self, name: str) -> Any:
        """That candidate's local label, asked when the episode has ended. Without this, it is the reward."""
        raise NotImplementedError

    @classmethod
    def scripted_teacher(cls, opening: Sequence[Message], steps: Sequence["Step"]) -> str | Sequence[Call]:
        """For ToolAnchor, in place of a model: the best next reply, from what the student could see and no more."""
        raise NotImplementedError

    def demonstrate(self, random: Random) -> str | Sequence[Call] | Reasoned:
        """The next reply of a warm-start demonstration: an answer, or calls."""
        raise NotImplementedError

    def fork(self) -> Self:
        return copy.deepcopy(self)

    @classmethod
    def provides(cls, method: str) -> bool:
        own, base = getattr(cls, method), getattr(Environment, method)
        return getattr(own, "__func__", own) is not getattr(base, "__func__", base)
