"""A shop's MCP server. `cancel` and `refund` really write, to a ledger beside this file."""

import zlib
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

LEDGER = Path(__file__).with_name("ledger.txt")
server = MCPServer("shop", log_level="WARNING")


def status_of(order: int) -> str:
    """From order 500 on, the shop has two more statuses."""
    statuses = ("pending", "delivered") if order < 500 else ("lost", "backordered")
    return statuses[zlib.adler32(str(order).encode()) % 2]


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def lookup(order: int) -> str:
    """Show an order's status."""
    return status_of(order)


@server.tool()
def cancel(order: int) -> str:
    """Stop an order that has not been sent."""
    return _record(f"cancel {order}")


@server.tool()
def refund(order: int) -> str:
    """Pay back an order that was sent."""
    return _record(f"refund {order}")


def _record(entry: str) -> str:
    with LEDGER.open("a") as ledger:
        print(entry, file=ledger)
    return "ok"


if __name__ == "__main__":
    server.run()
