"""All the rows behind each table, readable only by the caller who was shown it, or through a link made for them."""

import asyncio
import io
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import orjson

from davepi_agent.core.callers import Caller
from davepi_agent.core.conversations import export_key
from davepi_agent.core.errors import NotFound
from davepi_agent.core.storage.codec import JsonObject, decode, encode
from davepi_agent.core.storage.store import Store, key
from davepi_agent.core.visuals import Column

from .csv import to_csv

EXPORT_SECONDS = 24 * 3600
# Each identity keeps only its latest large ones, since the store may be in memory.
LARGE_BYTES = 100_000
KEPT_LARGE = 50
EXPIRED = "No such download. Downloads last a day at most; ask for the table again."


@dataclass(frozen=True, slots=True)
class _Head:
    """The first line. Each later one is a JSON array of a row's values."""

    columns: tuple[Column, ...]
    version: int = 1


@dataclass(frozen=True)
class StoredExports:
    store: Store

    async def save_table(self, caller: Caller, columns: Sequence[Column], rows: Iterable[JsonObject]) -> str:
        return await self.save(caller, await asyncio.to_thread(_pack, tuple(columns), rows))

    async def save(self, caller: Caller, data: bytes) -> str:
        export_id = secrets.token_hex(16)
        await self.store.put(export_key(caller, export_id), data, EXPORT_SECONDS)
        if len(data) > LARGE_BYTES:
            large = key("large-exports", caller.identity)
            await self.store.index(large, export_id, time.time(), EXPORT_SECONDS)
            for old, _ in (await self.store.ranked(large))[KEPT_LARGE:]:
                await self.store.delete(export_key(caller, old))
                await self.store.unindex(large, old)
        return export_id

    async def rows(self, caller: Caller, export_id: str) -> tuple[Sequence[Column], Iterator[JsonObject]]:
        if not _has_rows(stored := await self._stored(export_key(caller, export_id))):
            raise NotFound(EXPIRED)
        return _unpack(stored)

    async def read(self, caller: Caller, export_id: str) -> bytes:
        return await self._file(export_key(caller, export_id))

    async def link(self, caller: Caller, export_id: str) -> str:
        token = secrets.token_hex(16)
        await self.store.put(key("export-link", token), export_key(caller, export_id).encode(), EXPORT_SECONDS)
        return token

    async def read_link(self, token: str) -> bytes:
        return await self._file((await self._stored(key("export-link", token))).decode())

    async def _file(self, name: str) -> bytes:
        stored = await self._stored(name)
        return await asyncio.to_thread(to_csv, *_unpack(stored)) if _has_rows(stored) else stored

    async def _stored(self, name: str) -> bytes:
        if (stored := await self.store.get(name)) is None:
            raise NotFound(EXPIRED)
        return stored


def _has_rows(stored: bytes) -> bool:
    """Anything else is a file as it is served: a picture, or a CSV of format 1."""
    return stored.startswith(b'{"columns":')


def _pack(columns: tuple[Column, ...], rows: Iterable[JsonObject]) -> bytes:
    packed = bytearray(encode(_Head(columns)))
    for row in rows:
        packed += b"\n" + encode([row.get(column.key) for column in columns])
    return bytes(packed)


def _unpack(stored: bytes) -> tuple[Sequence[Column], Iterator[JsonObject]]:
    lines = iter(io.BytesIO(stored))
    columns = decode(_Head, next(lines)).columns
    keys = [column.key for column in columns]
    return columns, (dict(zip(keys, orjson.loads(line), strict=True)) for line in lines)
