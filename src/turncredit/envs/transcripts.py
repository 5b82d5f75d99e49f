"""An agent's recorded conversations, as tasks to play again and as examples to imitate."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import JsonValue, model_validator

from turncredit.config import EnvConfig, TranscriptsConfig
from turncredit.envs.base import Environment
from turncredit.envs.columns import read_tasks
from turncredit.envs.conversations import Recording, Shown
from turncredit.envs.prompted import stored_prompt
from turncredit.envs.rows import ABANDONED, data_files
from turncredit.envs.snapshot import TaskFile
from turncredit.envs.tools import Schema
from turncredit.episodes.forest import Message, Task, images_in
from turncredit.errors import TurncreditError
from turncredit.seeds import digest

SOURCE = "transcript"  # the field that holds the key of a task's transcript


class Transcript(Recording):
    optional = ("goal", "outcome", "tools", "response")
    goal: str | None = None
    outcome: JsonValue = None
    response: None = None
    finish_reason: str | None = None  # of the response, if it had one

    @model_validator(mode="before")
    @classmethod
    def _with_response(cls, row: dict[str, Any]) -> dict[str, Any]:
        """A gateway logs each request, and beside it the completion, which holds the last reply."""
        if not row.get("response"):
            return row | {"response": None}
        try:
            response, said = (json.loads(v) if isinstance(v, str) else v for v in (row["response"], row["messages"]))
            choice = response["choices"][0]
            ending = {"response": None, "finish_reason": choice.get("finish_reason") or "stop"}
            return row | ending | {"messages": [*said, choice["message"]]}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ValueError("response should be a chat completion, beside the messages of its request") from None

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if not self.starts:
            raise ValueError(self.sound[1] or "it has no message from a user")
        return self

    @property
    def sound(self) -> tuple[list[Shown], str | None]:
        """The replies before the first flaw, such as a call with no result; and that flaw."""
        replies: list[Shown] = []
        try:
            replies.extend(self.replies())
        except ValueError as flaw:
            return replies, str(flaw)
        if self.finish_reason in ("length", "content_filter"):
            return replies[:-1], "its last reply was cut off"
        if replies and replies[-1].calls and not replies[-1].observations:
            return replies[:-1], "it ends on a call with no result"
        return replies, None

    @property
    def starts(self) -> list[int]:
        """How many replies come before each point at which a user has just spoken."""
        heard = [self.opening, *(reply.observations for reply in self.sound[0])]
        return [count for count, messages in enumerate(heard) if any(each.role == "user" for each in messages)]

    def succeeded(self, settings: TranscriptsConfig) -> bool:
        return _spelt(self.outcome) in map(_spelt, settings.success)

    def teaches(self, settings: TranscriptsConfig) -> bool:
        """Whether it ended well, and is whole."""
        replies, flaw = self.sound
        return self.succeeded(settings) and not flaw and any(reply.trained for reply in replies)


def _spelt(outcome: object) -> str:
    """So that a CSV file's TRUE and a Parquet file's 1.0 are what JSON's true and 1 are."""
    return str(outcome).strip().casefold().removesuffix(".0")


@dataclass
class Intake:
    """What became of the rows that were not used whole. Each entry starts with its file and line."""

    read: int = 0
    rejected: list[str] = field(default_factory=list)
    flawed: list[str] = field(default_factory=list)  # used as far as they are sound, and never imitated
    superseded: list[str] = field(default_factory=list)

    @property
    def entries(self) -> dict[str, list[str]]:
        return {"rejected": self.rejected, "flawed": self.flawed, "superseded": self.superseded}

    def __str__(self) -> str:
        counts = [f"{len(entries):,} {kind}" for kind, entries in self.entries.items() if entries]
        return ", ".join([f"{self.read + len(self.rejected):,} transcripts", *counts])

    def supersede(self, earlier: Task, later: Task) -> None:
        self.superseded.append(f"{earlier.where} is carried on by {later.where}, which is used in its place")


