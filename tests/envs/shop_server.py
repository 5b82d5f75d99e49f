"""An MCP server on the official SDK. Each write is logged to a file. With a port, it serves HTTP behind a gate."""

import os
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from starlette.responses import Response

FOLDER, BASKET, READS = Path(sys.argv[1]), [], ToolAnnotations(read_only_hint=True)
server = MCPServer("shop", log_level="CRITICAL")


@server.tool(annotations=READS)
def look(title: str = "") -> str:
    """Show the basket, or a variable."""
    if title == "refuse":
        raise ToolError("not today")
    return os.environ.get(title, "unset") if title else f"basket: {' '.join(BASKET)}"


@server.tool()
def buy(item: str) -> str:
    """Buy something."""
    with (FOLDER / "writes").open("a") as log:
        log.write(f"{item}\n")
    if item == "crash":
        os._exit(1)
    BASKET.append(item)
    return "bought"


async def gated(scope, receive, send):
    """Answers calls with each status that is listed in a file, once."""
    headers = dict(scope.get("headers", ()))
    statuses = (FOLDER / "statuses").read_text().split() if headers.get(b"mcp-method") == b"tools/call" else []
    if statuses:
        (FOLDER / "statuses").write_text(" ".join(statuses[1:]))
    elif scope["type"] == "http" and headers.get(b"authorization") != b"Bearer marker-token":
        statuses = ["401"]
    await (Response(status_code=int(statuses[0])) if statuses else app)(scope, receive, send)


if sys.argv[2:]:
    app = server.streamable_http_app()
    uvicorn.run(gated, host="127.0.0.1", port=int(sys.argv[2]), log_level="critical")
else:
    server.run()
