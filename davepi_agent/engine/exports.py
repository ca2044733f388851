"""The CSV behind each table, readable only by the caller who was shown it, or through a link made for them."""

import secrets
import time
from dataclasses import dataclass

from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import NotFound
from davepi_agent.core.store import Store, key

EXPORT_SECONDS = 24 * 3600
# Each identity keeps only its latest large ones, since the store may be in memory.
LARGE_BYTES = 100_000
KEPT_LARGE = 50


def export_key(caller: Caller, export_id: str) -> str:
    return key("export", caller.identity, export_id)


@dataclass(frozen=True)
class StoredExports:
    store: Store

    async def save(self, caller: Caller, csv: bytes) -> str:
        export_id = secrets.token_hex(16)
        await self.store.put(export_key(caller, export_id), csv, EXPORT_SECONDS)
        if len(csv) > LARGE_BYTES:
            large = key("large-exports", caller.identity)
            await self.store.index(large, export_id, time.time(), EXPORT_SECONDS)
            for old, _ in (await self.store.ranked(large))[KEPT_LARGE:]:
                await self.store.delete(export_key(caller, old))
                await self.store.unindex(large, old)
        return export_id

    async def read(self, caller: Caller, export_id: str) -> bytes:
        return await self._read(export_key(caller, export_id))

    async def link(self, caller: Caller, export_id: str) -> str:
        token = secrets.token_hex(16)
        await self.store.put(key("export-link", token), export_key(caller, export_id).encode(), EXPORT_SECONDS)
        return token

    async def read_link(self, token: str) -> bytes:
        return await self._read((await self._read(key("export-link", token))).decode())

    async def _read(self, name: str) -> bytes:
        if (data := await self.store.get(name)) is None:
            raise NotFound("No such download. Downloads last a day at most; ask for the table again.")
        return data