def read_transcripts(path: Path | None, env: EnvConfig, split_by: str | None, intake: Intake) -> Iterator[Task]:
    """One for each transcript that can be used. Too many that cannot are more likely a fault in the export."""
    if path is None or not env.transcripts:
        raise TurncreditError("env.transcripts is set, so env.data is required")
    unmet = {name for name in Transcript.optional if name in env.columns and name != "response"}
    for task in read_tasks(path, env.columns, Transcript, intake.rejected.append):
        if split_by and task.data.get(split_by) in (None, ""):
            intake.rejected.append(f"{task.where} has no {split_by!r} to split by")
            continue
        unmet = {name for name in unmet if task.data[name] is None}
        intake.read += 1
        yield task
    if len(intake.rejected) > env.transcripts.max_rejected_share * (intake.read + len(intake.rejected)):
        raise TurncreditError(
            f"{len(intake.rejected):,} of {intake.read + len(intake.rejected):,} transcripts cannot be used, which is "
            f"over env.transcripts.max_rejected_share; the first: {intake.rejected[0]}"
        )
    abandoned = [entry for entry in intake.rejected if entry.endswith(ABANDONED)]
    if len(abandoned) > env.transcripts.max_rejected_share * (files := sum(1 for _ in data_files(path))):
        raise TurncreditError(
            f"{len(abandoned):,} of {files:,} files cannot be read to their end, which is over "
            f"env.transcripts.max_rejected_share; the first: {abandoned[0]}"
        )
    if unmet and intake.read:
        raise TurncreditError(f"env.columns: no transcript has {env.columns[min(unmet)]!r} to use as {min(unmet)}")


def latest(sides: Sequence[TaskFile], split_by: str | None, intake: Intake) -> list[TaskFile]:
    """A gateway logs a conversation once for each reply. Only the last of those rows is kept, whatever its side."""

    def marks(task: Task) -> list[str]:
        """Of its messages up to each reply."""
        if not task.data["finish_reason"]:
            return []
        running, found = digest(task.data[split_by] if split_by else ""), []
        for said in task.data["messages"]:
            running = digest(
                [running, said["role"], said["content"], [c["function"] for c in said["tool_calls"] or ()]]
            )
            found += [running] * (said["role"] == "assistant")
        return found

    carried_on = {mark: (side, n) for side in sides for n, task in enumerate(side) for mark in marks(task)[:-1]}

    def is_latest(task: Task) -> bool:
        if later := next((carried_on.get(mark) for mark in marks(task)[-1:]), None):
            intake.supersede(task, later[0][later[1]])
        return not later

    return [side[np.flatnonzero(list(map(is_latest, side)))] if carried_on else side for side in sides]


def tasks_from(stored: Task, settings: TranscriptsConfig) -> Iterator[Task]:
    """What followed each start is in the task's data, for a reward or a simulated user. The model never sees it."""
    transcript = Transcript.of(stored)
    replies, starts, teaches = transcript.sound[0], transcript.starts, transcript.teaches(settings)
    asked = [each.text for each in transcript.history(replies) if each.role == "user"]
    shared = {name: value for name, value in stored.data.items() if name not in ("messages", "response")}
    shared |= {SOURCE: stored.key, "goal": transcript.goal or "\n".join(asked)}
    shared["succeeded"] = transcript.succeeded(settings)
    for number, start in enumerate(starts if settings.start == "every" else starts[:1], 1):
        prefix, rest = transcript.history(replies[:start]), replies[start:]
        data: dict[str, Any] = {"prompt": stored_prompt(prefix), "user_messages": _user_messages(rest)}
        if teaches and rest:
            calls = [call.record for reply in rest for call in reply.calls]
            data |= {
                name: found
                for name, found in (("gold_calls", calls), ("answer", rest[-1].text))
                if shared.get(name) in (None, "")
            }
        key = stored.key if number == 1 else f"{stored.key}#{number}"
        yield replace(stored, key=key, data=shared | data, images=images_in(prefix, []))


def _user_messages(replies: list[Shown]) -> list[str]:
    def said(messages: list[Message]) -> str:
        return "\n".join(each.text for each in messages if each.role == "user")

    return [text for reply in replies if (text := said(reply.observations))]


def with_own_tools(environment: type[Environment]) -> type[Environment]:
    """Each task is offered only those of the environment's tools that its transcript lists, if it lists any."""

    def tools(self: Any) -> list[Schema]:
        offered: list[Schema] = super(narrowed, self).tools
        listed = {each["function"]["name"] for each in self.task.data.get("tools") or offered}
        return [each for each in offered if each["function"]["name"] in listed]

    narrowed = environment.variant(tools=property(tools))
    return narrowed
