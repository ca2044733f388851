"""Keeps one MCP server connected and its list of tools fresh, and decides what a failed call means."""

import asyncio
import json
import logging
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from davepi_agent.core.concurrency.tasks import at_most, import_late
from davepi_agent.core.errors import BackendError, BackendTimeout, BackendUnreachable, ToolError
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.tools import Tool

from .config_file import ServerEntry

if TYPE_CHECKING:
    from .session import ServerSession

log = logging.getLogger(__name__)

# The list is read this often, which also finds a server that has died or come back.
REFRESH_SECONDS = 30.0
RETRY_SECONDS = 1.0
WAIT_SECONDS = 10.0
# Shorter values, such as "true", would be found in all sorts of text.
MIN_SECRET_LENGTH = 6
_SECRET_NAME = re.compile("key|token|secret|pass|auth|cookie|credential", re.IGNORECASE)


class ServerConnection:
    def __init__(self, name: str, entry: ServerEntry, on_change: Callable[[], None]) -> None:
        self.name, self.entry = name, entry
        # Kept through an outage, so that prompts stay the same.
        self.tools: list[Tool] = []
        self.state = "connecting"
        self.tried = asyncio.Event()
        # Set before `run` is cancelled, since the SDK may turn a cancellation into an error.
        self.closing = False
        self._on_change = on_change
        self._session: ServerSession | None = None
        self._stale, self._refreshed = asyncio.Event(), asyncio.Event()
        given = [*entry.headers.items(), *entry.env.items()]
        self._values = _spellings(value for _, value in given)
        # Results are data, so only credentials are masked there, and not a folder or a region.
        self._credentials = _spellings(value for key, value in given if _SECRET_NAME.search(key) or "@" in value)

    async def run(self) -> None:
        sessions = await import_late(".session", __package__)
        pause = RETRY_SECONDS
        while not self.closing:
            session: ServerSession = sessions.ServerSession(self.entry, self._stale.set)
            try:
                self._stale.clear()
                async with session.connected():
                    await self._follow(session)
            except Exception as error:
                if self._session is session:
                    self._session, pause = None, RETRY_SECONDS
                elif not self.closing:
                    self._report(f"down: {_masked(session.explain(error), self._values)[:300]}")
                    await self._rest(pause)
                    pause = min(pause * 2, REFRESH_SECONDS)

    async def call(self, name: str, args: JsonObject, writes: bool) -> str:
        # Finding a dead server before a write is what keeps "outcome unknown" for replies that were really lost.
        if writes or not self._session:
            await self._refresh()
        try:
            return await self._call(name, args)
        except BackendError as error:
            self._stale.set()
            if writes and not isinstance(error, BackendUnreachable):
                raise BackendError(f"The server {self.name} gave no result: {error}.") from None
            if writes or isinstance(error, BackendTimeout):
                raise self._unavailable(error) from None
        await self._refresh()
        try:
            return await self._call(name, args)
        except BackendError as error:
            raise self._unavailable(error) from None

    async def _call(self, name: str, args: JsonObject) -> str:
        if not self._session:
            raise self._unavailable(self.state.removeprefix("down: "))
        try:
            return _masked(await self._session.call(name, args), self._credentials)
        except (ToolError, BackendError) as error:
            raise type(error)(_masked(str(error), self._values)[:2000]) from None

    def _unavailable(self, reason: object) -> ToolError:
        return ToolError(f"Not done: the server {self.name} is not available ({reason}).")

    async def _follow(self, session: ServerSession) -> None:
        while True:
            tools = await session.tools()
            self._session = session
            if tools != self.tools:
                self.tools = tools
                self._on_change()
            self._report("connected")
            await self._rest(REFRESH_SECONDS)

    async def _rest(self, seconds: float) -> None:
        # However often a server announces a change.
        await asyncio.sleep(0.05)
        async with at_most(seconds):
            await self._stale.wait()
        self._stale.clear()

    async def _refresh(self) -> None:
        """Have `run` list the tools, connecting again if it must."""
        self._stale.set()
        async with at_most(WAIT_SECONDS):
            await self._refreshed.wait()

    def _report(self, state: str) -> None:
        if state != self.state:
            log.log(logging.INFO if state == "connected" else logging.WARNING, "MCP server %s: %s", self.name, state)
        self.state = state
        self.tried.set()
        self._refreshed.set()
        self._refreshed = asyncio.Event()


def _spellings(values: Iterable[str]) -> list[str]:
    """Each value whole, inside JSON and without a scheme such as "Bearer", longest first."""
    forms = {form for value in values for form in (value, json.dumps(value)[1:-1], value.rpartition(" ")[2])}
    return sorted((form for form in forms if len(form) >= MIN_SECRET_LENGTH), key=len, reverse=True)


def _masked(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[hidden]")
    return text
