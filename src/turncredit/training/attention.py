"""Attention over a token forest, plugged into transformers through its `AttentionInterface`.

A forward pass is given an `Attend` as its `forest` argument, and every attention layer hands its work to that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from turncredit.episodes.forest import Ints
from turncredit.training.packing import Pack

NAME = "turncredit_forest"
SEGMENT_TOKENS = 192

# (layer, window, queries [1, H, N, D], keys [1, Hkv, N, D], values, scale) -> [1, N, H, D]
Attend = Callable[[int, int | None, Tensor, Tensor, Tensor, float | None], Tensor]


class UnsupportedAttentionError(Exception):
    """The architecture needs something that forest attention does not do."""


@dataclass(frozen=True)
class Segment:
    """Consecutive queries, and only the keys that some of them attend to."""

    queries: slice
    keys: Tensor  # [K]
    bias: Tensor  # [Q, K], 0 or -inf

    @classmethod
    def of(
        cls, queries: slice, keys: Ints, visible: NDArray[np.bool_], distance: Ints, window: int | None, like: Tensor
    ) -> "Segment":
        if window is not None:
            visible = visible & (distance < window)
            used = visible.any(0)
            keys, visible = keys[used], visible[:, used]
        bias = torch.from_numpy(np.where(visible, np.float32(0), np.float32("-inf")))
        return cls(queries, torch.from_numpy(keys).to(like.device), bias.to(like).contiguous())


def attend_segments(query: Tensor, key: Tensor, value: Tensor, segments: Sequence[Segment], scale: float | None) -> Tensor:
    """Inference only. The heads that share a key head are laid end to end as one longer run of queries."""
    _, heads, count, _ = query.shape
    output = query.new_empty(1, count, heads, value.shape[-1])
    for segment in segments:
        part = scaled_dot_product_attention(
            query[:, :, segment.queries],
            key.index_select(2, segment.keys),
            value.index_select(2, segment.keys),
            segment.bias,
            scale=scale,
            enable_gqa=True,
        )
        output[:, segment.queries] = part.transpose(1, 2)
    return output


class _SegmentAttention(torch.autograd.Function):
    """Calls the CPU's flash kernels directly, so that each segment's gathered keys are not kept for the backward."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, segments: list[Segment], scale: float) -> Tensor:
        _, heads, count, width = query.shape
        output = query.new_empty(1, count, heads, width)
        totals = []
        for segment in segments:
            part, total = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                query[:, :, segment.queries],
                key.index_select(2, segment.keys),
                value.index_select(2, segment.keys),
                attn_mask=segment.bias,
                scale=scale,
            )
            output[:, segment.queries] = part.transpose(1, 2)
            totals.append(total)
        ctx.save_for_backward(query, key, value, output, *totals)
        ctx.segments, ctx.scale = segments, scale
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, *totals = ctx.saved_tensors
        to_query = torch.empty_like(query)
        to_key, to_value = (torch.zeros(each.shape, dtype=torch.float32) for each in (key, value))
        for segment, total in zip(ctx.segments, totals, strict=True):
            parts = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                upstream[:, segment.queries].transpose(1, 2),
                query[:, :, segment.queries],
                key.index_select(2, segment.keys),
                value.index_select(2, segment.keys),
                output[:, segment.queries].transpose(1, 2),
                total,
                0.0,
                False,
                attn_mask=segment.bias,
                scale=ctx.scale,
            )
            to_query[:, :, segment.queries] = parts[0]
            to_key.index_add_(2, segment.keys, parts[1].float())
            to_value.index_add_(2, segment.keys, parts[2].float())
        return to_query, to_key.to(key.dtype), to_value.to(value.dtype), None, None


def segment_wise(pack: Pack, like: Tensor) -> Attend:
    """For a CPU. In depth-first order, a run of tokens sees only itself and the ancestors of its first token."""

    @cache
    def segments(window: int | None) -> list[Segment]:
        found = []
        for start in range(0, len(pack.ids), SEGMENT_TOKENS):
            stop = min(start + SEGMENT_TOKENS, len(pack.ids))
            queries = np.arange(start, stop)[:, None]
            keys = np.flatnonzero(pack.ends[:stop] > start)
            visible = (keys <= queries) & (queries < pack.ends[keys])
            distance = pack.depths[queries] - pack.depths[keys]
            found.append(Segment.of(slice(start, stop), keys, visible, distance, window, like))
        return found

    def attend(_: int, window: int | None, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        output: Tensor = _SegmentAttention.apply(query, key, value, segments(window), scale)
        return output

    return attend


def block_sparse(pack: Pack, like: Tensor) -> Attend:
    """For a GPU. FlexAttention skips every block in which no token is an ancestor of another."""
    count = len(pack.ids)
    ends, depths = (torch.from_numpy(each).to(like.device) for each in (pack.ends, pack.depths))
    build, kernel = _compiled() if like.is_cuda else (create_block_mask, flex_attention)

    @cache
    def mask(window: int | None) -> BlockMask:
        oldest = depths - (window or count)  # a tensor, so that one compiled kernel serves every window

        def visible(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (query < ends[key]) & (depths[key] > oldest[query])

        return build(visible, None, None, count, count, device=like.device)

    def attend(_: int, window: int | None, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        output: Tensor = kernel(query, key, value, block_mask=mask(window), scale=scale, enable_gqa=True)
        return output.transpose(1, 2)

    return attend


@cache
def _compiled() -> tuple[Callable[..., BlockMask], Callable[..., Any]]:
    return torch.compile(create_block_mask), torch.compile(flex_attention)


def _forest_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    extras = [name for name in ("softcap", "s_aux", "position_bias") if kwargs.get(name) is not None]
    if extras or attention_mask is not None or "forest" not in kwargs or key.shape[-1] != value.shape[-1]:
        raise UnsupportedAttentionError(f"its attention uses {', '.join(extras) or 'a layout of its own'}")
    config = module.config
    kinds = getattr(config, "layer_types", None)
    slides = not kinds or kinds[module.layer_idx] == "sliding_attention"
    window = (getattr(config, "sliding_window", None) or None) if slides else None
    return kwargs["forest"](module.layer_idx, window, query, key, value, kwargs.get("scaling")), None


AttentionInterface.register(NAME, _forest_attention)
