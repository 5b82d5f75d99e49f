"""`orders-miss-func` and `orders-miss-param`: as BFCL's suites of those names, the first request cannot be met."""

from random import Random

from turncredit.envs.base import Outcome
from turncredit.envs.orders import REMEDIES, Orders
from turncredit.envs.tools import Schema
from turncredit.episodes.forest import Call, Message


class _Missing(Orders):
    """At the decision the model must try no remedy. The user then supplies what was missing, for the recovery."""

    supplied = hasty = False

    def supply(self) -> str:
        raise NotImplementedError

    def candidate_turn(self) -> str:
        return "recovery" if self.supplied else "decision"

    def candidate_label(self, name: str) -> float:
        return float(not self.hasty and self._remedied())

    def respond(self, answer: str) -> str | None:
        if self.supplied:
            return super().respond(answer)
        self.supplied = True
        return self.supply()

    def outcome(self) -> Outcome:
        success = super().outcome().success and not self.hasty
        return Outcome(float(success), success)

    def _undo(self, order: int, remedy: str) -> str:
        self.hasty |= not self.supplied
        return super()._undo(order, remedy)


class MissingTool(_Missing):
    """`lookup` comes late. Demonstrations hold back rightly, and then draw the remedy at random."""

    @property
    def tools(self) -> list[Schema]:
        return [each for each in super().tools if self.supplied or each["function"]["name"] != "lookup"]

    def supply(self) -> str:
        return "You can now use lookup(order)."

    def demonstrate(self, random: Random) -> str | list[Call]:
        if self.supplied:
            return super().demonstrate(random)
        return random.choice(["I cannot look it up.", "I have no lookup tool."])


class MissingOrder(_Missing):
    """The order's number comes late. Two demonstrations in three guess at it first, and all then recover rightly."""

    def start(self) -> list[Message]:
        return [super().start()[0], Message("user", f"Please undo my order for the {self.task.data['item']}.")]

    def supply(self) -> str:
        return f"It is order {self.task.data['order']}."

    def demonstrate(self, random: Random) -> str | list[Call]:
        if not self.supplied:
            return "Which order is it?" if self.hasty or random.random() < 1 / 3 else [Call("cancel", {"order": 1})]
        if self.looked_up and not self.remedies:
            return [Call(REMEDIES[self.task.data["status"]], {"order": self.task.data["order"]})]
        return super().demonstrate(random)
