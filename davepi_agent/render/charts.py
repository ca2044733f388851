"""Charts as Vega-Lite and as Chart.js. Text from records goes only into data and titles, never into expressions."""

import textwrap

from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Chart

from .cells import SYMBOLS
from .chart_axes import LABEL_LENGTH, NARROW, SHORTENED, WIDE, Axes, figure

HEIGHT = 360
COLORS = ("#4c78a8", "#f58518", "#54a24b", "#e45756", "#72b7b2", "#eeca3b", "#b279a2", "#ff9da6", "#9d755d", "#bab0ac")
# Past this many series, bars side by side are too thin to read, so they are stacked if they add up.
MAX_GROUPED_SERIES = 4
# Of a name that stands above its bar.
NAME_HEIGHT = 24


def vega_lite(chart: Chart) -> JsonObject:
    """Laid out for 640 pixels. `usermeta.narrow` holds the properties that differ on a phone."""
    values = _values(chart)
    spec = {
        "$schema": "https://vega.github.io/schema/vega-lite/v5.json",
        "width": WIDE,
        "height": HEIGHT,
        "padding": 16,
        "background": "white",
        "data": {"values": values},
        "config": _style(chart),
    }
    if chart.title:
        spec["title"] = {"text": textwrap.wrap(chart.title, 70), "subtitle": textwrap.wrap(chart.note, 100)}
    elif chart.note:
        # Vega-Lite 5 drops the subtitle of an empty title.
        spec["title"] = {
            "text": textwrap.wrap(chart.note, 100),
            "fontSize": 12,
            "fontWeight": "normal",
            "color": "#a33",
        }
    if not any(point["y"] if chart.kind == "pie" else point["y"] is not None for point in values):
        message = {"type": "text", "text": "No data", "fontSize": 18, "color": "#666"}
        return spec | {"height": 120, "data": {"values": [{}]}, "mark": message}
    if chart.kind == "pie":
        return spec | _pie(chart)
    return spec | _plot(Axes(chart)) | {"usermeta": {"narrow": _plot(Axes(chart, NARROW))}}


def _has_gaps(chart: Chart) -> bool:
    """Whether a line breaks at a missing value. Between readings at odd times or positions, it goes on."""
    return chart.kind in ("line", "area") and (chart.scale == "category" or chart.period not in ("", "minute"))


def _values(chart: Chart) -> list[JsonObject]:
    axes, total = Axes(chart), sum(filter(None, chart.series[0].values)) if chart.kind == "pie" else 0
    # An empty period keeps its place among the bars too.
    keep_empty = _has_gaps(chart) or (chart.kind == "bar" and bool(chart.period))
    return [
        {"x": axes.position(label), "y": value, "series": series.name, "n": n, "layer": layer, "label": label}
        | {"figure": "" if value is None else figure(chart, value) + (f" · {value / total:.1%}" if total else "")}
        for layer, series in enumerate(chart.series)
        for n, (label, value) in enumerate(zip(chart.labels, series.values, strict=True))
        if value is not None or keep_empty
    ]


def _style(chart: Chart) -> JsonObject:
    text = {"labelFontSize": 12, "titleFontSize": 13, "labelLimit": 600, "titleLimit": 400}
    colors = len(chart.labels if chart.kind == "pie" else chart.series)
    return {
        "view": {"stroke": None},
        "axis": text | {"gridColor": "#e8e8e8", "titlePadding": 10, "maxExtent": 620},
        "legend": text,
        "title": {"anchor": "start", "fontSize": 17, "subtitleFontSize": 12, "subtitleColor": "#a33", "offset": 14},
        "range": {"category": COLORS if colors <= len(COLORS) else {"scheme": "tableau20"}},
        "locale": {"number": {"decimal": ".", "thousands": ",", "grouping": [3], "currency": [_symbol(chart), ""]}},
    }


def _symbol(chart: Chart) -> str:
    return SYMBOLS.get(chart.currency, f"{chart.currency} " if chart.currency else "")


def _tooltip(chart: Chart) -> list[JsonObject]:
    series = [{"field": "series", "title": "Series"}] if len(chart.series) > 1 else []
    return [{"field": "label", "title": "Label"}, *series, {"field": "figure", "title": "Value"}]


