"""One rank's training state as a folder of safetensors. Nothing is pickled, and any number of ranks can read it."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from turncredit.training.weights import Weights

Ranges = dict[str, tuple[int, int]]  # by weight: from where and up to where, once it is flattened
WEIGHTS, OPTIMISER = "weights.safetensors", "optimiser.safetensors"


@dataclass(frozen=True)
class Part:
    """A copy on the host, so that training can go on while it is written."""

    ranges: Ranges
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]

    @classmethod
    def of(cls, weights: Weights) -> "Part":
        pieces = weights.pieces()
        moments = {f"{name}/{kind}": each for name, piece in pieces.items() for kind, each in piece.moments.items()}
        return cls(
            ranges_of(weights),
            {name: piece.master.to("cpu", copy=True) for name, piece in pieces.items()},
            {key: each.to("cpu", copy=True) for key, each in moments.items()},
        )

    def write(self, folder: Path) -> None:
        save_file(self.weights, folder / WEIGHTS, {"ranges": json.dumps(self.ranges)})
        save_file(self.moments, folder / OPTIMISER)


def ranges_of(weights: Weights) -> Ranges:
    return {name: (piece.start, piece.start + piece.master.numel()) for name, piece in weights.pieces().items()}


def overlap(a: Ranges, b: Ranges) -> Ranges:
    common = {name: (max(a[name][0], b[name][0]), min(a[name][1], b[name][1])) for name in a if name in b}
    return {name: (start, stop) for name, (start, stop) in common.items() if start < stop}


def size(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges.values())


def load_part(weights: Weights, folder: Path) -> int:
    """Takes whatever of the part is this rank's, and returns how many values that was. Refresh the weights after."""
    pieces, own = weights.pieces(), ranges_of(weights)
    with safe_open(folder / WEIGHTS, "pt") as masters, safe_open(folder / OPTIMISER, "pt") as moments:
        if listed := (masters.metadata() or {}).get("ranges"):
            held = json.loads(listed)
        else:  # format 1 holds each weight whole
            held = {name: (0, masters.get_tensor(name).numel()) for name in masters.keys()}  # noqa: SIM118 (not a dict)
        common = overlap(own, held)

        def fill(name: str, target: Tensor, source: Tensor) -> None:
            (start, stop), here, there = common[name], own[name][0], held[name][0]
            target.view(-1)[start - here : stop - here] = source.view(-1)[start - there : stop - there]

        for name in common:
            fill(name, pieces[name].master, masters.get_tensor(name))
        for key in moments.keys():  # noqa: SIM118
            name, _, kind = key.rpartition("/")
            if name not in common:
                continue
            state, master = pieces[name].moments, pieces[name].master
            if kind not in state:
                state[kind] = master.new_zeros(()) if kind == "step" else torch.zeros_like(master)
            if kind == "step":  # ZeRO keeps one count for many weights
                state[kind].clamp_(min=moments.get_tensor(key).item())
            else:
                fill(name, state[kind], moments.get_tensor(key))
    return size(common)
