"""Further queries that look for the classic mistakes in a query's conditions."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlglot import exp

from .amounts import currency_name
from .meanings import argument
from .names import Names, SqlTable
from .parsing import OURS, call, quoted, text_of

MAX_PROBES = 6
_MATCHES = (exp.EQ, exp.NEQ, exp.In, exp.Like, exp.ILike, exp.NullSafeEQ, exp.NullSafeNEQ)
_NORMALISERS = (exp.Lower, exp.Upper, exp.Trim, exp.Coalesce, exp.Paren)
NUMERAL = r"\s*[-+]?[\d,]*\.?\d+\s*"


@dataclass(frozen=True, slots=True)
class Probe:
    # Gives one count.
    query: exp.Expr
    # Given if the count is not 0, which takes the place of {count}.
    warning: str
    # What could not be checked, if the query fails.
    subject: str


@dataclass(slots=True)
class Filtered:
    """A text field, and what the query compares it with."""

    table: SqlTable
    name: str
    texts: list[str] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    # Some condition keeps only the values that it names. One that excludes them leaves no other out.
    selects: bool = False


def filtered_fields(names: Names) -> list[Filtered]:
    found: dict[tuple[str, str], Filtered] = {}
    for node in names.tree.find_all(*_MATCHES):
        operands = [node.this, *filter(None, [node.args.get("expression")]), *node.expressions]
        texts = [each.name for each in operands if each.is_string]
        for operand in operands if texts else ():
            while isinstance(operand, _NORMALISERS):
                operand = operand.this
            place = names.field(operand)
            column = place[0].columns[place[1]] if place else None
            if place and column and column.kind == "text" and not column.many and column.key != "_id":
                each = found.setdefault((place[0].name, place[1]), Filtered(*place))
                (each.patterns if isinstance(node, (exp.Like, exp.ILike)) else each.texts).extend(texts)
                negated = isinstance(node, (exp.NEQ, exp.NullSafeNEQ)) or node.args.get("negate")
                each.selects |= not (negated or isinstance(node.parent, exp.Not))
    return [each for each in found.values() if each.selects or not each.table.columns[each.name].values]


def probes(names: Names) -> list[Probe]:
    return [*_dropped_nulls(names), *_rankings(names)][:MAX_PROBES]


def _dropped_nulls(names: Names) -> Iterator[Probe]:
    for select in names.tree.find_all(exp.Select):
        where = select.args.get("where")
        if not where or not (negations := list(_negations(where.this))):
            continue
        lenient = where.copy()
        for negation in list(_negations(lenient.this)):
            negation.replace(call("coalesce", negation.copy(), exp.true()))
        rows = exp.Select(expressions=[exp.Literal.number(1)], where=lenient)
        for clause in ("from_", "joins", "laterals"):
            rows.set(clause, select.copy().args.get(clause))
        rows.where(exp.not_(call("coalesce", where.this.copy(), exp.false())), copy=False)
        shown = " and ".join(_plain(each)[:100] for each in negations)
        warning = f"{shown} also left out rows where a value is NULL: {{count}}. To keep them, add OR … IS NULL."
        yield Probe(_with_context(rows, select), warning, f"whether {shown} left out NULLs")


def _negations(condition: exp.Expr) -> Iterator[exp.Expr]:
    """Those that are neither true nor false for NULL."""
    if isinstance(condition, (exp.And, exp.Or, exp.Paren)):
        for child in condition.iter_expressions():
            yield from _negations(child)
    elif isinstance(condition, exp.Not):
        if not isinstance(condition.this.unnest(), (exp.Is, exp.Select)) and not isinstance(condition.this, exp.Exists):
            yield condition
    elif isinstance(condition, exp.NEQ):
        # Whoever leaves out empty text means to leave out NULL too.
        if not (condition.expression.is_string and not condition.expression.name):
            yield condition
    elif isinstance(condition, (exp.Like, exp.ILike)) and condition.args.get("negate"):
        yield condition


def _with_context(rows: exp.Select, select: exp.Expr) -> exp.Expr:
    """Counts the rows, within every WITH that the SELECT can see."""
    query = exp.select(exp.Count(this=exp.Star())).from_(rows.subquery(copy=False), copy=False)
    node: exp.Expr | None = select
    while node:
        if clause := node.args.get("with_"):
            query = exp.select("*").from_(query.subquery(copy=False), copy=False)
            query.set("with_", clause.copy())
        node = node.parent
    return query


def _rankings(names: Names) -> Iterator[Probe]:
    """Fields whose order is not what it seems."""
    ranked = [argument(each) for each in names.tree.find_all(exp.Min, exp.Max)]
    for ordered in names.tree.find_all(exp.Ordered):
        select, key = ordered.parent_select, ordered.this
        named = (
            [each for each in select.selects if each.alias == key.name] if select and not key.args.get("table") else []
        )
        ranked.append(named[0].unalias() if named and isinstance(key, exp.Column) else key)
    for node in names.tree.find_all(exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between):
        ranked += node.iter_expressions()
    for table, name in dict.fromkeys(filter(None, map(names.field, ranked))):
        column, source = table.columns[name], quoted(OURS + table.name)
        if column.kind == "text" and not column.many and column.key != "_id":
            numerals = f"regexp_full_match({quoted(name)}, '{NUMERAL}')"
            test = f"count_if({numerals}) * 2 >= count({quoted(name)}) AND count(DISTINCT length({quoted(name)})) > 1"
            warning = f"{column.key} is text, in which '9' comes after '100'. To order it as a number, cast it."
        elif column.kind == "money" and column.currency_key and not _sets_apart(names, table, column.currency_key):
            table.used.add(currency_name(name))
            test = f"count(DISTINCT {quoted(currency_name(name))}) FILTER ({quoted(name)} IS NOT NULL) > 1"
            warning = f"{column.key} is in several currencies, and was compared or ranked without converting."
        else:
            continue
        yield Probe(exp.maybe_parse(f"SELECT {test} FROM {source}", dialect="duckdb"), warning, f"the order of {name}")


def _sets_apart(names: Names, table: SqlTable, key: str) -> bool:
    """Whether the query filters, groups or partitions by this field."""
    columns = (each for each in names.tree.find_all(exp.Column) if names.field(each) == (table, table.name_of(key)))
    return any(each.find_ancestor(exp.Where, exp.Group, exp.Window) for each in columns)


def _plain(node: exp.Expr) -> str:
    return text_of(node).replace('"', "")
