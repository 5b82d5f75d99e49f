"""Which tasks a model and its ancestors were trained on. The list travels in the model's folder, as hashes."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from turncredit.envs.snapshot import TaskFile
from turncredit.envs.transcripts import SOURCE
from turncredit.episodes.files import read_stored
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
    read_stored(model / TRAINED_TASKS, re.sub(rb"\[[^\[\]]*\]", b"[]", text), FORMAT)
    return np.fromiter((int(match[1], 16) for match in re.finditer(rb'"([0-9a-f]{16})"', text)), np.uint64)


def write_marks(marks: Marks, folder: Path) -> None:
    with (folder / TRAINED_TASKS).open("w") as file:
        file.write(f'{{"format": {FORMAT}, "marks": [')
        file.writelines(f'{", " * bool(place)}"{mark:016x}"' for place, mark in enumerate(np.unique(marks)))
        file.write("]}")


def marks_of(training: Iterable[Task]) -> Marks:
    """Where few tasks differ in their data, it holds only parameters, and the key alone tells them apart.

    Data that has a prompt is more than that. Where few differ in their prompts, the rest of the data sets the problem.
    """
    keys, contents, gists = task_marks(training)
    prompted = contents[contents != gists]
    varied = (np.setdiff1d(each, np.array([_mark("data", {})], np.uint64)) for each in (contents, gists))
    return np.concatenate([keys, prompted, *(each for each in varied if len(each) >= max(len(keys) / 4, 2))])


def unseen(held_out: TaskFile, inherited: Marks, own: Marks) -> TaskFile:
    """A known key means that the split has moved. A known task under a new key is only left out."""
    keys, *contents = task_marks(held_out)
    if seen := held_out[np.flatnonzero(among(keys, inherited))]:
        raise TurncreditError(
            f"the model or an ancestor was trained on {len(seen)} of the held-out tasks, such as {seen[0].key!r}; "
            "put env.held_out and env.split_by back as they were, or remove those tasks"
        )
    kept = held_out[np.flatnonzero(~among(np.array(contents), np.concatenate([inherited, own])).any(axis=0))]
    if not kept:
        raise TurncreditError("every held-out task is, under another key, one that this run or an ancestor trains on")
    return kept


def task_marks(tasks: Iterable[Task]) -> Marks:
    """[3, tasks]: of the key, of the data, and of the prompt and answer, which outlast an export with new columns."""

    def marks(task: Task) -> tuple[int, int, int]:
        data, content = task.data, _mark("data", task.content)
        gist = [" ".join(str(data.get(field, "")).casefold().split()) for field in ("prompt", "answer")]
        gist += [data["goal"]] if SOURCE in data and "goal" in data else []  # many conversations open with "Hello"
        gist += [image.digest for image in task.images]
        return _mark("key", task.key), content, _mark("gist", gist) if gist[0] else content

    return np.fromiter(map(marks, tasks), (np.uint64, 3)).T


def among(marks: Marks, known: Marks) -> NDArray[np.bool_]:
    """As `np.isin`, which would take several copies of both."""
    known = np.sort(known)
    return np.searchsorted(known, marks, "right") > np.searchsorted(known, marks, "left")


def _mark(kind: str, value: object) -> int:
    return int(digest([kind, value])[:16], 16)
