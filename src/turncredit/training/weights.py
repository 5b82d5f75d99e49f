"""The trainable weights: an fp32 master copy that the optimiser moves, and the working copy that the model runs on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from turncredit.training.fingerprint import fingerprint
from turncredit.training.ranks import ALONE


@dataclass(frozen=True)
class Piece:
    """What this rank holds of one weight's training state: the tensors themselves, not copies."""

    start: int  # in the flattened weight
    master: Tensor
    moments: dict[str, Tensor]  # Adam's, by kind; empty until its first update


class Weights:
    """Converts `model` to `dtype`. An update of 1e-6 would vanish in bf16, so it is made to the master copy.

    Without `trainable` there is no master copy, and the model can only sample and score.
    """

    ranks = ALONE
    partitioned = False  # whether each rank holds only a share of the working weights

    def __init__(self, model: nn.Module, dtype: torch.dtype, trainable: bool = True) -> None:
        self._model = model
        self.working: dict[str, Tensor] = {name: each for name, each in model.named_parameters() if each.requires_grad}
        self.master = {name: weight.detach().float() for name, weight in self.working.items() if trainable}
        for weight in self.working.values():
            weight.data = weight.data.to(dtype)
        for (name, master), room in zip(self.master.items(), _gradient_room([*self.master.values()]), strict=True):
            self.working[name].register_post_accumulate_grad_hook(partial(_accumulate, master, room))

    @cached_property
    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.master.values(), fused=True)

    @cached_property
    def _copies(self) -> ExitStack:
        return ExitStack()

    def backward(self, loss: Tensor) -> None:
        """Adds to the gradient. The losses of all packs and ranks are summed."""
        loss.backward()

    def clear_gradient(self) -> None:
        self.optimiser.zero_grad()

    def step(self, learning_rate: float, weight_decay: float, max_norm: float) -> float:
        """Returns the gradient's norm. A gradient whose norm is not finite is not applied."""
        norm = torch.nn.utils.clip_grad_norm_(self.master.values(), max_norm, foreach=True).item()
        if math.isfinite(norm):
            self.optimiser.param_groups[0].update(lr=learning_rate, weight_decay=weight_decay)
            self.optimiser.step()
            self.refresh()
        self.clear_gradient()
        return norm

    @torch.no_grad()
    def refresh(self) -> None:
        for name, weight in self.working.items():
            weight.copy_(self.master[name])

    @torch.no_grad()
    def shake(self, amount: float) -> None:
        """Makes the working weights the master ones with noise added, the same on every rank."""
        self._copies.close()
        self.refresh()
        # In fp32 they may be the master weights themselves. In bf16 there is no need, and no room, for a copy.
        if amount and any(each.dtype == torch.float32 for each in self.working.values()):
            self._copies.enter_context(self.replaced_by(self.snapshot()))
        for index, weight in enumerate(self.working.values() if amount else ()):
            random = torch.Generator(weight.device).manual_seed(index)
            weight.add_(torch.empty_like(weight).normal_(0, amount, generator=random))

    def pieces(self) -> dict[str, Piece]:
        return {name: Piece(0, master, self.optimiser.state[master]) for name, master in self.master.items()}

    def whole(self, master: bool = False, keep: bool = True) -> dict[str, Tensor]:
        """Each trainable weight, whole. Every rank must ask, and one that does not `keep` them gets none."""
        return {name: each.detach() for name, each in (self.master if master else self.working).items() if keep}

    def fingerprint(self) -> str:
        return fingerprint(self._model)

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


def _gradient_room(masters: Sequence[Tensor]) -> Sequence[Tensor | None]:
    """On a CPU, one block for good. Gradients made among a pass's short-lived tensors would fragment the heap."""
    if not (masters and masters[0].is_cpu):
        return [None] * len(masters)
    sizes = [each.numel() for each in masters]
    parts = torch.split(masters[0].new_empty(sum(sizes)), sizes)
    return [part.view(master.shape) for part, master in zip(parts, masters, strict=True)]


def _accumulate(master: Tensor, room: Tensor | None, weight: Tensor) -> None:
    """Gradients add up in fp32, so the result does not depend on how a batch is split."""
    gradient, weight.grad = weight.grad, None
    if gradient is None:
        return
    if master.grad is None:
        master.grad = gradient.float() if room is None else room.copy_(gradient)
    else:
        master.grad.add_(gradient)
