"""Which tasks a model and its ancestors were trained on. The list travels in the model's folder, as hashes."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from turncredit.envs.snapshot import TaskFile
from turncredit.episodes.files import check_format
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.seeds import digest

FORMAT = 1
TRAINED_TASKS = "trained-tasks.json"
Marks = NDArray[np.uint64]


def read_marks(model: Path) -> Marks:
    """Millions of them, so they never become Python's strings all at once."""
    if not (model / TRAINED_TASKS).exists():
        return np.zeros(0, np.uint64)
    text = (model / TRAINED_TASKS).read_bytes()
    check_format(model / TRAINED_TASKS, json.loads(re.sub(rb"\[[^\]]*\]", b"[]", text))["format"], FORMAT)
    return np.fromiter((int(match[1], 16) for match in re.finditer(rb'"([0-9a-f]{16})"', text)), np.uint64)


def write_marks(marks: Marks, folder: Path) -> None:
    with (folder / TRAINED_TASKS).open("w") as file:
        file.write(f'{{"format": {FORMAT}, "marks": [')
        file.writelines(f'{", " * bool(place)}"{mark:016x}"' for place, mark in enumerate(np.unique(marks)))
        file.write("]}")


def marks_of(training: Iterable[Task]) -> Marks:
    """Where few tasks differ in their data, it holds only parameters, and the key alone tells them apart."""
    keys, contents = keys_and_contents(training)
    distinct = np.setdiff1d(contents, np.array([_mark("data", {})], np.uint64))
    return np.concatenate([keys, distinct]) if len(distinct) >= len(keys) / 4 else keys


def unseen(held_out: TaskFile, inherited: Marks, own: Marks) -> TaskFile:
    """A known key means that the split has moved. A known task under a new key is only left out."""
    keys, contents = keys_and_contents(held_out)
    if seen := held_out[np.flatnonzero(np.isin(keys, inherited))]:
        raise TurncreditError(
            f"the model or an ancestor was trained on {len(seen)} of the held-out tasks, such as {seen[0].key!r}; "
            "put env.held_out and env.split_by back as they were, or remove those tasks"
        )
    kept = held_out[np.flatnonzero(~np.isin(contents, np.concatenate([inherited, own])))]
    if not kept:
        raise TurncreditError("every held-out task is, under another key, one that this run or an ancestor trains on")
    return kept


def keys_and_contents(tasks: Iterable[Task]) -> tuple[Marks, Marks]:
    pairs = np.fromiter(((_mark("key", task.key), _mark("data", task.data)) for task in tasks), (np.uint64, 2))
    return pairs[:, 0], pairs[:, 1]


def _mark(kind: str, value: object) -> int:
    return int(digest([kind, value])[:16], 16)
