"""`parcels`: four short turns, of which two decide the reward. It is cheap enough to compare methods on a laptop."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from random import Random

from turncredit.envs.base import Environment, Outcome
from turncredit.envs.tools import ToolError, tool
from turncredit.episodes.forest import Call, Message, Task
from turncredit.errors import TurncreditError

PLACES = {"cold": "fridge", "dry": "shelf"}
PARCELS = ("box", "bag", "tin", "jar", "tub", "case", "pack", "crate", "tray", "pot", "sack", "can")


class Parcels(Environment):
    """Its one tool is named for `rollout.calls: code`, the shortest way to write a call. It evaluates nothing."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.scanned, self.answered = False, False
        self.placed: list[str] = []

    @classmethod
    def tasks(cls, data: Path | None) -> Iterator[Task]:
        if data is not None:
            raise TurncreditError("env.data: parcels generates its own tasks; leave it unset")
        for labels, parcels in product(product(PLACES, repeat=2), product(PARCELS, repeat=2)):
            facts = {"labels": list(labels), "parcels": list(parcels)}
            yield Task("-".join([*labels, *parcels]), facts, stratum="-".join(labels))

    @classmethod
    def gold_calls(cls, task: Task) -> list[Call]:
        return [Call("python", {"code": f"{name}()"}) for name in ("scan", *_places(task))]

    @classmethod
    def gold_answer(cls, task: Task) -> str:
        return f"Done: {', then '.join(_places(task))}."

    def start(self) -> list[Message]:
        return [Message("user", "Put the parcels away.")]

    @tool
    def python(self, code: str) -> str:
        """Call scan(), then fridge() or shelf() for each parcel."""
        name = code.strip().removesuffix("()")
        if name not in (PLACES.values() if self.scanned and len(self.placed) < 2 else ["scan"]):
            raise ToolError("that cannot be done now")
        self.placed += [name] * (name != "scan")
        self.scanned, data, k = True, self.task.data, len(self.placed)
        return f"{data['labels'][k]} {data['parcels'][k]}" if k < 2 else "none"

    def respond(self, answer: str) -> None:
        self.answered = bool(answer)

    def score(self) -> float:
        """For the methods that need one. The model is never told how it is doing."""
        right = sum(own == wanted for own, wanted in zip(self.placed, _places(self.task), strict=False))
        return (right + (right == 2 and self.answered)) / 3

    def outcome(self) -> Outcome:
        return Outcome(float(self.score() == 1), self.score() == 1)

    def demonstrate(self, random: Random) -> str | list[Call]:
        """Each place is drawn at random, so a warm start teaches the format and not the decisions."""
        if len(self.placed) == 2:
            return "Done."
        return [Call("python", {"code": f"{random.choice([*PLACES.values()]) if self.scanned else 'scan'}()"})]


def _places(task: Task) -> list[str]:
    return [PLACES[label] for label in task.data["labels"]]
