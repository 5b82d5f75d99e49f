"""How each family of vision-language models spells an image in a prompt, and prepares its pixels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

from turncredit.episodes.forest import Image
from turncredit.episodes.images import opened
from turncredit.errors import TurncreditError


class Looks(ABC):
    """It needs no weights. A chat template writes one placeholder for an image, and `spell` says what replaces it."""

    tiles_axis: int  # along which several images' inputs are joined

    def __init__(self, architecture: Any, processor: Any, tokenizer: Any) -> None:
        self.placeholder: int = architecture.image_token_id
        self._architecture, self._processor, self._tokenizer = architecture, processor, tokenizer
        self._by_size = lru_cache(maxsize=1024)(self._spell)

    def spell(self, image: Image) -> Sequence[int]:
        return self._by_size(*opened(image).size)

    def count(self, image: Image) -> int:
        return self.spell(image).count(self.placeholder)

    def unspelt(self, ids: Sequence[int], images: Sequence[Image]) -> list[int]:
        """A prompt with one placeholder for each image again, for a server that spells them itself."""
        short, start = [], 0
        for spelling in map(self.spell, images):
            opens = ids.index(self.placeholder, start) - spelling.index(self.placeholder)
            short += [*ids[start:opens], self.placeholder]
            start = opens + len(spelling)
        return [*short, *ids[start:]]

    def inputs(self, images: Sequence[Image]) -> dict[str, Any]:
        """The tensors that the model's own forward pass takes."""
        import torch

        each = [self._processor(images=[opened(image)], return_tensors="pt") for image in images]
        return {name: torch.cat([one[name] for one in each], self.tiles_axis) for name in (each[0] if each else ())}

    def check_servable(self) -> None:  # noqa: B027 (optional)
        """Fails if vLLM cannot read images as they are prepared here."""

    def save(self, folder: Path) -> None:
        self._processor.save_pretrained(folder)

    def grid(self, image: Image) -> list[int]:
        """Its patches in time, height and width, for a model that encodes positions in all three."""
        raise NotImplementedError

    @abstractmethod
    def _spell(self, width: int, height: int) -> tuple[int, ...]: ...


class QwenLooks(Looks):
    """One run of placeholders, as long as the image is large."""

    tiles_axis = 0

    def grid(self, image: Image) -> list[int]:
        return [1, *self._patches(*opened(image).size)]

    def _spell(self, width: int, height: int) -> tuple[int, ...]:
        return (self.placeholder,) * (prod(self._patches(width, height)) // int(self._processor.merge_size) ** 2)

    def _patches(self, width: int, height: int) -> list[int]:
        from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

        patch, merge, pixels = self._processor.patch_size, self._processor.merge_size, self._processor.size
        resized = smart_resize(height, width, patch * merge, pixels["shortest_edge"], pixels["longest_edge"])
        return [side // patch for side in resized]


class IdeficsLooks(Looks):
    """SmolVLM: a labelled run for each tile, and one for the whole image."""

    tiles_axis = 1

    def check_servable(self) -> None:
        if self._processor.max_image_size["longest_edge"] != (side := self._architecture.vision_config.image_size):
            raise TurncreditError(
                f"vLLM takes only tiles of {side} pixels; set vision.processor.max_image_size to that"
            )

    def save(self, folder: Path) -> None:
        self._whole_processor().save_pretrained(folder)

    @property
    def _tile_tokens(self) -> int:
        unit = self._architecture.vision_config.patch_size * self._architecture.scale_factor
        side, left = divmod(self._processor.max_image_size["longest_edge"], unit)
        if left or not side:
            raise TurncreditError(f"vision.processor: this model's max_image_size must be a multiple of {unit}")
        return int(side**2)

    def _whole_processor(self) -> Any:
        from transformers import Idefics3Processor

        return Idefics3Processor(self._processor, self._tokenizer, self._tile_tokens, self._tokenizer.chat_template)

    def _spell(self, width: int, height: int) -> tuple[int, ...]:
        _, rows, columns = self._processor.get_number_of_image_patches(height, width, {})
        edge, run = "<fake_token_around_image>", "<image>" * self._tile_tokens
        lines = ("".join(f"{edge}<row_{r + 1}_col_{c + 1}>{run}" for c in range(columns)) for r in range(rows))
        text = "\n".join(lines) + "\n\n" * bool(rows) + f"{edge}<global-img>{run}{edge}"
        return tuple(self._tokenizer.encode(text, add_special_tokens=False))


def family_of(architecture: Any) -> type[Looks] | None:
    """None for a model that reads only text here. Others, such as Gemma, attend both ways inside an image."""
    if architecture.model_type == "idefics3":
        return IdeficsLooks
    return QwenLooks if architecture.model_type.startswith("qwen") and hasattr(architecture, "vision_config") else None
