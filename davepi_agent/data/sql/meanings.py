"""The type of any expression, from the types of the fields that it is made of."""

from dataclasses import replace
from datetime import datetime
from typing import Literal, cast, get_args

from sqlglot import exp

from davepi_agent.core.visuals import Column, Step
from davepi_agent.render.cells import is_numeric, read_date

from .names import Names
from .parsing import is_call

NUMBER, TEXT = Column("", "", "number"), Column("", "", "text")
DAY, INSTANT, MOMENT = (Column("", "", "date", dates=dates) for dates in ("day", "instant", "auto"))
# These give one of the values of their first argument.
PICKS = (
    *(exp.Min, exp.Max, exp.AnyValue, exp.First, exp.Last, exp.ArgMin, exp.ArgMax, exp.Mode, exp.PercentileDisc),
    *(exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue),
)
AVERAGES = (exp.Avg, exp.Median, exp.PercentileCont, exp.Quantile, exp.Stddev, exp.StddevPop, exp.StddevSamp)
# These leave what a value means as it is.
WRAPPERS = (exp.Paren, exp.Alias, exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.Order, exp.Ordered, exp.Nullif)
ROUNDINGS = (exp.Round, exp.Floor, exp.Ceil, exp.Trunc, exp.Abs, exp.Neg)
_DAYS = (exp.Date, exp.CurrentDate, exp.DateFromParts, exp.LastDay)
_MOMENTS = (exp.StrToTime, exp.UnixToTime, exp.TimestampFromParts, exp.DateBin, exp.AtTimeZone)
_NUMBERS = (exp.DateDiff, exp.Length, exp.Month, exp.Day, exp.TimeToUnix, exp.IntDiv, exp.Mod, exp.Pow)
_FORMATS: dict[str, Step] = {
    "%Y": "year",
    "%Y-%m": "month",
    "%Y-%m-01": "month",
    "%Y-%m-%d": "day",
    "%Y-%m-%d %H:00": "hour",
    "%Y-%m-%d %H:%M": "minute",
}
_SHORT_UNITS = ("hour", "minute", "second", "millisecond", "microsecond")


