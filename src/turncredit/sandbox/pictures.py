"""Runs a model's code on images, inside the sandbox, and collects the images that it makes."""

import ast
import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy  # noqa: F401 (imported here, it is warm in every worker)
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

Image.init()


def ready() -> None:
    """Proves that a process can be confined."""


def transform(code: str, images: Sequence[str], most: int) -> list[str]:
    """Images come and go as base64. Those returned are the last expression's and any shown, or else any saved."""
    given = [Image.open(io.BytesIO(base64.b64decode(each))) for each in images]
    names: dict[str, Any] = {"__name__": "__main__", "images": given, **({"image": given[0]} if given else {})}
    names |= {
        each.__name__.rpartition(".")[2]: each for each in (Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps)
    }
    made: list[Image.Image] = []
    Image.Image.show = lambda self, title=None: made.append(self.copy())  # type: ignore[method-assign]

    tree = ast.parse(code, "<code>")
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<code>", "exec"), names)
    value = eval(compile(ast.Expression(last.value), "<code>", "eval"), names) if isinstance(last, ast.Expr) else None
    made += [each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, Image.Image)]
    saved = (path for path in sorted(Path().iterdir()) if path.suffix.lower() in Image.registered_extensions())
    made = made or list(map(Image.open, saved))
    if len(made) > most:
        raise ValueError(f"it made {len(made)} images, and the limit is {most}")
    return list(map(_png, made))


def _png(picture: Image.Image) -> str:
    if not (picture.width and picture.height):
        raise ValueError("the image is empty")
    file, storable = io.BytesIO(), picture.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
    (picture if storable else picture.convert("RGB")).save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()
