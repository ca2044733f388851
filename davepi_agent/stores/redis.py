"""The store that replicas share: Redis or Valkey, over one connection for commands and one for pub/sub."""

import asyncio
import contextlib
import logging
import math
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Self
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio.connection import AbstractConnection, ConnectionPool, parse_url

from davepi_agent.core.concurrency.budgets import charge
from davepi_agent.core.errors import ConfigError, LeaseLost, Unavailable
from davepi_agent.core.storage.store import FORMAT_VERSION, Fence

from .redis_pipeline import Command, Pipeline, describe

log = logging.getLogger(__name__)

PREFIX = "davepi-agent:"
FORMAT_KEY = "davepi-agent-format"
_BAD_URL = (
    "STORE_URL should be redis://[USER:PASSWORD@]HOST[:PORT][/DB], with any / ? # or @ in the password %-encoded."
)

# In every script, KEYS[1] is the key, ARGV[1] its ttl in ms or '', and KEYS[2] a fence that must hold ARGV[2].
_PRELUDE = """
if KEYS[2] and redis.call('GET', KEYS[2]) ~= ARGV[2] then return -1 end
local key = KEYS[1]
local function renew() if ARGV[1] == '' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, ARGV[1]) end end
"""
_PUT = "redis.call('SET', key, ARGV[3]) renew() return 1"
_DELETE = "return redis.call('UNLINK', key)"
# A value is spelled '=value', and an absent one ''.
_SWAP = """
local found = redis.call('GET', key)
if (found and '=' .. found or '') ~= ARGV[3] then return 0 end
if ARGV[4] == '' then redis.call('DEL', key) else redis.call('SET', key, ARGV[4]:sub(2)) renew() end
return 1"""
_INCREMENT = "local count = redis.call('INCR', key) if count == 1 then renew() end return count"
_APPEND = """
for i = 3, #ARGV do redis.call('RPUSH', key, ARGV[i]) end
local length = redis.call('LLEN', key)
renew()
return length"""
_INDEX = "redis.call('ZADD', key, ARGV[3], ARGV[4]) renew() return 1"
_TALLY = """
local totals = {}
for i = 3, #ARGV, 2 do totals[#totals + 1] = redis.call('ZINCRBY', key, ARGV[i + 1], ARGV[i]) end
renew()
return totals"""
SCAN_KEYS = 1000


