"""One Redis connection that every task shares. Commands go out in order and in batches, and no write twice."""

import asyncio
import logging
import math
import re
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from davepi_agent.core.concurrency.tasks import at_most, together
from davepi_agent.core.errors import ConfigError, Unavailable

log = logging.getLogger(__name__)

Command = tuple[str | bytes | int | float, ...]
TIMEOUT_SECONDS = 4.0
RETRY_SECONDS = 0.2
# An idle line is tested this often: a connection that a network dropped says nothing.
PING_SECONDS = 2.0
BATCH = 256
# How long commands wait for a line that is down. It outlasts a restart of Redis, and a lease outlasts it.
PATIENCE_SECONDS = 7.0
REPEATABLE = frozenset({"GET", "LRANGE", "ZREVRANGEBYSCORE", "SCAN", "SUBSCRIBE"})


class _Request(NamedTuple):
    command: Command
    reply: asyncio.Future[Any]
    asked_at: float


class Pipeline:
    def __init__(
        self,
        connection: AbstractConnection,
        greeting: Callable[[], list[Command]] = list,
        on_message: Callable[[bytes, bytes], None] | None = None,
    ) -> None:
        """`greeting` is sent first on every new connection."""
        # Why the line is down, if it is.
        self.fault: Exception | None = None
        self._connection, self._greeting, self._on_message = connection, greeting, on_message
        self._unsent: deque[_Request] = deque()
        self._sent: deque[_Request] = deque()
        self._wanted, self._answered = asyncio.Event(), asyncio.Event()
        self._closed = False
        # A line that has never been up is not waited for.
        self._down_since = -math.inf
        self._task = asyncio.create_task(self._run())

    async def ask(self, *command: str | bytes | int | float) -> Any:
        reply = await self.send(command)
        if isinstance(reply, Exception):
            raise Unavailable("The agent's store is not available. Try again in a moment.")
        return reply

    async def close(self) -> None:
        self._closed = True
        self._task.cancel()
        await asyncio.wait([self._task])
        self._fail_all()

    def send(self, command: Command) -> asyncio.Future[Any]:
        """The future's result is the reply, or an exception. Cancelling it leaves the command on its way."""
        self._unsent.append(request := _request(command))
        self._wanted.set()
        if self._task.done():
            self._fail_all()
        return request.reply

    async def _run(self) -> None:
        try:
            # A cancellation that comes together with a failure is reported as that failure.
            while not self._closed:
                try:
                    async with asyncio.timeout(TIMEOUT_SECONDS):
                        await self._connection.connect()  # type: ignore[no-untyped-call]
                    self._greet()
                    await together([self._write(), self._read()])
                except Exception as error:
                    if self.fault is None:
                        log.warning("Redis is out of reach: %s", describe(error))
                    self.fault = error
                self._fail_overdue()
                self._down_since = min(self._down_since, time.monotonic())
                await self._connection.disconnect(nowait=True)
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            await self._connection.disconnect(nowait=True)

    def _greet(self) -> None:
        if self.fault:
            log.info("Redis is back")
        self.fault, self._down_since = None, math.inf
        self._unsent.extendleft(map(_request, reversed(self._greeting())))

    async def _write(self) -> None:
        while True:
            if not self._unsent:
                self._wanted.clear()
                async with at_most(PING_SECONDS):
                    await self._wanted.wait()
            if not self._unsent:
                self.send(("PING",))
            self._sent.extend(self._unsent.popleft() for _ in range(min(BATCH, len(self._unsent))))
            self._answered.clear()
            async with asyncio.timeout(TIMEOUT_SECONDS):
                packed = self._connection.pack_commands([request.command for request in self._sent])
                await self._connection.send_packed_command(packed, check_health=False)
                await self._answered.wait()

    async def _read(self) -> None:
        while True:
            try:
                reply = await self._connection.read_response()
            except exceptions.ReadOnlyError:
                # After a failover, a new connection finds the new primary.
                raise
            except exceptions.ResponseError as error:
                log.warning("Redis refused a command: %s", describe(error))
                reply = error
            if self._on_message and isinstance(reply, list) and reply[0] == b"message":
                self._on_message(reply[1], reply[2])
            else:
                _settle(self._sent.popleft(), reply)
                if not self._sent:
                    self._answered.set()

    def _fail_overdue(self) -> None:
        """A write that has left may have been done. All else is kept for the next connection, for a while."""
        waiting = [request for request in self._sent if request.command[0] in REPEATABLE] + list(self._unsent)
        for request in self._sent:
            if request.command[0] not in REPEATABLE:
                _settle(request, Unavailable())
        self._sent.clear()
        self._unsent.clear()
        for request in waiting:
            if time.monotonic() < min(request.asked_at, self._down_since) + PATIENCE_SECONDS:
                self._unsent.append(request)
            else:
                _settle(request, Unavailable())

    def _fail_all(self) -> None:
        for queue in (self._sent, self._unsent):
            while queue:
                _settle(queue.popleft(), Unavailable())


def _request(command: Command) -> _Request:
    return _Request(command, asyncio.get_running_loop().create_future(), time.monotonic())


def _settle(request: _Request, reply: object) -> None:
    if not request.reply.done():
        request.reply.set_result(reply)


def describe(error: Exception) -> str:
    """Redis may quote a command, and so a password, in its errors. Those of the socket and our own are safe."""
    safe = isinstance(error, ConfigError) or type(error) is exceptions.ConnectionError
    if safe:
        return str(error)
    # A refusal's first word is its code, such as MISCONF for a disk that Redis cannot write to.
    code = re.match(r"[A-Z]{3,}(?= )", str(error))
    return f"{type(error).__name__} {code[0]}" if code else type(error).__name__
