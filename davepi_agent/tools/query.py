"""`query_results`: read-only SQL, and a way to read through the text of its rows."""

import asyncio
from dataclasses import dataclass

from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import JsonObject, encode
from davepi_agent.core.tools import Tool
from davepi_agent.data.datasets import Dataset
from davepi_agent.data.handles import Handle
from davepi_agent.data.previews import currencies, cut, list_view
from davepi_agent.data.tables import Tables

from .results import Order, record

SQL = {"type": "string", "maxLength": 10_000}
QUERY_RESULTS = Tool(
    "query_results",
    "Run one DuckDB SELECT over resources, handles and files (f1). Text ignores case. Dates are in the person's "
    "zone, and comparing with a day covers that whole day. Group money by its currency, or "
    "convert it: sum(converted(amount * rate, 'USD')). No TRY_CAST. Only you see the result.",
    {
        "type": "object",
        "properties": {
            "sql": SQL,
            "readFrom": {"type": "integer", "minimum": 1, "description": "To read long text: whole rows from this one"},
        },
        "required": ["sql"],
        "additionalProperties": False,
    },
)
PAGE_BYTES = 60_000
# A page leaves this much of the model's window for its answer.
ANSWER_BYTES = 4_000


@dataclass
class _Reading:
    """The rows that the model has read in this turn, by query, and the room that this step's pages have taken."""

    rows: dict[str, set[int]]
    room: int = 0
    taken: int = 0


@dataclass(frozen=True)
class Queries:
    tables: Tables

    async def run(self, args: JsonObject, context: TurnContext, order: Order) -> JsonObject:
        writes = len(context.ledger.writes)
        dataset = await self.tables.query(args["sql"], context)
        await order.wait()
        name = await self.tables.handles(context).add(Handle(dataset, args["sql"]), writes)
        if "readFrom" in args:
            view = {"handle": name, "totalResults": dataset.rows.count} | await _page(dataset, args, context)
        else:
            view = list_view(name, dataset, dataset.rows.count)
        return view | currencies(dataset.columns.values()) | record(dataset, context)


async def _page(dataset: Dataset, args: JsonObject, context: TurnContext) -> JsonObject:
    reading = context.local(_Reading, lambda: _Reading({}))
    if reading.room != context.room:
        reading.room, reading.taken = context.room, 0
    free, total, first = context.room - reading.taken - ANSWER_BYTES, dataset.rows.count, args["readFrom"]
    if first > max(total, 1):
        raise ToolError(f"There are only {total:,} rows.")
    rows, size = await asyncio.to_thread(_fitting, dataset, first - 1, min(free, PAGE_BYTES))
    reading.taken += size
    seen = reading.rows.setdefault(args["sql"], set())
    seen.update(range(first, first + len(rows)))
    told = f"You have read {len(seen):,} of {total:,} rows."
    if len(seen) < total:
        more = first + len(rows) <= total and rows and free - size > size // len(rows)
        told += f" For more, repeat this with readFrom {first + len(rows)}." if more else ""
        told += " There is no room for more." if not more and first + len(rows) <= total else ""
        told += " If you stop here, tell the person how many you read."
    return {"results": rows, "read": told}


def _fitting(dataset: Dataset, skipped: int, room: int) -> tuple[list[JsonObject], int]:
    rows, size = list[JsonObject](), 0
    for whole in dataset.rows.after(skipped):
        row = cut(whole, PAGE_BYTES // 2)
        if size + (length := len(encode(row)) + 1) > room:
            break
        rows.append(row)
        size += length
    return rows, size
