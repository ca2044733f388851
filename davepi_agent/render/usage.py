"""Tokens and turns over some days, as tables, a chart and CSV."""

from collections import Counter, defaultdict
from dataclasses import asdict

from davepi_agent.core.model import UsageReport
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Chart, Column, Series, Table, Visual

from . import payloads
from .csv import to_csv

USUAL_DAYS, MOST_DAYS = 30, 400
GROUPS = ("person", "channel", "day")
_COUNTS = (
    Column("turns", "Turns", "number"),
    Column("input_tokens", "Input tokens", "number"),
    Column("output_tokens", "Output tokens", "number"),
)


def totals(report: UsageReport, group: str) -> Table:
    """Days come latest first, and anything else by its tokens."""
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in report.rows:
        sums[str(getattr(row, group))].update({column.key: getattr(row, column.key) for column in _COUNTS})
    names = sorted(sums, key=None if group == "day" else lambda name: sums[name].total(), reverse=True)
    rows = tuple({group: name, **sums[name]} for name in names)
    return Table(f"By {group}", (Column(group, group.capitalize()), *_COUNTS), rows, len(rows))


def chart(report: UsageReport) -> Chart:
    tokens: defaultdict[str, Counter[object]] = defaultdict(Counter)
    for row in report.rows:
        tokens[row.channel][row.day] += row.input_tokens + row.output_tokens
    series = tuple(Series(name, tuple(tokens[name][day] for day in report.days)) for name in sorted(tokens))
    labels = tuple(map(str, report.days))
    return Chart("Tokens by day", "bar", "Day", "Tokens", labels, series, scale="time", period="day", additive=True)


def as_csv(report: UsageReport) -> bytes:
    names = (Column(name, name.capitalize()) for name in ("day", "person", "channel"))
    return to_csv([*names, *_COUNTS], (asdict(row) | {"day": str(row.day)} for row in report.rows))


def fields(report: UsageReport) -> JsonObject:
    visuals: list[Visual] = [chart(report), *(totals(report, group) for group in GROUPS)]
    return {
        "from": report.days[0],
        "to": report.days[-1],
        "tokensPerPersonPerDay": report.daily_tokens,
        "rows": [
            {"day": row.day, "person": row.person, "channel": row.channel, "turns": row.turns}
            | {"inputTokens": row.input_tokens, "outputTokens": row.output_tokens}
            for row in report.rows
        ],
        "renders": [payloads.payload(visual) for visual in visuals if report.rows],
    }
