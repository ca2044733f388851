"""`render_table` and `render_chart`. The model picks the rows; it never has to retype them."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from davepi_agent.core.concurrency.budgets import StorageLimit
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.events import Rendered
from davepi_agent.core.storage.codec import Json, JsonObject, encode
from davepi_agent.core.tools import Tool
from davepi_agent.core.visuals import Chart, Column, Table
from davepi_agent.data.datasets import Dataset, flat
from davepi_agent.data.handles import Handle
from davepi_agent.data.plots import Plot, build_chart, rows_behind
from davepi_agent.data.previews import currencies, cut
from davepi_agent.data.tables import Tables
from davepi_agent.render.exports import StoredExports

from .query import SQL
from .results import Order, record

# A table's event carries this much. The CSV has the rest.
EVENT_ROWS = 500
EVENT_BYTES = 400_000
# The acknowledgement repeats the figures when they fit in this.
FIGURES_BYTES = 2_000
FIRST_ROWS = 2
SURVEYED_ROWS = 1000
_TEXT = {"type": "string"}
_DATA = {
    "sql": SQL,
    "source": {"type": "string", "description": "A handle"},
    "rows": {"type": "array", "items": {"type": "object"}, "description": "Only for data that is in no table"},
    "title": {"type": "string", "maxLength": 200},
}
_NAMED_COLUMN = {"type": "object", "properties": {"key": _TEXT, "label": _TEXT}, "required": ["key"]}
RENDER_TABLE = Tool(
    "render_table",
    "Show the person all the rows of sql or a handle as a table, with a download. Prefer names to ids.",
    {
        "type": "object",
        "properties": _DATA
        | {
            "columns": {"type": "array", "items": {"anyOf": [_TEXT, _NAMED_COLUMN]}},
            "xlsx": {"type": "boolean", "description": "If Excel is asked for"},
        },
        "additionalProperties": False,
    },
)
RENDER_CHART = Tool(
    "render_chart",
    "Show the person a chart of sql or a handle, and get its figures. x, y and series are columns. aggregate "
    "combines rows that share an x. For periods, use date_trunc.",
    {
        "type": "object",
        "properties": _DATA
        | {
            "kind": {"type": "string", "enum": ["bar", "line", "area", "point", "pie"]},
            "x": _TEXT,
            "y": {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]},
            "series": _TEXT,
            "aggregate": {"type": "string", "enum": ["sum", "count", "mean", "min", "max"]},
        },
        "required": ["kind", "x"],
        "additionalProperties": False,
    },
)


@dataclass(frozen=True)
class Renderer:
    tables: Tables
    exports: StoredExports
    # One table is laid out at a time, so that several large ones do not add up in memory.
    _laying_out: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def table(self, args: JsonObject, context: TurnContext, order: Order) -> JsonObject:
        dataset = await self.tables.open(args, context)
        columns = tuple({column.key: column for column in _columns(dataset, args.get("columns"))}.values())
        total, export_id = dataset.rows.count, ""
        async with self._laying_out:
            rows, exported = await asyncio.to_thread(lay_out, dataset, columns)
            with contextlib.suppress(StorageLimit):
                export_id = await self.exports.save_table(context.caller, exported, map(flat, dataset.rows))
        if len(rows) < total:
            rest = "The download has them all." if export_id else "They are too many to download."
            dataset = dataset.noting(f"Only the first {len(rows):,} of {total:,} rows are shown. {rest}")
        await order.wait()
        note, xlsx = " ".join(dataset.source.notes), bool(args.get("xlsx"))
        context.emit(Rendered(Table(args.get("title"), columns, rows, total, export_id, note, xlsx)))
        answer = {"shown": "table", "totalRows": total, "columns": [column.key for column in columns]}
        answer |= await self._handle(args, context)
        return _with_figures(answer, rows) | currencies(columns) | record(dataset, context)

    async def chart(self, args: JsonObject, context: TurnContext, order: Order) -> JsonObject:
        aggregate, y = args.get("aggregate", ""), args.get("y") or []
        keys = [] if aggregate == "count" else [y] if isinstance(y, str) else list(dict.fromkeys(y))
        if not keys and aggregate != "count":
            raise ToolError('Give y, or aggregate "count".')
        if len(keys) > 1 and args.get("series"):
            raise ToolError("Give several y, or series, but not both.")
        plot = Plot(args["kind"], args["x"], tuple(keys), args.get("series") or "", aggregate, args.get("title"))
        dataset = await self.tables.open(args, context, plot.sql)
        chart = await asyncio.to_thread(build_chart, plot, dataset)
        # Rows that are counts already would each be counted as one.
        ones = aggregate == "count" and all(set(each.values) <= {0, 1} for each in chart.series)
        if ones and y and isinstance(y, str):
            counted = (await self.tables.open(args, context)).columns.get(y)
            if counted and counted.kind == "number":
                raise ToolError(f"Each would count as 1. To plot {y}, leave out aggregate; to count rows, leave out y.")
        await order.wait()
        context.emit(Rendered(chart))
        answer: JsonObject = {"shown": "chart", "fromRows": rows_behind(plot, dataset)}
        answer |= {"currency": chart.currency} if chart.currency else {}
        answer |= await self._handle(args, context)
        if (figures := _figures(chart)) and len(encode(figures)) <= FIGURES_BYTES:
            answer["figures"] = figures
        typed = any(each.key in dataset.source.typed for each in plot.figures(dataset))
        source = replace(dataset.source, notes=(chart.note,) if chart.note else ())
        answer |= record(replace(dataset, source=source), context)
        answer.pop("typed", None)
        return answer | {"typed": [each.name for each in chart.series]} if typed else answer

    async def _handle(self, args: JsonObject, context: TurnContext) -> JsonObject:
        if not args.get("sql"):
            return {}
        return {"handle": await self.tables.handles(context).add(Handle(sql=args["sql"]), 0)}


def _columns(dataset: Dataset, asked: list[Json] | None) -> Iterator[Column]:
    if not asked and not dataset.top_level:
        raise ToolError("There are no rows to show. Say so in words.")
    for each in asked or _usual_columns(dataset):
        column = dataset.column(each if isinstance(each, str) else each["key"])
        yield replace(column, label=each["label"]) if isinstance(each, dict) and each.get("label") else column


def _usual_columns(dataset: Dataset) -> Sequence[str]:
    """Of a resource's preferred fields, those that some row has."""
    wanted = set(dataset.preferred)
    for row in map(flat, dataset.rows.first(SURVEYED_ROWS) if wanted else ()):
        wanted -= {key for key in wanted if row.get(key) is not None}
    unused = wanted if 0 < dataset.rows.count <= SURVEYED_ROWS else set()
    return [key for key in dataset.preferred if key not in unused] or dataset.top_level


