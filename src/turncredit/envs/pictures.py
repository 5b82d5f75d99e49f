"""Finds the images that a row of data holds or names."""

import base64
import binascii
import json
import re
from collections.abc import Iterator
from os.path import expanduser, isfile
from pathlib import Path
from typing import Any

from turncredit.credentials import quoted
from turncredit.episodes.forest import Image
from turncredit.episodes.images import MAX_BYTES, SUFFIXES, ImageError, plain

COLUMNS = ("image", "images")
PARTS = ("image", "image_url", "input_image")
MARK = "<image>"
SLOT = {"type": "image"}  # in a message's content, the place of the row's next image


def take_images(row: dict[str, Any], folder: Path, where: str) -> tuple[Image, ...]:
    """Moves them out of the row, from its image columns and its messages. A path is relative to `folder`.

    A message keeps a slot for each. One that had only a slot takes the columns' next image.
    """
    loose = [each for name in COLUMNS for each in _listed(row.pop(name, None))]
    placed = []
    for part in _image_parts(row, bool(loose)):
        source = next(filter(None, map(part.get, ("image_url", "image", "url", "path"))), None)
        if not (source or loose):
            raise ImageError(f"{where} has a message with a place for an image, and no image to put there")
        placed.append(source or loose.pop(0))
        part.clear()
        part.update(SLOT)
    # Those that no message places go before the rest, in the first user message.
    return tuple(read_image(each, folder, f"{where}: image {n}") for n, each in enumerate(loose + placed, 1))


def read_image(source: Any, folder: Path, name: str) -> Image:
    """`source` is a path, a data URI, base64, or one of those under `bytes`, `url` or `path`."""
    if isinstance(source, dict):
        source = source.get("bytes") or source.get("url") or source.get("path")
    if not isinstance(source, str):
        raise ImageError(f"{name} must be a path, a data URI or base64, and is {quoted(repr(source)[:80])}")
    source = source.strip()
    if "://" in source[:12]:
        raise ImageError(f"{name} is at a URL, and those are never fetched; save it beside the data, and give its path")
    if source.lower().endswith(SUFFIXES):
        if not isfile(path := folder / expanduser(source.replace("\\", "/"))):
            raise ImageError(
                f"{name} is missing: there is no file {path!s:.500}. On S3 or the hub, name the whole folder"
            )
        with path.open("rb") as file:
            return plain(Image(file.read(MAX_BYTES + 1)), f"{name} ({source})")
    try:
        data = base64.b64decode("".join(source.rpartition(";base64,")[2].split()), validate=True)
    except (binascii.Error, ValueError):
        raise ImageError(
            f"{name} is neither base64 nor the path of an image file: {quoted(repr(source)[:80])}"
        ) from None
    return plain(Image(data), name)


def _listed(value: Any) -> list[Any]:
    value = _unpacked(value)
    return [each for each in (value if isinstance(value, list) else [value]) if each not in (None, "")]


def _unpacked(value: Any) -> Any:
    """A flat file holds a list as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith("[") else value
    except (ValueError, RecursionError):
        return value


def _image_parts(row: dict[str, Any], marked: bool) -> Iterator[dict[str, Any]]:
    """Those of the row's messages. A column that has none is left exactly as it was, since a key may be its hash.

    If `marked`, `<image>` in a text is such a part, as in LLaVA's and verl's data.
    """
    for name in (name for name in ("messages", "prompt", "question", "problem") if name in row):
        messages = _unpacked(row[name])
        if marked and isinstance(messages, str) and MARK in messages:
            messages = [{"role": "user", "content": messages}]
        for message in messages if isinstance(messages, list) else ():
            content = message.get("content") if isinstance(message, dict) else None
            if marked and isinstance(content, str) and MARK in content:
                pieces = filter(None, re.split(f"({MARK})", content))
                content = message["content"] = [
                    dict(SLOT) if p == MARK else {"type": "text", "text": p} for p in pieces
                ]
            for part in content if isinstance(content, list) else ():
                if isinstance(part, dict) and part.get("type") in PARTS:
                    row[name] = messages
                    yield part
