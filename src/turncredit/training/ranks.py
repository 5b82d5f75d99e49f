"""This process's place among those that train one model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, distributed

Forward = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    count: int = 1
    run: Callable[[Forward], Sequence[Tensor]] = lambda forward: forward()  # under ZeRO, through its engine

    def total(self, own: Tensor) -> Tensor:
        """The sum over all ranks, in place."""
        if self.count > 1:
            distributed.all_reduce(own)
        return own


ALONE = Ranks()
