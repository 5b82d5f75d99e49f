"""`ftrl`: questions whose sub-questions are each solved by one right call."""

from typing import Annotated

from pydantic import field_validator

from turncredit.envs.base import Outcome
from turncredit.envs.benchmarks.sourced import Sourced, SourcedFields, mentions
from turncredit.envs.columns import FromJson
from turncredit.episodes.forest import Call, Task


class FtrlFields(SourcedFields):
    unsolved_set: Annotated[dict[str, list[str]], FromJson]
    answer: str | None = None

    @field_validator("unsolved_set")
    @classmethod
    def _asks_something(cls, expected: dict[str, list[str]]) -> dict[str, list[str]]:
        if not any(expected.values()):
            raise ValueError("it has no expected result")
        return expected


class Ftrl(Sourced):
    task_model = FtrlFields

    def __init__(self, task: Task, system: str | None = None) -> None:
        super().__init__(task, system)
        self.open = {name: list(expected) for name, expected in task.data["unsolved_set"].items()}
        self.required = sum(map(len, self.open.values()))
        self.calls = self.solved = 0

    def check_call(self, call: Call) -> str | None:
        self.calls += 1  # a call to a tool that does not exist counts too
        return super().check_call(call)

    async def call(self, call: Call) -> str:
        result, expected = await super().call(call), self.open.get(call.name, [])
        if met := [each for each in expected if mentions(result, each)]:
            expected.remove(met[0])
            self.solved += 1
        return result

    def score(self) -> float:
        return self.solved / self.required

    def outcome(self) -> Outcome:
        f1, gold = 2 * self.solved / (self.calls + self.required), self.task.data.get("answer")
        metrics = {"solve_p": self.solved / self.calls if self.calls else 1, "solve_r": self.score(), "solve_f1": f1}
        answered = {"answer_match": float(mentions(self.answer, gold))} if gold else {}
        return Outcome(f1, self.solved == self.required, metrics | answered)
