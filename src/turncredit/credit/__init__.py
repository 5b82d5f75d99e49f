"""Credit methods: which turn earned the reward."""

from turncredit.credit.base import Channel, Credit, Method, Normalise, Policy, centre, returns_to_go, standardise
from turncredit.credit.grpo import Grpo

METHODS = {"grpo": Grpo}

__all__ = [
    "METHODS",
    "Channel",
    "Credit",
    "Grpo",
    "Method",
    "Normalise",
    "Policy",
    "centre",
    "returns_to_go",
    "standardise",
]
