"""Sampling for an architecture that cannot share prefixes, on the model's own cache."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor
from transformers import GenerationConfig

from turncredit.sampling.draft import Draft, extend
from turncredit.training.decoder import Decoder


class UnsharedEngine:
    """Drafts with one prompt run as one batch, which needs no padding. `generate` only carries the cache."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder

    def complete(self, drafts: Sequence[Draft]) -> None:
        model = self._decoder.model
        saved, model.generation_config = model.generation_config, GenerationConfig()
        try:
            for _, batch in groupby(drafts, key=lambda draft: draft.request.shown):
                self._generate(list(batch))
        finally:
            model.generation_config = saved

    def _generate(self, drafts: list[Draft]) -> None:
        tensor = self._decoder.tensor

        def choose(_: Tensor, logits: Tensor) -> Tensor:
            rows = [row for row, draft in enumerate(drafts) if not draft.stop]
            extend([[drafts[row]] for row in rows], logits[rows], self._decoder.head)
            return torch.zeros_like(logits).scatter_(1, tensor([[draft.last] for draft in drafts]), 1.0)

        def finished(*_: object, **__: object) -> Tensor:
            return tensor([all(draft.stop for draft in drafts)] * len(drafts))

        prompts = tensor([draft.request.prompt for draft in drafts])
        vision, images = self._decoder.vision, drafts[0].request.images
        self._decoder.model.generate(
            input_ids=prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=max(draft.room for draft in drafts),
            logits_processor=[choose],
            stopping_criteria=[finished],
            **(vision.own_inputs(prompts, images) if vision else {}),
        )
