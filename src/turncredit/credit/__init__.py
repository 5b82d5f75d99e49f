"""Credit methods: which turn earned the reward. Nothing here imports torch."""

from turncredit.credit.base import Channel, Credit, Method, Normalise, Policy, centre, returns_to_go, standardise
from turncredit.credit.catalog import METHODS, build_method
from turncredit.credit.grpo import Grpo
from turncredit.credit.outside import advantages, credit_group

__all__ = [
    "METHODS",
    "Channel",
    "Credit",
    "Grpo",
    "Method",
    "Normalise",
    "Policy",
    "advantages",
    "build_method",
    "centre",
    "credit_group",
    "returns_to_go",
    "standardise",
]
