"""An environment whose tasks are prompts. The episode ends at the first reply with no call."""

import json
import re
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, field_validator

from turncredit.envs.base import Environment
from turncredit.envs.columns import Fields, named
from turncredit.envs.conversations import Content
from turncredit.episodes.forest import Message, Task


class State(dict[str, Any]):
    """One episode's own. A tool function gets it through a parameter of this type, which the model is not shown."""


class _Said(BaseModel):
    role: Literal["system", "user"]
    content: Content


class Prompt(Fields):
    prompt: str | list[dict[str, str]] = named("prompt", "question", "problem", "messages")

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
    return [Message("user", prompt)] if isinstance(prompt, str) else [Message(m["role"], m["content"]) for m in prompt]


class Prompted(Environment):
    task_model: ClassVar[type[BaseModel]] = Prompt
    instructions: ClassVar[str] = ""  # follow the prompt

    def __init__(self, task: Task, system: str | None = None) -> None:
        super().__init__(task)
        self.system, self.state = system, State()

    def start(self) -> list[Message]:
        *earlier, last = prompt_of(self.task)
        opening = [*earlier, Message(last.role, "\n\n".join(filter(None, [last.text, self.instructions])))]
        return [Message("system", self.system), *opening] if self.system and opening[0].role != "system" else opening
