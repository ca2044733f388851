"""Reads the model's SQL, and refuses all but one SELECT over named tables."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from .messages import QueryError

DIALECT = "duckdb"
# Starts every name of our own. A table that the query names gets it too, so that no WITH can stand in for one.
OURS = "#"
_STATEMENTS = (exp.DML, exp.DDL, exp.Into, exp.Command, exp.Describe, exp.Summarize, exp.Show, exp.Pragma)
_SYSTEM = (
    "current_setting",
    "getvariable",
    "getenv",
    "pg_",
    "duckdb_",
    "json_serialize",
    "write_log",
    "sleep",
    "stats",
)
_AGGREGATES = {"mean": exp.Avg, "fsum": exp.Sum, "kahan_sum": exp.Sum, "sumkahan": exp.Sum, "favg": exp.Avg}
_NO_TRY = (
    "TRY would turn what cannot be read into NULL without a word. Say which values count, as in "
    "CASE WHEN regexp_full_match(x, '[0-9.]+') THEN x::DECIMAL END, and tell the person of the rest."
)
_SQLITE = (
    "This is DuckDB, not SQLite: dates are already local. Use x::DATE, date_trunc, date_diff or x - INTERVAL 1 WEEK."
)


@dataclass
class Statement:
    tree: exp.Query
    # The names of the tables that it reads, views left out.
    tables: list[str] = field(default_factory=list)
    # The conditions of its own WHERE clauses.
    filters: tuple[str, ...] = ()


def parse(sql: str, views: Mapping[str, str]) -> Statement:
    """Views are put in place, each as a subquery."""
    tree = _select(sql)
    _refuse_unsafe(tree)
    wheres = (where for where in tree.find_all(exp.Where) if isinstance(where.parent, exp.Select))
    statement = Statement(tree, [], tuple(text_of(part) for where in wheres for part in conjuncts(where.this)))
    for column in list(tree.selects):
        if not isinstance(column, (exp.Alias, exp.Column, exp.Star)):
            column.replace(exp.alias_(column.copy(), text_of(column), quoted=True))
    for node in reversed(list(tree.find_all(exp.Anonymous, exp.Case, exp.Any, exp.Lambda))):
        _simplify(node)
    for table in _named_tables(tree):
        name = table.name.lower()
        alias = table.args.get("alias") or exp.TableAlias(this=exp.to_identifier(name, quoted=True))
        if name in views:
            inner = parse(views[name], {other: text for other, text in views.items() if other != name})
            kept = {key: table.args.get(key) for key in ("joins", "sample")}
            table.replace(exp.Subquery(this=inner.tree, alias=alias, **kept))
            statement.tables += inner.tables
        else:
            table.set("this", exp.to_identifier(OURS + name, quoted=True))
            table.set("alias", alias)
            statement.tables.append(name)
    return statement


def conjuncts(condition: exp.Expr) -> Iterator[exp.Expr]:
    bare = condition.unnest() if isinstance(condition, exp.Paren) else condition
    yield from bare.flatten() if isinstance(bare, exp.And) else [bare]


def text_of(node: exp.Expr) -> str:
    return node.sql(DIALECT, normalize_functions="lower", comments=False)


def call(name: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(arguments))


def is_call(node: exp.Expr | None, *names: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() in names and bool(node.expressions)


def quoted(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql(DIALECT)


def _select(sql: str) -> exp.Query:
    try:
        trees = [tree for tree in sqlglot.parse(sql, DIALECT) if tree and not isinstance(tree, exp.Semicolon)]
    except sqlglot.ParseError as error:
        with contextlib.suppress(IndexError, KeyError):
            first = error.errors[0]
            raise QueryError(f"{first['description'][:100]}, at: {first['highlight']}{first['end_context']}") from None
        raise
    if len(trees) != 1 or not isinstance(trees[0], exp.Query) or trees[0].find(*_STATEMENTS):
        raise QueryError("Write one SELECT. It can only read.")
    tree = trees[0]
    return exp.select("*").from_(tree) if isinstance(tree, exp.Subquery) else tree


def _simplify(node: exp.Expr) -> None:
    """Puts a second way of writing something into the form that the rules and checks know."""
    if isinstance(node, exp.Case) and (subject := node.this):
        for branch in node.args["ifs"]:
            branch.set("this", exp.EQ(this=_enclosed(subject.copy()), expression=_enclosed(branch.this)))
        node.set("this", None)
    elif isinstance(node, exp.Any) and isinstance(node.parent, exp.EQ) and isinstance(node.this, exp.Query):
        node.parent.replace(exp.paren(node.parent.this.isin(query=node.this.unnest())))
    elif isinstance(node, exp.Lambda) and not node.args.get("colon"):
        # Among a function's arguments, details -> 'tags' has been taken for a lambda.
        first = next((each for each in node.this.dfs() if isinstance(each, (exp.Literal, exp.Identifier))), None)
        if first and first.is_string and first.arg_key == "this" and not node.this.find(exp.Identifier):
            first.replace(call("json_extract", exp.column(node.expressions[0].name), first.copy()))
            node.replace(node.this)
    elif isinstance(node, exp.Anonymous) and node.name.lower() in _AGGREGATES and len(node.expressions) == 1:
        node.replace(_AGGREGATES[node.name.lower()](this=node.expressions[0]))


def _enclosed(node: exp.Expr) -> exp.Expr:
    return node if isinstance(node, (exp.Column, exp.Literal)) else exp.paren(node)


def _refuse_unsafe(tree: exp.Query) -> None:
    for node in tree.walk():
        name = node.name.lower() if isinstance(node, exp.Anonymous) else ""
        if isinstance(node, (exp.Table, exp.Lateral)) and not _is_source(node):
            raise QueryError(f"{text_of(node)[:100]} is not a table. Use a resource, a handle or a subquery.")
        if name.startswith(_SYSTEM):
            raise QueryError(f"{name} is not available.")
        if isinstance(node, (exp.Pivot, exp.Columns, exp.PositionalColumn)):
            raise QueryError("Name each column. For a pivot, use sum(x) FILTER (WHERE …).")
        if isinstance(node, (exp.TryCast, exp.Try)) or name.startswith("try_"):
            raise QueryError(_NO_TRY)
        modified = isinstance(node, exp.Date) and (node.args.get("zone") or node.expressions or node.name == "now")
        if modified or name in ("local", "julianday", "datetime"):
            raise QueryError(_SQLITE)
        if _expects_whole_quotient(node):
            raise QueryError("/ keeps the fraction, and a cast would round it. Write floor(a / b) or round(a / b).")


def _expects_whole_quotient(node: exp.Expr) -> bool:
    """As CAST(x / 100 AS INT) and x / 100 * 100 do, which make bands in other dialects."""
    if not isinstance(node, (exp.Cast, exp.Mul)) or not isinstance(quotient := node.this.unnest(), exp.Div):
        return False
    if isinstance(node, exp.Cast):
        return node.to.is_type(*exp.DataType.INTEGER_TYPES)
    return bool(node.expression.is_int and node.expression == quotient.expression)


def _is_source(node: exp.Expr) -> bool:
    inner = node.this
    if node.args.get("db") or node.args.get("catalog"):
        return False
    named = isinstance(node, exp.Table) and isinstance(inner, exp.Identifier)
    return named or isinstance(inner, (exp.GenerateSeries, exp.Subquery, exp.Unnest)) or is_call(inner, "json_each")


def _named_tables(tree: exp.Query) -> list[exp.Table]:
    """Every table but those that are known to name a WITH in their scope."""
    tables = [table for table in tree.find_all(exp.Table) if isinstance(table.this, exp.Identifier)]
    names = [*(table.this for table in tables), *(cte.args["alias"].this for cte in tree.find_all(exp.CTE))]
    for name in names:
        name.set("this", name.name.lower())
    local = {id(table) for scope in traverse_scope(tree) for table in scope.tables if table.name in scope.cte_sources}
    return [table for table in tables if id(table) not in local]
