"""One long-lived MCP session for every identity. Imported late, because the SDK is slow to load."""

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import anyio
from anyio.abc import TaskStatus
from mcp import ClientSession
from mcp_types import CallToolRequest, CallToolRequestParams, CallToolResult, PaginatedRequestParams, TextContent

from davepi_agent.core.storage.codec import JsonObject

from .batches import Batches
from .http import Credential

_credential: ContextVar[Credential] = ContextVar("credential")


class _Dispatcher:
    """Sends in the calling task, so the caller's credential goes along and HTTP failures keep their meaning."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    async def send_raw_request(self, method: str, params: Mapping[str, Any] | None, opts: object = None) -> JsonObject:
        return await self._batches.request(_credential.get(), method, params)

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: object = None) -> None:
        """A stateless server has nothing to be told."""

    async def run(self, *_: object, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED, **__: object) -> None:
        task_status.started()


class McpSession:
    """dAvePi keeps no session and needs no `initialize`, so none is sent."""

    def __init__(self, batches: Batches) -> None:
        self._client = ClientSession(dispatcher=_Dispatcher(batches))

    async def hold(self, opened: asyncio.Future[McpSession]) -> None:
        """The SDK's session must be entered and left by one task."""
        async with self._client:
            opened.set_result(self)
            await asyncio.Event().wait()

    async def list_tools(self, credential: Credential) -> list[JsonObject]:
        _credential.set(credential)
        tools: list[JsonObject] = []
        cursor = None
        while True:
            page = await self._client.list_tools(params=PaginatedRequestParams(cursor=cursor))
            tools += [
                {"name": t.name, "description": t.description or "", "inputSchema": t.input_schema} for t in page.tools
            ]
            if not (cursor := page.next_cursor):
                return tools

    async def call_tool(self, credential: Credential, name: str, args: JsonObject) -> tuple[bool, Any]:
        """Whether the tool failed, and its structured result or else its text."""
        _credential.set(credential)
        # `call_tool` would list the tools first, to look for output schemas that dAvePi does not have.
        request = CallToolRequest(params=CallToolRequestParams(name=name, arguments=args))
        result = await self._client.send_request(request, CallToolResult)
        if result.structured_content is not None and not result.is_error:
            return False, result.structured_content
        return result.is_error, "\n".join(block.text for block in result.content if isinstance(block, TextContent))
