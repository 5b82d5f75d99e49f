"""Environments: the tools, the task and the reward."""

from turncredit.envs.base import Environment, Outcome, Result
from turncredit.envs.orders import Orders
from turncredit.envs.outages import Unavailable
from turncredit.envs.tools import ToolError, tool
from turncredit.episodes.forest import Call, Image, Message, Task

ENVIRONMENTS = {"orders": Orders}

__all__ = [
    "ENVIRONMENTS",
    "Call",
    "Environment",
    "Image",
    "Message",
    "Outcome",
    "Result",
    "Task",
    "ToolError",
    "Unavailable",
    "tool",
]
