"""One KV cache for every branch and turn: a trie with a slot for each distinct token."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from turncredit.episodes.forest import Ints
from turncredit.training.packing import Pack

ROOT = -1


class KvCache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._children: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._free = list(range(capacity))[::-1]
        self._last_used = np.zeros(capacity, np.int64)
        self._clock = 0
        self._needed = 0  # one past the highest slot handed out
        self._layers: dict[int, list[Tensor]] = {}  # keys and values, each [slots, Hkv, D]

    def find(self, ids: Sequence[int]) -> list[int]:
        """The slots of the longest cached prefix."""
        slots, slot = [], ROOT
        for token in ids:
            if (found := self._children.get((slot, token))) is None:
                break
            slots.append(slot := found)
        return slots

    def find_pack(self, pack: Pack) -> Ints | None:
        """The slots of its tokens, if all are cached."""
        slots, path = [], [ROOT]
        for key, depth in zip(pack.keys.tolist(), pack.depths.tolist(), strict=True):
            if (slot := self._children.get((path[depth], key))) is None:
                return None
            path[depth + 1 :] = [slot]
            slots.append(slot)
        return np.array(slots, np.int64)

    def child(self, parent: int, token: int) -> int:
        """The slot of `token` after `parent`. If it is new, the caller fills it in the next forward pass."""
        slot = self._children.get((parent, token))
        if slot is None:
            slot = self._children[parent, token] = self._free.pop()
            self._needed = max(self._needed, slot + 1)
        return slot

    @property
    def free(self) -> int:
        return len(self._free)

    def touch(self, *paths: Sequence[int] | Ints) -> None:
        """Marks whole paths as just used. So a token is never older than its children, and outlives them."""
        self._clock += 1
        for slots in paths:
            self._last_used[slots] = self._clock

    def evict(self, wanted: int) -> None:
        """Frees the least recently used slots, until `wanted` are free or only those of the last `touch` remain."""
        ages = np.sort(self._last_used[list(self._children.values())])
        cutoff = min(ages[: wanted - self.free].max(initial=0), self._clock - 1)
        for key, slot in list(self._children.items()):
            if self._last_used[slot] <= cutoff:
                self._free.append(self._children.pop(key))

    def write(self, layer: int, slots: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Stores the new tokens' keys and values, and returns all of the layer's. Memory is taken as it is needed."""
        stored = self._layers.setdefault(layer, [key[:0], value[:0]])
        for index, new in enumerate((key, value)):
            if (size := len(stored[index])) < self._needed:
                extra = new.new_empty(min(2 * self._needed, self.capacity) - size, *new.shape[1:])
                stored[index] = torch.cat([stored[index], extra])
            stored[index].index_copy_(0, slots, new)
        return stored
