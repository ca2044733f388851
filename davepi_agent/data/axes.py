"""A chart's x axis, from its column's type: the labels, their order, and the periods that have no row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Literal
from zoneinfo import ZoneInfo

from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.core.visuals import Column, Period, Step
from davepi_agent.render.cells import format_cell, is_number, is_numeric, read_date

MISSING = "(none)"
MAX_PERIODS = 1500
_MONTHS: dict[Step, int] = {"year": 12, "quarter": 3, "month": 1}
_LENGTHS: dict[Step, timedelta] = {
    "week": timedelta(weeks=1),
    "day": timedelta(days=1),
    "hour": timedelta(hours=1),
    "minute": timedelta(minutes=1),
}
_WIDTHS: dict[Step, int] = {"year": 4, "month": 7, "week": 10, "day": 10}
_YEAR, _MONTH = re.compile(r"(19|20|21)\d\d"), re.compile(r"\d{4}-(0[1-9]|1[0-2])")


@dataclass(frozen=True, slots=True)
class Axis:
    # For each row.
    labels: list[str]
    # Each label once, in order, and those of empty periods too. Empty where the labels have no order of their own.
    order: list[str]
    scale: Literal["category", "time", "number"] = "category"
    period: Period = ""


def axis_of(column: Column, rows: Sequence[JsonObject]) -> Axis:
    values = [row.get(column.key) for row in rows]
    present = [value for value in values if value is not None and value != ""]
    if present and (moments := _moments(column, present)):
        return _time_axis(column, values, moments)
    labels = [label_of(column, row) for row in rows]
    known = set(labels) - {MISSING}
    if present and is_numeric(column) and all(map(is_number, present)):
        return Axis(labels, sorted(known, key=float), "number")
    return Axis(labels, natural_order(column, known))


def label_of(column: Column, row: JsonObject) -> str:
    value = row.get(column.key)
    return str(value) if is_number(value) else format_cell(value, column, row) or MISSING


def natural_order(column: Column, labels: set[str]) -> list[str]:
    """States as their schema has them, months and days as the calendar does, and labels such as 2026-Q1 by text."""
    folded = {label: _folded(label) for label in sorted(labels)}
    if column.values:
        ranks = {_folded(value): at for at, value in enumerate(column.values)}
        return sorted(folded, key=lambda label: ranks.get(folded[label], len(ranks)))
    for ranks in _calendar_names() if len(labels) > 1 else ():
        if all(name in ranks for name in folded.values()):
            return sorted(folded, key=lambda label: ranks[folded[label]])
    dated = column.kind == "date" or all(label[:4].isdigit() for label in labels)
    return list(folded) if dated else []


def _folded(label: str) -> str:
    return re.sub(r"[\W_]+", "", label.lower())


@cache
def _calendar_names() -> list[dict[str, int]]:
    """SQL writes them in English. Other languages come from files and from the model."""
    from babel.dates import get_day_names, get_month_names

    return [
        {
            _folded(name): at
            for width in ("wide", "abbreviated")
            for at, name in names(width, "stand-alone", code).items()
        }
        for code in ("en", "es", "de", "fr", "pt", "it", "nl")
        for names in (get_month_names, get_day_names)
    ]


def _moments(column: Column, values: list[Json]) -> dict[Json, tuple[datetime, Step]] | None:
    """Each value's local time, and the step that its spelling shows. None unless all of them are times."""
    found: dict[Json, tuple[datetime, Step]] = {}
    # 2026-02 may be a week, and a number may be a year only where it was not computed.
    weeks = column.kind == "text" and (column.step == "week" or "week" in column.key.lower())
    years = column.step == "year" or column.kind == "text" or (column.plain and not column.additive)
    for value in values:
        if column.many or isinstance(value, (list, dict)):
            return None
        text = str(value)
        if years and _YEAR.fullmatch(text):
            found[value] = datetime.fromisoformat(f"{text}-01-01"), "year"
        elif not weeks and _MONTH.fullmatch(text):
            found[value] = datetime.fromisoformat(f"{text}-01"), "month"
        elif moment := read_date(value, column):
            found[value] = datetime.fromisoformat(moment.isoformat()).replace(tzinfo=None), ""
        else:
            return None
    return found


def _time_axis(column: Column, values: list[Json], moments: dict[Json, tuple[datetime, Step]]) -> Axis:
    times = sorted({moment for moment, _ in moments.values()})
    step = column.step or next(iter(moments.values()))[1] or _step_of(times)
    labels = [_label(moments[value][0], step) if value in moments else MISSING for value in values]
    periods = {_label(each, step) for each in times}
    # Times of day that follow no step are points, and nothing lies between them.
    if step != "minute" or column.step:
        filled = [each for each, _ in zip(_periods(times[0], times[-1], step), range(MAX_PERIODS + 1), strict=False)]
        if len(filled) <= MAX_PERIODS:
            periods |= {_label(each, step) for each in filled if step in _WIDTHS or _exists(each, column.zone)}
    return Axis(labels, sorted(periods)) if step == "quarter" else Axis(labels, sorted(periods), "time", step)


def _step_of(times: list[datetime]) -> Step:
    """The longest period that every time starts."""
    if any(each.minute or each.second for each in times):
        return "minute"
    if any(each.hour for each in times):
        return "hour"
    if len(times) > 1 and all(each.day == 1 for each in times):
        return "year" if all(each.month == 1 for each in times) else "month"
    return "week" if len(times) > 3 and len({each.weekday() for each in times}) == 1 else "day"


def _periods(first: datetime, last: datetime, step: Step) -> Iterator[datetime]:
    moment = first
    while moment < last and moment.year < date.max.year:
        yield moment
        if step in _MONTHS:
            year, month = divmod(moment.year * 12 + moment.month - 1 + _MONTHS[step], 12)
            moment = moment.replace(year, month + 1, 1)
        else:
            moment += _LENGTHS[step]


def _exists(moment: datetime, zone: str) -> bool:
    """The clocks skip an hour in spring."""
    local = moment.replace(tzinfo=ZoneInfo(zone))
    return local.astimezone(UTC).astimezone(local.tzinfo).replace(tzinfo=None) == moment


def _label(moment: datetime, step: Step) -> str:
    if step == "quarter":
        return f"{moment.year}-Q{(moment.month + 2) // 3}"
    return moment.isoformat(" ")[: _WIDTHS.get(step, 16)]
