"""The tools of MCP servers other than dAvePi."""

import asyncio
import contextlib
import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import HttpUrl

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Check
from davepi_agent.core.concurrency.tasks import Tasks, at_most
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.storage.codec import Json, encode
from davepi_agent.core.tools import RESERVED_NAMES, Offer, Tool, Toolset
from davepi_agent.core.writes import Change

from .config_file import prefix_of, read_entries
from .connection import WAIT_SECONDS, ServerConnection

MAX_NAME_LENGTH = 64
_OURS = f"({'|'.join(RESERVED_NAMES)})$|.*__|[^a-z]"
_DAVEPI = "(list|get|search|history|aggregate|fetch|create|update|delete|restore|upload)_"


@dataclass(frozen=True, slots=True)
class _Route:
    server: ServerConnection
    remote_name: str
    tool: Tool


class McpServers(Toolset):
    def __init__(self, url: HttpUrl | None, config_file: Path | None, beside_davepi: bool) -> None:
        entries = read_entries(url, config_file)
        self._servers = [
            ServerConnection(name, entry, self._rebuild) for name, entry in entries.items() if not entry.disabled
        ]
        # Which names get their server's prefix. That depends on the settings alone, and never on which servers are
        # up: otherwise an outage could move a name, and the rules written for it, to another server's tool.
        reserved = f"{_OURS}|{_DAVEPI}" if beside_davepi else _OURS
        self._prefixed = re.compile(reserved if len(entries) == 1 else "", re.IGNORECASE)
        self._tasks = Tasks()
        self._starting: asyncio.Task[None] | None = None
        self._rebuild()

    def start(self) -> None:
        if self._starting is None:
            for server in self._servers:
                self._tasks.spawn(server.run())
            self._starting = self._tasks.spawn(self._first_tries(WAIT_SECONDS))

    async def close(self) -> None:
        for server in self._servers:
            server.closing = True
        await self._tasks.close()

    def health(self) -> dict[str, str]:
        """Without the reasons, since anyone may read it."""
        return {server.name: server.state.partition(":")[0] for server in self._servers}

    async def check(self) -> list[Check]:
        self.start()
        await self._first_tries(None)
        return [self._check(server) for server in self._servers]

    async def offer(self, caller: Caller) -> Offer:
        self.start()
        if self._starting and not self._starting.done():
            await asyncio.wait([self._starting])
        if caller.kind not in self._offers:
            servers = [server for server in self._servers if _serves(server, caller)]
            tools = [
                tuple(route.tool for route in self._routes.values() if route.server is server) for server in servers
            ]
            self._offers[caller.kind] = Offer(
                tuple(tool for own in tools for tool in own),
                tuple(partial(_guide, server, own) for server, own in zip(servers, tools, strict=True)),
            )
        return self._offers[caller.kind]

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        route = self._route(call, context.caller)
        return _parsed(await route.server.call(route.remote_name, call.args, route.tool.writes))

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        change = await super().preview(call, context)
        return change and replace(change, subject=f"{call.name} on {self._route(call, context.caller).server.name}")

    def _route(self, call: ToolCall, caller: Caller) -> _Route:
        route = self._routes.get(call.name)
        if route is None or not _serves(route.server, caller):
            raise ToolError(f"{call.name} is no longer available.")
        return route

    async def _first_tries(self, seconds: float | None) -> None:
        async with at_most(seconds):
            for server in self._servers:
                await server.tried.wait()

    def _rebuild(self) -> None:
        self._offers: dict[str, Offer] = {}
        self._routes = {
            name: _Route(server, tool.name, replace(tool, name=name, group=server.name))
            for server in self._servers
            for tool, name in zip(server.tools, self._names(server), strict=True)
        }

    def _names(self, server: ServerConnection) -> list[str]:
        """Names that every provider takes. One that is too long, or not unique once spelled so, ends in a digest."""
        spelled = [re.sub("[^A-Za-z0-9_-]", "_", tool.name) or "_" for tool in server.tools]
        uses, names = Counter(spelled), []
        for tool, plain in zip(server.tools, spelled, strict=True):
            name = f"{prefix_of(server.name)}__{plain}" if self._prefixed.match(plain) else plain
            if len(name) > MAX_NAME_LENGTH or (uses[plain] > 1 and plain != tool.name):
                name = f"{name[: MAX_NAME_LENGTH - 9]}-{hashlib.sha256(tool.name.encode()).hexdigest()[:8]}"
            names.append(name)
        return names

    def _check(self, server: ServerConnection) -> Check:
        subject = f"MCP server {server.name}"
        if server.state != "connected":
            return Check(subject, False, f"{server.state}. Check the server, and AGENT_MCP_URL or AGENT_MCP_SERVERS.")
        return Check(subject, True, f"{len(server.tools)} tools: {', '.join(self._names(server))}")


def _serves(server: ServerConnection, caller: Caller) -> bool:
    return caller.kind in ("operator", "member", *server.entry.share_with)


def _guide(server: ServerConnection, tools: tuple[Tool, ...], offered: frozenset[str]) -> str:
    if not tools:
        return f"The server {server.name} has no tools at present. Say so if they are needed."
    lines = [f"- {tool.name}: {' '.join(tool.description.split())[:100]}" for tool in tools if tool.name in offered]
    heading = f"Tools of the server {server.name} (also a resource name). {server.entry.description}".strip()
    return "\n".join([heading, *lines]) if lines else ""


def _parsed(text: str) -> Json:
    """An object or list, or several objects in a row, as JSON. Anything else stays the text that it is."""
    for candidate in (text, "[" + text.replace("}\n{", "},{") + "]") if text.lstrip().startswith(("{", "[")) else ():
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            value = json.loads(candidate)
            encode(value)  # refuses an integer that it could not keep exact
            return value
    return text
