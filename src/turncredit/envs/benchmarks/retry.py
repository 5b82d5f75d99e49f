"""What `math` and `code` share: each reply is a whole attempt, which is scored and answered with feedback."""

from abc import abstractmethod

from turncredit.config import Count
from turncredit.envs.base import Outcome
from turncredit.envs.sandboxed import Sandboxed
from turncredit.episodes.forest import Task


class Retry(Sandboxed):
    def __init__(
        self, task: Task, system: str | None = None, attempts: Count = 3, stop_when_solved: bool = True
    ) -> None:
        super().__init__(task, system)
        self.attempts, self.stop_when_solved = attempts, stop_when_solved
        self.scores: list[float] = []

    @abstractmethod
    async def verify(self, answer: str) -> tuple[float, str]:
        """A score from 0 to 1, and what to tell the model if it is below 1."""

    async def respond(self, answer: str) -> str | None:
        score, feedback = await self.verify(answer)
        self.scores.append(score)
        if len(self.scores) >= self.attempts or (score == 1 and self.stop_when_solved):
            return None
        return "That is right. Give your final answer." if score == 1 else f"{feedback} Try again."

    def end_turn(self) -> None:
        """There are no tools, so a call is a wasted attempt."""
        self.scores.append(0.0)
        self.done = len(self.scores) >= self.attempts

    def score(self) -> float:
        return self.scores[-1]

    def outcome(self) -> Outcome:
        """The best turn counts."""
        scores = self.scores or [0.0]
        metrics = {"first_turn_success": float(scores[0] == 1), "last_turn_success": float(scores[-1] == 1)}
        return Outcome(max(scores), max(scores) == 1, metrics)
