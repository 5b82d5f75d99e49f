"""`toolhop`: questions that take a chain of calls, scored on the final answer."""

import ast

from pydantic import Field

from turncredit.envs.base import Outcome
from turncredit.envs.benchmarks.sourced import Sourced, SourcedFields
from turncredit.episodes.answers import tagged
from turncredit.episodes.forest import Call


class ToolHopFields(SourcedFields):
    answer: str = Field(min_length=1)


class ToolHop(Sourced):
    task_model = ToolHopFields
    instructions = (
        "Use the tools for every step. Then give a short answer between <answer> and </answer>: "
        "a date as YYYY-MM-DD, a name with the first name first, and a number in digits."
    )
    last_result = ""

    async def call(self, call: Call) -> str:
        self.last_result = ""
        self.last_result = await super().call(call)
        return self.last_result

    def outcome(self) -> Outcome:
        """ToolHop also accepts an answer that is anywhere in the last result. That is reported, and not rewarded."""
        gold = self.task.data["answer"]
        right = bool(self.answer) and _matches(tagged(self.answer), gold)
        accepted = right or bool(self.answer and _within(self.last_result, gold))
        return Outcome(float(right), right, {"answer_correctness": float(accepted)})


def _matches(answer: str, gold: str) -> bool:
    """A gold answer that is a literal, such as a number or a list, must be met exactly."""
    expected = _literal(gold)
    return _within(answer, gold) if expected is None else _literal(answer) == expected


def _within(text: str, gold: str) -> bool:
    return gold.removesuffix(".0").lower().replace(",", "") in text.lower().replace(",", "")


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text.strip()[:10_000])
    except (ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError):
        return None
