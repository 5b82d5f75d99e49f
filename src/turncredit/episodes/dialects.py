"""How each model family spells reasoning and tool calls inside a reply."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from turncredit.episodes.forest import Call
from turncredit.episodes.nesting import CALL_JSON
from turncredit.errors import TurncreditError

Found = tuple[int, int, Call]  # a call and its range of characters
_PYTHON = "python", ["code"]
_BLANK = re.compile(r"\s*")


class Dialect:
    """JSON between `<tool_call>` tags: Qwen2.5, Qwen3, and any template that has no syntax of its own."""

    think = ("<think>", "</think>")
    tags = ("<tool_call>", "</tool_call>")
    separator = "\n"
    stops: tuple[str, ...] = ()
    results_need_calls = False  # whether the template shows tool results only after a structured call
    takes_preface = True  # whether a call is still found after text
    thought_heading = "\n"
    reasons = False  # whether replies reason even if the template has no place for that
    vllm_calls, vllm_reasoning = "hermes", "qwen3"  # the parsers that read them in vLLM

    def guide(self, tools: Sequence[dict[str, Any]]) -> str:
        """For the system prompt, where the template does not describe the tools."""
        listing = "\n".join(_dumps(tool["function"]) for tool in tools)
        return f"Tools:\n{listing}\n\nTo use one, write:\n{self.write(Call('NAME', {'KEY': 'VALUE'}))}"

    def write(self, call: Call) -> str:
        return f"{self.tags[0]}\n{_dumps({'name': call.name, 'arguments': call.arguments})}\n{self.tags[1]}"

    def find(self, text: str, start: int, before: int = sys.maxsize) -> Iterator[Found]:
        """The calls that begin from `start` up to `before`."""
        opener, closer = self.tags
        while (start := text.find(opener, start, before + len(opener) - 1)) >= 0:
            inside = start + len(opener)
            end = self._closer(text, inside)
            if end < 0:
                yield start, len(text), Call("", invalid=f"the call does not end with {closer}")
                return
            yield start, end + len(closer), self._call(text[inside:end].strip())
            start = end + len(closer)

    def _closer(self, text: str, inside: int) -> int:
        # A closing tag inside a JSON string is an argument's text.
        return text.find(self.tags[1], _json_end(text, inside))

    def _call(self, body: str) -> Call:
        try:
            name, arguments = self._read(body)
        except ValueError:
            return Call("", invalid="the call is not well formed")
        if not isinstance(name, str):
            return Call("", invalid="the call needs a name")
        if not isinstance(arguments, dict):
            return Call(name, invalid="the arguments must be an object")
        return Call(name, arguments)

    def _read(self, body: str) -> tuple[object, object]:
        value = CALL_JSON.decode(body)
        if not isinstance(value, dict) or not value.keys() <= {"type", "name", "arguments", "parameters"}:
            raise ValueError(body)
        return value.get("name"), value.get("arguments", value.get("parameters", {}))


class Llama(Dialect):
    """Llama 3.1 and later: the reply is bare JSON."""

    separator = "; "
    stops = ("<|eom_id|>",)
    takes_preface = False
    vllm_calls = "llama3_json"
    _START = re.compile(r'[\s;]*+((?:<\|python_tag\|>)?\s*)(?=\{\s*"(?:name|type"\s*:\s*"function)")')

    def write(self, call: Call) -> str:
        return _dumps({"name": call.name, "parameters": call.arguments})

    def find(self, text: str, start: int, before: int = sys.maxsize) -> Iterator[Found]:
        while (match := self._START.match(text, start)) and match.start(1) < before:
            end = _json_end(text, match.end())
            start = end if end > match.end() else len(text)
            body = text[match.end() : start]
            if start == end and not re.search(r'"(parameters|arguments)"\s*:', body):
                return  # an answer that happens to be JSON with a name
            yield match.start(1), start, self._call(body)


class Gemma(Dialect):
    """Gemma 4: `call:name{key:value}`, with a token for the quotation mark."""

    think = ("<|channel>", "<channel|>")
    tags = ("<|tool_call>", "<tool_call|>")
    separator = ""
    stops = ("<|tool_response>",)
    results_need_calls = True
    thought_heading = "thought\n"
    vllm_calls = vllm_reasoning = "gemma4"
    _QUOTE = '<|"|>'

    def write(self, call: Call) -> str:
        return f"{self.tags[0]}call:{call.name}{self._spell(call.arguments)}{self.tags[1]}"

    def _spell(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{self._spell(value[key])}" for key in sorted(value)) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._spell, value)) + "]"
        return self._QUOTE + value + self._QUOTE if isinstance(value, str) else _dumps(value)

    def _read(self, body: str) -> tuple[object, object]:
        match = re.fullmatch(r"call:([^{]+)(\{.*)", body, re.DOTALL)
        if not match:
            raise ValueError(body)
        parts = match[2].split(self._QUOTE)
        parts[1::2] = map(json.dumps, parts[1::2])
        parts[::2] = [re.sub(r'(?<=[{,])\s*([^\s{}\[\],:"]+)\s*:', r'"\1":', part) for part in parts[::2]]
        return match[1], CALL_JSON.decode("".join(parts))


class Code(Dialect):
    """Think, Code, Answer: Python between `<code>` tags is a call to the tool `python`, and needs no escaping."""

    tags = ("<code>", "</code>")
    reasons = True
    vllm_calls = ""

    def guide(self, tools: Sequence[dict[str, Any]]) -> str:
        functions = [tool["function"] for tool in tools]
        if [(each["name"], [*each.get("parameters", {}).get("properties", ())]) for each in functions] != [_PYTHON]:
            raise TurncreditError("rollout.calls is code, so the environment's only tool must be python(code)")
        return f"{functions[0].get('description', '')} Write it between {self.tags[0]} and {self.tags[1]}.".strip()

    def write(self, call: Call) -> str:
        return f"{self.tags[0]}\n{call.arguments.get('code', '')}\n{self.tags[1]}"

    def _closer(self, text: str, inside: int) -> int:
        return text.find(self.tags[1], inside)

    def _read(self, body: str) -> tuple[object, object]:
        fenced = re.fullmatch(r"```\w*\n(.*)```", body, re.DOTALL)
        return _PYTHON[0], {"code": fenced[1].rstrip() if fenced else body}


DIALECTS = (Dialect(), Llama(), Gemma())


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _json_end(text: str, start: int) -> int:
    """Where the JSON value at `start` ends, or `start` if there is none."""
    try:
        return CALL_JSON.raw_decode(text, _BLANK.match(text, start).end())[1]  # type: ignore[union-attr]
    except ValueError:
        return start
