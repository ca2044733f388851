"""The SDK's Streamable HTTP transport is an ASGI application. This serves it from aiohttp."""

import asyncio
import contextlib
import contextvars

from aiohttp import web
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Scope

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import RESTARTING, Unavailable

from .server import Context, build_server

CALLER = "davepi_agent.caller"
# Only clients of the protocol before 2026-07-28 have sessions.
MAX_SESSIONS = 1000


class McpEndpoint:
    def __init__(self, host: Host) -> None:
        # It checks neither Host nor Origin, since admitting the caller has.
        self._manager = StreamableHTTPSessionManager(build_server(host, _caller), max_sessions=MAX_SESSIONS)
        self._tasks, self._running, self._closed = Tasks(), asyncio.Event(), False
        contextvars.Context().run(self._tasks.spawn, self._run())

    async def handle(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        exchange = _Exchange(request, await request.read())
        await self._running.wait()
        if self._closed:
            raise Unavailable(RESTARTING)
        # aiohttp cancels this handler when the client hangs up, as it may once it has its answer. The SDK would
        # take that for a failure and drop the session, so it has a task of its own and is told in ASGI's way.
        scope = _scope(request, caller)
        serving = self._tasks.spawn(self._manager.handle_request(scope, exchange.receive, exchange.send))
        try:
            await asyncio.wait([serving])
        finally:
            exchange.over.set()
        if not exchange.response.prepared:
            raise Unavailable("The request was not answered. Try again in a moment.")
        return exchange.response

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()

    async def _run(self) -> None:
        async with self._manager.run():
            self._running.set()
            await asyncio.Event().wait()


class _Exchange:
    def __init__(self, request: web.Request, body: bytes) -> None:
        self.response, self.over = web.StreamResponse(), asyncio.Event()
        self._request = request
        self._unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self.over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if self.over.is_set():
            return
        with contextlib.suppress(ConnectionError):
            if message["type"] == "http.response.start":
                self.response.set_status(message["status"])
                self.response.headers.extend((name.decode(), value.decode()) for name, value in message["headers"])
                self.response.headers.popall("Connection", None)
                await self.response.prepare(self._request)
            elif message.get("more_body"):
                await self.response.write(message.get("body", b""))
            else:
                await self.response.write_eof(message.get("body", b""))


def _scope(request: web.Request, caller: Caller) -> Scope:
    return {
        "type": "http",
        "method": request.method,
        "path": request.path,
        "query_string": b"",
        "headers": [(name.lower(), value) for name, value in request.raw_headers],
        # The SDK lets only the user who opened a session use it.
        "user": AuthenticatedUser(AccessToken(token="", client_id=caller.identity, scopes=[])),
        CALLER: caller,
    }


async def _caller(context: Context) -> Caller:
    assert context.request
    caller: Caller = context.request.scope[CALLER]
    return caller
