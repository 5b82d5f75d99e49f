"""ToolAnchor (arXiv 2607.14145). `turncredit.anchors` has what comes before its RL, which is GRPO in the paper."""

from collections.abc import Sequence

from pydantic.dataclasses import dataclass

from turncredit.credit.base import Channel, Normalise
from turncredit.credit.layered import Layered
from turncredit.episodes.forest import Episode


@dataclass
class ToolAnchor(Layered):
    own_needs = frozenset({"replay"})

    def assign(self, episodes: Sequence[Episode], normalise: Normalise) -> list[Channel]:
        return self.estimator.assign(episodes, normalise)
