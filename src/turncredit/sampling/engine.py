"""Samples a batch of requests from a `Decoder`, computing each distinct token once."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from turncredit.episodes.forest import Ints, shared_length
from turncredit.errors import TurncreditError
from turncredit.sampling.cache import ROOT, KvCache
from turncredit.sampling.draft import Draft, extend
from turncredit.training.attention import SEGMENT_TOKENS, Segment, attend_segments
from turncredit.training.decoder import Decoder
from turncredit.training.packing import walk
from turncredit.training.tape import untaped
from turncredit.training.vision import View, Vision

PREFILL_TOKENS = 1024  # in one forward pass
# In pairs of a query and a key: what one more segment costs, and what fetching one more key costs.
SEGMENT_COST, KEY_COST = 3000, 2


@dataclass(frozen=True)
class _Run:
    """Tokens to compute: the end of a path through the cache."""

    slots: Ints
    tokens: Sequence[int]
    view: View | None  # of a prompt with images

    @property
    def depths(self) -> Ints:
        return np.arange(len(self.slots) - len(self.tokens), len(self.slots))

    @property
    def positions(self) -> Ints:
        return self.view.positions_at(self.depths) if self.view else self.depths

    def features(self, vision: Vision) -> Iterator[Tensor]:
        """Of the placeholders among its tokens. A run may begin or end inside an image."""
        for image, places in self.view.images if self.view else ():
            start, stop = np.searchsorted(places, [len(self.slots) - len(self.tokens), len(self.slots)])
            if start < stop:
                yield vision.kept(image)[:, start:stop]


class Engine:
    """Its cache holds the work of the current weights, so it is replaced when they change."""

    def __init__(self, decoder: Decoder, cache_tokens: int) -> None:
        self._decoder = decoder
        self._cache = KvCache(cache_tokens)
        self.computed_tokens = 0
        if decoder.tape:  # a token's row there is its slot
            decoder.tape.find = self._cache.find_pack

    @torch.inference_mode()
    def complete(self, drafts: Sequence[Draft]) -> None:
        waiting = deque(drafts)
        running: dict[Draft, Ints] = {}  # each with the slots of all its tokens but the last
        while waiting or running:
            self._prefill(self._admit(waiting, running))
            self._decode(running)
            for draft in [draft for draft in running if draft.stop]:
                self._cache.touch(running.pop(draft))

    def _admit(self, waiting: deque[Draft], running: dict[Draft, Ints]) -> list[_Run]:
        """Starts as many drafts as the cache has room to finish. Returns the parts of their prompts that it lacks."""
        promised = sum(draft.room for draft in running)
        runs = []
        while waiting:
            request = waiting[0].request
            view = self._decoder.view(np.array(request.prompt), request.images) if request.images else None
            prompt = request.prompt[:-1]
            keys = view.keys[:-1].tolist() if view else prompt
            slots = self._cache.find(keys)
            wanted = promised + len(prompt) - len(slots) + waiting[0].room
            if wanted > self._cache.free:
                self._cache.touch(slots, *running.values())
                self._cache.evict(wanted)
            if wanted > self._cache.free:
                if running:
                    break
                raise TurncreditError("rollout.cache_tokens is too small to hold one prompt and its reply")
            known = len(slots)
            for key in keys[known:]:
                slots.append(self._cache.child(slots[-1] if slots else ROOT, key))
            waiting[0].view = view
            promised += waiting[0].room
            running[waiting.popleft()] = path = np.array(slots, np.int64)
            for start in range(known, len(prompt), SEGMENT_TOKENS):
                runs.append(_Run(path[: start + SEGMENT_TOKENS], prompt[start : start + SEGMENT_TOKENS], view))
        return runs

    def _prefill(self, runs: list[_Run]) -> None:
        while runs:
            count = int(np.searchsorted(np.cumsum([len(run.tokens) for run in runs]), PREFILL_TOKENS, "right"))
            self._forward(runs[:count])
            runs = runs[count:]

    def _decode(self, running: dict[Draft, Ints]) -> None:
        """One more token for each draft. Those that are still identical share a row."""
        rows: dict[int, list[Draft]] = {}
        for draft, slots in running.items():
            slot = self._cache.child(int(slots[-1]) if len(slots) else ROOT, draft.last)
            running[draft] = np.append(slots, slot)
            rows.setdefault(slot, []).append(draft)
        groups = list(rows.values())
        hidden = self._forward([_Run(running[group[0]], [group[0].last], group[0].view) for group in groups])
        head = self._decoder.head
        for start in range(0, len(groups), head.chunk_rows):
            chunk = slice(start, start + head.chunk_rows)
            extend(groups[chunk], head.logits(hidden[chunk]), head)

    def _forward(self, runs: list[_Run]) -> Tensor:
        rows = np.concatenate([run.slots[-len(run.tokens) :] for run in runs])
        slots, layout, tape = self._decoder.tensor(rows), list(_lay_out(runs)), self._decoder.tape
        through = tape.through if tape else untaped

        @cache
        def segments(window: int | None) -> list[Segment]:
            return [_segment(first, members, window, self._decoder.like) for first, members in layout]

        def attend(layer: int, window: int | None, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            keys, values = self._cache.write(layer, slots, key, value)
            return through(layer, lambda: attend_segments(query, keys, values, segments(window), scale))

        self.computed_tokens += len(slots)
        ids, positions = np.concatenate([run.tokens for run in runs]), [run.positions for run in runs]
        if any(each.ndim > 1 for each in positions):
            positions = [np.broadcast_to(each, (3, each.shape[-1])) for each in positions]
        vision = self._decoder.vision
        seen = [part for run in runs for part in run.features(vision)] if vision else []
        features = torch.cat(seen, 1) if seen else None
        with tape.sampling(rows) if tape else nullcontext():
            return self._decoder.hidden(ids, np.concatenate(positions, -1), attend, features)


def _lay_out(runs: list[_Run]) -> Iterator[tuple[int, list[tuple[_Run, int]]]]:
    """Groups neighbouring runs where that is cheaper than attending apart.

    Yields each group's first query, and its runs, each with the slots that it shares with the one before.
    """
    members: list[tuple[_Run, int]] = []
    first = queries = keys = wasted = 0
    for run in runs:
        shared = shared_length(members[-1][0].slots, run.slots) if members else 0
        wasted += queries * (len(run.slots) - shared) + len(run.tokens) * (keys - shared)
        if wasted > SEGMENT_COST + KEY_COST * shared:
            yield first, members
            members, first = [], first + queries
            queries = keys = wasted = shared = 0
        members.append((run, shared))
        queries += len(run.tokens)
        keys += len(run.slots) - shared
    yield first, members


def _segment(first: int, members: list[tuple[_Run, int]], window: int | None, like: Tensor) -> Segment:
    keys = np.concatenate([run.slots[shared:] for run, shared in members])
    key_depths = np.concatenate([np.arange(shared, len(run.slots)) for run, shared in members])
    distance = np.concatenate([run.depths for run, _ in members])[:, None] - key_depths
    on_path = np.zeros(distance.shape, bool)
    row = 0
    for (run, _), columns in zip(members, walk((len(run.slots), shared) for run, shared in members), strict=True):
        on_path[row : row + len(run.tokens), columns] = True
        row += len(run.tokens)
    return Segment.of(slice(first, first + row), keys, on_path & (distance >= 0), distance, window, like)
