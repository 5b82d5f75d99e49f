"""The forest's file format: gzipped JSON Lines, a header and then one group a line."""

import base64
import gzip
import json
import zlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from turncredit.episodes.forest import Call, Episode, Forest, Group, Image, Message, Span, Task, Turn
from turncredit.errors import TurncreditError, one_line

# Before 4, no message had calls. Before 3, each group had a table of images to itself. In 1, episodes had no metrics.
FORMAT = 4
EPISODES = "episodes.jsonl.gz"  # its name in a stage's artifact
MAX_GROUP_BYTES = 2**31  # unzipped, with its images
Row = dict[str, Any]
Item = TypeVar("Item", bound=Hashable)


def check_format(what: object, found: object, known: int) -> None:
    if found not in range(1, known + 1):
        raise TurncreditError(
            f"{what} has format {found!r:.40}, and this release reads up to {known}; upgrade turncredit"
        )


@contextmanager
def reading(what: object, fault: str = "is damaged") -> Iterator[None]:
    """Around code that takes stored JSON apart, and expects it to be as it was written."""
    try:
        yield
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise TurncreditError(f"{what} {fault}: {one_line(error):.200}") from error


def read_stored(what: object, data: bytes, known: int) -> Row:
    """A stored JSON object, without its format number."""
    with reading(what):
        stored: Row = json.loads(data)
        check_format(what, stored.pop("format"), known)
    return stored


def write_forest(forest: Forest, path: Path) -> None:
    header = {"kind": "forest", "format": FORMAT, "groups": len(forest.groups), "fingerprint": forest.fingerprint}
    with gzip.open(path, "wt", encoding="utf-8", compresslevel=3) as file:
        file.write(json.dumps(header) + "\n")
        images: dict[Image, int] = {}
        for group in forest.groups:
            file.write(json.dumps(_encode(group, images), separators=(",", ":")) + "\n")


def read_forest(path: Path) -> Forest:
    with reading(path, "is not a whole forest file"), gzip.open(path) as file:
        header = json.loads(_line(file))
        check_format(path, header["format"], FORMAT)
        images: list[Image] = []
        lines = iter(lambda: _line(file), b"")
        groups = [_decode(json.loads(line), images if header["format"] > 2 else []) for line in lines]
        if len(groups) != header["groups"]:
            raise ValueError(f"it holds {len(groups)} of {header['groups']} groups")
        return Forest(groups, header["fingerprint"])


def _line(file: gzip.GzipFile) -> bytes:
    if len(line := file.readline(MAX_GROUP_BYTES + 1)) > MAX_GROUP_BYTES:
        raise TurncreditError(f"{file.name} has a group that is over the limit of {MAX_GROUP_BYTES:,} bytes")
    return line


def _number(table: dict[Item, int], items: Iterable[Item]) -> list[int]:
    return [table.setdefault(item, len(table)) for item in items]


def _encode(group: Group, images: dict[Image, int]) -> Row:
    """Turns, contexts and images are each stored once, in a table, and referred to by position.

    The table of images is the whole file's, and a group adds those that no earlier one had.
    """
    turns: dict[Turn, int] = {}
    contexts: dict[tuple[int, ...], int] = {}
    known = len(images)

    def message(message: Message) -> Row:
        return vars(message) | {"images": _number(images, message.images), "calls": list(map(vars, message.calls))}

    def episode(episode: Episode) -> Row:
        stored = {key: value for key, value in vars(episode).items() if key != "seconds"}
        return stored | {"turns": _number(turns, episode.turns)}

    def turn(turn: Turn) -> Row:
        return vars(turn) | {
            "parent": turn.parent and turns[turn.parent],
            "context": _number(contexts, [tuple(turn.context)])[0],
            "spans": [vars(span) for span in turn.spans],
            "calls": [vars(call) for call in turn.calls],
            "observations": [message(each) for each in turn.observations],
            "images": _number(images, turn.images),
        }

    return {
        "task": replace(group.task, images=()).stored | {"images": _number(images, group.task.images)},
        "opening": [message(each) for each in group.opening],
        "tools": group.tools,
        "episodes": [episode(each) for each in group.episodes],
        "branches": [episode(each) for each in group.branches],
        "turns": [turn(each) for each in turns],
        "contexts": list(contexts),
        "images": [base64.b64encode(image.data).decode() for image in islice(images, known, None)],
    }


def _decode(row: Row, images: list[Image]) -> Group:
    images += [Image(base64.b64decode(data)) for data in row["images"]]
    turns: list[Turn] = []

    def pictures(stored: Row) -> Row:
        return stored | {"images": tuple(images[index] for index in stored.get("images", ()))}

    def message(stored: Row) -> Message:
        return replace(Message(**pictures(stored)), calls=tuple(Call(**call) for call in stored.get("calls", ())))

    def episodes(rows: list[Row]) -> list[Episode]:
        return [replace(Episode(**stored), turns=[turns[index] for index in stored["turns"]]) for stored in rows]

    for stored in row["turns"]:
        linked = {
            "parent": None if stored["parent"] is None else turns[stored["parent"]],
            "context": row["contexts"][stored["context"]],
            "spans": [Span(**span) for span in stored["spans"]],
            "calls": [Call(**call) for call in stored["calls"]],
            "observations": list(map(message, stored["observations"])),
        }
        turns.append(Turn(**pictures(stored) | linked))
    opening = list(map(message, row["opening"]))
    task = Task(**pictures(row["task"]))
    return Group(task, opening, row["tools"], episodes(row["episodes"]), episodes(row["branches"]))
