"""Deals a forest out to ranks, in rounds of one pack each. Every rank works out the same deal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from turncredit.training.packing import Input, Member, Pack, assemble, cut, in_order

PRECISION = 0.01


def deal(inputs: Sequence[Input], budget: int, width: int, rank: int, ranks: int) -> Iterator[Pack]:
    """This rank's packs. `width` is the model's hidden size.

    ZeRO needs all ranks to run the same modules. So a round is all with images or all without, and a rank with
    nothing left runs a filler.
    """
    for with_images in (True, False):
        if members := in_order([each for each in inputs if bool(each.images) == with_images]):
            packs = _even_packs(members, budget, width, ranks)
            filler = min((path for path, _ in members), key=lambda path: len(path.ids))
            for first in range(0, len(packs), ranks):
                own = packs[first + rank : first + rank + 1]
                yield assemble(own[0]) if own else replace(assemble([(filler, 0)]), filler=True)


def cost(start: int, stop: int, width: int) -> float:
    """Of the tokens between two depths. Attention to 6 x `width` ancestors costs as much as the rest of a layer."""
    return stop - start + (stop**2 - start**2) / (12 * width)


def _even_packs(members: Sequence[Member], budget: int, width: int, ranks: int) -> list[list[Member]]:
    """Cuts the trie into neighbouring runs, so that the dearest is as cheap as it can be with no more rounds.

    A cut inside a group computes its prefix twice, which counts towards the cost.
    """

    def within(limit: float) -> list[list[Member]]:
        return cut(members, budget, lambda start, stop: cost(start, stop, width) / limit)

    def total(pack: Sequence[Member]) -> float:
        return sum(cost(shared, len(path.ids), width) for path, shared in pack)

    packs = cut(members, budget)
    places = -(-len(packs) // ranks) * ranks
    low, high = 1.0, max(map(total, packs))
    while high > low * (1 + PRECISION):
        limit = (low * high) ** 0.5
        if len(tighter := within(limit)) <= places:
            packs, high = tighter, limit
        else:
            low = limit
    return sorted(packs, key=total, reverse=True)  # so that each round's packs are alike
