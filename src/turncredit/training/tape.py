"""Keeps the result of each matrix product and attention in a model's layers, so that a CPU computes it only once.

A training pass recomputes every layer for its backward pass, and reads these results instead of repeating them. That
takes about half the memory of keeping all activations. An in-process sampler writes them too, for the tokens that it
computes, and a pass over those tokens is then left with only the cheap operations between them.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from turncredit.episodes.forest import Ints
from turncredit.training.packing import Pack

Through = Callable[[Hashable, Callable[[], Tensor]], Tensor]


def untaped(_: Hashable, compute: Callable[[], Tensor]) -> Tensor:
    return compute()


class Tape:
    """A site is a linear module, or a layer's number for its attention. Each has a row for each token."""

    def __init__(self, widths: dict[Hashable, int], tokens: int, like: Tensor) -> None:
        """`widths` has the dearest sites first. Memory is taken only as rows are written."""
        self._widths, self._tokens = widths, tokens
        self._values = like.new_empty(tokens * sum(widths.values()))
        self._whole = self._lay_out(tokens)
        self._sites: dict[Hashable, Tensor] = {}  # those in use now, each [tokens, width]
        self._written: set[Hashable] = set()
        self._rows = torch.arange(0)
        # Finds a pack's tokens among the sampler's rows. It is None unless they are of the present weights.
        self.find: Callable[[Pack], Ints | None] | None = None
        for site in widths:
            if isinstance(site, nn.Linear):
                site.forward = partial(self._linear, site, site.forward)  # type: ignore[method-assign]

    def sampled(self, packs: Sequence[Pack]) -> Sequence[Ints | None]:
        """Each pack's rows, if the sampler wrote them all. A pass that writes its own would overwrite the others'."""
        find, self.find = self.find, None
        found = [find(pack) if find else None for pack in packs]
        return found if all(rows is not None and rows.max() < self._tokens for rows in found) else [None] * len(packs)

    @contextmanager
    def sampling(self, rows: Ints) -> Iterator[None]:
        """Around one of the sampler's forward passes."""
        if rows.max() >= self._tokens:
            self.find = None
        with self._using(self._whole if self.find else {}, rows, written=False):
            yield

    @contextmanager
    def training(self, tokens: int, sampled: Ints | None) -> Iterator[None]:
        """Around a pack's forward and backward passes. One that is too large keeps as many sites as fit."""
        sites = self._whole if tokens <= self._tokens else self._lay_out(tokens)
        with self._using(sites, np.arange(tokens) if sampled is None else sampled, written=sampled is not None):
            yield

    def through(self, site: Hashable, compute: Callable[[], Tensor]) -> Tensor:
        """The site's result, [tokens, width]."""
        if site in self._written:
            return self._sites[site].index_select(0, self._rows)
        result = compute()
        if site in self._sites:
            self._sites[site].index_copy_(0, self._rows, result.reshape(len(self._rows), -1))
            self._written.add(site)
        return result

    @contextmanager
    def _using(self, sites: dict[Hashable, Tensor], rows: Ints, written: bool) -> Iterator[None]:
        self._sites, self._rows, self._written = sites, torch.from_numpy(rows), set(sites if written else ())
        try:
            yield
        finally:
            self._sites, self._written = {}, set()

    def _lay_out(self, tokens: int) -> dict[Hashable, Tensor]:
        sites, start = {}, 0
        for site, width in self._widths.items():
            if start + tokens * width <= len(self._values):
                sites[site] = self._values[start : start + tokens * width].view(tokens, width)
                start += tokens * width
        return sites

    def _linear(self, module: nn.Linear, forward: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
        if module not in self._sites:
            return forward(input)
        product = partial(self.through, module, lambda: forward(input[0]))
        if not torch.is_grad_enabled():
            return product()[None]
        output: Tensor = _Linear.apply(input.squeeze(0), module.weight, module.bias, product)  # type: ignore[no-untyped-call]
        return output[None]


class _Linear(torch.autograd.Function):
    """The gradient of a product that may have been computed before."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, product: Callable[[], Tensor]) -> Tensor:
        ctx.save_for_backward(input, weight)
        return product()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        to_input, to_weight, to_bias, _ = ctx.needs_input_grad
        return (
            upstream @ weight if to_input else None,
            upstream.T @ input if to_weight else None,
            upstream.sum(0) if to_bias else None,
            None,
        )
