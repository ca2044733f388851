"""The conditions that a backend can apply first, so that fewer rows are read. Each may only let too many through."""

import re
from collections.abc import Callable, Iterator
from datetime import date, timedelta

from sqlglot import exp

from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.core.visuals import Column
from davepi_agent.render.cells import is_numeric, text_pattern

from .names import Names, Relation
from .parsing import conjuncts

_OPERATORS: dict[type[exp.Expr], str] = {exp.EQ: "=", exp.GT: ">", exp.GTE: ">", exp.LT: "<", exp.LTE: "<"}
_MIRRORED = {"=": "=", ">": "<", "<": ">"}
MAX_TEXTS = 200
# What may be worked out ahead of the query. Anything else could give another value the second time.
_STEADY = (
    *(exp.Literal, exp.Cast, exp.DataType, exp.DataTypeParam, exp.Paren, exp.Neg, exp.Add, exp.Sub, exp.Mul, exp.Div),
    *(exp.Interval, exp.Var, exp.CurrentDate, exp.CurrentTimestamp, exp.TimestampTrunc, exp.DateTrunc, exp.DateAdd),
    *(exp.Date, exp.DateFromParts, exp.LastDay, exp.Year, exp.Month),
)
# Gives a constant's value as a "date" or a "double", or None.
Evaluate = Callable[[exp.Expr, str], Json]


def candidates(names: Names) -> Iterator[tuple[str, Column, str, list[exp.Expr]]]:
    """Each plain comparison of a field with constants, in the WHERE of a table that is used once.

    None of them holds for NULL, so they are safe on either side of an outer join.
    """
    if names.tree.find(exp.TableSample):
        return
    for relation in names.relations:
        select, table = relation.node.parent_select, relation.table
        if not table or not select or sum(each.table is table for each in names.relations) > 1:
            continue
        renamed = isinstance(relation.node, exp.Table) and relation.node.alias_column_names
        if renamed or any(join.method for join in select.args.get("joins") or ()) or not select.args.get("where"):
            continue
        for node in conjuncts(select.args["where"].this):
            for column, operator, values in _comparisons(node):
                if _is_field(names, relation, column) and all(map(_is_steady, values)):
                    yield table.name, table.columns[column.name], operator, [each.copy() for each in values]


def condition(column: Column, operator: str, values: list[exp.Expr], evaluate: Evaluate) -> JsonObject | None:
    if column.many:
        return None
    if column.kind == "text" and all(each.is_string for each in values) and len(values) <= MAX_TEXTS:
        if operator == "like":
            longest = max(re.split(r"[%_\\]", values[0].name), key=len)
            return {column.key: {"$regex": text_pattern(longest)}} if longest else None
        return {column.key: {"$in": [each.name for each in values]}} if operator == "=" else None
    if operator == "like" or len(values) > MAX_TEXTS or not (column.kind == "date" or is_numeric(column)):
        return None
    found = [evaluate(each, "date" if column.kind == "date" else "double") for each in values]
    if None in found or (column.kind == "date" and not all(1900 < each.year < 9000 for each in found)):
        return None
    bounds = {"$gte": _widened(min(found), -1), "$lte": _widened(max(found), 1)}
    return {column.key: {key: value for key, value in bounds.items() if operator != "<>"[key == "$lte"]}}


def _widened(value: date | float, direction: int) -> Json:
    """The clock moves on, and the backend's numbers are binary fractions."""
    if isinstance(value, date):
        return (value + timedelta(days=2 * direction)).isoformat()
    return value + direction * max(abs(value) * 1e-9, 1e-9)


def _comparisons(node: exp.Expr) -> Iterator[tuple[exp.Expr, str, list[exp.Expr]]]:
    if operator := _OPERATORS.get(type(node)):
        yield node.this, operator, [node.expression]
        yield node.expression, _MIRRORED[operator], [node.this]
    elif isinstance(node, exp.Between) and not node.args.get("symmetric"):
        yield node.this, ">", [node.args["low"]]
        yield node.this, "<", [node.args["high"]]
    elif isinstance(node, exp.In) and node.expressions:
        yield node.this, "=", node.expressions
    elif isinstance(node, (exp.Like, exp.ILike)) and not node.args.get("negate"):
        yield node.this, "like", [node.expression]


def _is_field(names: Names, relation: Relation, node: exp.Expr) -> bool:
    return names.relation(node) is relation and bool(relation.table and node.name in relation.table.columns)


def _is_steady(node: exp.Expr) -> bool:
    return all(
        isinstance(each, _STEADY) or (isinstance(each, exp.Anonymous) and each.name.lower() == "now")
        for each in node.walk()
    )
