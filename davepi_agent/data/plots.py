"""From rows to a chart's figures. SQL does any adding up, so a chart follows the same rules as a query."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Chart, Column, Series
from davepi_agent.render.cells import currency_of, is_number

from .axes import MISSING, Axis, axis_of, label_of, natural_order
from .datasets import Dataset, flat
from .tables import GIVEN, sql_name

MAX_CATEGORIES = 100
MAX_SERIES = 20
MAX_POINTS = 5000
MAX_SLICES = 10
_PREFIXES = {"sum": "Total", "mean": "Average", "min": "Lowest", "max": "Highest"}
_ROWS, _POSITION = "row count", "row position"
# For each label (and, in a scatter plot, each row), the figure of each series.
_Grid = dict[tuple[str, int], dict[str, float]]


@dataclass(frozen=True, slots=True)
class Plot:
    """What the model asked for. Columns are by key."""

    kind: Literal["bar", "line", "area", "point", "pie"]
    x: str
    ys: tuple[str, ...]
    series: str
    aggregate: str
    title: str | None

    @property
    def sql(self) -> str:
        """The query that combines the rows, if any are to be."""
        if not self.aggregate:
            return ""
        groups = list(dict.fromkeys(filter(None, (self.x, self.series))))
        inner = {key: f"c{at}" for at, key in enumerate(dict.fromkeys([*groups, *self.ys]))}
        used = ", ".join(f"{sql_name(key)} AS {name}" for key, name in inner.items())
        figures = [f"{self.aggregate}({inner[y]}) AS {sql_name(self._figure(y))}" for y in self.ys]
        columns = [
            *(f"chart_step({inner[key]}) AS {sql_name(key)}" for key in groups),
            *figures,
            f'count(*) AS "{_ROWS}"',
        ]
        rows = f'SELECT {used}, row_number() OVER () AS "{_POSITION}" FROM {sql_name(GIVEN)}'
        steps = ", ".join(str(at + 1) for at in range(len(groups)))
        return f'SELECT {", ".join(columns)} FROM ({rows}) GROUP BY {steps} ORDER BY min("{_POSITION}")'

    def figures(self, dataset: Dataset) -> list[Column]:
        if self.aggregate == "count":
            return [replace(dataset.column(_ROWS), label="Count")]
        return [dataset.column(self._figure(y)) for y in self.ys]

    def _figure(self, y: str) -> str:
        return f"{y}_" if self.aggregate and y.lower() in (self.x.lower(), self.series.lower()) else y


def rows_behind(plot: Plot, dataset: Dataset) -> int:
    return sum(row[_ROWS] for row in dataset.rows) if plot.aggregate else dataset.rows.count


def build_chart(plot: Plot, dataset: Dataset) -> Chart:
    """`dataset` is the result of the plot's own `sql`, if it has any."""
    x, ys = dataset.column(plot.x), plot.figures(dataset)
    if dataset.rows.count > MAX_POINTS:
        raise _too_many(plot, MAX_POINTS)
    rows, notes = list(map(flat, dataset.rows)), list(dataset.source.notes)
    axis, title = axis_of(x, rows), _y_title(plot, ys)
    grid = _grid(plot, dataset, rows, axis, title)
    if axis.scale != "category" and plot.kind not in ("bar", "pie") and MISSING in axis.labels:
        grid = {place: cells for place, cells in grid.items() if place[0] != MISSING}
        notes.append(f'Records with no value for "{x.label}" are left out.')
    currencies = {currency_of(y, row) for y in ys if y.kind == "money" for row in rows if row.get(y.key) is not None}
    if len(currencies) > 1:
        if plot.kind == "pie":
            raise ToolError("A pie would add up different currencies. Filter to one, or use a bar chart.")
        listed = ", ".join(sorted(each or "unknown" for each in currencies))
        notes.append(f"Mixed currencies ({listed}): amounts are not converted, so they cannot be compared or added.")
    additive = all(y.additive for y in ys)
    names = _series_names(plot, dataset, grid) or [title]
    places = _places(plot, axis, grid, combined=bool(plot.aggregate) and any(row[_ROWS] > 1 for row in rows))
    _check_size(plot, len(places), len(names), axis.scale)
    gap = 0 if additive else None
    chart = Chart(
        plot.title,
        plot.kind,
        x.label,
        title,
        tuple(label for label, _ in places),
        tuple(Series(name, tuple(grid.get(at, {}).get(name, gap) for at in places)) for name in names),
        " ".join(notes),
        currencies.pop() if len(currencies) == 1 and all(y.kind == "money" for y in ys) else "",
        axis.scale,
        additive and len(currencies) <= 1,
        axis.period,
        ordered=bool(axis.order) and axis.scale == "category",
    )
    return _as_pie(chart, plot.aggregate) if plot.kind == "pie" else chart


