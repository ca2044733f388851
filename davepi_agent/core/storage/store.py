"""All state that outlives a turn or crosses replicas goes through this protocol.

Each method is atomic, and raises `Unavailable` when the store is out of reach. A key holds a value, a list or an
index. A `ttl` is in seconds from now; None keeps the key for good.

A write made for a running turn is charged to it, and a large one without a fence may raise `StorageLimit`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import quote

# Of all that is stored. A store is marked with it on opening, so that an older release refuses to misread it.
FORMAT_VERSION = 2


def key(kind: str, *parts: str) -> str:
    """Join the parts so that no text from a user can pose as another key."""
    return ":".join([kind, *(quote(part, safe="/") for part in parts)])


@dataclass(frozen=True, slots=True)
class Fence:
    """Makes a write conditional: it raises `LeaseLost` unless `key` still holds `token`."""

    key: str
    token: bytes


class Store(Protocol):
    # True when other daemons use the same store at the same time.
    shared: bool

    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, value: bytes, ttl: float | None, fence: Fence | None = None) -> None: ...

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, ttl: float | None = None) -> bool:
        """Set `value` only if the key holds `expected`. None stands for absent, on either side."""

    async def take(self, key: str) -> bytes | None:
        """Get a value and delete it."""

    async def delete(self, *keys: str, fence: Fence | None = None) -> None: ...

    async def increment(self, key: str, ttl: float | None) -> int:
        """Add one to a counter and return it. Only the call that creates the counter sets its `ttl`."""

    async def append(self, key: str, items: Sequence[bytes], ttl: float | None, fence: Fence | None = None) -> int:
        """Add to the end of a list, renew its `ttl`, and return its length."""

    async def read(self, key: str, start: int = 0, limit: int | None = None) -> list[bytes]: ...

    async def index(self, key: str, member: str, score: float, ttl: float | None) -> None:
        """Add a member to an ordered set, or move it, and renew the set's `ttl`."""

    async def tally(self, key: str, amounts: Mapping[str, int], ttl: float | None) -> list[int]:
        """Add to the scores of members of an ordered set, renew its `ttl`, and return their new scores."""

    async def unindex(self, key: str, member: str) -> None: ...

    async def ranked(self, key: str, below: float | None = None, limit: int | None = None) -> list[tuple[str, float]]:
        """Members with their scores, highest first."""

    async def scan(self, prefix: str) -> list[str]:
        """The keys that start so. It reads through the whole store, so it is for rare upkeep."""

    async def expire(self, key: str, ttl: float) -> None:
        """Give a key, if it exists, a new `ttl`. At 0 or less it is gone."""

    async def fault(self, thorough: bool = False) -> str | None:
        """Try a write, and say why it failed, for the operator. `thorough` may read the whole store."""

    async def publish(self, topic: str, message: bytes) -> int:
        """Hand a message to those subscribed right now, on any replica. Returns 0 if there are none."""

    def subscribe(self, topic: str, callback: Callable[[bytes], None]) -> AbstractAsyncContextManager[None]: ...

    async def close(self) -> None: ...