class Meanings:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._known: dict[tuple[int, str], Column | None] = {}

    def of(self, node: exp.Expr | None) -> Column | None:
        """None where it cannot be told. Only a field that is passed on unchanged keeps its key and label."""
        if node is None or isinstance(node, exp.Null):
            return None
        if isinstance(node, exp.Column):
            return self._column(node)
        if isinstance(node, exp.Literal):
            return TEXT if node.is_string else replace(NUMBER, plain=True)
        if (inner := self._inner(node)) is not None:
            return self.of(inner)
        if options := alternatives(node):
            return self.common(options)
        if isinstance(node, (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.DateAdd, exp.DateSub)):
            return self._arithmetic(node)
        return self._computed(node) or self._calendar(node)

    def common(self, options: list[exp.Expr]) -> Column | None:
        """The type of a value that is one of these. A constant takes the type of the others."""
        varying = [each for each in options if not isinstance(each, (exp.Literal, exp.Null))]
        found = [meaning for each in varying or options if (meaning := self.of(each))]
        if not found:
            return None
        first = next((each for each in found if each.kind in ("money", "date")), found[0])
        if all(each == first for each in found):
            return first
        return replace(
            _unnamed(first),
            dates=first.dates if len({each.dates for each in found}) == 1 else "auto",
            step=first.step if len({each.step for each in found}) == 1 else "",
            additive=all(each.additive for each in found),
        )

    def _inner(self, node: exp.Expr) -> exp.Expr | None:
        if isinstance(node, WRAPPERS):
            return cast(exp.Expr, node.this)
        if isinstance(node, exp.Distinct) or is_call(node, "meant"):
            return cast(exp.Expr, node.expressions[0])
        if isinstance(node, exp.Subquery) and isinstance(select := node.unnest(), exp.Query) and select.selects:
            return select.selects[0]
        return None

    def _column(self, column: exp.Column) -> Column | None:
        if (relation := self._names.relation(column)) is None:
            return None
        if relation.table:
            return relation.table.columns.get(column.name)
        place = (id(relation), column.name)
        if place not in self._known:
            self._known[place] = None
            source = relation.query
            if isinstance(source, exp.Unnest) and len(source.expressions) == 1:
                self._known[place] = self._member(source.expressions[0])
            elif isinstance(source, exp.GenerateSeries):
                self._known[place] = self._member(source)
            else:
                self._known[place] = self.common(self._names.definitions(column))
        return self._known[place]

    def _member(self, values: exp.Expr) -> Column | None:
        if isinstance(values, exp.GenerateSeries):
            start = self.of(values.args.get("start"))
            return MOMENT if start and start.kind == "date" else None
        meaning = self.of(values)
        return replace(meaning, many=False) if meaning and meaning.many else None

    def _arithmetic(self, node: exp.Expr) -> Column | None:
        left, right = self.of(node.this), self.of(node.expression)
        dates = [each for each in (left, right) if each and each.kind == "date"]
        if isinstance(node, (exp.DateAdd, exp.DateSub)) or (dates and isinstance(node, (exp.Add, exp.Sub))):
            if len(dates) == 2:
                return NUMBER if dates[0].dates == dates[1].dates == "day" and not dates[0].step else None
            short = any(each.text("unit").lower().startswith(_SHORT_UNITS) for each in node.find_all(exp.Interval))
            start = dates[0] if dates else MOMENT
            return MOMENT if short and start.dates == "day" else replace(_unnamed(start), step="")
        money = [each.kind == "money" if each else False for each in (left, right)]
        adding = isinstance(node, (exp.Add, exp.Sub))
        if any(money) and (adding or money == [True, False] or (isinstance(node, exp.Mul) and not all(money))):
            return Column(
                "", "", "money", additive=adding and bool(left and right and left.additive and right.additive)
            )
        if left and is_numeric(left) and not isinstance(node.expression, exp.Interval):
            return replace(NUMBER, plain=adding and left.step == "year")
        return None

    def _computed(self, node: exp.Expr) -> Column | None:
        if isinstance(node, (exp.Count, exp.CountIf)):
            return replace(NUMBER, additive=True)
        if is_call(node, "converted"):
            inner = self.of(node.expressions[0])
            return Column("", "", "money", additive=bool(inner and inner.additive))
        if isinstance(node, exp.Explode):
            return self._member(node.this)
        if isinstance(node, exp.Cast):
            return self._cast(node)
        if not isinstance(node, (exp.Sum, exp.Window, exp.WithinGroup, *PICKS, *AVERAGES, *ROUNDINGS)):
            return NUMBER if isinstance(node, _NUMBERS) else None
        if (inner := self.of(argument(node))) is None:
            return NUMBER if isinstance(node, ROUNDINGS) else None
        if isinstance(node, (exp.Window, *PICKS)):
            return replace(_unnamed(inner), additive=False)
        if inner.kind == "date":
            return MOMENT
        additive = isinstance(node, exp.Sum) or (isinstance(node, ROUNDINGS) and inner.additive)
        return Column("", "", inner.kind, additive=additive)

    def _cast(self, node: exp.Cast) -> Column | None:
        inner = self.of(node.this)
        if node.to.is_type(*exp.DataType.NUMERIC_TYPES):
            return inner if inner and is_numeric(inner) else NUMBER
        if node.to.is_type("date"):
            return replace(DAY, step=inner.step if inner and inner.step not in _SHORT_UNITS else "")
        if is_timestamp(node.to) and node.this.is_string:
            return INSTANT if isinstance(read_date(node.this.name, INSTANT), datetime) else MOMENT
        if is_timestamp(node.to):
            return inner if inner and inner.kind == "date" and inner.dates != "day" else MOMENT
        return TEXT if node.to.is_type(*exp.DataType.TEXT_TYPES) else None

    def _calendar(self, node: exp.Expr) -> Column | None:
        if isinstance(node, (exp.TimestampTrunc, exp.DateTrunc)):
            unit = node.text("unit").lower().removesuffix("s")
            step = cast(Step, unit if unit in get_args(Step) else "")
            return replace(INSTANT if unit in _SHORT_UNITS else DAY, step=step)
        if is_call(node, "chart_step"):
            inner = self.of(node.expressions[0])
            return replace(inner, dates="day") if inner and needs_day(inner) else inner
        if isinstance(node, exp.TimeToStr):
            written = next((each.name for each in node.iter_expressions() if each.is_string), "")
            weekly = any(code in written for code in ("%W", "%V", "%U"))
            return replace(TEXT, step="week" if weekly else _FORMATS.get(written, ""))
        if isinstance(node, exp.Year) or _part(node) in ("year", "isoyear"):
            return replace(NUMBER, plain=True, step="year")
        if isinstance(node, (exp.CurrentTimestamp, exp.Localtimestamp)) or (
            isinstance(node, exp.Anonymous) and node.name.lower() in ("now", "get_current_timestamp")
        ):
            return INSTANT
        return (
            NUMBER
            if _part(node)
            else DAY
            if isinstance(node, _DAYS)
            else MOMENT
            if isinstance(node, _MOMENTS)
            else None
        )


def alternatives(node: exp.Expr) -> list[exp.Expr]:
    """The values of which a CASE or its like gives one."""
    if isinstance(node, exp.Case):
        return [*(branch.args["true"] for branch in node.args["ifs"]), *filter(None, [node.args.get("default")])]
    if isinstance(node, exp.If):
        return [each for each in (node.args["true"], node.args.get("false")) if each]
    return [node.this, *node.expressions] if isinstance(node, (exp.Coalesce, exp.Greatest, exp.Least)) else []


def argument(aggregate: exp.Expr) -> exp.Expr:
    """The value that a function works on, without DISTINCT or ORDER BY."""
    value: exp.Expr = aggregate.this
    if isinstance(aggregate, exp.WithinGroup):
        value = aggregate.expression.expressions[0].this
    value = value.this if isinstance(value, exp.Order) else value
    return cast(exp.Expr, value.expressions[0]) if isinstance(value, exp.Distinct) else value


def needs_day(meaning: Column) -> bool:
    """A chart groups times by day, unless the query has chosen a step."""
    return meaning.kind == "date" and not meaning.step and not meaning.many


def is_timestamp(kind: exp.DataType) -> bool:
    return kind.is_type("timestamp", "timestampntz", "timestamptz", "datetime", "timestamp_s", "timestamp_ms")


def dates_of(meaning: Column | None) -> Literal["auto", "day", "instant"] | None:
    return meaning.dates if meaning and meaning.kind == "date" and not meaning.many else None


def _part(node: exp.Expr) -> str:
    if isinstance(node, exp.Extract):
        return node.name.lower()
    return node.expressions[0].name.lower() if is_call(node, "date_part", "datepart") else ""


def _unnamed(meaning: Column) -> Column:
    return replace(meaning, key="", label="")
