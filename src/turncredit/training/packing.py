"""Packs token paths so that each distinct prefix is computed once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from turncredit.episodes.forest import Image, Ints, shared_length


@dataclass(frozen=True)
class TokenPath:
    ids: Ints
    targets: Ints  # positions in `ids` whose log-probabilities are wanted; never 0
    images: tuple[Image, ...] = ()  # one for each run of image placeholders


@dataclass(frozen=True)
class Input:
    """The part of a path that the model must read, in the model's own terms."""

    ids: Ints  # [L]
    keys: Ints  # [L] equal to `ids`, except that placeholders of different images differ
    positions: Ints  # [L], or [3, L] for multimodal rotary embeddings
    images: tuple[tuple[int, Image], ...]  # each with the position where its placeholders start
    sources: Ints  # [T] the positions that predict the targets
    labels: Ints  # [T]
    rows: Ints  # [T] where the targets stand among those of all paths


@dataclass(frozen=True)
class Pack:
    """A token forest in depth-first order: token i attends to token j exactly when j <= i < ends[j]."""

    ids: Ints  # [N]
    keys: Ints  # [N]
    positions: Ints  # [N] or [3, N]
    depths: Ints  # [N] each token's number of ancestors
    ends: Ints  # [N]
    images: tuple[Image, ...]
    sources: Ints  # [T]
    labels: Ints  # [T]
    rows: Ints  # [T]
    filler: bool = False  # it only keeps a rank in step with the others, and counts for nothing


Member = tuple[Input, int]  # a path, and how much of it is shared with the one before


def pack(inputs: Sequence[Input], budget: int) -> Iterator[Pack]:
    """Packs of at most `budget` tokens. A longer path gets a pack to itself, so a budget of 0 shares nothing."""
    return map(assemble, cut(in_order(inputs), budget))


def in_order(inputs: Sequence[Input]) -> list[Member]:
    """Sorting puts paths with a common prefix side by side, which is a depth-first walk of their trie."""
    paths = sorted(inputs, key=lambda path: path.keys.tobytes())
    return [(path, index and shared_length(paths[index - 1].keys, path.keys)) for index, path in enumerate(paths)]


def cut(
    members: Sequence[Member], budget: int, load: Callable[[int, int], float] = lambda start, stop: 0
) -> list[list[Member]]:
    """Each pack's members. A pack also ends before the `load` of its tokens, by their depths, would pass 1."""
    packs: list[list[Member]] = []
    size, loaded = 0, 0.0
    for path, shared in members:
        length = len(path.ids)
        size, loaded = size + length - shared, loaded + load(shared, length)
        if packs and not ((size > budget or loaded > 1) and (length > shared or not budget)):
            packs[-1].append((path, shared))
        else:
            packs.append([(path, 0)])
            size, loaded = length, load(0, length)
    return packs


def walk(paths: Iterable[tuple[int, int]]) -> Iterator[Ints]:
    """Where each path's tokens stand when a trie is laid out depth first.

    A path is given as its length, and how much of it is shared with the one before.
    """
    places = np.empty(0, np.int64)
    filled = 0
    for length, shared in paths:
        places = np.concatenate([places[:shared], np.arange(filled, filled + length - shared)])
        filled += length - shared
        yield places


def assemble(members: Sequence[Member]) -> Pack:
    ends = np.empty(sum(len(path.ids) - shared for path, shared in members), np.int64)
    sources = []
    for (path, _), places in zip(members, walk((len(path.ids), shared) for path, shared in members), strict=True):
        # Sorted, a path never ends inside the one before, so its last token is the latest in the pack.
        ends[places] = places[-1] + 1
        sources.append(places[path.sources])
    return Pack(
        ids=np.concatenate([path.ids[shared:] for path, shared in members]),
        keys=np.concatenate([path.keys[shared:] for path, shared in members]),
        positions=np.concatenate([path.positions[..., shared:] for path, shared in members], axis=-1),
        depths=np.concatenate([np.arange(shared, len(path.ids)) for path, shared in members]),
        ends=ends,
        images=tuple(image for path, shared in members for start, image in path.images if start >= shared),
        sources=np.concatenate(sources),
        labels=np.concatenate([path.labels for path, _ in members]),
        rows=np.concatenate([path.rows for path, _ in members]),
    )
