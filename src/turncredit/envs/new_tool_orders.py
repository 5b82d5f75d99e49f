"""`orders-new-tool`: as `orders`, after a fourth remedy was added for orders that are lost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Self

from turncredit.envs.attempt import Step
from turncredit.envs.base import Outcome
from turncredit.envs.orders import REMEDIES, Orders
from turncredit.envs.tools import tool
from turncredit.episodes.forest import Call, Message, Task

GUARD_TASKS = 180


class NewToolOrders(Orders):
    """A quarter of its orders are lost. With `old`, it has other orders, none of them lost, to serve as a guard set."""

    _remedies: ClassVar[Mapping[str, str]] = REMEDIES | {"lost": "replace"}
    _old: ClassVar[bool] = False

    def __init__(self, task: Task, old: bool = False) -> None:
        super().__init__(task)

    @classmethod
    def with_options(cls, options: Mapping[str, Any]) -> type[Self]:
        return cls.variant(_old=options.get("old", False))

    @classmethod
    def tasks(cls, data: Path | None) -> Iterator[Task]:
        tasks = list(super().tasks(data))
        if cls._old:
            yield from tasks[:GUARD_TASKS]
            return
        for task, lost in zip(tasks[GUARD_TASKS:], cycle([False, False, False, True])):
            yield replace(task, data=task.data | {"status": "lost"}, stratum="lost") if lost else task

    @classmethod
    def scripted_teacher(cls, opening: Sequence[Message], steps: Sequence[Step]) -> str | list[Call]:
        order = {"order": int("".join(filter(str.isdigit, opening[-1].text)))}
        results = [each for step in steps for each in step.observations if not each.text.startswith("Error")]
        if not results:
            return [Call("lookup", order)]
        remedy = cls._remedies.get(results[-1].text.rpartition(" ")[2])
        return [Call(remedy, order)] if remedy else "Done."

    @tool
    def replace(self, order: int) -> str:
        """Undo a lost order."""
        return self._undo(order, "replace")

    def outcome(self) -> Outcome:
        own = super().outcome()
        return replace(own, metrics={"solved_new" if self.task.data["status"] == "lost" else "solved_old": own.reward})

    def demonstrate(self, random: Random) -> str | list[Call]:
        """An agent from before the change: it is right about the old orders, and tries an old remedy on a lost one."""
        if self.looked_up and not self.remedies and self.task.data["status"] in REMEDIES:
            return self.gold_calls(self.task)[1:]
        return super().demonstrate(random)
