"""Keeps rows out of the prompt: a list becomes a handle, and code does the arithmetic and the drawing."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.sources import Source
from davepi_agent.core.storage.codec import Json, JsonObject, compact, encode
from davepi_agent.core.tools import RESERVED_NAMES, Offer, Tool, Toolset
from davepi_agent.core.visuals import Table
from davepi_agent.core.writes import Change
from davepi_agent.data.datasets import Dataset, profile, read_now
from davepi_agent.data.handles import Handle, ids_of
from davepi_agent.data.previews import PREVIEW_BYTES, SAMPLE_ROWS, cut, list_view, remarks
from davepi_agent.data.resources import Listing
from davepi_agent.data.sql.messages import MAX_ROWS
from davepi_agent.data.tables import Tables

_TOTALS = ("totalResults", "totalCount", "total_count")
# These could be an invoice's total, so they count rows only in what is plainly a page of a list.
_VAGUE_TOTALS = ("total", "count")
_PAGING = ("page", "perPage", "per_page", "offset", "limit", "startAt", "maxResults")
_MORE = ("nextCursor", "next_cursor", "nextPage", "next_page", "nextPageToken", "next", "hasMore", "has_more")
# A source shows this much of its result.
SOURCE_ROWS, SOURCE_BYTES = 20, 8_000
GUIDE = """\
# Figures
Answer from one SQL call where you can: every resource is a table, with no list first. A result has a handle (r1, \
r2, …) that stands for all its rows in later steps and turns; never total, rank or conclude from a preview. Pass on \
a result's notes. Its warnings are for you: run it again if they show a mistake."""
RENDER_GUIDE = """\
For a list or a breakdown, give the SQL straight to render_table or render_chart: you get the figures too. The person \
sees what you render, so add only a sentence or two."""


@dataclass
class Order:
    """A call's place among those of its step, which run at once. Handles and visuals come in the order of the calls."""

    earlier: list[asyncio.Event]

    async def wait(self) -> None:
        for finished in self.earlier:
            await finished.wait()


@dataclass
class _Running:
    # By agent key, since specialists work side by side.
    calls: dict[str, list[asyncio.Event]] = field(default_factory=dict)

    @contextlib.contextmanager
    def place(self, agent_key: str) -> Iterator[Order]:
        running = self.calls.setdefault(agent_key, [])
        order, finished = Order(list(running)), asyncio.Event()
        running.append(finished)
        try:
            yield order
        finally:
            running.remove(finished)
            finished.set()


@dataclass(frozen=True, eq=False)
class HandleTool:
    tool: Tool
    run: Callable[[JsonObject, TurnContext, Order], Awaitable[Json]]