def _plot(axes: Axes) -> JsonObject:
    chart = axes.chart
    count, bars = len(chart.series), chart.kind == "bar"
    stacked = bars and chart.additive and count > MAX_GROUPED_SERIES
    along, across = ("y", "x") if axes.sideways else ("x", "y")
    encoding: JsonObject = {along: axes.along(), across: axes.across() | {"stack": stacked or None}}
    if count > 1:
        order = {"field": "series", "type": "nominal", "sort": None}
        encoding["color"] = order | {"title": None, "legend": {"labelExpr": SHORTENED}}
        if bars and not stacked:
            encoding[f"{along}Offset"] = order
        if stacked:
            encoding["order"] = {"field": "layer", "type": "quantitative"}
    # Without a point, a value between two gaps would not be drawn at all.
    broken = _has_gaps(chart) and any(None in series.values for series in chart.series)
    few = len(chart.labels) <= axes.width // 10
    marks: dict[str, JsonObject] = {
        "bar": {"invalid": None} if chart.period else {},
        "line": {"point": few or (broken and {"size": 10})},
        "area": {"line": True, "opacity": 0.35, "point": broken or len(chart.labels) == 1},
        "point": {"filled": True, "size": 60},
    }
    layers = [{"mark": {"type": chart.kind} | marks[chart.kind], "encoding": {"tooltip": _tooltip(chart)}}]
    if axes.has_figures:
        layers.append(_figures(across))
    if not axes.sideways:
        return {"height": HEIGHT, "encoding": encoding, "layer": layers}
    thickness = 22 if stacked else 10 + 12 * count
    if axes.names_above_bars:
        thickness += NAME_HEIGHT - 6
        gap = NAME_HEIGHT / thickness
        encoding[along]["scale"] = {"paddingInner": gap, "paddingOuter": gap / 2, "align": 0.85}
    return {"height": min(max(thickness * len(chart.labels), 80), 6000), "encoding": encoding, "layer": layers}


def _figures(across: str) -> JsonObject:
    """Each bar's value at its end, or beside the baseline for a negative one."""
    place = {"align": "left", "dx": 4} if across == "x" else {"baseline": "bottom", "dy": -3}
    return {
        "transform": [{"calculate": "max(datum.y, 0)", "as": "end"}],
        "mark": {"type": "text", "fontSize": 11, "color": "#333", "aria": False} | place,
        "encoding": {across: {"field": "end", "type": "quantitative"}, "text": {"field": "figure"}},
    }


def _pie(chart: Chart) -> JsonObject:
    # The figures are on a line of their own, where a right-to-left name cannot reorder them.
    legend = {"labelExpr": "slice(split(datum.label, '\\n'), 1)", "rowPadding": 6}
    name = f"datum.n + '\\n' + truncate(datum.x, {LABEL_LENGTH}, 'center') + '\\n' + datum.figure"
    return {
        "width": HEIGHT,
        "transform": [{"calculate": name, "as": "slice"}],
        "mark": {"type": "arc", "stroke": "white"},
        "encoding": {
            "theta": {"field": "y", "type": "quantitative"},
            "order": {"field": "n", "type": "quantitative"},
            "color": {"field": "slice", "sort": None, "title": chart.x_title, "legend": legend},
            "tooltip": _tooltip(chart),
        },
    }


def chart_js(chart: Chart) -> JsonObject:
    """For Chart.js 4, which is what QuickChart draws."""
    axes = Axes(chart)
    pie, scatter = chart.kind == "pie", axes.continuous and chart.scale == "number"
    datasets = []
    for n, series in enumerate(chart.series):
        color = COLORS[n % len(COLORS)]
        points = zip(chart.labels, series.values, strict=True)
        dataset: JsonObject = {
            "label": series.name,
            "data": [{"x": float(x), "y": y} for x, y in points] if scatter else series.values,
            "backgroundColor": COLORS if pie else f"{color}66" if chart.kind == "area" else color,
            "borderColor": "white" if pie else color,
        }
        if chart.kind not in ("bar", "pie"):
            dataset |= {
                "fill": chart.kind == "area",
                "showLine": chart.kind != "point",
                "spanGaps": not _has_gaps(chart),
            }
        datasets.append(dataset)
    heading = [line for line in (chart.title, chart.note) if line]
    options: JsonObject = {
        "plugins": {
            "title": {"display": bool(heading), "text": heading},
            "legend": {"display": pie or len(datasets) > 1},
        }
    }
    if not pie:
        along, across = ("y", "x") if axes.sideways else ("x", "y")
        unit = f" ({chart.currency})" if chart.currency else ""
        titles = {along: chart.x_title, across: chart.y_title + unit}
        scales = {axis: {"title": {"display": True, "text": title}} for axis, title in titles.items()}
        options |= {"indexAxis": along, "scales": scales}
    kind = chart.kind if chart.kind in ("bar", "pie") else "scatter" if scatter else "line"
    return {"type": kind, "data": {"labels": [] if scatter else chart.labels, "datasets": datasets}, "options": options}
