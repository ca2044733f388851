"""All that can be worked out from a query before any row is read."""

from dataclasses import dataclass, replace

import sqlglot
from sqlglot import exp

from davepi_agent.core.visuals import Column

from .amounts import AmountCheck, Amounts
from .meanings import Meanings
from .messages import QueryJob
from .names import Names, branches, is_traceable
from .parsing import DIALECT, Statement, is_call
from .probes import Filtered, filtered_fields, probes
from .pushdown import candidates
from .rewriting import Rewriter

UNCHECKED = "It could not be checked whether this adds different currencies, or counts a record twice."
_LIST_SUMS = ("list_sum", "list_avg", "list_aggregate", "list_aggr", "list_reduce", "array_aggregate", "reduce")


@dataclass(frozen=True)
class Plan:
    names: Names
    sql: str
    # For each column of the result, where a star did not hide them.
    meanings: list[Column | None]
    # For a result column's position, the name of the further column that has its currency.
    currencies: dict[int, str]
    checks: list[AmountCheck]
    # As SQL, its warning, and its subject.
    probes: list[tuple[str, str, str]]
    filtered: list[Filtered]
    conditions: list[tuple[str, Column, str, list[exp.Expr]]]
    notes: list[str]
    warnings: list[str]
    filters: tuple[str, ...]
    literals: tuple[float, ...]
    # The positions of the columns that owe nothing to any table.
    typed: list[int]


def plan(statement: Statement, job: QueryJob, checked: bool = True) -> Plan:
    """Uses up the statement."""
    literals = _literals(statement.tree)
    names = Names(statement, job.tables)
    tree, meanings = names.tree, Meanings(names)
    selects = branches(tree) if is_traceable(tree) else [] if tree.is_star else branches(tree)[:1]
    outputs = [list(each) for each in zip(*(select.selects for select in selects), strict=True)]
    kinds = [meanings.common([each.unalias() for each in output]) for output in outputs]
    typed = [at for at, output in enumerate(outputs) if not any(_reads_table(names, each) for each in output)]
    conditions, filtered, found = list(candidates(names)), filtered_fields(names), probes(names)
    notes, warnings = _remarks(names, meanings)
    amounts, currencies = Amounts(names, meanings), {}
    if checked and not tree.is_star:
        currencies = amounts.guard([at for at, kind in enumerate(kinds) if kind and kind.kind == "money"])
    if (not checked or amounts.untraced or tree.is_star) and _adds_money(names):
        notes.append(UNCHECKED)
    rewriter = Rewriter(names, meanings, job.zone)
    written = [(_written(rewriter.apply(each.query)), each.warning, each.subject) for each in found]
    kinds = [kind and replace(kind, zone=job.zone) for kind in kinds]
    return Plan(
        names, _written(rewriter.apply(tree)), kinds, currencies, amounts.checks, written, filtered, conditions,
        list(dict.fromkeys(notes)), warnings, statement.filters, literals, typed,
    )  # fmt: skip


def _written(tree: exp.Expr) -> str:
    return tree.sql(DIALECT, copy=False, comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)


def _literals(tree: exp.Expr) -> tuple[float, ...]:
    incidental = (exp.Limit, exp.Offset, exp.Group, exp.Ordered, exp.DataTypeParam)
    numbers = (
        each for each in tree.find_all(exp.Literal) if each.is_number and not isinstance(each.parent, incidental)
    )
    return tuple(dict.fromkeys(number for each in numbers if abs(number := float(each.to_py())) < float("inf")))


def _reads_table(names: Names, node: exp.Expr) -> bool:
    for each in names.walk(node):
        relation = names.relation(each)
        if (relation and relation.table) or isinstance(each, (exp.CurrentDate, exp.CurrentTimestamp)):
            return True
        if isinstance(each, (exp.AggFunc, exp.Window)) and names.tables:
            return True
    return False


def _adds_money(names: Names) -> bool:
    columns = (table.columns.get(name) for table in names.tables.values() for name in table.used)
    return any(column and column.kind == "money" for column in columns) and bool(names.tree.find(exp.AggFunc, exp.Add))


def _remarks(names: Names, meanings: Meanings) -> tuple[list[str], list[str]]:
    """The notes and warnings that the query's text is enough for."""
    notes, warnings = [], []
    for node in names.tree.find_all(exp.Func):
        if is_call(node, "converted"):
            code = node.expressions[-1].name.upper()
            notes.append(f"Amounts are converted to {code}, at rates that the query supplied.")
        if isinstance(node, exp.Sum) and isinstance(node.this, exp.Distinct):
            warnings.append("sum(DISTINCT …) also drops different records that have the same value.")
        name = node.name.lower() if isinstance(node, exp.Anonymous) else ""
        if name in _LIST_SUMS or isinstance(node, (exp.Reduce, exp.ArraySum)):
            kinds = (meanings.of(each) for each in names.walk(node) if isinstance(each, exp.Column))
            notes += [UNCHECKED] * any(kind and kind.kind == "money" for kind in kinds)
    return notes, warnings
