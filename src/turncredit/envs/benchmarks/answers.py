"""How the question benchmarks score a final answer."""

import re
import string
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from turncredit.config import JudgeConfig
from turncredit.envs.attempt import Attempt
from turncredit.envs.base import Outcome
from turncredit.envs.judge import Judge
from turncredit.episodes.answers import tagged

RUBRIC = (
    "Score 1 if the assistant's final answer means the same as the reference answer, allowing a small margin for a "
    "number. Score 0 if it differs, is missing, or offers several candidates. Do not solve the question yourself."
)
_LEAD = re.compile(r"^\W*(the )?(final |correct )?(answer|option|boxed)\b( is\b)?", re.IGNORECASE)


def multiple_choice(attempt: Attempt) -> Outcome:
    chosen = _choice(tagged(attempt.answer), attempt.task.data["options"])
    right = chosen == attempt.task.data["answer"]
    return Outcome(float(right), right, {"no_choice": chosen is None})


def _choice(answer: str, options: Mapping[str, str]) -> str | None:
    """The whole answer must be one option: its letter, its text, or both. So a list of several is none."""
    said = _words(_LEAD.sub("", answer))
    lettered = [letter for letter, text in options.items() if said in (_words(letter), _words(f"{letter} {text}"))]
    fitting = lettered or [letter for letter, text in options.items() if said == _words(text)]
    return fitting[0] if said and len(fitting) == 1 else None


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def quasi_exact(attempt: Attempt) -> Outcome:
    """GAIA's rule. The gold answer decides whether the two are compared as numbers, lists or text."""
    answer, gold = tagged(attempt.answer), attempt.task.data["answer"]
    given, wanted = re.split("[,;]", answer), re.split("[,;]", gold)
    if len(wanted) > 1:  # an item's punctuation counts
        right = len(given) == len(wanted) and all(map(_alike, given, wanted))
    else:
        right = bool(answer) and _alike(answer, gold, ignored=string.punctuation)
    return Outcome(float(right), right, {"attachment_not_shown": "file" in attempt.task.data})


def _alike(answer: str, gold: str, ignored: str = "") -> bool:
    if (number := _number(gold)) is not None:
        return _number(re.sub("[$%,]", "", answer)) == number
    first, second = ([c for c in text.lower() if not (c.isspace() or c in ignored)] for text in (answer, gold))
    return first == second


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


class AnswerJudge(Judge):
    """Is shown the question and the last reply, and none of the pages that were read on the way."""

    @classmethod
    def of(cls, config: JudgeConfig) -> Self:
        own = config.rubric != JudgeConfig.model_fields["rubric"].default
        return cls(config if own else config.model_copy(update={"rubric": RUBRIC}))

    async def __call__(self, attempt: Attempt) -> Outcome:
        if attempt.steps and not attempt.answer:
            return Outcome(0.0, False)
        return await super().__call__(replace(attempt, steps=attempt.steps[-1:]))