class Results(Toolset):
    def __init__(self, sources: Toolset, tools: Sequence[HandleTool], tables: Tables) -> None:
        self._sources, self._tables = sources, tables
        self._own = {each.tool.name: each for each in tools}
        self._extended = lru_cache(maxsize=64)(self._extend)

    async def offer(self, caller: Caller) -> Offer:
        return self._extended(await self._sources.offer(caller))[0]

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        return await self._sources.preview(call, context)

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        with context.local(_Running, _Running).place(context.agent_key) as order:
            if own := self._own.get(call.name):
                return await own.run(call.args, context, order)
            _, reads = self._extended(await self._sources.offer(context.caller))
            sources = len(context.ledger.sources)
            writes, value = len(context.ledger.writes), await self._sources.call(call, context)
            if call.name in reads and (found := _rows_in(value)):
                value = await self._listing(call, *found)
            if not isinstance(value, Listing):
                if call.name in reads and call.name not in RESERVED_NAMES:
                    _record_call(call, context, sources)
                return cut(value)
            handle = Handle(value.first)
            if value.pageable:
                whole = value.first if value.first.rows.count == value.total else None
                handle = Handle(whole, call=call, first_ids=ids_of(value.first.rows.first(SAMPLE_ROWS)))
            await order.wait()
            name = await self._tables.handles(context).add(handle, writes)
            count = value.total if value.pageable else value.first.rows.count
            view = list_view(name, value.first, count) | {"totalResults": value.total}
            return value.extras | view | record(value.first, context, value.total)

    async def _listing(self, call: ToolCall, records: list[JsonObject], envelope: JsonObject) -> Listing:
        """Rows that have no schema, and what their envelope says of the rest."""
        is_page = not envelope.keys().isdisjoint((*_PAGING, *_MORE))
        total = max(len(records), _number_in(envelope, (*_TOTALS, *_VAGUE_TOTALS) if is_page else _TOTALS))
        records = records[:MAX_ROWS]
        source = Source((read_now(call.name, len(records), call.name, compact(call.args)[:500] if call.args else ""),))
        if len(records) <= SAMPLE_ROWS:
            dataset = profile(records, self._tables.zone, source)
        else:
            dataset = await asyncio.to_thread(profile, records, self._tables.zone, source)
        doubt = ""
        if total > len(records):
            doubt = f"Partial: based on {len(records):,} of {total:,} matching records."
        elif any(envelope.get(key) for key in _MORE):
            doubt = f"Partial: based on the first {len(records):,} records; there are more."
        elif (vague := _number_in(envelope, _VAGUE_TOTALS)) > total:
            doubt = (
                f"The source gave {total:,} records and a total of {vague:,}. If that counts records, this is partial."
            )
        return Listing(
            dataset.noting(doubt, partial=True) if doubt else dataset, total, extras=cut(envelope, PREVIEW_BYTES)
        )

    def _extend(self, offer: Offer) -> tuple[Offer, frozenset[str]]:
        """The offer with our tools, and the names of the tools that only read."""
        if not offer.tools:
            return offer, frozenset()
        theirs = [tool for tool in offer.tools if tool.name not in self._own]
        tools = (*theirs, *(each.tool for each in self._own.values()))
        reads = frozenset(tool.name for tool in theirs if not tool.writes)
        return Offer(tools, (*offer.guides, _guide), offer.groups), reads


def record(dataset: Dataset, context: TurnContext, rows: int | None = None) -> JsonObject:
    """Adds a result's source to the turn's, and returns what the model must be told of it."""
    sample, room = [], SOURCE_BYTES
    for row in dataset.rows.first(SOURCE_ROWS):
        if (room := room - len(encode(row))) >= 0:
            sample.append(row)
    total = dataset.rows.count if rows is None else rows
    columns = tuple(dataset.columns[key] for key in dataset.top_level)
    context.ledger.sources.append(
        replace(dataset.source, rows=total, sample=Table(None, columns, tuple(sample), total))
    )
    return remarks(dataset)


def _record_call(call: ToolCall, context: TurnContext, earlier: int) -> None:
    """A read that gives no rows is a source too, unless its toolset has just recorded the resource."""
    sources = context.ledger.sources
    if not any(call.name.endswith(f"_{read.table}") for source in sources[earlier:] for read in source.reads):
        read = read_now(call.name, 1, call.name, compact(call.args)[:500] if call.args else "")
        sources.append(Source((read,), rows=1))


def _guide(offered: frozenset[str]) -> str:
    return f"{GUIDE}\n{RENDER_GUIDE}" if {"render_table", "render_chart"} <= offered else GUIDE


def _are_rows(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)


def _rows_in(value: Json) -> tuple[list[JsonObject], JsonObject] | None:
    """The rows of a bare array or an envelope, and the rest of the envelope. A record is never an envelope."""
    if _are_rows(value):
        return value, {}
    if not isinstance(value, dict) or "_id" in value or "id" in value:
        return None
    keys = [key for key, each in value.items() if _are_rows(each)]
    keys = [key for key in keys if value[key]] or [key for key in keys if key == "results"]
    if len(keys) != 1:
        return None
    return value[keys[0]], {key: each for key, each in value.items() if key != keys[0]}


def _number_in(envelope: JsonObject, keys: Sequence[str]) -> int:
    return next((envelope[key] for key in keys if type(envelope.get(key)) is int), 0)
