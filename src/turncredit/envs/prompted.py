"""An environment whose tasks are prompts. The episode ends at the first reply with no call."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, Field, field_validator

from turncredit.envs.base import Environment
from turncredit.envs.columns import Fields, named
from turncredit.envs.conversations import Content
from turncredit.episodes.forest import Message, Task


class State(dict[str, Any]):
    """One episode's own. A tool function gets it through a parameter of this type, which the model is not shown."""


class _Said(BaseModel):
    role: Literal["system", "user"]
    content: Content


def _as_messages(prompt: Any) -> Any:
    return [{"role": "user", "content": str(prompt)}] if isinstance(prompt, str | int | float) else prompt


class Prompt(Fields):
    prompt: Annotated[list[_Said], BeforeValidator(_as_messages), Field(min_length=1)] = named(
        "prompt", "question", "problem", "messages"
    )

    @field_validator("prompt")
    @classmethod
    def _says_something(cls, prompt: list[_Said]) -> list[_Said]:
        if not prompt[-1].content.strip():
            raise ValueError("it is empty")
        return prompt


def prompt_of(task: Task) -> list[Message]:
    return [Message(each["role"], each["content"]) for each in _as_messages(task.data["prompt"])]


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
