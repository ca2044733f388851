"""Every row behind one of dAvePi's list calls."""

import asyncio
import heapq
import io
import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise

import orjson

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import Json, JsonObject, compact
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import BackendError, ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.visuals import Column
from davepi_agent.data.datasets import MAX_BYTES, MAX_ROWS, Rows, Shape, as_lines, flat, heading

from ..client.backend import Backend
from ..client.catalog import BOOKKEEPING, BUILT_IN_FIELDS, Catalog, Field, Resource
from ..client.discovery import Discovery
from .dates import Dates

PAGE_ROWS = 200
# A batch's reply is parsed in one go, so it is kept to about this many bytes of rows.
BATCH_BYTES = 450_000
MAX_BATCH_PAGES = 10
# Sorting holds the interpreter, so rows are sorted in runs of this many and then merged.
RUN_ROWS = 2000


@dataclass(frozen=True, slots=True)
class _Page:
    lines: bytes
    count: int
    first_id: str
    last_id: str
    # How many rows the backend had from the start of this page on, and puts on a page.
    remaining: int
    capacity: int


class Paging:
    def __init__(self, backend: Backend, discovery: Discovery, dates: Dates) -> None:
        self._backend, self._discovery, self._dates = backend, discovery, dates

    async def shape(self, caller: Caller, call: ToolCall) -> Shape:
        try:
            catalog = await self._discovery.catalog(caller)
        except BackendError:
            # The call has just been answered, so it was another server's.
            return Shape()
        sliced = "page" in call.args or "perPage" in call.args
        return _shape(catalog, call.name, sliced, bool(call.args.get("includeDeleted")))

    async def fetch_all(self, caller: Caller, call: ToolCall, first: Rows, expected: int) -> Rows:
        catalog = await self._discovery.catalog(caller)
        operation = catalog.operation(call.name)
        shape = await self.shape(caller, call)
        page_bytes = PAGE_ROWS * len(first.lines) // first.count if first.count else BATCH_BYTES
        walk = _Walk(self._backend, caller, shape, min(max(BATCH_BYTES // page_bytes, 1), MAX_BATCH_PAGES))
        if operation.verb == "history":
            return await walk.by_number(call)
        args = self._dates.resolve(caller, catalog.resources[operation.resource], call.args)
        rows = await walk.by_id(f"list_{operation.resource}", args, expected)
        return await asyncio.to_thread(_ordered, rows, call.args.get("sort", ""), first)


@dataclass(frozen=True)
class _Walk:
    backend: Backend
    caller: Caller
    shape: Shape
    batch_pages: int

    async def by_id(self, tool: str, args: JsonObject, expected: int) -> Rows:
        """Each batch starts after the last `_id` held. Within a batch, pages are offsets, which a write can shift:
        when the counts show that one did, only that batch's first page is trusted."""
        pages: list[_Page] = []
        batch_start, wanted = 0, min(self.batch_pages, expected // PAGE_ROWS + 1)
        while True:
            query = args | {"sort": "_id:asc"} | ({"filter": _after(args, pages[-1].last_id)} if pages else {})
            batch = await together(self._page(tool, query, number + 1) for number in range(wanted))
            if len(pages) > batch_start + 1 and batch[0].remaining < pages[-1].remaining - pages[-1].count:
                del pages[batch_start + 1 :]
                continue
            batch_start = len(pages)
            pages += batch if _joins_up(batch) else batch[:1]
            left = pages[-1].remaining - pages[-1].count
            if left <= 0 or not pages[-1].count:
                return await asyncio.to_thread(_joined, pages, 0)
            if _full(pages):
                return await asyncio.to_thread(_joined, pages, left)
            wanted = min(self.batch_pages, math.ceil(left / pages[-1].capacity))

    async def by_number(self, call: ToolCall) -> Rows:
        """For an audit trail, which has no filter and grows at its start, shifting every page."""
        pages = [await self._page(call.name, call.args, 1)]
        while pages[-1].count and pages[-1].remaining > pages[-1].count and not _full(pages):
            pages.append(await self._page(call.name, call.args, len(pages) + 1))
            if pages[-1].remaining != pages[-2].remaining - pages[-2].count:
                raise ToolError("The history changed while it was being read. Try again.")
        return await asyncio.to_thread(_joined, pages, pages[-1].remaining - pages[-1].count)

    async def _page(self, tool: str, args: JsonObject, number: int) -> _Page:
        reply = await self.backend.call(self.caller, tool, args | {"page": number, "perPage": PAGE_ROWS})
        rows, capacity = reply["results"], reply["perPage"]
        first_id, last_id = (rows[0]["_id"], rows[-1]["_id"]) if rows else ("", "")
        remaining = reply["totalResults"] - (number - 1) * capacity
        return _Page(as_lines(map(self.shape.tidy, rows)), len(rows), first_id, last_id, remaining, capacity)


def _after(args: JsonObject, last_id: str) -> JsonObject:
    query: JsonObject = args.get("filter", {})
    after = {"_id": {"$gt": last_id}}
    return query | ({"$and": [*query.get("$and", ()), after]} if "_id" in query else after)


def _joins_up(batch: list[_Page]) -> bool:
    counted = all(page.count == min(max(page.remaining, 0), page.capacity) for page in batch)
    return counted and all(
        after.remaining == before.remaining - before.capacity and (not after.count or before.last_id < after.first_id)
        for before, after in pairwise(batch)
    )


def _full(pages: list[_Page]) -> bool:
    return sum(page.count for page in pages) >= MAX_ROWS or sum(len(page.lines) for page in pages) >= MAX_BYTES


def _joined(pages: list[_Page], left: int) -> Rows:
    total = sum(page.count for page in pages) + max(left, 0)
    while len(pages) > 1 and sum(page.count for page in pages) > MAX_ROWS:
        pages = pages[:-1]
    return Rows(b"".join(page.lines for page in pages), sum(page.count for page in pages)).out_of(total)


def _ordered(rows: Rows, sort: str, first: Rows) -> Rows:
    """Sorted as the backend would. Among ties, the rows that the model saw come first, in the order it saw them."""
    path, _, direction = sort.partition(":")
    descending = direction == "desc"
    seen = {row["_id"]: position - first.count for position, row in enumerate(first)}

    def key(line: bytes) -> tuple[int, Json, int]:
        row = orjson.loads(line)
        position = seen.get(row["_id"], 0)
        return (*_comparable(flat(row).get(path), descending), -position if descending else position)

    lines, runs, merged = io.BytesIO(rows.lines), [], io.BytesIO()
    while run := list(islice(lines, RUN_ROWS)):
        runs.append(sorted(run, key=key, reverse=descending))
    for line in heapq.merge(*runs, key=key, reverse=descending):
        merged.write(line)
    return Rows(merged.getvalue(), rows.count, rows.notes)


def _comparable(value: Json, descending: bool) -> tuple[int, Json]:
    """MongoDB's order: missing, numbers, text, objects, booleans. An array counts as its first member in that order."""
    if isinstance(value, list):
        return (max if descending else min)((_comparable(each, descending) for each in value), default=(-1, 0))
    if isinstance(value, dict):
        return 3, compact(value)
    return (0, 0) if value is None else (4 if isinstance(value, bool) else 2 if isinstance(value, str) else 1, value)


@lru_cache(maxsize=256)
def _shape(catalog: Catalog, tool: str, sliced: bool, with_deleted: bool) -> Shape:
    operation = catalog.operations.get(tool)
    resource = catalog.resources.get(operation.resource) if operation else None
    if not operation or not resource:
        return Shape()
    if operation.verb == "history":
        return Shape(bookkeeping=("__v",), pageable=not sliced)
    if operation.member:
        relation = resource.relations.get(operation.member) if operation.verb == "list" else None
        if relation and relation.target in catalog.resources:
            return _records(catalog, catalog.resources[relation.target], False, with_deleted)
        return Shape()
    return _records(catalog, resource, operation.verb in ("list", "search") and not sliced, with_deleted)


def _records(catalog: Catalog, resource: Resource, pageable: bool, with_deleted: bool) -> Shape:
    # The owner matters where a role may list several owners' records.
    wanted = {"deletedAt": with_deleted, "userId": resource.acl.get("list")}
    hidden = {name for name in BOOKKEEPING if not wanted.get(name)}
    fields = [field for field in resource.stored.values() if field.name not in hidden]
    ids = {*resource.references, "userId"}
    related = [
        f"{label}.{target.display_field or 'name'}"
        for label, relation in resource.relations.items()
        if (target := catalog.resources.get(relation.target))
    ]
    own = [field.name for field in fields if field.name not in ids and field.type != "File"]
    built_in = [Column(key, heading(key)) for key in BUILT_IN_FIELDS]
    columns = (*map(_column, fields), *built_in)
    return Shape(columns, (*own, *related, "createdAt", "deletedAt"), tuple(sorted(hidden)), pageable)


def _column(field: Field) -> Column:
    label = field.label or heading(field.name)
    style, _, currency = (field.format or "").partition(":")
    if style == "currency":
        return Column(field.name, label, "money", currency.upper(), "currency")
    return Column(field.name, label)
