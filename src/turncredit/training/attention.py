"""Attention over a token forest, plugged into transformers through its `AttentionInterface`.

A forward pass is given an `Attend` as its `forest` argument, and every attention layer hands its work to that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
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
from turncredit.training.tape import Through, untaped

NAME = "turncredit_forest"
SEGMENT_TOKENS = 96

# (layer, window, queries [N, H, D], keys [N, Hkv, D], values [N, Hkv, D], scale) -> [N, H, D]
Attend = Callable[[int, int | None, Tensor, Tensor, Tensor, float], Tensor]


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

    def repeated(self, times: int) -> Tensor:
        return self.bias[:, None].expand(-1, times, -1).flatten(0, 1).contiguous()  # as CUDA's kernels want it


def attend_segments(query: Tensor, key: Tensor, value: Tensor, segments: Sequence[Segment], scale: float) -> Tensor:
    """The heads that share keys go in as more queries of one head, so that those keys are read once."""
    grouped = query.unflatten(1, (key.shape[1], -1)).transpose(0, 1).contiguous()  # [Hkv, N, H / Hkv, D]
    parts = []
    for segment in segments:
        q = grouped[None, :, segment.queries].flatten(2, 3)
        k, v = _by_head(key.index_select(0, segment.keys)), _by_head(value.index_select(0, segment.keys))
        parts.append(scaled_dot_product_attention(q, k, v, segment.repeated(grouped.shape[2]), scale=scale)[0])
    return torch.cat(parts, 1).view(grouped.shape).transpose(0, 1).contiguous().view(query.shape)


def _by_head(states: Tensor) -> Tensor:
    return states.transpose(0, 1)[None]


class _SegmentAttention(torch.autograd.Function):
    """Autograd would keep each segment's copy of its keys, which for a long prompt outweighs everything else."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, segments: list[Segment], scale: float, through: Any
    ) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.segments, ctx.scale = segments, scale
        output: Tensor = through(lambda: attend_segments(query, key, value, segments, scale))
        return output.view(query.shape)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = ctx.saved_tensors
        _, groups, width = key.shape

        def fold(states: Tensor) -> Tensor:
            """[n, heads, D] -> [Hkv, heads / Hkv * n, D]: the heads that share keys are laid end to end."""
            return states.transpose(0, 1).reshape(groups, -1, width).contiguous()

        to_query = torch.empty_like(query)
        to_key, to_value = (each.new_zeros(each.shape, dtype=torch.float32) for each in (key, value))
        for segment in ctx.segments:
            q, to_output = fold(query[segment.queries]), fold(upstream[segment.queries])
            k, v = fold(key.index_select(0, segment.keys)), fold(value.index_select(0, segment.keys))
            # The softmax and its derivative are taken in fp32; the other products may be in bf16.
            scores = (q.float() * ctx.scale) @ k.float().mT
            scores.view(-1, *segment.bias.shape).add_(segment.bias)
            attention, to_scores = torch.softmax(scores, -1, out=scores), (to_output @ v.mT).float()
            torch._softmax_backward_data(to_scores, attention, -1, torch.float32, grad_input=to_scores)
            to_scores = to_scores.to(q.dtype)
            to_query[segment.queries] = (to_scores @ k).view(query.shape[1], -1, width).transpose(0, 1)
            for total, part in ((to_key, to_scores.mT @ q), (to_value, attention.to(q.dtype).mT @ to_output)):
                total.index_add_(0, segment.keys, part.transpose(0, 1).contiguous().float())
        gradients = to_query.mul_(ctx.scale), to_key.mul_(ctx.scale).to(key.dtype), to_value.to(value.dtype)
        return *gradients, None, None, None


def segment_wise(pack: Pack, like: Tensor, through: Through = untaped) -> Attend:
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

    def attend(layer: int, window: int | None, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        arguments = segments(window), scale, partial(through, layer)
        output: Tensor = _SegmentAttention.apply(query, key, value, *arguments)  # type: ignore[no-untyped-call]
        return output

    return attend


def block_sparse(pack: Pack, like: Tensor) -> Attend:
    """For a GPU. FlexAttention skips every block in which no token is an ancestor of another."""
    count = len(pack.ids)
    ends, depths = (torch.from_numpy(each).to(like.device) for each in (pack.ends, pack.depths))
    build, kernel = _flex(compiled=like.is_cuda)

    @cache
    def mask(window: int | None) -> BlockMask:
        oldest = depths - (window or count)  # a tensor, so that one compiled kernel serves every window

        def visible(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (query < ends[key]) & (depths[key] > oldest[query])

        return build(visible, None, None, count, count, device=like.device)

    def attend(_: int, window: int | None, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        output: Tensor = kernel(
            *map(_by_head, (query, key, value)), block_mask=mask(window), scale=scale, enable_gqa=True
        )
        return output[0].transpose(0, 1)

    return attend


@cache
def _flex(compiled: bool) -> tuple[Callable[..., BlockMask], Callable[..., Any]]:
    return torch.compile(create_block_mask, disable=not compiled), torch.compile(flex_attention, disable=not compiled)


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
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    by_token = (states.squeeze(0).transpose(0, 1).contiguous() for states in (query, key, value))
    return kwargs["forest"](module.layer_idx, window, *by_token, scale)[None], None


AttentionInterface.register(NAME, _forest_attention)
