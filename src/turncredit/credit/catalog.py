"""The methods by name."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from turncredit.credit.base import Method
from turncredit.plugins import check_options, find_class, refused

METHODS = {
    "grpo": "turncredit.credit.grpo:Grpo",
    "turnsight": "turncredit.credit.turnsight:TurnSight",
    "tcpo": "turncredit.credit.tcpo:Tcpo",
    "taco": "turncredit.credit.taco:Taco",
    "critical-state": "turncredit.credit.critical_state:CriticalState",
    "toolanchor": "turncredit.credit.toolanchor:ToolAnchor",
    "matchtir": "turncredit.credit.matchtir:MatchTir",
    "mt-grpo": "turncredit.credit.mt_grpo:MtGrpo",
    "gigpo": "turncredit.credit.gigpo:GiGpo",
    "rlsd": "turncredit.credit.rlsd:Rlsd",
}
SCORED = ("turnsight", "tcpo", "taco")  # each has a pipeline of its own, whose `score` stage credits the first batch
STAGED = ("critical-state", "toolanchor")  # each runs only in its own, whose stages use that batch up before RL


def build_method(name: str, options: Mapping[str, Any] = {}) -> Method:
    kind = find_class("method", name, METHODS, Method)
    check_options("credit.options", kind, **options)
    try:
        method: Method = kind(**options)
    except ValidationError as error:
        raise refused("credit.options", error) from None
    return method
