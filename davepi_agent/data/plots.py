"""From rows to a chart's figures."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal

from davepi_agent.core.codec import Json, JsonObject
from davepi_agent.core.errors import ToolError
from davepi_agent.core.visuals import Chart, Column, Series
from davepi_agent.render.cells import currency_of, format_cell, is_number

from .datasets import Dataset, flat, mixed_note

MAX_CATEGORIES = 100
MAX_SERIES = 20
MAX_POINTS = 5000
MAX_SLICES = 10
MISSING = "(none)"
_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])(-\d\d( \d\d:\d\d(:\d\d)?)?)?")
_PERIOD = re.compile(r"\d{4}-\d\d")
_MONTH = re.compile(r"(?i:month)|%m")
_NUMERAL = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_PREFIXES = {"sum": "Total", "mean": "Average", "min": "Lowest", "max": "Highest"}


@dataclass(frozen=True, slots=True)
class Plot:
    kind: Literal["bar", "line", "area", "point", "pie"]
    x: Column
    ys: tuple[Column, ...]
    series: Column | None
    aggregate: str
    title: str | None


@dataclass(slots=True)
class _Cell:
    values: list[Decimal] = field(default_factory=list)
    currencies: set[str] = field(default_factory=set)

    def figure(self, aggregate: str) -> float:
        total = sum(self.values, Decimal())
        figures = {"mean": round(total / len(self.values), 6), "min": min(self.values), "max": max(self.values)}
        figure = figures.get(aggregate, total)
        return int(figure) if figure == int(figure) and abs(figure) < 2**53 else float(figure)


# For each label (and, in a scatter plot, each row), the cell of each series.
_Grid = dict[tuple[str, int], dict[str, _Cell]]


def build_chart(plot: Plot, dataset: Dataset) -> Chart:
    grid, notes = _group(plot, dataset), list(dataset.rows.notes)
    labels = {label for label, _ in grid} - {MISSING}
    scale, periods = _scale(plot, labels), all(map(_PERIOD.fullmatch, labels))
    if scale != "category" and plot.kind not in ("bar", "pie") and any(label == MISSING for label, _ in grid):
        grid = {place: cells for place, cells in grid.items() if place[0] != MISSING}
        notes.append(f'Records with no value for "{plot.x.label}" are left out.')
    names = list(dict.fromkeys(name for cells in grid.values() for name in cells))
    _check_size(plot, len(grid), len(names), scale)
    gap = 0 if plot.aggregate in ("sum", "count") else None
    figures = {
        place: [cells[name].figure(plot.aggregate) if name in cells else gap for name in names]
        for place, cells in grid.items()
    }
    cells = [cell for each in grid.values() for cell in each.values()]
    places = list(grid)
    if scale != "category":
        places.sort(
            key=lambda at: (at[0] == MISSING, float(at[0]) if scale == "number" and at[0] != MISSING else at[0])
        )
    elif plot.kind == "pie" or periods or any(len(cell.values) > 1 for cell in cells):
        # Rows that were combined have no order of their own. Labels such as 2026-Q1 do.
        ranked = plot.kind in ("bar", "pie") and not all(label[:4].isdigit() for label in labels)
        places.sort(key=lambda at: -sum(filter(None, figures[at])) if ranked else (at[0] == MISSING, at[0]))
    currencies = {currency for cell in cells for currency in cell.currencies}
    if len(currencies) > 1:
        notes.append(mixed_note(currencies))
    all_money = len(currencies) == 1 and all(y.kind == "money" for y in plot.ys)
    series = tuple(Series(name, tuple(figures[at][n] for at in places)) for n, name in enumerate(names))
    chart = Chart(
        plot.title,
        plot.kind,
        plot.x.label,
        _y_title(plot),
        tuple(label for label, _ in places),
        series or (Series(_y_title(plot), (None,) * len(places)),),
        " ".join(notes),
        currencies.pop() if all_money else "",
        scale,
        additive=plot.aggregate in ("sum", "count"),
    )
    return _as_pie(chart, plot.aggregate) if plot.kind == "pie" else chart


def _y_title(plot: Plot) -> str:
    if plot.aggregate == "count":
        return "Count"
    title, prefix = ", ".join(y.label for y in plot.ys), _PREFIXES.get(plot.aggregate, "")
    return title if title.startswith(prefix) else f"{prefix} {title[0].lower()}{title[1:]}"


def _group(plot: Plot, dataset: Dataset) -> _Grid:
    grid: _Grid = defaultdict(lambda: defaultdict(_Cell))
    scatter = plot.kind == "point" and not plot.aggregate
    counting, only_name = plot.aggregate == "count", _y_title(plot)
    for position, row in enumerate(map(flat, dataset.rows)):
        label = _label(plot.x, row, by_day=bool(plot.aggregate))
        cells = grid[label, position * scatter]
        _check_size(plot, len(grid), 1, "number")
        group = _label(plot.series, row, by_day=True) if plot.series else ""
        if counting:
            cells[group or only_name].values.append(Decimal(1))
        for y in plot.ys:
            if (value := row.get(y.key)) is None:
                continue
            cell = cells[group or (y.label if len(plot.ys) > 1 else only_name)]
            if cell.values and not plot.aggregate:
                raise ToolError(f"Several rows have {plot.x.key} {label[:80]!r}. Give aggregate, or use a unique x.")
            cell.values.append(_decimal(value, y))
            if y.key in dataset.currencies:
                cell.currencies.add(currency_of(y, row))
    return grid


def _decimal(value: Json, column: Column) -> Decimal:
    if not is_number(value):
        raise ToolError(f'{column.key} holds values that are not numbers. To count rows, use aggregate "count".')
    return Decimal(repr(value))


def _label(column: Column, row: JsonObject, by_day: bool) -> str:
    value = row.get(column.key)
    if column.kind == "date" and value:
        return format_cell(value, column, row)[: 10 if by_day else None]
    return str(value) if is_number(value) else format_cell(value, column, row) or MISSING


def _scale(plot: Plot, labels: set[str]) -> Literal["category", "time", "number"]:
    # 2026-02 may be a week, so only the column's name makes it a month.
    if labels and all(map(_DATE.fullmatch, labels)) and (max(map(len, labels)) > 7 or _MONTH.search(plot.x.key)):
        return "time"
    numeric = plot.x.kind in ("number", "money") and all(map(_NUMERAL.fullmatch, labels))
    return "number" if numeric else "category"


def _check_size(plot: Plot, labels: int, series: int, scale: str) -> None:
    if series > (1 if plot.kind == "pie" else MAX_SERIES):
        raise ToolError(f"Too many series ({series}): a pie takes one, and other kinds {MAX_SERIES}.")
    named = scale == "category" and plot.kind not in ("pie", "point")
    limit = MAX_CATEGORIES if named else MAX_POINTS // max(series, 1)
    if labels > limit:
        raise ToolError(f"{plot.x.key} has over {limit} values. Group them, or take the top ones, with query_results.")


def _as_pie(chart: Chart, aggregate: str) -> Chart:
    [series] = chart.series
    values = [value or 0 for value in series.values]
    if any(value < 0 for value in values):
        raise ToolError("A pie cannot show negative values. Use a bar chart.")
    if len(values) <= MAX_SLICES:
        return chart
    if aggregate in ("mean", "min", "max"):
        raise ToolError(f"A pie has room for {MAX_SLICES} slices, and these figures cannot be added. Use a bar chart.")
    ranked = sorted(zip(chart.labels, values, strict=True), key=lambda pair: -pair[1])
    kept, rest = ranked[: MAX_SLICES - 1], ranked[MAX_SLICES - 1 :]
    other = _Cell([Decimal(repr(value)) for _, value in rest]).figure("sum")
    labels, figures = zip(*kept, (f"{len(rest)} others", other), strict=True)
    return replace(chart, labels=labels, series=(Series(series.name, figures),), scale="category")
