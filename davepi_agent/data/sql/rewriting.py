"""Makes DuckDB follow our rules for dates and numbers. The macros that these rewrites call are in `database.py`."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from sqlglot import exp

from davepi_agent.core.visuals import Column
from davepi_agent.render.cells import is_numeric, read_date

from .meanings import Meanings, argument, dates_of, is_timestamp, needs_day
from .messages import QueryError
from .names import Names
from .parsing import OURS, call, is_call

_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE)
COMPARISONS = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, *_ORDERINGS)
# Gives a node's replacement, once the nodes inside it have been replaced.
_Edit = Callable[[], exp.Expr]


class Rewriter:
    def __init__(self, names: Names, meanings: Meanings, zone: str) -> None:
        self._names, self._meanings, self._zone = names, meanings, zone

    def apply(self, tree: exp.Expr) -> exp.Expr:
        """Changes the tree. Every type is looked up first, since an edit hides the types of what is around it."""
        edits = [(node, edit) for node in tree.walk() if (edit := self._edit(node))]
        for node, edit in reversed(edits):
            new = edit()
            tree = new if node is tree else tree
            node.replace(new)
        return tree

    def _edit(self, node: exp.Expr) -> _Edit | None:
        if isinstance(node, (*COMPARISONS, exp.Between, exp.In)):
            return self._comparison(node)
        if isinstance(node, exp.Cast):
            return self._cast(node)
        if is_call(node, "chart_step"):
            meaning = self._meanings.of(node.expressions[0])
            by_day = bool(meaning and needs_day(meaning))
            return lambda: exp.cast(node.expressions[0], "date") if by_day else node.expressions[0].copy()
        if isinstance(node, (exp.Median, exp.PercentileCont)):
            value = argument(node.parent if isinstance(node.parent, exp.WithinGroup) else node)
            # The median of decimals would lose its last digit.
            if (meaning := self._meanings.of(value)) is None or is_numeric(meaning):
                return partial(_wrap_argument, node, bool(meaning))
        if isinstance(node, (exp.Sub, exp.TimeToUnix)) or is_call(node, "age"):
            dates = [dates_of(self._meanings.of(each)) for each in node.iter_expressions()]
            if "auto" in dates and all(dates):
                return partial(_unmarked, node, dates)
        return None

    def _cast(self, node: exp.Cast) -> _Edit | None:
        if node.to.is_type("date") and node.this.is_string:
            day = read_date(node.this.name, Column("", "", "date", zone=self._zone, dates="day"))
            return (lambda: exp.cast(exp.Literal.string(day), "date")) if day else None
        # Without a zone, an offset in the text would be dropped.
        if is_timestamp(node.to):
            return lambda: exp.Cast(this=node.this.copy(), to=exp.DataType.build("timestamptz"))
        if node.to.is_type("float"):
            return lambda: exp.Cast(this=node.this.copy(), to=exp.DataType.build("double"))
        # A bare DECIMAL means three places, and would round without a word.
        if node.to.is_type("decimal") and [each.name for each in node.to.expressions] in ([], ["18", "3"]):
            meaning = self._meanings.of(node.this)
            if meaning and is_numeric(meaning):
                return lambda: exp.paren(node.this)
            return lambda: exp.Cast(this=node.this.copy(), to=exp.DataType.build("decimal(38, 10)"))
        return None

    def _comparison(self, node: exp.Expr) -> _Edit | None:
        operands = _operands(node)
        if isinstance(operands[-1], (exp.Any, exp.All)) and dates_of(self._meanings.of(operands[0])):
            raise QueryError("To compare a date with ANY or ALL, use IN, NOT IN, min or max.")
        if len(operands) < 2 or any(isinstance(each, (exp.Any, exp.All, exp.Interval, exp.Tuple)) for each in operands):
            return None
        meanings = [self._meanings.of(each) for each in operands]
        if any(each and (each.many or each.kind == "json") for each in meanings):
            return None
        if any(each and is_numeric(each) for each in meanings):
            inexact = [bool(kind) and self._is_quotient(each) for each, kind in zip(operands, meanings, strict=True)]
            return partial(_tidied, node, inexact) if any(inexact) and not node.args.get("query") else None
        return partial(self._dated, node, list(map(dates_of, meanings))) if any(map(dates_of, meanings)) else None

    def _is_quotient(self, node: exp.Expr) -> bool:
        return any(isinstance(each, (exp.Div, exp.Avg, exp.Median)) for each in self._names.walk(node))

    def _dated(self, node: exp.Expr, dates: Sequence[str | None]) -> exp.Expr:
        operands = _operands(node)
        if query := node.args.get("query"):
            operands[1] = exp.column(OURS + "value", quoted=True)
        column = Column("", "", "date", zone=self._zone, dates="instant" if "instant" in dates else "auto")
        first, *others = (_Span(each, kind, column) for each, kind in zip(operands, dates, strict=True))
        if query:
            alias = exp.TableAlias(this=exp.to_identifier(OURS, quoted=True), columns=[operands[1].this.copy()])
            matches = exp.select(first.meets(others[0])).from_(exp.Subquery(this=query.unnest().copy(), alias=alias))
            return exp.paren(exp.true().isin(query=matches), copy=False)
        found: exp.Expr
        if isinstance(node, exp.Between):
            found = exp.and_(first.compare(exp.GTE, others[0]), first.compare(exp.LTE, others[1]), copy=False)
        elif isinstance(node, _ORDERINGS):
            found = first.compare(type(node), others[0])
        else:
            found = exp.or_(*map(first.meets, others), copy=False)
        if isinstance(node, (exp.NullSafeEQ, exp.NullSafeNEQ)):
            found = call("coalesce", found, exp.and_(*(each.is_(exp.null()) for each in operands)))
        negated = isinstance(node, (exp.NEQ, exp.NullSafeNEQ))
        return exp.paren(exp.not_(found, copy=False) if negated else found, copy=False)


class _Span:
    """A date as the stretch of time that it stands for: one instant, or a whole day."""

    def __init__(self, node: exp.Expr, dates: str | None, column: Column) -> None:
        if node.is_string and (moment := read_date(node.name.strip(), column)):
            node, dates = exp.Literal.string(moment.isoformat()), "instant" if isinstance(moment, datetime) else "day"
        self._value, self._dates = exp.Cast(this=node.copy(), to=exp.DataType.build("timestamptz")), dates

    def compare(self, kind: type[exp.Expr], other: _Span) -> exp.Expr:
        if kind in (exp.LT, exp.GTE):
            # No day straddles the start of another.
            return kind(this=self._first if other._dates == "day" else self._last, expression=other._first)
        return kind(this=self._first, expression=other._last)

    def meets(self, other: _Span) -> exp.Expr:
        """Starts with an equality, so that a join on it can use a hash table."""
        same_day = exp.cast(self._value, "date").eq(exp.cast(other._value, "date"))
        if "day" in (self._dates, other._dates):
            return same_day
        return exp.and_(same_day, self.compare(exp.LTE, other), self.compare(exp.GTE, other), copy=False)

    @property
    def _first(self) -> exp.Expr:
        return call("first_moment", self._value.copy())

    @property
    def _last(self) -> exp.Expr:
        return self._first if self._dates == "instant" else call("last_moment", self._value.copy())


def _operands(node: exp.Expr) -> list[exp.Expr]:
    others = (node.args.get(key) for key in ("expression", "low", "high", "query"))
    return [node.this, *filter(None, others), *node.expressions]


def _tidied(node: exp.Expr, inexact: list[bool]) -> exp.Expr:
    """A quotient is a binary fraction, which 15 digits turn back into the decimal that was meant."""
    for operand, wanted in zip(_operands(node), inexact, strict=True):
        if wanted:
            operand.replace(call("tidy", operand.copy()))
    return node


def _unmarked(node: exp.Expr, dates: Sequence[str | None]) -> exp.Expr:
    for operand, kind in zip(list(node.iter_expressions()), dates, strict=True):
        if kind == "auto":
            operand.replace(call("unmarked", operand.copy()))
    return node


def _wrap_argument(node: exp.Expr, known: bool) -> exp.Expr:
    value = argument(node.parent if isinstance(node.parent, exp.WithinGroup) else node)
    value.replace(
        exp.cast(value, "double") if known else exp.Mul(this=exp.paren(value), expression=exp.cast("1", "double"))
    )
    return node
