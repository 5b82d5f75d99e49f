"""Bounds the memory of a training pass by recomputing some layers' activations during the backward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer


@contextmanager
def recomputing(model: nn.Module, kept_share: float, graphless: bool = False) -> Iterator[None]:
    """Within this, only the last `kept_share` of the layers keep their activations.

    transformers' own switch is all or nothing, and works only in training mode, which turns dropout on.
    If `graphless`, a layer builds no graph until it is recomputed. On a CPU, the nodes of a graph pin the heap between
    the tensors that are freed, which then takes as much memory as if they were kept.
    """
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    recomputed = layers[: len(layers) - int(len(layers) * min(kept_share, 1))]
    for layer in recomputed:
        layer.forward = partial(_recomputed, layer.forward, graphless)
    try:
        yield
    finally:
        for layer in recomputed:
            del layer.forward


def _recomputed(forward: Callable[..., Any], graphless: bool, /, *arguments: Any, **named: Any) -> Any:
    # With no graph, a gradient could reach nothing but the first argument, and the weights only if that takes one.
    if graphless and arguments and arguments[0].requires_grad and _constant((*arguments[1:], *named.values())):
        return checkpoint(partial(forward, **named), *arguments, use_reentrant=True)
    return checkpoint(forward, *arguments, use_reentrant=False, **named)


def _constant(value: object) -> bool:
    """A dictionary is not, since layers may hand their keys on in one."""
    if isinstance(value, tuple):
        return all(map(_constant, value))
    if isinstance(value, Tensor):
        return not value.requires_grad
    return value is None or isinstance(value, int | float | str) or callable(value)
