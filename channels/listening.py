"""Opening a channel's port, pacing a burst of requests, and closing the connections that sit idle on it."""

import asyncio
import logging
import math
import os
import sys
import time
from collections import deque
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from davepi_agent.core.errors import ConfigError

log = logging.getLogger(__name__)

BACKLOG = 4096
# How long a client may take over its first request's headers, and over any request's body.
HEADERS_SECONDS = 15
BODY_SECONDS = 300
# Between requests. Longer than the 60 seconds of nginx and AWS's balancers, so that they are the ones to close.
KEEPALIVE_SECONDS = 75
WARN_SECONDS = 60
# In one pass of the event loop. Starting a thousand requests together would pause every stream for half a second.
READS_PER_PASS = 8


async def listen(runner: web.AppRunner, host: str, port: int, variables: str) -> str:
    """Returns the URL at which a program on this machine finds it. An error says to change `variables`."""
    if not runner.app.frozen:
        runner.app.middlewares.insert(0, _time_connection)
    await runner.setup()
    try:
        await _Site(runner, host, port).start()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ConfigError(f"Cannot listen on {host}, port {port}: {reason}. Change {variables}.") from None
    return local_url(*runner.addresses[0][:2])


async def close_port(runner: web.AppRunner) -> None:
    """Refuse new connections, and close each of the others once its request is answered."""
    for site in runner.sites:
        await site.stop()


def local_url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Site(web.BaseSite):
    def __init__(self, runner: web.AppRunner, host: str, port: int) -> None:
        super().__init__(runner, backlog=BACKLOG)
        self.stopped, self.connections = False, 0
        # Those on which the client owes us a request, or the rest of one. The longest waiting is first.
        self.waiting: dict[_Connection, asyncio.TimerHandle] = {}
        self._host, self._port, self._warned_at = host, port, -math.inf
        # The other half is for the connections that turns make to the model and the backend.
        self._most = _descriptor_limit() // 2
        self._reads = 0
        self._holding: deque[_Connection] = deque()

    @property
    def name(self) -> str:
        return local_url(self._host, self._port)

    async def start(self) -> None:
        await super().start()
        assert self._runner.server
        connection = partial(_Connection, self, self._runner.server)
        self._server = await asyncio.get_running_loop().create_server(
            connection, self._host, self._port, backlog=BACKLOG
        )

    async def stop(self) -> None:
        self.stopped = True
        await super().stop()
        for connection in [each for each in self.waiting if each.between_requests and not each.held]:
            connection.hang_up()

    def read_soon(self, connection: _Connection) -> None:
        """Have it read what it holds: now, or in a later pass if this one is full."""
        if not self._reads:
            asyncio.get_running_loop().call_soon(self._next_pass)
        self._reads += 1
        if self._reads > READS_PER_PASS:
            self._holding.append(connection)
        else:
            connection.read_held()

    def _next_pass(self) -> None:
        self._reads = 0
        while self._holding and self._reads < READS_PER_PASS:
            self.read_soon(self._holding.popleft())

    def make_room(self) -> None:
        if self.connections < self._most:
            return
        if time.monotonic() > self._warned_at + WARN_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("%d connections are open, so idle ones are closed early. Raise `ulimit -n`", self.connections)
        if idle := next((each for each in self.waiting if not each.held), None):
            idle.hang_up()


class _Connection(web.RequestHandler):
    def __init__(self, site: _Site, server: web.Server) -> None:
        # No access log: a webhook's verification request has its token in the URL.
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self.site, self.between_requests = site, False
        self.held = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.site.make_room()
        self.site.connections += 1
        self.wait(HEADERS_SECONDS)

    def data_received(self, data: bytes) -> None:
        if data and not self.held:
            self.held = data
            self.site.read_soon(self)
        else:
            # Only one piece is ever held, so that aiohttp still limits what an upload may buffer.
            held, self.held = self.held, b""
            super().data_received(held + data)

    def read_held(self) -> None:
        if self.held:
            self.data_received(b"")

    def connection_lost(self, exc: BaseException | None) -> None:
        self.held = b""
        self.site.connections -= 1
        self.stop_waiting()
        super().connection_lost(exc)

    def wait(self, seconds: float) -> None:
        self.stop_waiting()
        if self.transport:
            self.site.waiting[self] = asyncio.get_running_loop().call_later(seconds, self._time_out)

    def stop_waiting(self) -> None:
        if timer := self.site.waiting.pop(self, None):
            timer.cancel()

    def _time_out(self) -> None:
        if self.held:
            # The delay is ours.
            self.wait(1)
        else:
            self.hang_up()

    def hang_up(self) -> None:
        self.stop_waiting()
        self.force_close()


@web.middleware
async def _time_connection(request: web.Request, handler: Handler) -> web.StreamResponse:
    connection = request.protocol
    assert isinstance(connection, _Connection)

    def body_read() -> None:
        if not connection.between_requests:
            connection.stop_waiting()

    connection.between_requests = False
    if not request.content.is_eof():
        connection.wait(BODY_SECONDS)
    request.content.on_eof(body_read)
    try:
        response = await handler(request)
        if connection.site.stopped:
            response.force_close()
        return response
    finally:
        connection.between_requests = True
        connection.wait(KEEPALIVE_SECONDS)


def _descriptor_limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
