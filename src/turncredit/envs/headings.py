"""Column names as spreadsheets write them."""

from collections.abc import Collection
from typing import Any


def respelt(row: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """`Problem Topic` becomes `problem_topic`, if that is known and the row does not have it already."""
    wanted = {_plain(name): name for name in known if name not in row}
    return {name if name in known else wanted.pop(_plain(name), name): value for name, value in row.items()}


def _plain(name: str) -> str:
    return name.lower().replace(" ", "_")
