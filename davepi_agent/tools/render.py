"""`render_table` and `render_chart`. The model picks the rows; it never has to retype them."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, replace

from davepi_agent.core.codec import Json, JsonObject, encode
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.events import Rendered
from davepi_agent.core.tools import Tool
from davepi_agent.core.visuals import Chart, Column, Table
from davepi_agent.data.datasets import Dataset, Rows, Shape, flat, profile
from davepi_agent.data.handles import Handles, no_such_handle
from davepi_agent.data.plots import Plot, build_chart
from davepi_agent.render.exports import StoredExports

# A table's event carries this much. The CSV has the rest.
EVENT_ROWS = 500
EVENT_BYTES = 400_000
# The acknowledgement repeats the figures when they fit in this.
FIGURES_BYTES = 2_000
_TEXT = {"type": "string"}
_DATA = {
    "source": {"type": "string", "description": "A handle"},
    "rows": {"type": "array", "items": {"type": "object"}, "description": "Only for data that has no handle"},
    "title": {"type": "string", "maxLength": 200},
}
_NAMED_COLUMN = {"type": "object", "properties": {"key": _TEXT, "label": _TEXT}, "required": ["key"]}
RENDER_TABLE = Tool(
    "render_table",
    "Show the person all the rows of a handle as a formatted table, with a CSV download. A nested column is "
    '"relation.field". Prefer names to ids.',
    {
        "type": "object",
        "properties": _DATA | {"columns": {"type": "array", "items": {"anyOf": [_TEXT, _NAMED_COLUMN]}}},
        "additionalProperties": False,
    },
)
RENDER_CHART = Tool(
    "render_chart",
    "Show the person a chart of all the rows of a handle, and get its exact figures. x, y and series are columns. "
    "aggregate combines the rows that share an x (and series); count needs no y. Timestamps are grouped by day: for "
    "months, use query_results first.",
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


class _InOrder(asyncio.Lock):
    """The calls of a step run at once, and the person should see them in the order that the model made them."""


@dataclass(frozen=True)
class Renderer:
    exports: StoredExports

    async def table(self, args: JsonObject, handles: Handles, context: TurnContext) -> JsonObject:
        async with context.local(_InOrder, _InOrder):
            return await self._table(args, handles, context)

    async def chart(self, args: JsonObject, handles: Handles, context: TurnContext) -> JsonObject:
        async with context.local(_InOrder, _InOrder):
            return await self._chart(args, handles, context)

    async def _table(self, args: JsonObject, handles: Handles, context: TurnContext) -> JsonObject:
        dataset = await _dataset(args, handles)
        columns = tuple({column.key: column for column in _columns(dataset, args.get("columns"))}.values())
        rows, exported = await asyncio.to_thread(_lay_out, dataset, columns)
        export_id = await self.exports.save_table(context.caller, exported, map(flat, dataset.rows))
        note = " ".join(dataset.rows.notes)
        context.emit(Rendered(Table(args.get("title"), columns, rows, dataset.rows.count, export_id, note)))
        answer = {"shown": "table", "totalRows": dataset.rows.count, "columns": [column.key for column in columns]}
        return _acknowledgement(answer, rows if len(rows) == dataset.rows.count else None, note)

    async def _chart(self, args: JsonObject, handles: Handles, context: TurnContext) -> JsonObject:
        dataset, aggregate, y = await _dataset(args, handles), args.get("aggregate", ""), args.get("y") or []
        keys = [] if aggregate == "count" else [y] if isinstance(y, str) else list(dict.fromkeys(y))
        if not keys and aggregate != "count":
            raise ToolError('Give y, or aggregate "count".')
        if len(keys) > 1 and args.get("series"):
            raise ToolError("Give several y, or series, but not both.")
        series = dataset.column(args["series"]) if args.get("series") else None
        ys = tuple(map(dataset.column, keys))
        plot = Plot(args["kind"], dataset.column(args["x"]), ys, series, aggregate, args.get("title"))
        chart = await asyncio.to_thread(build_chart, plot, dataset)
        # Rows that are counts already would each be counted as one.
        counted = dataset.columns.get(y) if aggregate == "count" and isinstance(y, str) else None
        if counted and counted.kind == "number" and all(set(each.values) <= {0, 1} for each in chart.series):
            raise ToolError(f"Each would count as 1. To plot {y}, leave out aggregate; to count rows, leave out y.")
        context.emit(Rendered(chart))
        answer: JsonObject = {"shown": "chart", "fromRows": dataset.rows.count}
        if chart.currency:
            answer["currency"] = chart.currency
        return _acknowledgement(answer, _figures(chart), chart.note)


async def _dataset(args: JsonObject, handles: Handles) -> Dataset:
    source = args.get("source")
    if not source and "rows" in args:
        return await asyncio.to_thread(lambda: profile(Rows.of(args["rows"]), Shape(), handles.zone))
    if not source or args.get("rows"):
        raise ToolError("Give either source (a handle such as r1) or rows.")
    if (dataset := await handles.dataset(source)) is None:
        raise no_such_handle(source)
    return dataset


def _columns(dataset: Dataset, asked: list[Json] | None) -> Iterator[Column]:
    if not asked and not dataset.preferred:
        raise ToolError("There are no rows to show. Say so in words.")
    for each in asked or dataset.preferred:
        column = dataset.column(each if isinstance(each, str) else each["key"])
        yield replace(column, label=each["label"]) if isinstance(each, dict) and each.get("label") else column


def _lay_out(dataset: Dataset, columns: tuple[Column, ...]) -> tuple[tuple[JsonObject, ...], list[Column]]:
    """The first rows, and the download's columns. An amount's currency goes along even when it was not asked for."""
    keys = dict.fromkeys(column.key for column in columns)
    extra = dict.fromkeys(column.currency_key for column in columns if column.currency_key not in ("", *keys))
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


def _acknowledgement(answer: JsonObject, figures: Json, note: str) -> JsonObject:
    if figures is not None and len(encode(figures)) <= FIGURES_BYTES:
        answer["figures"] = figures
    return answer | {"notes": [note]} if note else answer
