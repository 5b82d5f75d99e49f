"""`orders`: look an order up, undo it in the one way that its status allows, and tell the customer."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from random import Random
from typing import ClassVar

from turncredit.envs.base import Environment, Outcome
from turncredit.envs.tools import ToolError, tool
from turncredit.episodes.forest import Call, Message, Task
from turncredit.errors import TurncreditError

REMEDIES = {"pending": "cancel", "shipped": "recall", "delivered": "refund"}
ITEMS = ("lamp", "kettle", "jacket", "keyboard", "backpack", "blender", "tent", "chair", "camera", "rug")
REQUESTS = (
    "I no longer want order {}.",
    "Please undo order {}.",
    "Order {} was a mistake.",
    "I changed my mind about order {}.",
    "Can you take back order {}?",
)


class Orders(Environment):
    _remedies: ClassVar[Mapping[str, str]] = REMEDIES

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.looked_up = False
        self.informed = False  # whether the model has had a turn since it looked
        self.remedies: list[str] = []
        self.answered = False

    @classmethod
    def tasks(cls, data: Path | None) -> Iterator[Task]:
        """Nothing in a request hints at the status, and no order appears in two tasks."""
        if data is not None:
            raise TurncreditError("env.data: orders generates its own tasks; leave it unset")
        random = Random(0)
        for index, order in enumerate(random.sample(range(100, 1000), 900)):
            status = list(REMEDIES)[index % len(REMEDIES)]
            request = random.choice(REQUESTS).format(order)
            facts = {"order": order, "item": random.choice(ITEMS), "status": status, "request": request}
            yield Task(f"order-{order}", facts, stratum=status)

    @classmethod
    def gold_calls(cls, task: Task) -> list[Call]:
        return [Call(name, {"order": task.data["order"]}) for name in ("lookup", cls._remedies[task.data["status"]])]

    @classmethod
    def gold_answer(cls, task: Task) -> str:
        return f"Done: {cls._remedies[task.data['status']]} order {task.data['order']}."

    def start(self) -> list[Message]:
        return [
            Message("system", "Look the order up, undo it with the one tool that fits, then tell the customer."),
            Message("user", self.task.data["request"]),
        ]

    @tool
    def lookup(self, order: int) -> str:
        """Show an order's status."""
        self._find(order)
        self.looked_up = True
        return f"{self.task.data['item']}: {'closed' if self.remedies else self.task.data['status']}"

    @tool
    def cancel(self, order: int) -> str:
        """Undo a pending order."""
        return self._undo(order, "cancel")

    @tool
    def recall(self, order: int) -> str:
        """Undo a shipped order."""
        return self._undo(order, "recall")

    @tool
    def refund(self, order: int) -> str:
        """Undo a delivered order."""
        return self._undo(order, "refund")

    def end_turn(self) -> None:
        self.informed = self.looked_up

    def respond(self, answer: str) -> str | None:
        self.answered = bool(answer)
        return None

    def outcome(self) -> Outcome:
        """Trying every remedy in turn fails, and so does a lucky guess with no lookup."""
        success = self._remedied() and self.answered
        return Outcome(float(success), success)

    def demonstrate(self, random: Random) -> str | list[Call]:
        """The remedy is drawn at random, so a warm start teaches the format and not the decision."""
        if self.remedies:
            return "Done."
        name = random.choice(list(REMEDIES.values())) if self.looked_up else "lookup"
        return [Call(name, {"order": self.task.data["order"]})]

    def _remedied(self) -> bool:
        return self.remedies == [self._remedies[self.task.data["status"]]]

    def _find(self, order: int) -> None:
        if order != self.task.data["order"]:
            raise ToolError(f"this customer has no order {order}")

    def _undo(self, order: int, remedy: str) -> str:
        self._find(order)
        self.remedies.append(remedy)
        self.done = not self.informed
        return "ok"
