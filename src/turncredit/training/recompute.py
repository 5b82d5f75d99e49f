"""Bounds the memory of a training pass by recomputing some layers' activations during the backward pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer


@contextmanager
def recomputing(model: nn.Module, kept_share: float) -> Iterator[None]:
    """Within this, only the last `kept_share` of the layers keep their activations.

    transformers' own switch is all or nothing, and works only in training mode, which turns dropout on.
    """
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    recomputed = layers[: len(layers) - int(len(layers) * min(kept_share, 1))]
    for layer in recomputed:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    try:
        yield
    finally:
        for layer in recomputed:
            del layer.forward
