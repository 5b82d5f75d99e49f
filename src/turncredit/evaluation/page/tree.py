"""A group as a tree. Episodes that said and saw the same share their first turns, though each has its own credit."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from turncredit.episodes.forest import Episode, Turn


def credit_of(turn: Turn) -> float | None:
    advantage: float | None = turn.evidence.get("credit", {}).get("advantage")
    return advantage


@dataclass(eq=False)
class Node:
    """Equal turns, by the name of their episode. The root has none."""

    depth: int = 0
    branch: bool = False  # only probes and counterfactuals came this way
    turns: list[tuple[str, Turn]] = field(default_factory=list)
    children: dict[Hashable, "Node"] = field(default_factory=dict)
    ended: list[tuple[str, Episode]] = field(default_factory=list)

    @property
    def turn(self) -> Turn:
        return self.turns[0][1]

    @property
    def credits(self) -> list[float]:
        return [credit for _, turn in self.turns if (credit := credit_of(turn)) is not None]

    @property
    def credit(self) -> float | None:
        """Their mean, rounded so that credits which cancel give 0."""
        return round(sum(self.credits) / len(self.credits), 9) if self.credits else None

    @property
    def evidence(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each turn's, where there is more to it than the credit that they all have."""
        for name, turn in self.turns:
            found = turn.evidence.get("credit", {}) | {"score": turn.score} | turn.evidence
            found = {
                key: value for key, value in found.items() if key not in ("credit", "answer") and value is not None
            }
            if found.keys() - {"advantage"} or (found and len(set(self.credits)) > 1):
                yield name, found

    def chain(self) -> list["Node"]:
        """This node and those after it, until the episodes part or end."""
        nodes = [self]
        while len(nodes[-1].children) == 1 and not nodes[-1].ended:
            nodes += nodes[-1].children.values()
        return nodes

    def ways(self) -> list["Node"]:
        """The children: the most credited first, and branches last."""
        return sorted(self.children.values(), key=lambda node: (node.branch, -(node.credit or 0)))


def grow(episodes: Mapping[str, Episode], branches: Sequence[Episode]) -> tuple[Node, list[Node]]:
    """The root, and all the other nodes."""
    root = Node()
    placed: dict[Turn, Node] = {}
    for name, episode in [*episodes.items(), *(("", each) for each in branches)]:
        node, before = root, len(placed)
        for turn in episode.turns:
            key = (not name, turn.origin, tuple(turn.reply), turn.text, tuple(turn.observations))
            if name or turn not in placed:  # a branch adds nothing to the turns that it forked from
                placed[turn] = node.children.setdefault(key, Node(node.depth + 1, not name))
                placed[turn].turns.append((name, turn))
            node = placed[turn]
        # A branch that was never scored, as a counterfactual turn is not, has no ending to show.
        if name or episode.error or (episode.reward is not None and len(placed) > before):
            node.ended.append((name, episode))
    return root, list(dict.fromkeys(placed.values()))
