"""A tiny random model, and environments for it. With these, what is timed is everything but the model's size."""

import sys
import zlib
from pathlib import Path
from random import Random

from turncredit.envs import Call, Environment, Message, Outcome, Task, tool


def save_model(folder: str) -> str:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import tiny

    return str(tiny.save(Path(folder) / "tiny"))


class Talk(Environment):
    """Any reply will do. Each task has `context` tokens of its own."""

    def __init__(self, task: Task, turns: int, context: int) -> None:
        super().__init__(task)
        self.turns, self.context, self.replies = turns, context, []

    def start(self) -> list[Message]:
        return [Message("user", "".join(Random(self.task.key).choices("abcdefgh", k=self.context)))]

    def respond(self, answer: str) -> str | None:
        self.replies.append(answer)
        return "More." if len(self.replies) < self.turns else None

    def outcome(self) -> Outcome:
        return Outcome(zlib.crc32(repr(self.replies).encode()) / 2**32, False)


class Dial(Environment):
    """One call and an answer. It has all that any method needs, and its demonstrations guess."""

    position, answer = 0, ""

    @classmethod
    def tasks(cls, data: Path | None) -> list[Task]:
        return [Task(f"{number:04d}") for number in range(2000)]

    @classmethod
    def gold_calls(cls, task: Task) -> list[Call]:
        return [Call("dial", {"to": 2})]

    @classmethod
    def gold_answer(cls, task: Task) -> str:
        return "Open."

    @classmethod
    def scripted_teacher(cls, opening, steps) -> list[Call]:
        return [Call("dial", {"to": 2})]

    def start(self) -> list[Message]:
        return [Message("user", f"Open safe {self.task.key}.")]

    @tool
    def dial(self, to: int) -> str:
        """Turn it."""
        self.position = to
        return "set"

    def respond(self, answer: str) -> None:
        self.answer = answer

    def score(self) -> float:
        return (self.position == 2) * (0.5 + 0.5 * bool(self.answer))

    def outcome(self) -> Outcome:
        return Outcome(float(self.score() == 1), self.score() == 1)

    def demonstrate(self, random: Random) -> str | list[Call]:
        return "Open." if self.position else [Call("dial", {"to": random.randint(1, 3)})]
