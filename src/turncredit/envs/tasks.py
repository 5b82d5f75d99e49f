"""Tasks: reading them, holding some out, and the order in which training meets the rest."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from random import Random

from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.seeds import derive_seed

MAX_LINE_CHARACTERS = 16_000_000


def read_tasks(path: Path) -> Iterator[Task]:
    """JSON Lines. Each object has a `key`, may have a `stratum`, and its other fields become `Task.data`.

    A folder is read file by file, leaving out hidden names and markers such as `_SUCCESS`.
    """
    if path.is_dir():
        for each in sorted(path.glob("[!._]*")):
            yield from read_tasks(each)
        return
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if line.strip():
                    yield _task(line, f"{path}, line {number}")
    except UnicodeDecodeError:
        raise TurncreditError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _task(line: str, where: str) -> Task:
    if len(line) > MAX_LINE_CHARACTERS:
        raise TurncreditError(f"{where} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise TurncreditError(f"{where} is not a whole JSON object: {getattr(error, 'msg', error)}") from None
    if not isinstance(row, dict) or type(row.get("key")) not in (str, int):
        raise TurncreditError(f'{where} must be an object whose "key" is text or a whole number')
    key, stratum = row.pop("key"), row.pop("stratum", None)
    return Task(str(key), row, "" if stratum is None else str(stratum))


def split(tasks: Iterable[Task], held_out: float) -> tuple[list[Task], list[Task]]:
    """Training and held-out tasks. The side depends on the key alone, so new data never moves a task across."""
    drawn: dict[str, tuple[float, Task]] = {}
    for task in tasks:
        if task.key in drawn:
            raise TurncreditError(f"two tasks have the key {task.key!r}; keys must be unique")
        drawn[task.key] = derive_seed("split", task.key) / 2**63, task
    ordered = sorted(drawn.values(), key=lambda pair: pair[0])
    return [task for draw, task in ordered if draw >= held_out], [task for draw, task in ordered if draw < held_out]


class TaskStream:
    """Epochs in shuffled order, each stratum spread evenly through them. Its whole state is `position`."""

    def __init__(self, tasks: Sequence[Task], seed: int, position: int = 0) -> None:
        self.position = position
        first, skipped = divmod(position, len(tasks))
        epochs = (_epoch(tasks, Random(derive_seed(seed, epoch))) for epoch in count(first))
        self._tasks = islice((task for epoch in epochs for task in epoch), skipped, None)

    def take(self, number: int) -> list[Task]:
        self.position += number
        return list(islice(self._tasks, number))


def _epoch(tasks: Sequence[Task], random: Random) -> list[Task]:
    strata: dict[str, list[Task]] = {}
    for task in random.sample(tasks, len(tasks)):
        strata.setdefault(task.stratum, []).append(task)
    placed = []
    for members in strata.values():
        offset = random.random()
        placed += [((index + offset) / len(members), task) for index, task in enumerate(members)]
    return [task for _, task in sorted(placed, key=lambda pair: pair[0])]


def snapshot_line(task: Task) -> bytes:
    line = json.dumps(vars(task), default=repr)
    if json.loads(line) != vars(task):
        raise TurncreditError(f"task {task.key!r} must hold only JSON values: text keys, lists and not tuples")
    return f"{line}\n".encode()


def write_snapshot(tasks: Iterable[Task], path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(map(snapshot_line, tasks))


def read_snapshot(path: Path) -> list[Task]:
    with path.open() as file:
        return [Task(**json.loads(line)) for line in file]
