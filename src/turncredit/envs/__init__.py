"""Environments: the tools, the task and the reward."""

from turncredit.envs.attempt import Attempt, Step, exact
from turncredit.envs.base import Environment, Outcome, Reasoned, Result
from turncredit.envs.outages import Unavailable
from turncredit.envs.prompted import Prompted, State, prompt_of
from turncredit.envs.tools import ToolError, tool
from turncredit.episodes.forest import Call, Image, Message, Task

# By name, so that each one's libraries load only if it is used.
ENVIRONMENTS = {
    "orders": "turncredit.envs.orders:Orders",
    "orders-long": "turncredit.envs.long_orders:LongOrders",
    "orders-miss-func": "turncredit.envs.missing_orders:MissingTool",
    "orders-miss-param": "turncredit.envs.missing_orders:MissingOrder",
    "orders-new-tool": "turncredit.envs.new_tool_orders:NewToolOrders",
    "parcels": "turncredit.envs.parcels:Parcels",
    "prompts": "turncredit.envs.prompted:Prompted",
    "image-code": "turncredit.envs.image_code:ImageCode",
    "corners": "turncredit.envs.corners:Corners",
    "research": "turncredit.envs.research:Research",
    "mcp": "turncredit.envs.mcp:Mcp",
    "bfcl": "turncredit.envs.benchmarks.bfcl:Bfcl",
    "ftrl": "turncredit.envs.benchmarks.ftrl:Ftrl",
    "toolhop": "turncredit.envs.benchmarks.toolhop:ToolHop",
    "math": "turncredit.envs.benchmarks.math:Math",
    "code": "turncredit.envs.benchmarks.code:Code",
    "appworld": "turncredit.envs.benchmarks.appworld:AppWorld",
}

__all__ = [
    "ENVIRONMENTS",
    "Attempt",
    "Call",
    "Environment",
    "Image",
    "Message",
    "Outcome",
    "Prompted",
    "Reasoned",
    "Result",
    "State",
    "Step",
    "Task",
    "ToolError",
    "Unavailable",
    "exact",
    "prompt_of",
    "tool",
]
