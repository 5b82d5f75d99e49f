"""An environment whose tasks are prompts. The episode ends at the first reply with no call."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, field_validator

from turncredit.envs.base import Environment
from turncredit.envs.columns import Fields, named
from turncredit.envs.conversations import Said, deal_images, read_calls
from turncredit.episodes.forest import PLACE, Message, Task


class State(dict[str, Any]):
    """One episode's own. A tool function gets it through a parameter of this type, which the model is not shown."""


class _Said(Said):
    role: Literal["system", "user"]


class Prompt(Fields):
    has_images = True
    prompt: str | list[dict[str, Any]] = named("prompt", "question", "problem", "messages")

    @field_validator("prompt", mode="before")
    @classmethod
    def _text_or_messages(cls, prompt: Any) -> Any:
        if isinstance(prompt, str) and re.match(r'\[\s*{\s*"(role|content)"', prompt):  # as a CSV file holds messages
            prompt = json.loads(prompt)
        if isinstance(prompt, list):
            prompt = [_Said.model_validate(each).model_dump() for each in prompt]
        last = prompt[-1]["content"] if prompt and isinstance(prompt, list) else prompt
        if type(last) not in (str, int, float) or not str(last).strip():
            raise ValueError("it must be text or a list of messages, and not be empty")
        return prompt


def prompt_of(task: Task) -> list[Message]:
    prompt = task.data["prompt"]
    said: list[Any] = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    dealt = deal_images([each["role"] for each in said], [each.get("images", 0) for each in said], task.images)
    return [
        Message(each["role"], each["content"], images, each.get("name", ""), tuple(read_calls(each.get("calls", []))))
        for each, images in zip(said, dealt, strict=True)
    ]


def stored_prompt(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """What `prompt_of` reads, for a task that holds the messages' images."""

    def stored(message: Message) -> dict[str, Any]:
        extras = {"images": len(message.images), "name": message.name, "calls": [c.record for c in message.calls]}
        return {"role": message.role, "content": message.text} | {k: v for k, v in extras.items() if v}

    return list(map(stored, messages))


class Prompted(Environment):
    task_model: ClassVar[type[BaseModel]] = Prompt
    instructions: ClassVar[str] = ""  # follow the prompt

    def __init__(self, task: Task, system: str | None = None, show_images: bool = True) -> None:
        """Without `show_images`, the task's are only named, for a model that reads them through tools."""
        super().__init__(task)
        self.system, self.show_images, self.state = system, show_images, State()

    def start(self) -> list[Message]:
        *earlier, last = prompt_of(self.task)
        count = 0 if self.show_images else len(self.task.images)
        named = f"Attached: {', '.join(f'image {n + 1}' for n in range(count))}." if count else ""
        opening = [*earlier, replace(last, text="\n\n".join(filter(None, [last.text, named, self.instructions])))]
        opening = (
            [replace(each, text=each.text.replace(PLACE, ""), images=()) for each in opening] if count else opening
        )
        return [Message("system", self.system), *opening] if self.system and opening[0].role != "system" else opening
