"""`mcp`: the tools of an MCP server. One that may write is not offered until the config says that it can be."""

import asyncio
import base64
import json
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Any, ClassVar, Literal, Self

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import Field, model_validator

from turncredit.config import Section, Text, Url
from turncredit.cores import usable_cores
from turncredit.envs.base import Result
from turncredit.envs.outages import EnvironmentFailure, Unavailable, is_safe_to_retry
from turncredit.envs.prompted import Prompted
from turncredit.envs.tools import Schema, ToolError, plain_schema
from turncredit.episodes.forest import Call, Image, Task
from turncredit.errors import TurncreditError, one_line

TOKEN_VARIABLE = "TURNCREDIT_MCP_TOKEN"
DRY_RESULT = "ok"
OPENING_SECONDS = 120


class Options(Section):
    url: Url | None = None
    command: Annotated[list[Text], Field(min_length=1)] | None = None
    variables: list[Text] = []
    system: str | None = None
    show_images: bool = True
    tools: list[Text] | None = None
    allow: list[Text] = []
    dry_run: list[Text] = []
    isolated: bool = False
    forking: Literal["replay", "never"] = "never"

    @model_validator(mode="after")
    def _one_server(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either url or command")
        if self.forking == "replay" and self.allow and not self.isolated:
            raise ValueError("a replay would repeat the writes in allow; it needs isolated")
        return self


class _Connection:
    """The SDK's client must be opened and closed by one task, so it has one of its own."""

    def __init__(self, options: Options) -> None:
        self._options, self._closing = options, asyncio.Event()
        self._opened: asyncio.Future[tuple[Client, list[Any]]] = asyncio.get_running_loop().create_future()
        self._keeper = asyncio.create_task(self._keep())

    @property
    def alive(self) -> bool:
        return not (self._keeper.done() or self._closing.is_set())

    async def opened(self) -> tuple[Client, list[Any]]:
        """The client, and the server's tools."""
        return await asyncio.shield(self._opened)

    async def close(self) -> None:
        self._closing.set()
        if not self._opened.done():
            self._keeper.cancel()
        await asyncio.wait([self._keeper])

    async def _keep(self) -> None:
        try:
            opening = asyncio.timeout(OPENING_SECONDS)
            async with opening, self._transport() as transport, Client(transport, cache=None) as client:
                page = await client.list_tools()
                tools = list(page.tools)
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    tools += page.tools
                opening.reschedule(None)
                self._opened.set_result((client, tools))
                await self._closing.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if not self._opened.done():
                where = self._options.url or " ".join(self._options.command or ())
                self._opened.set_exception(Unavailable(f"the MCP server {where}: {one_line(error.__cause__ or error)}"))
        finally:
            self._opened.cancel()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        options = self._options
        if options.command:
            # The SDK adds PATH, HOME and the like. No other variable of the run's reaches the server.
            passed = {name: os.environ[name] for name in options.variables if name in os.environ}
            server = StdioServerParameters(command=options.command[0], args=options.command[1:], env=passed)
            with os.fdopen(os.dup(2), "w") as log:
                yield stdio_client(server, log)
            return
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [_vet]}) as http:
            yield streamable_http_client(options.url or "", http_client=http, keep_open_on_network_error=True)


class _Refused(httpx2.RequestError):
    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}" + f"; check {TOKEN_VARIABLE}" * (status in (401, 403)))
        self.status = status


async def _vet(response: httpx2.Response) -> None:
    """The SDK would report these as the tool's own errors, and the model would take the blame."""
    if response.request.method == "POST" and (response.status_code in (401, 403, 429) or response.status_code >= 500):
        raise _Refused(response.status_code)


class Mcp(Prompted):
    forking = "never"
    options: ClassVar[Options]
    _shared: ClassVar[dict[asyncio.AbstractEventLoop, _Connection]]
    _own: _Connection | None = None

    @classmethod
    def with_options(cls, options: Mapping[str, Any]) -> type[Self]:
        checked = Options(**options)
        # A process for each episode is costly, and a rollout would start hundreds.
        most = 2 * usable_cores() if checked.isolated and checked.command else None
        return cls.variant(options=checked, forking=checked.forking, max_episodes=most, _shared={})

    def __init__(self, task: Task, **options: Any) -> None:
        super().__init__(task, self.options.system, self.options.show_images)
        self._offered: list[Schema] = []
        self._reading: set[str] = set()
        self.withheld: list[str] = []

    @property
    def tools(self) -> list[Schema]:
        return self._offered

    async def open_episode(self) -> None:
        options, (_, listed) = self.options, await self._connection(opening=True).opened()
        names = [tool.name for tool in listed]
        if unknown := [
            name for name in (*(options.tools or ()), *options.allow, *options.dry_run) if name not in names
        ]:
            raise TurncreditError(f"the MCP server has no tool {unknown[0]!r}; it has {', '.join(names):.300}")
        self._reading = {tool.name for tool in listed if tool.annotations and tool.annotations.read_only_hint}
        for tool in (tool for tool in listed if options.tools is None or tool.name in options.tools):
            if options.isolated or tool.name in (*self._reading, *options.allow, *options.dry_run):
                parameters = plain_schema(tool.input_schema)
                function = {"name": tool.name, "description": tool.description or "", "parameters": parameters}
                self._offered.append({"type": "function", "function": function})
            else:
                self.withheld.append(tool.name)
        if not self._offered or (options.tools and self.withheld):
            raise TurncreditError(
                f"these MCP tools are not marked read-only, so they may have real effects: {', '.join(self.withheld)}. "
                "List them in env.options.allow or dry_run, or set isolated if each episode has its own state"
            )

    async def close_episode(self) -> None:
        if self._own:
            await self._own.close()

    async def call(self, call: Call) -> Result:
        if call.name in self.options.dry_run:
            return Result(DRY_RESULT)
        if re.search("[\ud800-\udfff]", json.dumps(call.arguments, ensure_ascii=False)):
            raise ToolError("an argument holds half of a character")  # which would close everyone's connection
        connection = self._connection()
        client, _ = await connection.opened()
        try:
            result = await client.call_tool(call.name, call.arguments)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            if not isinstance(error.__cause__, httpx2.RequestError):  # it is the session that is gone
                await connection.close()
            unsent = isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError)
            again = unsent or is_safe_to_retry(error) or call.name in self._reading
            raise (Unavailable if again else EnvironmentFailure)(
                f"the MCP server: {one_line(error.__cause__ or error)}"
            ) from None
        except MCPError as error:
            raise ToolError(error.message) from error
        texts = [
            part.text if part.type == "text" else _described(part) for part in result.content if part.type != "image"
        ]
        text = "\n".join(texts) or (json.dumps(result.structured_content) if result.structured_content else "")
        if result.is_error:
            raise ToolError(text)
        return Result(text, tuple(Image(base64.b64decode(p.data)) for p in result.content if p.type == "image"))

    def _connection(self, opening: bool = False) -> _Connection:
        if self.options.isolated:
            if opening:
                self._own = _Connection(self.options)
            if not (self._own and self._own.alive):
                raise EnvironmentFailure("the MCP server was lost, and this episode's state with it")
            return self._own
        loop = asyncio.get_running_loop()
        if not (loop in self._shared and self._shared[loop].alive):
            self._shared[loop] = _Connection(self.options)
        return self._shared[loop]


def _described(part: Any) -> str:
    return getattr(getattr(part, "resource", None), "text", None) or f"[{part.type} {getattr(part, 'uri', '')}]"
