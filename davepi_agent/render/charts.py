"""Charts as Vega-Lite and as Chart.js. Text from records goes only into data and titles, never into expressions."""

import textwrap

from davepi_agent.core.codec import JsonObject
from davepi_agent.core.visuals import Chart

from .cells import SYMBOLS

WIDTH, HEIGHT = 640, 360
# About how many characters of labels fit side by side under the plot.
LABEL_ROOM = 84
LABEL_LENGTH = 48
COLORS = ("#4c78a8", "#f58518", "#54a24b", "#e45756", "#72b7b2", "#eeca3b", "#b279a2", "#ff9da6", "#9d755d", "#bab0ac")
# Past this many series, bars side by side are too thin to read, so they are stacked if they add up.
MAX_GROUPED_SERIES = 4


def vega_lite(chart: Chart) -> JsonObject:
    values = [
        {"x": _position(chart, label), "y": value, "series": series.name, "n": n, "layer": layer}
        for layer, series in enumerate(chart.series)
        for n, (label, value) in enumerate(zip(chart.labels, series.values, strict=True))
        if value is not None
    ]
    spec = {
        "$schema": "https://vega.github.io/schema/vega-lite/v5.json",
        "width": WIDTH,
        "height": HEIGHT,
        "padding": 16,
        "background": "white",
        "data": {"values": values},
        "config": _style(chart),
    }
    if chart.title or chart.note:
        spec["title"] = {"text": textwrap.wrap(chart.title or "", 70) or "", "subtitle": textwrap.wrap(chart.note, 100)}
    if not values:
        message = {"type": "text", "text": "No data", "fontSize": 18, "color": "#666"}
        return spec | {"height": 120, "data": {"values": [{}]}, "mark": message}
    return spec | (_pie(chart) if chart.kind == "pie" else _plot(chart))


def _position(chart: Chart, label: str) -> str | float:
    scale = _continuous(chart)
    # Labels are already in the reader's time zone, so the scale is UTC and no viewer shifts them again.
    return float(label) if scale == "number" else f"{label.replace(' ', 'T')}Z" if scale and " " in label else label


def _style(chart: Chart) -> JsonObject:
    text = {"labelFontSize": 12, "titleFontSize": 13, "labelLimit": 420, "titleLimit": 400}
    colors = len(chart.labels if chart.kind == "pie" else chart.series)
    return {
        "view": {"stroke": None},
        "axis": text | {"gridColor": "#e8e8e8", "titlePadding": 10, "maxExtent": 440},
        "legend": text,
        "title": {"anchor": "start", "fontSize": 17, "subtitleFontSize": 12, "subtitleColor": "#a33", "offset": 14},
        "range": {"category": COLORS if colors <= len(COLORS) else {"scheme": "tableau20"}},
        "locale": {"number": {"decimal": ".", "thousands": ",", "grouping": [3], "currency": [_symbol(chart), ""]}},
    }


def _symbol(chart: Chart) -> str:
    return SYMBOLS.get(chart.currency, f"{chart.currency} " if chart.currency else "")


def _continuous(chart: Chart) -> str:
    return chart.scale if chart.scale != "category" and chart.kind not in ("bar", "pie") else ""


def _crowded(chart: Chart) -> bool:
    return (max(map(len, chart.labels), default=0) + 2) * len(chart.labels) > LABEL_ROOM


def _sideways(chart: Chart) -> bool:
    return chart.kind == "bar" and chart.scale == "category" and _crowded(chart)


def _x(chart: Chart) -> JsonObject:
    x = {"field": "x", "title": chart.x_title}
    if _continuous(chart) == "number":
        return x | {"type": "quantitative", "scale": {"zero": False}, "axis": {"tickCount": 8}}
    if _continuous(chart) == "time":
        monthly = all(len(label) == len("2026-01") for label in chart.labels)
        ticks = {"values": [_position(chart, x) for x in chart.labels]} if len(chart.labels) <= 6 else {"tickCount": 6}
        axis: JsonObject = ticks | {
            "format": "%b %Y" if monthly else "%d %b %Y",
            "labelOverlap": "parity",
            "labelSeparation": 8,
        }
        return x | {"type": "temporal", "scale": {"type": "utc"}, "axis": axis | {"labelFlush": False}}
    angle = -45 if _crowded(chart) and not _sideways(chart) else 0
    axis = {"labelAngle": angle, "labelOverlap": len(chart.labels) > 40 and not _sideways(chart)}
    # Long names often differ only at their end.
    axis |= {"labelExpr": f"truncate(datum.label, {LABEL_LENGTH}, 'center')"}
    return x | {"type": "nominal", "sort": {"field": "n", "op": "min"}, "axis": axis}


