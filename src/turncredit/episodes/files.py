"""The forest's file format: gzipped JSON Lines, a header and then one group a line."""

import base64
import gzip
import json
import zlib
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from turncredit.episodes.forest import Call, Episode, Forest, Group, Image, Message, Span, Task, Turn
from turncredit.errors import TurncreditError, one_line

FORMAT = 2  # in 1, an episode had no metrics
EPISODES = "episodes.jsonl.gz"  # its name in a stage's artifact
Row = dict[str, Any]
Item = TypeVar("Item", bound=Hashable)


def check_format(what: object, found: object, known: int) -> None:
    if found not in range(1, known + 1):
        raise TurncreditError(f"{what} has format {found}, and this release reads up to {known}; upgrade turncredit")


def write_forest(forest: Forest, path: Path) -> None:
    header = {"kind": "forest", "format": FORMAT, "groups": len(forest.groups), "fingerprint": forest.fingerprint}
    with gzip.open(path, "wt", encoding="utf-8", compresslevel=3) as file:
        file.write(json.dumps(header) + "\n")
        file.writelines(json.dumps(_encode(group), separators=(",", ":")) + "\n" for group in forest.groups)


def read_forest(path: Path) -> Forest:
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            header = json.loads(file.readline())
            check_format(path, header["format"], FORMAT)
            groups = [_decode(json.loads(line)) for line in file]
        if len(groups) != header["groups"]:
            raise ValueError(f"it holds {len(groups)} of {header['groups']} groups")
        return Forest(groups, header["fingerprint"])
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
        raise TurncreditError(f"{path} is not a whole forest file: {one_line(error)}") from error


def _number(table: dict[Item, int], items: Iterable[Item]) -> list[int]:
    return [table.setdefault(item, len(table)) for item in items]


def _encode(group: Group) -> Row:
    """Turns, contexts and images are each stored once, in a table, and referred to by position."""
    turns: dict[Turn, int] = {}
    contexts: dict[tuple[int, ...], int] = {}
    images: dict[Image, int] = {}

    def message(message: Message) -> Row:
        return vars(message) | {"images": _number(images, message.images)}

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
        "task": group.task.stored,
        "opening": [message(each) for each in group.opening],
        "tools": group.tools,
        "episodes": [episode(each) for each in group.episodes],
        "branches": [episode(each) for each in group.branches],
        "turns": [turn(each) for each in turns],
        "contexts": list(contexts),
        "images": [base64.b64encode(image.data).decode() for image in images],
    }


def _decode(row: Row) -> Group:
    images = [Image(base64.b64decode(data)) for data in row["images"]]
    turns: list[Turn] = []

    def pictures(stored: Row) -> Row:
        return stored | {"images": tuple(images[index] for index in stored["images"])}

    def episodes(rows: list[Row]) -> list[Episode]:
        return [replace(Episode(**stored), turns=[turns[index] for index in stored["turns"]]) for stored in rows]

    for stored in row["turns"]:
        linked = {
            "parent": None if stored["parent"] is None else turns[stored["parent"]],
            "context": row["contexts"][stored["context"]],
            "spans": [Span(**span) for span in stored["spans"]],
            "calls": [Call(**call) for call in stored["calls"]],
            "observations": [Message(**pictures(message)) for message in stored["observations"]],
        }
        turns.append(Turn(**pictures(stored) | linked))
    opening = [Message(**pictures(message)) for message in row["opening"]]
    return Group(Task(**row["task"]), opening, row["tools"], episodes(row["episodes"]), episodes(row["branches"]))
