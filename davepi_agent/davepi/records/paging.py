"""Every row behind one of dAvePi's list calls, over /mcp."""

import math
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from itertools import pairwise

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import JsonObject, encode

from ..client.backend import Backend
from .filters import all_of

PAGE_ROWS = 200
# A batch's reply is parsed in one go, so it is kept to about this many bytes of rows.
BATCH_BYTES = 450_000
MAX_BATCH_PAGES = 10
MAX_HISTORY_ROWS = 2000


@dataclass(frozen=True, slots=True)
class ListPage:
    rows: list[JsonObject]
    # How many rows the backend had from the start of this page on, and puts on a page.
    remaining: int
    capacity: int

    @property
    def left(self) -> int:
        return max(self.remaining - len(self.rows), 0)


@dataclass(frozen=True)
class Paging:
    backend: Backend
    caller: Caller
    tool: str

    async def by_id(self, args: JsonObject, after: str = "") -> AsyncGenerator[ListPage]:
        """Each batch starts after the last `_id` held. Within a batch, pages are offsets, which a write can shift:
        when the counts show that one did, only that batch's first page is trusted."""
        # The later pages of a batch are held back until the next batch bears them out.
        held: list[ListPage] = []
        wanted = 1
        while True:
            start = held[-1].rows[-1]["_id"] if held else after
            where = all_of(args.get("filter", {}), {"_id": {"$gt": start}} if start else {})
            query = args | {"sort": "_id:asc"} | ({"filter": where} if where else {})
            batch = await together(self._page(query, number + 1) for number in range(wanted))
            if held and batch[0].remaining < held[-1].left:
                held = []
                continue
            for page in [*held, batch[0]]:
                yield page
            held = [page for page in batch[1:] if page.rows] if _joins_up(batch) else []
            last = held[-1] if held else batch[0]
            if not (last.left and last.rows):
                for page in held:
                    yield page
                return
            after, size = batch[0].rows[-1]["_id"], len(encode(batch[0].rows))
            wanted = min(max(BATCH_BYTES // size, 1), MAX_BATCH_PAGES, math.ceil(last.left / last.capacity))

    async def by_number(self, args: JsonObject) -> JsonObject:
        """For an audit trail, which has no filter and grows at its start, shifting every page."""
        pages = [await self._page(args, 1)]
        while pages[-1].rows and pages[-1].left and len(pages) * PAGE_ROWS < MAX_HISTORY_ROWS:
            pages.append(await self._page(args, len(pages) + 1))
            if pages[-1].remaining != pages[-2].left:
                raise ToolError("The history changed while it was being read. Try again.")
        return {"results": [row for page in pages for row in page.rows], "totalResults": pages[0].remaining}

    async def _page(self, args: JsonObject, number: int) -> ListPage:
        reply = await self.backend.call(self.caller, self.tool, args | {"page": number, "perPage": PAGE_ROWS})
        return ListPage(reply["results"], reply["totalResults"] - (number - 1) * reply["perPage"], reply["perPage"])


def _joins_up(batch: list[ListPage]) -> bool:
    counted = all(len(page.rows) == min(max(page.remaining, 0), page.capacity) for page in batch)
    return counted and all(
        after.remaining == before.remaining - before.capacity
        and (not after.rows or before.rows[-1]["_id"] < after.rows[0]["_id"])
        for before, after in pairwise(batch)
    )
