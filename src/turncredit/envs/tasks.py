"""The order in which training meets its tasks."""

from collections.abc import Hashable, Sequence
from itertools import count, islice
from random import Random

import numpy as np

from turncredit.envs.snapshot import TaskFile
from turncredit.episodes.forest import Ints, Task
from turncredit.seeds import derive_seed


class TaskStream:
    """Epochs in shuffled order, each stratum spread evenly through them. Its whole state is `position`."""

    def __init__(self, tasks: Sequence[Task], seed: int, position: int = 0) -> None:
        self._tasks, self.position = tasks, position
        numbers: dict[Hashable, int] = {}
        names = tasks.strata() if isinstance(tasks, TaskFile) else (task.stratum for task in tasks)
        strata = np.fromiter((numbers.setdefault(name, len(numbers)) for name in names), np.int64)
        first, skipped = divmod(position, len(tasks))
        epochs = (_epoch(strata, Random(derive_seed(seed, epoch))) for epoch in count(first))
        self._places = islice((place for epoch in epochs for place in epoch), skipped, None)

    def take(self, number: int) -> list[Task]:
        self.position += number
        return [self._tasks[int(place)] for place in islice(self._places, number)]


def _epoch(strata: Ints, random: Random) -> Ints:
    shuffled = np.array(random.sample(range(len(strata)), len(strata)))
    by_stratum = np.argsort(strata[shuffled], kind="stable")
    groups = np.split(by_stratum, np.bincount(strata).cumsum()[:-1])
    groups.sort(key=lambda members: members[0])  # as the shuffle first meets them
    times = np.concatenate([(np.arange(len(members)) + random.random()) / len(members) for members in groups])
    order: Ints = shuffled[np.concatenate(groups)[np.argsort(times, kind="stable")]]
    return order
