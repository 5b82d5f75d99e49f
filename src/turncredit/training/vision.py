"""Images in a packed forest, for the Qwen-VL family."""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import PIL.Image
import torch

from turncredit.episodes.forest import Image, Ints
from turncredit.errors import TurncreditError


class Vision:
    def __init__(self, model: Any, image_processor: Any) -> None:
        self._model = model
        self.processor = image_processor
        self._placeholder: int = model.config.image_token_id
        self._features = lru_cache(maxsize=256)(self._process)

    def locate(self, ids: Ints, images: Sequence[Image]) -> tuple[Ints, Ints, list[int]]:
        """A path's sharing keys, its positions, and where each image starts."""
        is_image = ids == self._placeholder
        runs = np.flatnonzero(np.diff(is_image, prepend=False, append=False)).reshape(-1, 2).tolist()
        found, wanted = [end - start for start, end in runs], [self.placeholders(image) for image in images]
        if found != wanted:
            raise TurncreditError(f"a path has runs of {found} image placeholders, and its images need {wanted}")
        keys = ids.copy()
        for (start, end), image in zip(runs, images, strict=True):
            keys[start:end] = -1 - int(image.digest[:15], 16)
        positions, _ = self._model.base_model.get_rope_index(
            torch.from_numpy(ids)[None],
            mm_token_type_ids=torch.from_numpy(is_image).int()[None],
            image_grid_thw=self.inputs(images).get("image_grid_thw"),
        )
        return keys, positions[:, 0].numpy(), [start for start, _ in runs]

    def placeholders(self, image: Image) -> int:
        return int(self._features(image)["image_grid_thw"].prod() // self.processor.merge_size**2)

    def inputs(self, images: Sequence[Image]) -> dict[str, torch.Tensor]:
        features = [self._features(image) for image in images]
        return {name: torch.cat([each[name] for each in features]) for name in (features[0] if features else ())}

    def _process(self, image: Image) -> dict[str, torch.Tensor]:
        return dict(self.processor(images=[PIL.Image.open(io.BytesIO(image.data))], return_tensors="pt"))
