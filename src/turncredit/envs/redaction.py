"""Passes data and live results through the user's redaction hook, before any of it is stored or tokenised."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

from turncredit.envs.outages import EnvironmentFailure
from turncredit.episodes.forest import Message, Task
from turncredit.errors import TurncreditError

_STRUCTURE = ("role", "type", "id", "tool_call_id", "name")
_LISTS_OF_MESSAGES = ("messages", "prompt", "gold_calls")


@dataclass(frozen=True)
class Redaction:
    hook: Callable[[str], str]

    def text(self, text: str) -> str:
        """If the hook fails, nothing goes through. Its error may quote the text, so only the kind is told."""
        try:
            redacted = self.hook(text)
        except Exception as error:
            raise EnvironmentFailure(f"env.redact raised {type(error).__name__}") from None
        if not isinstance(redacted, str):
            raise EnvironmentFailure(f"env.redact must return text, not {type(redacted).__name__}")
        return redacted

    def message(self, message: Message) -> Message:
        calls = tuple(replace(call, arguments=self._value(call.arguments)) for call in message.calls)
        return replace(message, text=self.text(message.text), calls=calls)

    def task(self, task: Task, spared: Container[str | None]) -> Task:
        """The `spared` fields stay as they are, as does the key."""
        try:
            data = {
                name: value if name in spared else self._value(value, name in _LISTS_OF_MESSAGES)
                for name, value in task.data.items()
            }
        except EnvironmentFailure as failure:
            raise TurncreditError(f"{task.where or task.name}: {failure}") from None
        return replace(task, data=data)

    def _value(self, value: Any, structured: bool = False) -> Any:
        """In a message or a call, roles, ids and tools' names are structure. In a call's arguments, nothing is."""
        if isinstance(value, str):
            return value and self.text(value)
        if isinstance(value, list):
            return [self._value(each, structured) for each in value]
        if not isinstance(value, dict):
            return value
        return {
            name: each if structured and name in _STRUCTURE else self._value(each, structured and name != "arguments")
            for name, each in value.items()
        }
