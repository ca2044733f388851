"""How a chart's axes are laid out in a given width, so that every label can be read."""

import math
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Chart, Column

from .cells import format_cell

WIDE, NARROW = 640, 330
# Of a label's character on average, and of the value axis, in pixels.
CHARACTER, VALUE_AXIS = 6.8, 70
LABEL_LENGTH = 48
# Up to this many bars, each shows its figure even if that turns them sideways.
FEW_BARS, MAX_FIGURES = 8, 60
# Long names often differ only at their end.
SHORTENED = f"truncate(datum.label, {LABEL_LENGTH}, 'center')"
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def figure(chart: Chart, value: float) -> str:
    """As a table would show it."""
    return format_cell(value, Column("", "", "money" if chart.currency else "number", chart.currency), {})


@dataclass(frozen=True)
class Axes:
    chart: Chart
    width: int = WIDE

    @property
    def continuous(self) -> bool:
        return self.chart.scale != "category" and self.chart.kind not in ("bar", "pie")

    @cached_property
    def sideways(self) -> bool:
        chart = self.chart
        if chart.kind != "bar":
            return False
        if len(chart.series) == 1 and len(chart.labels) <= FEW_BARS and not self._fits(self._figure_length):
            return True
        return chart.scale == "category" and not self._fits(self._label_length)

    @property
    def names_above_bars(self) -> bool:
        return self.sideways and self._label_length * CHARACTER > self.width / 3 and self.width == NARROW

    @property
    def has_figures(self) -> bool:
        chart = self.chart
        if chart.kind != "bar" or len(chart.series) > 1 or len(chart.labels) > MAX_FIGURES:
            return False
        return self.sideways or self._fits(self._figure_length)

    def position(self, label: str) -> str | float:
        if not self.continuous:
            return label
        # Labels are already in the reader's time zone, so the scale is UTC and no viewer shifts them again.
        return float(label) if self.chart.scale == "number" else label.replace(" ", "T") + "Z" * (" " in label)

    def along(self) -> JsonObject:
        """The axis of the labels."""
        chart = self.chart
        if chart.scale == "time" and not self.sideways and self._dates:
            return self._time()
        if self.continuous:
            return self._numbers()
        axis: JsonObject = {"labelExpr": SHORTENED, "labelAngle": 0}
        x = {"field": "x", "title": chart.x_title, "type": "nominal", "sort": {"field": "n", "op": "min"}}
        if self.names_above_bars:
            axis |= {"labelAlign": "left", "labelBaseline": "bottom", "labelPadding": 0}
            axis |= {"labelOffset": {"expr": "-bandwidth('y') / 2 - 2"}, "domain": False, "ticks": False}
            return x | {"title": None, "axis": axis}
        if not (self.sideways or self._fits(self._label_length)):
            # A slanted label takes the room of about three characters.
            slanted = chart.scale == "category"
            length = 16 if self.width == NARROW else LABEL_LENGTH
            axis = {"labelExpr": f"truncate(datum.label, {length}, 'center')", "labelAngle": -45 * slanted}
            axis["values"] = self._spaced(list(chart.labels), 2 if slanted else self._label_length)
        return x | {"axis": axis}

    def across(self) -> JsonObject:
        """The axis of the values."""
        whole = all(value == int(value) for value in self._values)
        axis: JsonObject = {"format": "$,~f" if whole else "$,.12~r", "tickCount": 6}
        if whole:
            axis["tickMinStep"] = 1
        if self.sideways:
            axis |= {"tickCount": self.width // 100, "labelOverlap": "parity", "labelSeparation": 8}
        if self.width == NARROW and max(map(abs, self._values), default=0) >= 10_000:
            axis["labelExpr"] = "replace(format(datum.value, '$~s'), /G$/, 'B')"
        y = {"field": "y", "type": "quantitative", "title": self.chart.y_title, "axis": axis}
        if self.sideways and self.has_figures:
            y["scale"] = {"rangeMax": {"expr": f"width - {round(self._figure_length * CHARACTER)}"}, "nice": False}
        return y

    def _numbers(self) -> JsonObject:
        numbers = [float(label) for label in self.chart.labels]
        axis: JsonObject = {"tickCount": self.width // 80, "labelOverlap": "parity", "labelSeparation": 8}
        if all(number.is_integer() for number in numbers):
            years = all(1000 <= number < 3000 for number in numbers)
            axis |= {"tickMinStep": 1, "format": "d" if years else ",d"}
        return {
            "field": "x",
            "title": self.chart.x_title,
            "type": "quantitative",
            "scale": {"zero": False},
            "axis": axis,
        }

    def _time(self) -> JsonObject:
        """What all the labels share goes in the title, which leaves room for more of them."""
        first, last = min(self._dates), max(self._dates)
        lines, shared, length = ["%Y"], "", 4
        if len(last) == len("2026-03"):
            lines = ["%b", "%Y"]
        elif len(last) > len("2026-03"):
            lines, length = ["%-d %b", "%Y"], 6
            if max(map(len, self._dates)) > len("2026-03-01") and (_moment(last) - _moment(first)).days < 7:
                lines = ["%H:%M", "%-d %b"]
        if lines[0] == "%H:%M" and first[:10] == last[:10]:
            lines, shared = lines[:1], f"{int(first[8:10])} {_MONTHS[int(first[5:7]) - 1]} {first[:4]}"
        elif len(lines) > 1 and first[:4] == last[:4]:
            lines, shared = [line for line in lines if line != "%Y"], first[:4]
        x = {"field": "x", "title": f"{self.chart.x_title} ({shared})" if shared else self.chart.x_title}
        moment = "datum.value" if self.continuous else "toDate(replace(datum.value, ' ', 'T') + 'Z')"
        if not self.continuous and " " not in last:
            moment = "toDate(datum.value)"
        text = f"split(utcFormat({moment}, '{'|'.join(lines)}'), '|')"
        axis: JsonObject = {"labelExpr": f"isFinite(+{moment}) ? {text} : datum.value", "labelAngle": 0}
        if not self.continuous:
            axis["values"] = self._spaced(list(self.chart.labels), length)
            return x | {"type": "nominal", "sort": {"field": "n", "op": "min"}, "axis": axis}
        axis |= {"labelOverlap": "parity", "labelSeparation": 6, "labelFlush": False}
        # Left to itself, Vega would put ticks between two periods, and label both the same.
        if len(dates := list(dict.fromkeys(self._dates))) <= 2 * self._room(length):
            axis["values"] = [_tick(_moment(label)) for label in self._spaced(dates, length)]
        else:
            axis["tickCount"] = self._room(length)
        return x | {"type": "temporal", "scale": {"type": "utc"}, "axis": axis}

    def _room(self, length: int) -> int:
        """How many labels of this length fit side by side."""
        return max(int((self.width - VALUE_AXIS) / ((length + 1) * CHARACTER)), 1)

    def _fits(self, length: int) -> bool:
        return len(self.chart.labels) <= self._room(length)

    def _spaced(self, labels: list[str], length: int) -> list[str]:
        return labels[:: math.ceil(len(labels) / self._room(length))]

    @cached_property
    def _dates(self) -> list[str]:
        """Bars may have one more label, for the records that have no date."""
        return [label for label in self.chart.labels if label[:4].isdigit()]

    @cached_property
    def _values(self) -> list[float]:
        return [value for series in self.chart.series for value in series.values if value is not None]

    @cached_property
    def _label_length(self) -> int:
        return min(max(map(_length, self.chart.labels), default=0), LABEL_LENGTH)

    @cached_property
    def _figure_length(self) -> int:
        return max((len(figure(self.chart, value)) for value in self._values), default=0)


def _length(text: str) -> int:
    """Chinese, Japanese and Korean characters are twice as wide."""
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def _moment(label: str) -> datetime:
    return datetime.fromisoformat(label + "2026-01-01"[len(label) :]).replace(tzinfo=UTC)


def _tick(moment: datetime) -> JsonObject:
    """Vega-Lite turns a timestamp into a call that the page's interpreter takes for a year."""
    day = {"year": moment.year, "month": moment.month, "date": moment.day}
    return day | {"hours": moment.hour, "minutes": moment.minute, "utc": True}
