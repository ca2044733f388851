"""Keeps rows out of the prompt: a list becomes a handle, and code does the arithmetic and the drawing."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import Json, JsonObject
from davepi_agent.core.context import TurnContext
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.core.writes import Change
from davepi_agent.data.datasets import MAX_ROWS, Pager, Rows, Shape
from davepi_agent.data.handles import Handle, Handles
from davepi_agent.data.previews import PREVIEW_BYTES, SAMPLE_ROWS, cut, list_view

_TOTALS = ("totalResults", "totalCount", "total_count")
# These could be an invoice's total, so they count rows only in what is plainly a page of a list.
_VAGUE_TOTALS = ("total", "count")
_PAGING = ("page", "perPage", "per_page", "offset", "limit", "startAt", "maxResults")
_MORE = ("nextCursor", "next_cursor", "nextPage", "next_page", "nextPageToken", "next", "hasMore", "has_more")
GUIDE = """\
# Lists and figures
A list result has a handle (r1, r2, …), the true totalResults and often only a preview. The handle stands for all its \
rows, also in later turns: never page through a list, and never total, rank or conclude from a preview. Its someValues \
come from the first rows, and others may exist. Use a handle only in a step after the one that returned it."""
RENDER_GUIDE = """\
The person sees what you render, so add a sentence or two and do not repeat it. Render a table for more than a few \
rows. A total or count by one column needs no SQL: list, then render_chart with aggregate."""
NOTES_GUIDE = (
    "Pass on any notes in a result that bear on your answer. Never add different currencies: group by currency."
)


@dataclass(frozen=True, eq=False)
class HandleTool:
    tool: Tool
    run: Callable[[JsonObject, Handles, TurnContext], Awaitable[Json]]


class Results(Toolset):
    def __init__(
        self,
        sources: Toolset,
        tools: Sequence[HandleTool],
        pager: Pager | None,
        open_handles: Callable[[TurnContext], Handles],
    ) -> None:
        self._sources, self._pager, self._open_handles = sources, pager, open_handles
        self._own = {each.tool.name: each for each in tools}
        self._extended = lru_cache(maxsize=64)(self._extend)

    async def offer(self, caller: Caller) -> Offer:
        return self._extended(await self._sources.offer(caller))[0]

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        return await self._sources.preview(call, context)

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        handles = context.local(Handles, lambda: self._open_handles(context))
        if own := self._own.get(call.name):
            return await own.run(call.args, handles, context)
        _, reads = self._extended(await self._sources.offer(context.caller))
        value = await self._sources.call(call, context)
        if isinstance(value, Rows):
            return await handles.show(value, Shape())
        if call.name in reads and (found := _rows_in(value)):
            shape = await self._pager.shape(context.caller, call) if self._pager else Shape()
            return await _with_handle(call, *found, shape, handles)
        return cut(value)

    def _extend(self, offer: Offer) -> tuple[Offer, frozenset[str]]:
        """The offer with our tools, and the names of the tools that only read."""
        if not offer.tools:
            return offer, frozenset()
        theirs = [tool for tool in offer.tools if tool.name not in self._own]
        tools = (*theirs, *(each.tool for each in self._own.values()))
        reads = frozenset(tool.name for tool in theirs if not tool.writes)
        return Offer(tools, (*offer.guides, _guide), offer.groups), reads


def _guide(offered: frozenset[str]) -> str:
    renders = {"render_table", "render_chart"} <= offered
    return "\n".join((GUIDE, RENDER_GUIDE, NOTES_GUIDE) if renders else (GUIDE, NOTES_GUIDE))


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


async def _with_handle(
    call: ToolCall, found: list[JsonObject], envelope: JsonObject, shape: Shape, handles: Handles
) -> JsonObject:
    is_page = not envelope.keys().isdisjoint((*_PAGING, *_MORE))
    total = max(len(found), _number_in(envelope, (*_TOTALS, *_VAGUE_TOTALS) if is_page else _TOTALS))
    records = [shape.tidy(row) for row in found[:MAX_ROWS]]
    rows = Rows.of(records) if len(records) <= SAMPLE_ROWS else await asyncio.to_thread(Rows.of, records)
    if shape.pageable:
        name = await handles.add(Handle(rows, shape, call, total))
        too_many = f"Only {MAX_ROWS:,} of these rows can be queried or rendered. Use a narrower filter."
        return list_view(name, records, total) | ({"notes": [too_many]} if total > MAX_ROWS else {})
    rows = rows.out_of(total)
    if not rows.notes and any(envelope.get(key) for key in _MORE):
        rows = replace(rows, notes=(f"Partial: based on the first {rows.count:,} records; there are more.",))
    elif not rows.notes and (vague := _number_in(envelope, _VAGUE_TOTALS)) > total:
        doubt = f"The source gave {total:,} records and a total of {vague:,}. If that counts records, this is partial."
        rows = replace(rows, notes=(doubt,))
    view: JsonObject = cut(envelope, PREVIEW_BYTES) | await handles.show(rows, shape)
    return view | {"totalResults": total}
