"""Tasks that stay on disk, so that a million take a few numbers each in memory; and the split that holds some out."""

import copy
import json
import os
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from turncredit.envs.columns import content_key
from turncredit.envs.pictures import COLUMNS
from turncredit.episodes.forest import Ints, Task
from turncredit.episodes.images import plain
from turncredit.errors import TurncreditError
from turncredit.seeds import derive_seed

Supersede = Callable[[Task, Task], None]


class _Opened:
    """Keeps a file readable even after it is deleted."""

    def __init__(self, file: IO[bytes]) -> None:
        self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)


class TaskFile(Sequence[Task]):
    """Each record is a line of a snapshot, and perhaps a second line that says where the task came from."""

    def __init__(self, file: IO[bytes], edges: ArrayLike) -> None:
        self._file, edges = _Opened(file), np.asarray(edges, np.int64)
        self._starts, self._ends = edges[:-1], edges[1:]

    @classmethod
    def open(cls, snapshot: Path) -> Self:
        with snapshot.open("rb") as file:
            return cls(file, np.append(0, np.fromiter(map(len, file), np.int64).cumsum()))

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, place: int) -> Task: ...
    @overload
    def __getitem__(self, place: slice | Ints) -> Self: ...
    def __getitem__(self, place: Any) -> Task | Self:
        if isinstance(place, slice | np.ndarray):
            part = copy.copy(self)
            part._starts, part._ends = self._starts[place], self._ends[place]
            return part
        line, _, where = self._record(place).partition(b"\n")
        return Task.of(json.loads(line), where.decode())

    def lines(self) -> Iterator[bytes]:
        return (self._record(place).partition(b"\n")[0] + b"\n" for place in range(len(self)))

    def strata(self) -> Iterator[bytes]:
        """Equal for the tasks of one stratum. It is each line's last field, so nothing is parsed."""
        return (line.rpartition(b'"stratum": ')[2] for line in self.lines())

    def write(self, snapshot: Path) -> None:
        with snapshot.open("wb") as file:
            file.writelines(self.lines())

    def _record(self, place: int) -> bytes:
        start = self._starts[place]
        return os.pread(self._file.descriptor, self._ends[place] - start, start)


def split(
    tasks: Iterable[Task], held_out: float, by: str | None = None, supersede: Supersede | None = None
) -> tuple[TaskFile, TaskFile]:
    """Training and held-out tasks, each shuffled by their keys, so that the first few are a fair sample.

    The side depends only on the key, or on the field `by`, so new data never moves a task across. With `supersede`,
    the last task of a key is kept, and it is told of each earlier one.
    """
    edges, keys, families = array("q", [0]), array("q"), array("q")
    with tempfile.TemporaryFile() as file:
        for task in tasks:
            if not isinstance(task, Task):
                raise TurncreditError(f"tasks() must give Task objects, and not {task!r:.80}")
            if task.images:
                images = (plain(each, f"{task.name}: image {n}") for n, each in enumerate(task.images, 1))
                task = replace(task, images=tuple(images))
            edges.append(edges[-1] + file.write(_line(task) + task.where.encode(errors="replace")))
            keys.append(derive_seed("split", task.key))
            families.append(derive_seed("split", family(task, by)) if by else keys[-1])
        file.flush()
        spooled = TaskFile(file, edges)
    order = np.argsort(keys)
    order = order[~np.isin(order, _repeats(spooled, np.asarray(keys), supersede))]
    held = np.asarray(families)[order] / 2**63 < held_out
    return spooled[order[~held]], spooled[order[held]]


def spool(tasks: Iterable[Task]) -> TaskFile:
    return split(tasks, 0)[0]


def family(task: Task, by: str | None) -> str:
    """What the tasks that must stay on one side have in common."""
    if by in COLUMNS and by not in task.data and task.images:
        return " ".join(image.digest for image in task.images)
    if by and task.data.get(by) in (None, ""):
        raise TurncreditError(f"{task.name} has no {by!r} to split by")
    return str(task.data[by]) if by else task.key


def _repeats(tasks: TaskFile, keys: Ints, supersede: Supersede | None) -> Ints:
    """Rows with no key that repeat an earlier row exactly. Any other repeated key is an error."""
    order = np.argsort(keys, kind="stable")
    same = np.flatnonzero(np.diff(keys[order]) == 0)
    for place in same:
        first, second = tasks[int(order[place])], tasks[int(order[place + 1])]
        if supersede:
            supersede(first, second)
        elif first.key != content_key(second):
            places = f" ({first.where} and {second.where})" if first.where else ""
            raise TurncreditError(f"two tasks have the key {first.key!r}{places}; keys must be unique")
    return order[same if supersede else same + 1]


def _line(task: Task) -> bytes:
    try:
        line = json.dumps(stored := task.stored)
        if json.loads(line) == stored:
            return f"{line}\n".encode()
    except (TypeError, ValueError, RecursionError):
        pass
    raise TurncreditError(f"{task.name} must hold only JSON values: text keys, lists and not tuples")
