"""A shop's MCP server. Put your own in its place, or give its address as env.options.url."""

import json
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

TASKS = map(json.loads, Path(__file__).with_name("tasks.jsonl").read_text().splitlines())
STOCK = {task["item"]: task["answer"] == "yes" for task in TASKS}
server = MCPServer("shop", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def stock(item: str) -> str:
    """Show whether an item is in stock."""
    return "unknown item" if item not in STOCK else "available" if STOCK[item] else "sold out"


@server.tool()
def restock(item: str) -> str:
    """Order more of an item."""
    # This one is not marked read-only, so it is never called unless the config allows it.
    STOCK[item] = True
    return "ordered"


if __name__ == "__main__":
    server.run()
