"""`math`: problems with one final answer, as in GSM8K and MATH-500."""

import re
from random import Random
from typing import Self

from pydantic import model_validator

from turncredit.envs.benchmarks.retry import Retry
from turncredit.envs.prompted import Prompt
from turncredit.sandbox import pool

_GSM8K_ENDING = re.compile(r"(?:\A|\n)####[ \t]*+([^\n]*\S|)\s*+\Z")


class MathFields(Prompt):
    answer: str
    solution: str | None = None

    @model_validator(mode="after")
    def _final_answer(self) -> Self:
        """GSM8K's `answer` is the whole working, with the result after ####."""
        if ending := _GSM8K_ENDING.search(self.answer):
            self.solution, self.answer = re.sub("<<(?:(?!<<).)*?>>", "", self.answer[: ending.start()]), ending[1]
        self.answer = self.answer.strip().strip("$") if self.answer.count("$") == 2 else self.answer.strip()
        if not self.answer:
            raise ValueError("its answer is empty")
        return self


class Math(Retry):
    task_model = MathFields
    _programs = "turncredit.sandbox.maths"
    instructions = "Work it out step by step, and put the final answer in \\boxed{}."

    async def verify(self, answer: str) -> tuple[float, str]:
        several = re.search(r",(?!\d{3}\b)", self.task.data["answer"])  # values, which may have a box each
        if "\\boxed" not in answer and (ending := _GSM8K_ENDING.search(answer)):
            answer = f"\\boxed{{{ending[1]}}}"
        elif "\\boxed" in answer and not several:
            answer = _last_box(answer)
        job = pool.Job("equal", {"gold": self.task.data["answer"], "answer": answer})
        (ran,) = await pool.run([job], module=self._programs)
        return float(ran.value is True), "That is not right."

    def demonstrate(self, random: Random) -> str:
        working, boxed = self.task.data.get("solution") or "", f"The answer is \\boxed{{{self.task.data['answer']}}}."
        return working if "\\boxed" in working else f"{working}\n{boxed}".strip()


def _last_box(answer: str) -> str:
    """Given several, math-verify would take them as a set, or prefer a "final answer" before them."""
    rest, depth = answer[answer.rindex("\\boxed") :], 0
    for brace in re.finditer(r"(?<!\\)[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.end()]
    return rest