def lay_out(dataset: Dataset, columns: tuple[Column, ...]) -> tuple[tuple[JsonObject, ...], list[Column]]:
    """The first rows, and the download's columns. An amount's currency goes along even when it was not asked for."""
    keys = dict.fromkeys(column.key for column in columns)
    extra = dict.fromkeys(
        each.currency_key
        for each in columns
        if each.kind == "money" and each.currency_key in dataset.columns.keys() - keys
    )
    rows: list[JsonObject] = []
    room = EVENT_BYTES
    for row in map(flat, dataset.rows):
        rows.append({key: row.get(key) for key in keys | extra})
        if len(rows) == EVENT_ROWS or (room := room - len(encode(rows[-1]))) < 0:
            break
    return tuple(rows), [*columns, *map(dataset.column, extra)]


def _figures(chart: Chart) -> Json:
    """Pairs where a label repeats, since an object would lose all but the last."""
    gather = dict if len(set(chart.labels)) == len(chart.labels) else list
    return {series.name: gather(zip(chart.labels, series.values, strict=True)) for series in chart.series}


def _with_figures(answer: JsonObject, rows: Sequence[JsonObject]) -> JsonObject:
    """All the rows if they fit, and otherwise the first few."""
    if len(rows) == answer["totalRows"] and len(encode(rows)) <= FIGURES_BYTES:
        return answer | {"figures": rows}
    return answer | {"firstRows": [cut(row, FIGURES_BYTES // 4) for row in rows[:FIRST_ROWS]]}
