"""ToolAnchor (arXiv 2607.14145). Its RL is GRPO; `turncredit.anchors` has what comes before."""

from turncredit.credit.grpo import Grpo


class ToolAnchor(Grpo):
    needs = frozenset({"replay"})