def _y_title(plot: Plot, ys: list[Column]) -> str:
    title, prefix = ", ".join(y.label for y in ys), _PREFIXES.get(plot.aggregate, "")
    return title if title.startswith(prefix) else f"{prefix} {title[0].lower()}{title[1:]}"


def _grid(plot: Plot, dataset: Dataset, rows: list[JsonObject], axis: Axis, only_name: str) -> _Grid:
    grid: _Grid = {}
    ys, series = plot.figures(dataset), dataset.column(plot.series) if plot.series else None
    scatter = plot.kind == "point" and not plot.aggregate
    # Text is the same in any case, so each label and name keeps its first spelling.
    labels: dict[str, str] = {}
    names: dict[str, str] = {}
    for position, (row, label) in enumerate(zip(rows, axis.labels, strict=True)):
        cells = grid.setdefault((labels.setdefault(label.lower(), label), position * scatter), {})
        for y in ys:
            if (value := row.get(y.key)) is None:
                continue
            if not is_number(value):
                raise ToolError(f'{y.key} holds values that are not numbers. To count rows, use aggregate "count".')
            name = label_of(series, row) if series else y.label if len(ys) > 1 else only_name
            name = names.setdefault(name.lower(), name)
            if name in cells and not (plot.aggregate and y.additive and y.kind != "money"):
                raise ToolError(f"Several rows have {plot.x} {label[:80]!r}. Give aggregate or series, or a unique x.")
            cells[name] = _sum([cells[name], value]) if name in cells else value
    return grid


def _series_names(plot: Plot, dataset: Dataset, grid: _Grid) -> list[str]:
    names = list(dict.fromkeys(name for cells in grid.values() for name in cells))
    order = natural_order(dataset.column(plot.series), set(names) - {MISSING}) if plot.series else []
    return [*order, *(name for name in names if name not in order)]


def _places(plot: Plot, axis: Axis, grid: _Grid, combined: bool) -> list[tuple[str, int]]:
    places = list(grid)
    if axis.order:
        ranks = {label: at for at, label in enumerate(axis.order)}
        taken = {label.lower() for label, _ in places}
        if (
            plot.kind not in ("pie", "point")
            and len(ranks) * len({name for each in grid.values() for name in each}) <= MAX_POINTS
        ):
            places += [(label, 0) for label in axis.order if label.lower() not in taken]
        return sorted(places, key=lambda at: ranks.get(at[0], len(ranks)))
    # Rows that were combined have no order of their own.
    if plot.kind == "pie" or (combined and plot.kind == "bar"):
        return sorted(places, key=lambda at: -sum(grid[at].values()))
    return sorted(places, key=lambda at: (at[0] == MISSING, at[0].lower())) if combined else places


def _check_size(plot: Plot, labels: int, series: int, scale: str) -> None:
    if series > (1 if plot.kind == "pie" else MAX_SERIES):
        raise ToolError(f"Too many series ({series}): a pie takes one, and other kinds {MAX_SERIES}.")
    named = scale == "category" and plot.kind not in ("pie", "point")
    if labels > (limit := MAX_CATEGORIES if named else MAX_POINTS // series):
        raise _too_many(plot, limit)


def _too_many(plot: Plot, limit: int) -> ToolError:
    return ToolError(f"{plot.x} has over {limit} values. Group them, or take the top ones, in SQL.")


def _sum(values: list[float]) -> float:
    total = sum(map(Decimal, map(repr, values)), Decimal())
    return int(total) if total == int(total) else float(total)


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
    labels, figures = zip(*kept, (f"{len(rest)} others", _sum([value for _, value in rest])), strict=True)
    shown = (Series(series.name, figures),)
    return replace(chart, labels=labels, series=shown, scale="category", period="", ordered=False)
