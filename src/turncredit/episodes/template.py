"""Renders a conversation through a model's own chat template, with holes where the model's replies go.

Replies are never given to the template as text, so it cannot trim or respell them. What a template can do, such as
describing tools or keeping reasoning, is found by rendering small probes.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from importlib import resources
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from turncredit.episodes.dialects import DIALECTS, Dialect
from turncredit.episodes.forest import Call, Message
from turncredit.errors import TurncreditError

# Unicode reserves these for a program's internal use. `Chat` removes them from outside text.
BREAK, _REASONING, _BODY, _IMAGE = "\ufdd0", "\ufdd1", "\ufdd2", "\ufdd3"
RESERVED = BREAK + _REASONING + _BODY + _IMAGE

# Some templates print today's date. A prompt must not change between two stages, or after a restart.
_TODAY = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
_DATE = date(2024, 7, 26)

_BEFORE_A_GREETING = """{%- set _first = (messages[0].role in ("system", "developer")) | int -%}
{%- if messages[_first:] and messages[_first].role == "assistant" -%}
  {%- set messages = messages[:_first] + [{"role": "user", "content": ""}] + messages[_first:] -%}
{%- endif -%}"""

Entry = dict[str, Any]
_USER = {"role": "user", "content": "probe-user"}
_CALL = Call("probe_tool", {"key": "value"})
_TOOL = {
    "type": "function",
    "function": {
        "name": _CALL.name,
        "description": "A probe.",
        "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
    },
}


@dataclass(frozen=True)
class Hole:
    """The place of an earlier reply."""

    index: int
    reasons: bool = False  # going in: it starts with reasoning; coming out: the template kept that
    opens: bool = False  # it wrote the tag that opens its reasoning, which otherwise ends the prompt


class Template:
    def __init__(self, tokenizer: Any, options: Mapping[str, Any], dialect: Dialect | None = None) -> None:
        """`dialect` takes the place of the model's own."""
        if not tokenizer.chat_template:
            raise TurncreditError(f"model: {tokenizer.name_or_path} has no chat template; use an instruct model")
        self._tokenizer = tokenizer
        self._options = dict(options)
        if isinstance(tokenizer.chat_template, str):
            self._options["chat_template"] = _TODAY.sub(lambda call: f'"{_DATE:{call[2]}}"', tokenizer.chat_template)
        self._wants_parts = False
        self._wants_parts = "probe-user" not in self._probe([_USER])
        self._takes_system = "probe-system" in self._probe([{"role": "system", "content": "probe-system"}, _USER])
        answered = self._probe([_USER, {"role": "assistant", "content": _BODY, "reasoning_content": _REASONING}])
        if _BODY not in answered:
            raise TurncreditError(f"model: the chat template of {tokenizer.name_or_path} shows no assistant replies")
        self.closer = answered.rpartition(_BODY)[2]

        called = self._probe([_USER, _calling(_CALL) | {"reasoning_content": _REASONING}], [_TOOL])
        native = [each for each in DIALECTS if each.write(_CALL) in called and "A probe." in called and not dialect]
        self.native_tools = bool(native)
        self.foreign_calls = not (native or dialect) and "A probe." in self._probe([_USER], [_TOOL])
        self.dialect: Dialect = dialect or (native or DIALECTS)[0]
        self.takes_reasoning = _REASONING in answered + called
        tools = [_TOOL] * self.native_tools
        greeted, doubled = (self._probe([_USER | {"role": role}, _USER], tools) for role in ("assistant", "user"))
        self._takes_greeting = greeted not in ("", doubled)

    def render(self, history: Sequence[Message | Hole], tools: Sequence[Entry]) -> list[str | Hole]:
        """The prompt for the next reply, as text and holes in turn."""
        entries = [self._entry(item, following) for item, following in zip(history, [*history[1:], None], strict=True)]
        first = int(entries[0]["role"] == "system")
        if not self._takes_greeting and [entry["role"] for entry in entries[first : first + 1]] == ["assistant"]:
            entries.insert(first, {"role": "user", "content": ""})
        if not self.native_tools:
            entries, tools = _spell_out_tools(entries, self.dialect.guide(tools) if tools else ""), []
        if not self._takes_system:
            entries = _join_neighbours([e | {"role": "user"} if e["role"] == "system" else e for e in entries])
        try:
            text = self._apply(entries, tools, add_generation_prompt=True)
        except TemplateError as error:
            raise TurncreditError(f"the model's chat template refused the conversation: {error}") from error
        pieces: list[str | Hole] = []
        for hole in (item for item in history if isinstance(item, Hole)):
            if self.dialect.results_need_calls:
                text = text.replace(self.dialect.write(Call(_mark(hole))), _mark(hole))
            before, found, after = text.partition(_mark(hole))
            if found:
                before, kept, _ = before.partition(_REASONING)
                if kept and hole.opens:
                    before = before.rpartition(self.dialect.think[0])[0]
                pieces += [before, Hole(hole.index, reasons=bool(kept))]
                text = after
        return [*pieces, text]

    def served(self, tools: Sequence[Entry]) -> str:
        """A template that does on its own what `render` does around the model's, for any server to use.

        That has to be said again in Jinja, which would slow every rollout. Tests hold the two equal.
        """
        options = dict(self._options)
        own = options.pop("chat_template", None) or self._tokenizer.get_chat_template(tools=list(tools) or None)
        lines = [f"{{%- set {name} = {name} | default({value!r}) -%}}" for name, value in options.items()]
        lines += [_BEFORE_A_GREETING] * (not self._takes_greeting)
        if not self.native_tools:
            before, _, after = Dialect().guide([{"function": 0}]).partition("0")
            settings = {"_before_tools": before, "_after_tools": after, "_image": _IMAGE}
            settings["_fixed_guide"] = "" if self.dialect.vllm_calls or not tools else self.dialect.guide(tools)
            flags = {"_takes_system": self._takes_system, "_wants_parts": self._wants_parts}
            lines += [f"{{%- set {name} = {value!r} -%}}" for name, value in (settings | flags).items()]
            lines.append(resources.files(__package__).joinpath("tools.jinja").read_text().rstrip())
        return "\n".join(lines) + ("{{- '' }}" if lines else "") + str(own)

    def spell(self, calls: Sequence[Call], preface: str) -> str:
        """A reply that makes calls, after any words."""
        text = self.dialect.separator.join(map(self.dialect.write, calls))
        return f"{preface.strip()}\n{text}" if preface.strip() and self.dialect.takes_preface else text

    def _entry(self, item: Message | Hole, following: Message | Hole | None) -> Entry:
        if isinstance(item, Message) and item.calls:
            if self.dialect.results_need_calls:
                return _calling(*item.calls)
            return {"role": item.role, "content": self.spell(item.calls, item.text)}
        if isinstance(item, Message):
            named = {"name": item.name, "tool_call_id": "result"} if item.role == "tool" else {}
            text = (
                "".join(part if isinstance(part, str) else _IMAGE for part in item.parts())
                if item.images
                else item.text
            )
            return {"role": item.role, "content": text} | named
        entry: Entry = {"role": "assistant", "content": _mark(item)}
        if self.dialect.results_need_calls and isinstance(following, Message) and following.role == "tool":
            entry = _calling(Call(_mark(item)))
        if item.reasons and self.takes_reasoning:
            entry["reasoning_content"] = _REASONING
        elif item.reasons:
            entry["content"] = _REASONING.join(self.dialect.think) + entry["content"]
        return entry

    def _apply(self, entries: list[Entry], tools: Sequence[Entry], add_generation_prompt: bool = False) -> str:
        entries = [
            entry | {"content": _parts(entry["content"])} if self._wants_parts or _IMAGE in entry["content"] else entry
            for entry in entries
        ]
        text: str = self._tokenizer.apply_chat_template(
            entries, tools=tools or None, tokenize=False, add_generation_prompt=add_generation_prompt, **self._options
        )
        return text

    def _probe(self, entries: list[Entry], tools: Sequence[Entry] = ()) -> str:
        try:
            return self._apply(entries, tools)
        except (TemplateError, TypeError):
            return ""


