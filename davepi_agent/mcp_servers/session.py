"""One connection to an MCP server. The SDK is slow to import, so this module is loaded off the event loop."""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import AsyncIterator, Callable

import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError

from davepi_agent.core.errors import BackendError, BackendTimeout, BackendUnreachable, ToolError
from davepi_agent.core.network import httpx_context, proxy_for, why_unreachable
from davepi_agent.core.settings import NETWORK_VARIABLES, inherited
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.tools import Tool

from .config_file import ServerEntry

MAX_TOOLS = 1000
MAX_RESULT_BYTES = 8_000_000
# Long enough for `npx` or `uvx` to fetch a server.
CONNECT_SECONDS = 60


class ServerSession:
    def __init__(self, entry: ServerEntry, on_change: Callable[[], None]) -> None:
        self._entry, self._on_change = entry, on_change
        self._status = 200
        # These quote whatever a server sends, which may hold its secrets. Failures are logged in our own words.
        for name in ("mcp.client.stdio", "mcp.client.streamable_http"):
            logging.getLogger(name).disabled = True

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """The SDK needs one task to enter and leave this block. Any task may call while it is open."""
        entry = self._entry
        async with contextlib.AsyncExitStack() as stack:
            if entry.url:
                http = await asyncio.to_thread(
                    httpx2.AsyncClient,
                    verify=await asyncio.to_thread(httpx_context),
                    proxy=proxy_for(str(entry.url)),
                    trust_env=False,
                    headers=entry.headers,
                    timeout=httpx2.Timeout(10, read=None),
                    event_hooks={"response": [self._note_status]},
                )
                transport = streamable_http_client(
                    str(entry.url),
                    http_client=await stack.enter_async_context(http),
                    max_sse_event_size=MAX_RESULT_BYTES * 3,
                    keep_open_on_network_error=True,
                )
            else:
                # The SDK adds PATH, HOME and the like to `env`, and nothing else of ours.
                env = inherited(NETWORK_VARIABLES) | entry.env
                program = StdioServerParameters(command=entry.command, args=entry.args, env=env, cwd=entry.cwd)
                transport = stdio_client(program, stack.enter_context(await asyncio.to_thread(open, os.devnull, "w")))
            client = Client(transport, message_handler=self._on_message, validate_tool_results=False, cache=None)
            async with asyncio.timeout(CONNECT_SECONDS):
                self._client = await stack.enter_async_context(client)
            stack.callback(asyncio.create_task(self._listen()).cancel)
            yield

    async def tools(self) -> list[Tool]:
        """Under the server's own names."""
        found: dict[str, Tool] = {}
        cursor = None
        for _ in range(MAX_TOOLS):
            # Many servers answer nothing while a tool runs, and giving up on one would end that call.
            async with asyncio.timeout(self._entry.timeout_seconds + CONNECT_SECONDS):
                page = await self._client.list_tools(cursor=cursor)
            found |= {tool.name: _tool(tool) for tool in page.tools}
            if len(found) > MAX_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return list(found.values())
        raise BackendError(f"it lists more than {MAX_TOOLS:,} tools or pages")

    async def call(self, name: str, args: JsonObject) -> str:
        """The result as text. `ToolError` is a refusal; only `BackendUnreachable` means that nothing ran."""
        try:
            result = await self._client.call_tool(name, args, read_timeout_seconds=self._entry.timeout_seconds)
        except Exception as error:
            raise self._classify(error) from None
        text = _text(result)
        if len(text) > MAX_RESULT_BYTES:
            return f"The tool replied with more than {MAX_RESULT_BYTES:,} characters, which cannot be shown."
        if result.is_error:
            raise ToolError(text)
        return text

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, (RequestTimeoutError, TimeoutError)):
            return "it did not answer in time"
        if isinstance(error, ConnectionClosedError):
            failed = why_unreachable(error) or "the connection failed"
            return failed if self._entry.url else "its program exited; run it by hand to see why"
        if isinstance(error, OSError) and self._entry.command:
            return f"its command cannot be run ({error.strerror})"
        if self._status >= 300:
            return f"it answered HTTP {self._status}"
        if isinstance(error, (MCPError, BackendError)):
            return str(error)
        return why_unreachable(error) or f"it failed with {type(error).__name__}"

    def _classify(self, error: Exception) -> Exception:
        if isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError):
            return BackendUnreachable(self.explain(error))
        if isinstance(error, RequestTimeoutError):
            return BackendTimeout(self.explain(error))
        if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
            return ToolError(str(error))
        return BackendError(self.explain(error))

    async def _note_status(self, response: httpx2.Response) -> None:
        # The SDK words a 401 just as it does a 500.
        if response.request.method == "POST":
            self._status = response.status_code

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()

    async def _listen(self) -> None:
        """From protocol 2026-07-28 on, changes are only sent to a client that asks for them."""
        with contextlib.suppress(ListenNotSupportedError, MCPError, SubscriptionLost):
            async with self._client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self._on_change()


def _tool(tool: types.Tool) -> Tool:
    # An open schema leaves checking to the server, which knows its own dialect and may want its nulls.
    schema = {word: value for word, value in tool.input_schema.items() if word != "additionalProperties"}
    reads = tool.annotations is not None and tool.annotations.read_only_hint is True
    return Tool(tool.name, tool.description or tool.title or tool.name, schema, writes=not reads)


def _text(result: types.CallToolResult) -> str:
    value = result.structured_content
    if value is None or result.is_error:
        return "\n".join(map(_block, result.content)) or "(no content)"
    # Servers wrap a value that is not an object.
    if isinstance(value, dict) and value.keys() == {"result"}:
        value = value["result"]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _block(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link to {block.name}: {block.uri}]"
    if not isinstance(block, types.EmbeddedResource):
        return f"[{block.mime_type} {block.type}, which cannot be shown]"
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[file {block.resource.uri}, which cannot be shown]"
