"""`orders-long`: as `orders`, with a note to the warehouse before the answer, and a score at each turn."""

from random import Random

from turncredit.envs.base import Outcome
from turncredit.envs.orders import REMEDIES, Orders
from turncredit.envs.tools import ToolError, tool
from turncredit.episodes.forest import Call, Message, Task


class LongOrders(Orders):
    """The second of its four turns decides the outcome. The others are routine."""

    notified = False

    @classmethod
    def gold_calls(cls, task: Task) -> list[Call]:
        return [*super().gold_calls(task), Call("notify", {"order": task.data["order"]})]

    def start(self) -> list[Message]:
        rules = "Look the order up, undo it with the one tool that fits, notify the warehouse, then tell the customer."
        return [Message("system", rules), *super().start()[1:]]

    @tool
    def notify(self, order: int) -> str:
        """Tell the warehouse."""
        self._find(order)
        self.notified = bool(self.remedies)
        return "sent"

    def score(self) -> float:
        """A quarter for each duty. A second remedy takes back the first one's."""
        return (self.looked_up + self._remedied() + self.notified + (self.notified and self.answered)) / 4

    def outcome(self) -> Outcome:
        return Outcome(float(self.score() == 1), self.score() == 1)

    def demonstrate(self, random: Random) -> str | list[Call]:
        if self.remedies and not self.notified:
            return [Call("notify", {"order": self.task.data["order"]})]
        return super().demonstrate(random)

    def _undo(self, order: int, remedy: str) -> str:
        result, status = super()._undo(order, remedy), self.task.data["status"]
        if remedy != REMEDIES[status]:
            raise ToolError(f"the order is {status}")
        return result