def _mark(hole: Hole) -> str:
    return f"{_BODY}{hole.index}{_BODY}"


def _parts(content: str) -> list[Entry]:
    pieces = [piece for piece in re.split(f"({_IMAGE})", content) if piece] or [""]
    return [{"type": "image"} if piece == _IMAGE else {"type": "text", "text": piece} for piece in pieces]


def _calling(*calls: Call) -> Entry:
    listed = [{"type": "function", "id": "c", "function": call.record} for call in calls]
    return {"role": "assistant", "content": "", "tool_calls": listed}


def _spell_out_tools(entries: list[Entry], guide: str) -> list[Entry]:
    """For a template with no tool support: tools go in the system prompt, and results come from the user."""
    entries = [
        {"role": "user", "content": f"<tool_response>\n{_quote(entry['content'])}\n</tool_response>"}
        if entry["role"] == "tool"
        else entry
        for entry in entries
    ]
    if guide:
        entries.insert(int(entries[0]["role"] == "system"), {"role": "system", "content": guide})
    return _join_neighbours(entries)


def _quote(result: str) -> str:
    """These tags are plain text to such a model, so a result must not be able to spell them."""
    return re.sub(r"<(?=\ufdd0?/?tool_response>)", "&lt;", result)


def _join_neighbours(entries: list[Entry]) -> list[Entry]:
    """Many templates insist that roles alternate."""
    runs = (list(run) for _, run in groupby(entries, key=lambda entry: entry["role"]))
    return [run[0] | {"content": "\n\n".join(entry["content"] for entry in run)} for run in runs]
