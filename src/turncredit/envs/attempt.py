"""What a reward function is shown, and the simplest one."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any

from turncredit.envs.base import Environment, Outcome
from turncredit.episodes.answers import tagged
from turncredit.episodes.forest import Call, Message, Task


@dataclass(frozen=True)
class Step:
    """One reply of the model's, and what came of it."""

    text: str  # without its reasoning and its calls
    calls: Sequence[Call]
    observations: Sequence[Message]  # a result for each call, or the user's next message


@dataclass(frozen=True)
class Attempt:
    """An episode so far."""

    task: Task
    opening: Sequence[Message]
    steps: Sequence[Step]
    env: Environment
    outcome: Outcome | None = None  # the environment's own, if it has one and the episode is over
    user_state: dict[str, Any] = field(default_factory=dict)  # a scripted user's own, copied at each fork

    @property
    def answer(self) -> str:
        """The last reply, if it made no call."""
        return self.steps[-1].text if self.steps and not self.steps[-1].calls else ""

    @property
    def calls(self) -> list[Call]:
        """Those that ran."""
        return [call for step in self.steps for call in step.calls if not call.invalid]

    @property
    def messages(self) -> list[Message]:
        """The whole conversation, with each reply as an assistant's message."""
        said = list(self.opening)
        for step in self.steps:
            said += [Message("assistant", step.text, calls=tuple(step.calls)), *step.observations]
        return said

    @property
    def state(self) -> Any:
        """What the tools kept in their `State`."""
        return self.env.state  # type: ignore[attr-defined]


Scorer = Callable[[Attempt], Any]


def exact(attempt: Attempt) -> Outcome:
    """Whether the whole answer, or what it has in <answer> tags, is the task's `answer` or one in that list."""
    gold = attempt.task.data["answer"]
    right = _normal(tagged(attempt.answer)) in map(_normal, gold if isinstance(gold, list) else [gold])
    return Outcome(float(right), right)


def _normal(answer: Any) -> str | Decimal:
    """Case, spacing, a closing full stop and the way a number is written do not count."""
    text = unicodedata.normalize("NFKC", answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False))
    text = " ".join(text.casefold().split()).removesuffix(".")
    # A leading zero, as in a postcode, makes it text.
    number = text.replace("\u2212", "-")
    if re.fullmatch(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+|(?=\.))(\.\d+)?(e[-+]?\d{1,3})?", number):
        with suppress(InvalidOperation):
            return Decimal(number.replace(",", ""))
    return text