def _plot(chart: Chart) -> JsonObject:
    count, bars = len(chart.series), chart.kind == "bar"
    stacked = bars and chart.additive and count > MAX_GROUPED_SERIES
    along, across = ("y", "x") if _sideways(chart) else ("x", "y")
    whole = all(value is None or value == int(value) for series in chart.series for value in series.values)
    axis = {"format": "$,~f" if whole else "$,.12~r", "tickCount": 6} | ({"tickMinStep": 1} if whole else {})
    y = {"field": "y", "type": "quantitative", "title": chart.y_title, "axis": axis, "stack": stacked or None}
    encoding = {along: _x(chart), across: y}
    if count > 1:
        order = {"field": "series", "type": "nominal", "sort": None}
        encoding["color"] = order | {"title": None}
        if bars and not stacked:
            encoding[f"{along}Offset"] = order
        if stacked:
            encoding["order"] = {"field": "layer", "type": "quantitative"}
    marks: dict[str, JsonObject] = {
        "bar": {},
        "line": {"point": len(chart.labels) <= 60},
        "area": {"line": True, "opacity": 0.35, "point": len(chart.labels) == 1},
        "point": {"filled": True, "size": 60},
    }
    layers = [{"mark": {"type": chart.kind} | marks[chart.kind]}]
    if bars and count == 1 and len(chart.labels) <= (60 if _sideways(chart) else 8):
        layers.append(_figures(chart, across))
    thickness = 22 if stacked else 10 + 12 * count
    height = min(max(thickness * len(chart.labels), 120), 4000) if _sideways(chart) else HEIGHT
    return {"height": height, "encoding": encoding, "layer": layers}


def _figures(chart: Chart, across: str) -> JsonObject:
    """Each bar's value at its end, or beside the baseline for a negative one."""
    place = {"align": "left", "dx": 4} if across == "x" else {"baseline": "bottom", "dy": -3}
    return {
        "transform": [{"calculate": "max(datum.y, 0)", "as": "end"}],
        "mark": {"type": "text", "fontSize": 11, "color": "#333"} | place,
        "encoding": {
            across: {"field": "end", "type": "quantitative"},
            "text": {"field": "y", "format": _figure(chart)},
        },
    }


def _figure(chart: Chart) -> str:
    sizes = [abs(value) for value in chart.series[0].values if value]
    if max(sizes, default=1) < 1:
        return "$.3~g"
    return "$,.2f" if chart.currency and any(size % 1 for size in sizes) else "$,.2~f"


def _pie(chart: Chart) -> JsonObject:
    figures = f"format(datum.y, '{_figure(chart)}') + '  ·  ' + format(datum.y / datum.total, '.1%')"
    # On a line of their own, where a right-to-left name cannot reorder them.
    legend = {"labelExpr": "split(datum.label, '\\n')", "rowPadding": 6}
    return {
        "width": HEIGHT,
        "transform": [
            {"joinaggregate": [{"op": "sum", "field": "y", "as": "total"}]},
            {"calculate": f"truncate(datum.x, {LABEL_LENGTH}, 'center') + '\\n' + {figures}", "as": "slice"},
        ],
        "mark": {"type": "arc", "stroke": "white"},
        "encoding": {
            "theta": {"field": "y", "type": "quantitative"},
            "order": {"field": "n", "type": "quantitative"},
            "color": {"field": "slice", "sort": None, "title": chart.x_title, "legend": legend},
        },
    }


def chart_js(chart: Chart) -> JsonObject:
    """For Chart.js 4, which is what QuickChart draws."""
    pie, scatter = chart.kind == "pie", _continuous(chart) == "number"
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
            dataset |= {"fill": chart.kind == "area", "showLine": chart.kind != "point", "spanGaps": True}
        datasets.append(dataset)
    heading = [line for line in (chart.title, chart.note) if line]
    options: JsonObject = {
        "plugins": {
            "title": {"display": bool(heading), "text": heading},
            "legend": {"display": pie or len(datasets) > 1},
        }
    }
    if not pie:
        along, across = ("y", "x") if _sideways(chart) else ("x", "y")
        unit = f" ({chart.currency})" if chart.currency else ""
        titles = {along: chart.x_title, across: chart.y_title + unit}
        scales = {axis: {"title": {"display": True, "text": title}} for axis, title in titles.items()}
        options |= {"indexAxis": along, "scales": scales}
    kind = chart.kind if chart.kind in ("bar", "pie") else "scatter" if scatter else "line"
    return {"type": kind, "data": {"labels": [] if scatter else chart.labels, "datasets": datasets}, "options": options}
