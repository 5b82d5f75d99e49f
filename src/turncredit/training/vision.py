"""Images inside a model: where they stand in a path, and their features, which are computed once for each."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from turncredit.episodes.forest import Image, Ints
from turncredit.errors import TurncreditError
from turncredit.training.looks import Looks

KEPT_BYTES = 2 * 2**30  # of features, on the host


@dataclass(frozen=True)
class View:
    """A path as the model reads it."""

    keys: Ints  # [L] its ids, except that placeholders of different images differ
    positions: Ints  # [L], or [3, L] for multimodal rotary embeddings
    images: tuple[tuple[Image, Ints], ...]  # each with the places of its placeholders

    def positions_at(self, depths: Ints) -> Ints:
        """Text that follows the path counts on from its last token."""
        inside = np.minimum(depths, len(self.keys) - 1)
        return self.positions[..., inside] + (depths - inside)


def tower_of(model: Any) -> dict[str, nn.Module]:
    """The parts that turn pixels into embeddings, by their names in the model."""
    parts = [part for part in model.base_model.children() if part is not model.get_decoder()]
    return {name: module for name, module in model.named_modules() if module in parts}


class Vision:
    def __init__(self, model: Any, looks: Looks, partitioned: bool = False) -> None:
        """With `partitioned` weights every rank must run the tower together, so a pass cannot use kept features."""
        self._model, self.looks = model, looks
        self._trained = any(each.requires_grad for part in tower_of(model).values() for each in part.parameters())
        self._afresh = self._trained or partitioned
        self._kept: OrderedDict[str, Tensor] = OrderedDict()
        self._kept_bytes = 0

    def view(self, ids: Ints, images: Sequence[Image]) -> View:
        is_image = ids == self.looks.placeholder
        places, counts = np.flatnonzero(is_image), list(map(self.looks.count, images))
        if len(places) != sum(counts):
            raise TurncreditError(f"a path has {len(places)} image placeholders, and its images need {counts}")
        keys, located = ids.copy(), tuple(zip(images, np.split(places, np.cumsum(counts)), strict=False))
        for image, own in located:
            keys[own] = -1 - int(image.digest[:15], 16)
        if not hasattr(self._model.base_model, "get_rope_index"):
            return View(keys, np.arange(len(ids)), located)
        grids = torch.tensor(list(map(self.looks.grid, images))) if images else None
        positions, _ = self._model.base_model.get_rope_index(
            torch.from_numpy(ids)[None], mm_token_type_ids=torch.from_numpy(is_image).int()[None], image_grid_thw=grids
        )
        return View(keys, positions[:, 0].numpy(), located)

    def features(self, images: Sequence[Image]) -> Tensor:
        """For a pack, end to end: [levels, placeholders, hidden size]. Qwen3-VL adds levels after 0 to its layers."""
        distinct = list(dict.fromkeys(images))
        with torch.set_grad_enabled(self._trained and torch.is_grad_enabled()):
            found = dict(
                zip(distinct, self._encode(distinct) if self._afresh else map(self.kept, distinct), strict=True)
            )
        return torch.cat([found[image] for image in images], 1)

    @torch.no_grad()
    def kept(self, image: Image) -> Tensor:
        """A frozen tower's features serve the sampler, the probes and the trainer alike."""
        if image.digest not in self._kept:
            self._kept[image.digest] = features = self._encode([image])[0].cpu()
            self._kept_bytes += features.nbytes
            while self._kept_bytes > KEPT_BYTES and len(self._kept) > 1:
                self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
        self._kept.move_to_end(image.digest)
        return self._kept[image.digest]

    def weights_changed(self) -> None:
        if self._trained:
            self._kept, self._kept_bytes = OrderedDict(), 0

    def embed(self, ids: Tensor, features: Tensor) -> dict[str, Any]:
        """The language model's inputs for [1, N] ids, with `features` in the placeholders' places."""
        embedded, places = self._model.get_input_embeddings()(ids), ids == self.looks.placeholder
        first, *deeper = features.to(embedded)
        inputs = {"inputs_embeds": embedded.masked_scatter(places[..., None], first)}
        return inputs | ({"visual_pos_masks": places, "deepstack_visual_embeds": deeper} if deeper else {})

    def own_inputs(self, ids: Tensor, images: Sequence[Image]) -> dict[str, Tensor]:
        """For the model's own forward pass over [B, N] ids, where each row has these images."""
        inputs = {name: each.to(ids.device) for name, each in self.looks.inputs(images).items()}
        inputs = {name: torch.cat([each] * len(ids)) for name, each in inputs.items()}
        return inputs | (
            {"mm_token_type_ids": (ids == self.looks.placeholder).int()} if "image_grid_thw" in inputs else {}
        )

    def _encode(self, images: Sequence[Image]) -> Sequence[Tensor]:
        device = self._model.get_input_embeddings().weight.device
        inputs = {name: each.to(device) for name, each in self.looks.inputs(images).items()}
        output = self._model.base_model.get_image_features(**inputs, return_dict=True)
        levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        joined = (level if isinstance(level, Tensor) else torch.cat(list(level)) for level in levels)
        return torch.split(torch.stack([each.flatten(0, -2) for each in joined]), [*map(self.looks.count, images)], 1)
