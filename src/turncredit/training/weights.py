"""The trainable weights: an fp32 master copy that the optimiser moves, and the working copy that the model runs on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn


class Weights:
    """Converts `model` to `dtype`. An update of 1e-6 would vanish in bf16, so it is made to the master copy."""

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        self.working = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.master = {name: weight.detach().float() for name, weight in self.working.items()}
        for name, weight in self.working.items():
            weight.data = weight.data.to(dtype)
            weight.register_post_accumulate_grad_hook(partial(_accumulate, self.master[name]))

    @torch.no_grad()
    def refresh(self) -> None:
        for name, weight in self.working.items():
            weight.copy_(self.master[name])

    def snapshot(self) -> dict[str, Tensor]:
        """With LoRA this is only the adapter, so a frozen reference needs no second model."""
        return {name: weight.detach().clone() for name, weight in self.working.items()}

    @contextmanager
    def replaced_by(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        current = {name: weight.data for name, weight in self.working.items()}
        self._point_at(tensors)
        try:
            yield
        finally:
            self._point_at(current)

    def _point_at(self, tensors: Mapping[str, Tensor]) -> None:
        for name, weight in self.working.items():
            weight.data = tensors[name]


def _accumulate(master: Tensor, weight: Tensor) -> None:
    """Gradients add up in fp32, so the result does not depend on how a batch is split."""
    gradient, weight.grad = weight.grad, None
    if gradient is not None:
        master.grad = gradient.float() if master.grad is None else master.grad.add_(gradient)
