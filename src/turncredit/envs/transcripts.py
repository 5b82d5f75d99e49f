"""An agent's recorded conversations, as tasks to play again and as examples to imitate."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import JsonValue, model_validator

from turncredit.config import EnvConfig, TranscriptsConfig
from turncredit.envs.base import Environment
from turncredit.envs.columns import FromJson, read_tasks
from turncredit.envs.conversations import Recording, Shown
from turncredit.envs.prompted import stored_prompt
from turncredit.envs.tools import Schema
from turncredit.episodes.forest import Message, Task, images_in
from turncredit.errors import TurncreditError

SOURCE = "transcript"  # the field that holds the key of a task's transcript


class Transcript(Recording):
    optional = ("goal", "outcome", "tools", "response")
    goal: str | None = None
    outcome: JsonValue = None
    response: Annotated[dict[str, Any] | None, FromJson] = None

    @model_validator(mode="before")
    @classmethod
    def _with_response(cls, row: dict[str, Any]) -> dict[str, Any]:
        """A gateway logs each request, and beside it the completion, which holds the last reply."""
        if not (response := row.get("response")):
            return row | {"response": None}
        try:
            response, said = (
                json.loads(each) if isinstance(each, str) else each for each in (response, row["messages"])
            )
            return row | {"messages": [*said, response["choices"][0]["message"]], "response": None}
        except (ValueError, LookupError, TypeError):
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
        self.superseded.append(f"{earlier.where} has the same key as {later.where}, which is used in its place")


def read_transcripts(path: Path | None, env: EnvConfig, split_by: str | None, intake: Intake) -> Iterator[Task]:
    """One for each transcript that can be used. Too many that cannot are more likely a fault in the export."""
    if path is None or not env.transcripts:
        raise TurncreditError("env.transcripts is set, so env.data is required")
    unmet = set(Transcript.optional) & env.columns.keys() - {"response"}
    for task in read_tasks(path, env.columns, Transcript, intake.rejected.append):
        if split_by and task.data.get(split_by) in (None, ""):
            intake.rejected.append(f"{task.where} has no {split_by!r} to split by")
            continue
        if flaw := Transcript.of(task).sound[1]:
            intake.flawed.append(f"{task.where}: {flaw}")
        unmet = {name for name in unmet if task.data[name] is None}
        intake.read += 1
        yield task
    if len(intake.rejected) > env.transcripts.max_rejected_share * (intake.read + len(intake.rejected)):
        raise TurncreditError(
            f"{len(intake.rejected):,} of {intake.read + len(intake.rejected):,} transcripts cannot be used, which is "
            f"over env.transcripts.max_rejected_share; the first: {intake.rejected[0]}"
        )
    if unmet and intake.read:
        raise TurncreditError(f"env.columns: no transcript has {env.columns[min(unmet)]!r} to use as {min(unmet)}")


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
                name: found for name, found in (("gold_calls", calls), ("answer", rest[-1].text)) if name not in shared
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
