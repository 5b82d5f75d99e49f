"""Which tasks a model and its ancestors were trained on. The list travels in the model's folder, as hashes."""

import json
from collections.abc import Sequence
from pathlib import Path

from turncredit.episodes.files import check_format
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.seeds import digest

FORMAT = 1
TRAINED_TASKS = "trained-tasks.json"


def read_marks(model: Path) -> set[str]:
    if not (model / TRAINED_TASKS).exists():
        return set()
    stored = json.loads((model / TRAINED_TASKS).read_text())
    check_format(model / TRAINED_TASKS, stored["format"], FORMAT)
    return set(stored["marks"])


def write_marks(inherited: set[str], training: Sequence[Task], folder: Path) -> None:
    """Where few tasks differ in their data, it holds only parameters, and the key alone tells them apart."""
    contents = {_content(task) for task in training if task.data}
    marks = inherited | set(map(_key, training)) | (contents if len(contents) >= len(training) / 4 else set())
    (folder / TRAINED_TASKS).write_text(json.dumps({"format": FORMAT, "marks": sorted(marks)}))


def unseen(held_out: Sequence[Task], inherited: set[str]) -> list[Task]:
    """A known key means that the split has moved. A known task under a new key is only left out."""
    if seen := [task.key for task in held_out if _key(task) in inherited]:
        raise TurncreditError(
            f"the model or an ancestor was trained on {len(seen)} of the held-out tasks, such as {seen[0]!r}; "
            "lower env.held_out to what it was, or remove those tasks"
        )
    kept = [task for task in held_out if _content(task) not in inherited]
    if not kept:
        raise TurncreditError("the model or an ancestor was trained on every held-out task, under other keys")
    return kept


def _key(task: Task) -> str:
    return digest(["key", task.key])[:16]


def _content(task: Task) -> str:
    return digest(["data", task.data])[:16]
