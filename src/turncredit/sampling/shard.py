"""A share of a batch of tasks, for one Pod to play."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from turncredit.errors import TurncreditError

Item = TypeVar("Item")


@dataclass(frozen=True)
class Shard:
    """Every `count`-th task, from the one at `index`. It is written from 1, as in 2-of-3."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d+)-of-(\d+)", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise TurncreditError(f"a shard is written as in 2-of-3, and not as {text!r}")
        return cls(int(match[1]) - 1, int(match[2]))

    def __str__(self) -> str:
        return f"{self.index + 1}-of-{self.count}"

    def of(self, batch: Sequence[Item]) -> Sequence[Item]:
        return batch[self.index :: self.count]

    def place(self, number: int) -> int:
        """Where this shard's `number`-th task stands in the whole batch."""
        return self.index + number * self.count


WHOLE = Shard(0, 1)


def shard_names(count: int) -> list[str]:
    return [str(Shard(index, count)) for index in range(count)]
