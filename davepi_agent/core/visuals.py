"""Tables and charts as plain values. Each channel lays them out its own way."""

from dataclasses import dataclass
from typing import Literal

from .storage.codec import JsonObject

Period = Literal["", "year", "month", "week", "day", "hour", "minute"]
Step = Literal["", "year", "quarter", "month", "week", "day", "hour", "minute"]


@dataclass(frozen=True, slots=True)
class Column:
    """What a field's values mean. Filters, SQL, tables, charts, CSV and approval cards all go by it."""

    key: str
    label: str
    kind: Literal["text", "number", "money", "date", "boolean", "json"] = "text"
    # For money: the ISO code, unless the row has one of its own under `currency_key`. With neither, no symbol is shown.
    # Any other number in such a row has them too, so that adding it across currencies is noticed.
    currency: str = ""
    currency_key: str = ""
    # For dates: the time zone to show them in.
    zone: str = "UTC"
    # With "auto", midnight UTC is a plain day, and any other value an instant.
    dates: Literal["auto", "day", "instant"] = "auto"
    # An enum's or a state machine's values, in the schema's order.
    values: tuple[str, ...] = ()
    # Each value is a list of this kind.
    many: bool = False
    # A number that may be a code or a year, and so is written with no separators.
    plain: bool = False
    # Each value names a period of this length, as a date, a year's number or text.
    step: Step = ""
    # Each value is a sum or a count, so a group that has no row is 0.
    additive: bool = False


@dataclass(frozen=True, slots=True)
class Table:
    title: str | None
    columns: tuple[Column, ...]
    # At most 500 of `total_rows`.
    rows: tuple[JsonObject, ...]
    total_rows: int
    # Names the CSV of all the rows in `Exports`.
    export_id: str = ""
    # What the reader must be told, such as that rows are missing. Channels show it.
    note: str = ""
    # The person asked for an Excel file.
    xlsx: bool = False
    type: Literal["table"] = "table"


@dataclass(frozen=True, slots=True)
class Series:
    name: str
    # One value for each of the chart's labels.
    values: tuple[float | None, ...]


@dataclass(frozen=True, slots=True)
class Chart:
    title: str | None
    kind: Literal["bar", "line", "area", "point", "pie"]
    x_title: str
    y_title: str
    labels: tuple[str, ...]
    series: tuple[Series, ...]
    # What the reader must be told, such as that currencies are mixed. Channels show it.
    note: str = ""
    # The ISO code that all the values are in, if there is one.
    currency: str = ""
    # Labels are ISO dates on a "time" scale, and numerals on a "number" scale. Only a point chart repeats one.
    scale: Literal["category", "time", "number"] = "category"
    # The series are sums or counts, so they may be stacked.
    additive: bool = False
    # The step of a "time" scale. Labels are as 2026, 2026-03, 2026-03-01 (a week too) or 2026-03-01 14:00.
    period: Period = ""
    # The categories have an order of their own, as months and states do.
    ordered: bool = False
    type: Literal["chart"] = "chart"


Visual = Table | Chart
