"""The business's own calendar: fiscal_year(d), fiscal_quarter(d), and weeks that start on another day than Monday."""

from sqlglot import exp

from .messages import Calendar
from .parsing import is_call


def apply_calendar(tree: exp.Query, calendar: Calendar) -> None:
    """Each date is moved to where the usual calendar gives the same answer."""
    months, days = (13 - calendar.first_month) % 12, -calendar.first_weekday % 7
    # Inner calls first, since an outer one is replaced by a copy.
    for node in reversed(list(tree.find_all(exp.Anonymous, exp.TimestampTrunc, exp.DateTrunc))):
        if is_call(node, "fiscal_year", "fiscal_quarter"):
            part = exp.Year if node.name.lower() == "fiscal_year" else exp.Quarter
            node.replace(part(this=exp.Add(this=_day(node.expressions[0]), expression=_interval(months, "MONTH"))))
        elif days and not isinstance(node, exp.Anonymous) and node.text("unit").lower() in ("week", "weeks"):
            monday = node.copy()
            monday.set("this", exp.Add(this=_day(node.this), expression=_interval(days, "DAY")))
            node.replace(_day(exp.Sub(this=monday, expression=_interval(days, "DAY"))))


def _day(value: exp.Expr) -> exp.Expr:
    return exp.cast(value, "date")


def _interval(count: int, unit: str) -> exp.Expr:
    return exp.Interval(this=exp.Literal.string(count), unit=exp.var(unit))
