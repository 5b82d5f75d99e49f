"""Images as people save them, made into the one kind that every model, server and tool reads alike."""

import base64
import io
import warnings
from functools import lru_cache
from math import prod

import numpy as np
import PIL.Image
import PIL.ImageOps

from turncredit.episodes.forest import Image
from turncredit.errors import TurncreditError, one_line

MAX_PIXELS = 80_000_000  # an 8K frame has 33 million
MAX_BYTES = 128 * 2**20
MAX_ASPECT = 50  # Qwen-VL's processor refuses a sliver, and a model's crop can be one
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
_ORIENTATION = 0x0112


class ImageError(TurncreditError, ValueError):
    """A ValueError too, so that pydantic reports it with the row that it is in."""


def plain(image: Image, name: str) -> Image:
    """The same picture as an upright, opaque PNG or JPEG in 8-bit RGB. One that already is keeps its bytes."""
    if not (isinstance(image, Image) and isinstance(image.data, bytes)):
        raise ImageError(f"{name} must be an Image that holds a file's bytes, and is {image!r:.80}")
    try:
        return _plain(image)
    except ImageError as error:
        raise ImageError(f"{name} {error}") from None
    except PIL.UnidentifiedImageError:
        raise ImageError(f"{name} is corrupt, or in none of the formats {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise ImageError(f"{name} is corrupt: {one_line(error):.200}") from None


def opened(image: Image) -> PIL.Image.Image:
    """Only its header is read, until the pixels are asked for."""
    return PIL.Image.open(io.BytesIO(image.data), formats=FORMATS)


def encoded(picture: PIL.Image.Image) -> Image:
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return Image(file.getvalue())


def data_uri(image: Image) -> str:
    kind = "png" if image.data.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(image.data).decode()}"


@lru_cache(maxsize=32)  # the episodes of a group meet the same images together
def _plain(image: Image) -> Image:
    if len(image.data) > MAX_BYTES:
        raise ImageError(f"is over the limit of {MAX_BYTES:,} bytes")
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = opened(image)
    except PIL.Image.DecompressionBombError:
        picture = None
    if not picture or prod(_padded(picture.size)) > MAX_PIXELS:
        raise ImageError(f"is over the limit of {MAX_PIXELS:,} pixels, with any padding")
    picture.load()
    usual = picture.format in ("PNG", "JPEG", "MPO") and picture.mode == "RGB" and not picture.has_transparency_data
    if usual and picture.getexif().get(_ORIENTATION, 1) == 1 and _padded(picture.size) == picture.size:
        return image
    upright = _eight_bits(PIL.ImageOps.exif_transpose(picture)).convert("RGBA")
    page = PIL.Image.new("RGB", _padded(upright.size), "white")
    page.paste(upright, mask=upright)
    return encoded(page)


def _padded(size: tuple[int, int]) -> tuple[int, int]:
    least = max(4, -(-max(size) // MAX_ASPECT))
    return max(size[0], least), max(size[1], least)


def _eight_bits(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Pillow's own conversion cuts off at 255, which turns a 16-bit image white."""
    if picture.mode[0] not in "IF":
        return picture
    values = np.nan_to_num(np.asarray(picture, np.float32))
    white = 65535 if picture.mode.startswith("I;16") else next((n for n in (1, 255) if values.max() <= n), 65535)
    return PIL.Image.fromarray((values * (255 / max(white, values.max()))).round().clip(0).astype(np.uint8))
