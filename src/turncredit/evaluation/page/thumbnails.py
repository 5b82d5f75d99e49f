"""Each image, made small and embedded once: as a CSS class, which every place that shows it names."""

import io
from dataclasses import dataclass

from turncredit.episodes.forest import Image
from turncredit.episodes.images import data_uri, opened

SIDE = 384


@dataclass(frozen=True)
class Thumbnail:
    name: str
    caption: str
    rule: str


def thumbnail(image: Image) -> Thumbnail:
    name, file = f"i{image.digest[:16]}", io.BytesIO()
    try:
        picture = opened(image)
        caption = f"{picture.width} by {picture.height}"
        picture.thumbnail((SIDE, SIDE))
        picture.convert("RGB").save(file, "JPEG", quality=70)
    except Exception:  # Pillow's decoders raise many kinds
        return Thumbnail(name, "an image that cannot be read", "")
    size = f"--w:{picture.width};--h:{picture.height}"
    return Thumbnail(name, caption, f".{name}{{{size};background-image:url({data_uri(Image(file.getvalue()))})}}")