class RedisStore:
    shared = True

    def __init__(self, url: str) -> None:
        commands, messages = _connections(url)
        # Pub/sub ignores the database number, so two deployments on one server would hear each other.
        self._topics = f"{PREFIX}{commands.db}:"
        self._subscribers: dict[bytes, list[Callable[[bytes], None]]] = {}
        self._commands = Pipeline(commands)
        self._messages = Pipeline(messages, self._resubscribe, self._deliver)

    @classmethod
    async def open(cls, url: str) -> Self:
        """An outage does not stop start-up. A setting that Redis refuses does."""
        store = cls(url)
        with contextlib.suppress(Unavailable):
            await store._commands.ask("PING")
        if isinstance(fault := store._commands.fault, ConfigError):
            await store.close()
            raise fault
        return store

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self._commands.ask("GET", PREFIX + key)
        return value

    async def put(self, key: str, value: bytes, ttl: float | None, fence: Fence | None = None) -> None:
        charge(key, len(value), fence is not None)
        await self._script(_PUT, key, ttl, fence, value)

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, ttl: float | None = None) -> bool:
        charge(key, len(value or b""))
        sides = [b"" if side is None else b"=" + side for side in (expected, value)]
        return bool(await self._script(_SWAP, key, ttl, None, *sides))

    async def take(self, key: str) -> bytes | None:
        value: bytes | None = await self._commands.ask("GETDEL", PREFIX + key)
        return value

    async def delete(self, *keys: str, fence: Fence | None = None) -> None:
        if fence:
            for key in keys:
                await self._script(_DELETE, key, None, fence)
        elif keys:
            await self._commands.ask("UNLINK", *(PREFIX + key for key in keys))

    async def increment(self, key: str, ttl: float | None) -> int:
        return int(await self._script(_INCREMENT, key, ttl, None))

    async def append(self, key: str, items: Sequence[bytes], ttl: float | None, fence: Fence | None = None) -> int:
        charge(key, sum(map(len, items)), fence is not None)
        return int(await self._script(_APPEND, key, ttl, fence, *items))

    async def read(self, key: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        last = -1 if limit is None else start + limit - 1
        return [] if limit == 0 else await self._commands.ask("LRANGE", PREFIX + key, start, last)

    async def index(self, key: str, member: str, score: float, ttl: float | None) -> None:
        charge(key, len(member))
        await self._script(_INDEX, key, ttl, None, score, member)

    async def tally(self, key: str, amounts: Mapping[str, int], ttl: float | None) -> list[int]:
        pairs: list[str | int] = [each for member, amount in amounts.items() for each in (member, amount)]
        return [int(float(total)) for total in await self._script(_TALLY, key, ttl, None, *pairs)]

    async def unindex(self, key: str, member: str) -> None:
        await self._commands.ask("ZREM", PREFIX + key, member)

    async def ranked(self, key: str, below: float | None = None, limit: int | None = None) -> list[tuple[str, float]]:
        scores = ("+inf" if below is None else f"({below!r}", "-inf", "WITHSCORES")
        page = ("LIMIT", 0, -1 if limit is None else limit)
        flat = await self._commands.ask("ZREVRANGEBYSCORE", PREFIX + key, *scores, *page)
        return [(member.decode(), float(score)) for member, score in zip(flat[::2], flat[1::2], strict=True)]

    async def scan(self, prefix: str) -> list[str]:
        pattern, cursor, found = re.sub(r"\W", r"\\\g<0>", PREFIX + prefix) + "*", b"0", set[bytes]()
        while True:
            cursor, keys = await self._commands.ask("SCAN", cursor, "MATCH", pattern, "COUNT", SCAN_KEYS)
            found.update(keys)
            if cursor == b"0":
                return sorted(key.decode().removeprefix(PREFIX) for key in found)

    async def expire(self, key: str, ttl: float) -> None:
        await self._commands.ask("PEXPIRE", PREFIX + key, math.ceil(ttl * 1000))

    async def fault(self, thorough: bool = False) -> str | None:
        reply = self._commands.fault or await self._commands.send(("SET", PREFIX + "probe", b"", "PX", 1000))
        return describe(self._commands.fault or reply) if isinstance(reply, Exception) else None

    async def publish(self, topic: str, message: bytes) -> int:
        return int(await self._commands.ask("PUBLISH", self._topics + topic, message))

    @contextlib.asynccontextmanager
    async def subscribe(self, topic: str, callback: Callable[[bytes], None]) -> AsyncIterator[None]:
        channel, confirmed = (self._topics + topic).encode(), False
        callbacks = self._subscribers.setdefault(channel, [])
        callbacks.append(callback)
        try:
            await self._messages.ask("SUBSCRIBE", channel)
            confirmed = True
            yield
        finally:
            callbacks.remove(callback)
            if not callbacks:
                del self._subscribers[channel]
                left = self._messages.send(("UNSUBSCRIBE", channel))
                # Awaited, so that `publish` counts nobody from here on. A line that is down has no subscriptions.
                if confirmed and not self._messages.fault:
                    await left

    async def close(self) -> None:
        await asyncio.gather(self._commands.close(), self._messages.close())

    async def _script(
        self, body: str, key: str, ttl: float | None, fence: Fence | None, *arguments: str | bytes | float
    ) -> Any:
        keys = [PREFIX + key, PREFIX + fence.key] if fence else [PREFIX + key]
        common = ("" if ttl is None else math.ceil(ttl * 1000), fence.token if fence else "")
        # Sent whole each time: a Redis that has restarted would not know it by its digest.
        reply = await self._commands.ask("EVAL", _PRELUDE + body, len(keys), *keys, *common, *arguments)
        if fence and reply == -1:
            raise LeaseLost("Another instance of the agent took over this work.")
        return reply

    def _resubscribe(self) -> list[Command]:
        return [("SUBSCRIBE", channel) for channel in self._subscribers]

    def _deliver(self, channel: bytes, message: bytes) -> None:
        for callback in list(self._subscribers.get(channel, ())):
            try:
                callback(message)
            except Exception:
                log.exception("A subscriber failed")


def _connections(url: str) -> tuple[AbstractConnection, AbstractConnection]:
    try:
        parts = urlsplit(url)
        # The client would read such a URL as some other host, and could name a piece of the password as that host.
        if not parts.hostname or not re.fullmatch(r"/?\d*", parts.path) or "@" in parts.query or parts.fragment:
            raise ConfigError(_BAD_URL)
        options: dict[str, Any] = {**parse_url(parts.geturl()), "protocol": 2, "socket_timeout": None}
        pool = ConnectionPool(**options, redis_connect_func=_handshake)
        return pool.make_connection(), pool.make_connection()  # type: ignore[no-untyped-call]
    except ValueError, TypeError, exceptions.RedisError:
        raise ConfigError(_BAD_URL) from None


async def _handshake(connection: AbstractConnection) -> None:
    """On every new connection, since start-up may have fallen in an outage."""
    try:
        await connection.on_connect()
        await connection.send_command("GET", FORMAT_KEY)
        version = await connection.read_response()
    except (exceptions.AuthenticationError, exceptions.ResponseError) as error:
        # Redis answers BUSY while a slow script runs, and MASTERDOWN during a failover.
        if isinstance(error, exceptions.MasterDownError) or str(error).startswith("BUSY"):
            raise
        raise ConfigError("STORE_URL: Redis refused its user, password or database number.") from None
    if version is None or int(version) < FORMAT_VERSION:
        await connection.send_command("SET", FORMAT_KEY, FORMAT_VERSION)
        await connection.read_response()
    elif int(version) > FORMAT_VERSION:
        raise ConfigError("STORE_URL: this Redis database was written by a newer davepi-agent. Upgrade to use it.")
