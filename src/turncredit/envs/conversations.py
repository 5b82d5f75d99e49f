"""Conversations in OpenAI's format, as warm-start data."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from turncredit.envs.columns import Fields, FromJson, named
from turncredit.envs.pictures import SLOT
from turncredit.envs.tools import Schema, wrapped
from turncredit.episodes.forest import PLACE, Call, Image, Message, Task
from turncredit.errors import TurncreditError

_TEXT_PARTS = {"text", "input_text", "output_text"}
_PARTS = _TEXT_PARTS | {"image_url", "input_image", "input_audio", "refusal", "reasoning", "thinking", "tool_use"}
_ATTACHED = ("file", "input_file")


def _text(content: Any) -> Any:
    """Parts of text are joined. Any other JSON, such as a tool's list of results, is spelt as a live tool's is."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []
    kinds = {str(each.get("type")) for each in parts}
    if SLOT in (content if kinds else ()):
        return _text([{"type": "text", "text": PLACE} if each == SLOT else each for each in content])
    attached = any(each.get("type") in _ATTACHED and each.keys() & {"file", "file_id", "file_data"} for each in parts)
    if not (kinds & _PARTS or attached):
        return json.dumps(content, ensure_ascii=False)
    if not kinds <= _TEXT_PARTS or not all(
        isinstance(each, dict) and isinstance(each.get("text"), str) for each in content
    ):
        raise ValueError("only parts of text and images can be read")
    return "".join(part["text"] for part in content)


Content = Annotated[str, BeforeValidator(_text)]


class Said(BaseModel):
    """A message, and how many of its row's images it holds."""

    content: Content = ""
    images: Annotated[int, Field(ge=0, exclude_if=lambda count: not count)] = 0

    @model_validator(mode="before")
    @classmethod
    def _count_slots(cls, said: Any) -> Any:
        content = said.get("content") if isinstance(said, dict) else None
        return said | {"images": content.count(SLOT)} if isinstance(content, list) else said


def deal_images(roles: Sequence[str], counts: Sequence[int], images: Sequence[Image]) -> list[tuple[Image, ...]]:
    """Each message's. Those that have no slot go to the first user message."""
    counts, remaining = list(counts), iter(images)
    if (loose := len(images) - sum(counts)) < 0:
        raise TurncreditError(f"the messages have places for {sum(counts)} images, and there are {len(images)}")
    counts[roles.index("user") if "user" in roles else 0] += loose
    return [tuple(islice(remaining, count)) for count in counts]


class _Function(BaseModel):
    name: str
    arguments: Annotated[dict[str, Any], FromJson, BeforeValidator(lambda value: value or {})] = named(
        "arguments", "parameters", default={}
    )


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function


def read_calls(given: Any) -> list[Call]:
    """A list of calls, or its JSON, with or without OpenAI's wrapper around each."""
    listed = json.loads(given) if isinstance(given, str) else given
    functions = (_Function.model_validate(each.get("function", each)) for each in listed)
    return [Call(each.name, each.arguments) for each in functions]


class _Entry(Said):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    reasoning_content: Content = named("reasoning_content", "reasoning", default="")
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    function_call: None = None  # the old form, whose calls would otherwise go unread
    refusal: Annotated[str | None, Field(exclude_if=lambda text: not text)] = None
    weight: Literal[0, 1] | None = None
    _pictures: tuple[Image, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _part_a_line(cls, said: Any) -> Any:
        """As a server joins them. Only a tool's message may be other JSON, such as an empty list."""
        if not (isinstance(said, dict) and isinstance(parts := said.get("content"), list)):
            return said
        if not (parts or said.get("role") == "tool"):
            return said | {"content": None}
        spaced = parts[:1]
        for before, part in pairwise(parts):
            texts = all(isinstance(each, dict) and str(each.get("type")) in _TEXT_PARTS for each in (before, part))
            spaced += [{"type": "text", "text": "\n"}] * texts + [part]
        return said | {"content": spaced}


@dataclass(frozen=True)
class Shown:
    """A reply to imitate, and what followed it."""

    text: str
    reasoning: str
    calls: list[Call]
    observations: list[Message]
    trained: bool

    @property
    def messages(self) -> list[Message]:
        return [Message("assistant", self.text, calls=tuple(self.calls)), *self.observations]


class Recording(Fields):
    has_images = True
    messages: Annotated[list[_Entry], FromJson] = Field(min_length=1)
    tools: Annotated[list[Schema] | None, FromJson, BeforeValidator(lambda value: None if value == "" else value)] = (
        None
    )

    @classmethod
    def of(cls, task: Task) -> Self:
        self = cls.model_validate(task.data)
        roles, counts = zip(*((entry.role, entry.images) for entry in self.messages), strict=True)
        for entry, images in zip(self.messages, deal_images(roles, counts, task.images), strict=True):
            entry._pictures = images
        return self

    @model_validator(mode="after")
    def _wrap_tools(self) -> Self:
        self.tools = self.tools and wrapped(self.tools)
        return self

    @property
    def opening(self) -> list[Message]:
        """All before the first reply to a user. Many templates can give a greeting no prompt to be learned after."""
        greetings = islice(self._replies(), self._greetings)
        return [*self._heard(0, []), *(message for each in greetings for message in each.messages)]

    @property
    def _greetings(self) -> int:
        roles = [entry.role for entry in self.messages]
        return roles[: roles.index("user")].count("assistant") if "user" in roles else 0

    def replies(self) -> Iterator[Shown]:
        return islice(self._replies(), self._greetings, None)

    def history(self, replies: Sequence[Shown]) -> list[Message]:
        return [*self.opening, *(message for reply in replies for message in reply.messages)]

    def _replies(self) -> Iterator[Shown]:
        for place, entry in enumerate(self.messages):
            if entry.role == "assistant":
                asked = entry.tool_calls or []
                if entry.images:
                    raise ValueError(f"message {place + 1} is the assistant's, and holds an image")
                text = entry.content or entry.refusal or ""
                if not (asked or text.strip() or entry.weight == 0):
                    raise ValueError(f"message {place + 1} has neither content nor tool_calls")
                calls = [Call(each.function.name, each.function.arguments) for each in asked]
                heard = list(self._heard(place + 1, asked))
                yield Shown(text, entry.reasoning_content, calls, heard, entry.weight != 0)

    def _heard(self, start: int, calls: Sequence[_ToolCall]) -> Iterator[Message]:
        """Up to the next reply. Results are put in the order of their calls."""
        rest = range(start, len(self.messages))
        heard = list(takewhile(lambda entry: entry.role != "assistant", map(self.messages.__getitem__, rest)))
        results = [entry for entry in heard if entry.role == "tool"]
        if len(results) != len(calls) and (rest or results):  # a conversation may end on its calls
            raise ValueError(f"message {max(start, 1)} makes {len(calls)} calls, and {len(results)} results follow")
        ids, answered = [call.id for call in calls], [result.tool_call_id for result in results]
        if results and all(ids + answered):
            if sorted(map(str, ids)) != sorted(map(str, answered)):
                raise ValueError(f"the results after message {start} have other ids than its calls")
            results.sort(key=lambda result: ids.index(result.tool_call_id))
        yield from (
            Message("tool", r.content, r._pictures, call.function.name) for call, r in zip(calls, results, strict=False)
        )
        for entry in (entry for entry in heard if entry.role != "tool"):
            yield Message("user" if entry.role == "user" else "system", entry.content, entry._pictures)


class Conversation(Recording):
    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not (self.opening and any(reply.trained for reply in list(self.replies()))):
            raise ValueError("it has no assistant message to learn from")
        return self
