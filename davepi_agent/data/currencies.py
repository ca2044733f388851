"""Which of a query's columns are money, and in what currency. When in doubt, a figure gets no currency at all."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from davepi_agent.core.visuals import Column

from .datasets import Dataset, heading, is_money_name, mixed_note
from .sql_tree import Statement, called

# One column of one use of a table: the numbers of the FROM items that it came through, then its name.
_Origin = tuple[int | str, ...]
_COMBINING = ("sum", "total", "avg", "median", "min", "max", "lag", "lead", "first_value", "last_value", "nth_value")
_KEEPING = ("round", "abs", "nullif", "floor", "ceil", "ceiling", "upper", "lower", "trim")
_JSON_EACH = ("key", "value", "type", "atom", "id", "parent", "fullkey", "path")
_CHOOSING = ("coalesce", "ifnull", "min", "max")


@dataclass(frozen=True, slots=True)
class _Unit:
    # Those of the amounts that went into the value. "" is an unknown one.
    currencies: frozenset[str] = frozenset()
    # A product such as amount * rate has currencies, but may not be in them.
    is_money: bool = False
    # The column that holds each row's currency, and the currency of the rows where it is empty.
    told_by: _Origin = ()
    fallback: str = ""
    # Set while the value is a column itself. `codes` are a currency column's values.
    origin: _Origin = ()
    codes: frozenset[str] = frozenset()


_PLAIN = _Unit()
_Outputs = list[tuple[str, _Unit]]


@dataclass(frozen=True, slots=True)
class _Scope:
    """What the expressions of one SELECT can see."""

    outer: "_Scope | None" = None
    ctes: dict[str, _Outputs] = field(default_factory=dict)
    sources: dict[str, _Outputs] = field(default_factory=dict)
    aliases: _Outputs = field(default_factory=list)
    # From the conditions: the values that a column is limited to, and a column that it equals.
    limited: dict[_Origin, frozenset[str]] = field(default_factory=dict)
    equal: dict[_Origin, _Origin] = field(default_factory=dict)
    # The columns that have one value in each group.
    keys: frozenset[_Origin] = frozenset()

    def find(self, table: str, name: str) -> _Unit:
        for outputs in [self.sources.get(table, [])] if table else [*self.sources.values(), self.aliases]:
            if unit := next((unit for key, unit in outputs if key == name), None):
                return self.narrowed(unit)
        return self.narrowed(self.outer.find(table, name)) if self.outer and table not in self.sources else _PLAIN

    def narrowed(self, unit: _Unit) -> _Unit:
        told_by, origin = (self.equal.get(each, each) for each in (unit.told_by, unit.origin))
        if codes := self.limited.get(told_by):
            unit = replace(unit, currencies=unit.currencies & codes or frozenset({""}))
        return replace(unit, told_by=told_by, origin=origin)


def label_money(
    statement: Statement, names: Sequence[str], tables: dict[str, Dataset]
) -> tuple[tuple[Column, ...], str]:
    """The result's columns, and a warning if they may mix currencies."""
    reader = _Reader(statement, tables)
    found = dict(reader.query(statement.tree, _Scope()))
    units = {name: found.get(name.lower(), _PLAIN) for name in names}
    holders = {unit.origin: name for name, unit in units.items() if unit.origin}
    columns = []
    for name, unit in units.items():
        currency, key = min(unit.currencies, default=""), ""
        if len(unit.currencies) > 1:
            key = holders.get(unit.told_by, "")
            currency = unit.fallback if key else ""
            reader.mixed |= set() if key else unit.currencies
        columns.append(Column(name, heading(name), "money" if unit.is_money else "text", currency, key))
    return tuple(columns), mixed_note(reader.mixed) if reader.mixed else ""


class _Reader:
    def __init__(self, statement: Statement, tables: dict[str, Dataset]) -> None:
        self._statement, self._tables, self._numbers = statement, tables, itertools.count()
        # The currencies that were added to, or compared with, each other.
        self.mixed: set[str] = set()

    def query(self, node: exp.Expr, outer: _Scope) -> _Outputs:
        for cte in node.ctes if isinstance(node, exp.Query) else ():
            # A recursive one reads its own first part.
            for body in [cte.this.this, cte.this] if isinstance(cte.this, exp.SetOperation) else [cte.this]:
                outputs = self.query(body, outer)
                if names := cte.alias_column_names:
                    outputs = [(name.lower(), unit) for name, (_, unit) in zip(names, outputs, strict=False)]
                outer = replace(outer, ctes=outer.ctes | {cte.alias.lower(): outputs})
        if isinstance(node, exp.SetOperation):
            return _stacked(self.query(node.this, outer), self.query(node.expression, outer), next(self._numbers))
        if isinstance(node, exp.Select):
            return self._select(node, outer)
        return self.query(node.this, outer) if isinstance(node, exp.Subquery) else []

    def _select(self, select: exp.Select, outer: _Scope) -> _Outputs:
        items = list(_from_items(select))
        scope = _Scope(outer, outer.ctes)
        for item in items:
            scope.sources[item.alias_or_name.lower() or str(next(self._numbers))] = self._source(item, scope)
        _borrow_currency(scope.sources)
        for item in items:
            if isinstance(join := item.parent, exp.Join):
                for name in join.args.get("using") or ():
                    first, joined = (scope.find(each, name.name.lower()) for each in ("", item.alias_or_name.lower()))
                    scope = _equated(scope, first.origin, joined.origin)
                # An outer join keeps the rows that fail its condition.
                narrowed = self._given(join.args.get("on"), scope)
                scope = replace(narrowed, limited=scope.limited) if join.side else narrowed
        scope = self._given(select.args.get("where"), scope)
        terms = select.args["group"].expressions if select.args.get("group") else []
        scope = replace(
            scope, keys=scope.keys | {self._unit(_key(term, select, scope), scope).origin for term in terms}
        )
        outputs = [output for each in select.expressions for output in self._outputs(each, scope)]
        for clause in filter(None, map(select.args.get, ("having", "order"))):
            self._unit(clause, replace(scope, aliases=outputs))
        return outputs

    def _outputs(self, node: exp.Expr, scope: _Scope) -> _Outputs:
        if isinstance(node, exp.Star) or (isinstance(node, exp.Column) and node.is_star):
            table = node.text("table").lower()
            starred = (each for alias, outputs in scope.sources.items() if table in ("", alias) for each in outputs)
            return [(name, scope.find(table, name)) for name in dict(starred)]
        return [(self._statement.name_of(node).lower(), self._unit(node, scope))]

    def _source(self, item: exp.Expr, scope: _Scope) -> _Outputs:
        name = item.name.lower()
        if not isinstance(item, exp.Table):
            outputs = self.query(item, scope.outer or scope)
        elif called(item.this):
            return [(key, _PLAIN) for key in _JSON_EACH]
        else:
            outputs = scope.ctes[name] if name in scope.ctes else self._table(name)
        number = next(self._numbers)
        return [
            (key, replace(unit, told_by=unit.told_by and (number, *unit.told_by), origin=(number, *origin)))
            for key, unit in outputs
            for origin in [unit.origin or (key,)]
        ]

    def _table(self, name: str) -> _Outputs:
        if (table := self._tables.get(name)) is None:
            return []
        elsewhere = {code for other in self._tables.values() if other is not table for code in other.codes}
        outputs = []
        for key, column in table.columns.items():
            unit = _Unit(codes=table.codes if key == "currency" else frozenset())
            if key in table.currencies:
                own = frozenset(table.currencies[key] or {column.currency})
                told_by = (column.currency_key.lower(),) if column.currency_key else ()
                # Line items may be in their order's currency, whatever their own format says.
                doubted = not told_by and not elsewhere <= own
                is_money = column.kind == "money" and not doubted
                unit = _Unit(own | elsewhere if doubted else own, is_money, told_by, column.currency)
            outputs.append((key.lower(), unit))
        return outputs

    def _given(self, condition: exp.Expr | None, scope: _Scope) -> _Scope:
        """The scope of the rows that meet a condition."""
        if isinstance(condition, (exp.Where, exp.Paren)):
            return self._given(condition.this, scope)
        if isinstance(condition, exp.And):
            return self._given(condition.right, self._given(condition.left, scope))
        operands = list(condition.iter_expressions()) if condition else []
        origins = [self._unit(each, scope).origin for each in operands]
        if isinstance(condition, (exp.EQ, exp.In)):
            texts = [each.name.upper() for each in operands if each.is_string]
            if any(origins) and len(texts) == len(operands) - 1:
                return replace(scope, limited=scope.limited | {max(origins, key=len): frozenset(texts)})
            if len(origins) == 2:
                return _equated(scope, *origins)
        return scope

    def _unit(self, node: exp.Expr, scope: _Scope) -> _Unit:
        if isinstance(node, exp.Column):
            return scope.find(node.table.lower(), node.name.lower())
        if isinstance(node, exp.Query):
            return next((replace(unit, origin=()) for _, unit in self.query(node, scope)), _PLAIN)
        if isinstance(node, (exp.Alias, exp.Paren, exp.Neg, exp.Cast, exp.Collate)):
            return self._unit(node.this, scope)
        if isinstance(node, exp.Filter):
            return self._unit(node.this, self._given(node.expression, scope))
        if isinstance(node, exp.Window):
            keys = frozenset(self._unit(each, scope).origin for each in _partition(node))
            return self._unit(node.this, replace(scope, keys=keys))
        if isinstance(node, exp.Case):
            tests = [node.this.eq(each.this) if node.this else each.this for each in node.args["ifs"]]
            results = [each.args["true"] for each in node.args["ifs"]]
            return self._choice([*zip(tests, results, strict=True), (None, node.args.get("default"))], scope)
        if isinstance(node, exp.JSONExtractScalar):
            path = [each.name for each in node.expression.find_all(exp.JSONPathKey)]
            return _nested(node.this, ".".join(path), scope)
        return self._call(called(node), node.expressions, scope) if called(node) else self._operation(node, scope)

    def _operation(self, node: exp.Expr, scope: _Scope) -> _Unit:
        operands = list(node.iter_expressions())
        units = [self._unit(each, scope) for each in operands]
        unit = _merged(each for each, operand in zip(units, operands, strict=True) if not operand.is_number)
        if isinstance(node, (exp.Predicate, exp.Connector, exp.Not)):
            return _PLAIN
        if sum(bool(each.currencies) for each in units) > 1 and isinstance(node, exp.Binary):
            self._note_mixing(unit)
            if isinstance(node, exp.Div):
                return _PLAIN
        return unit if isinstance(node, (exp.Add, exp.Sub, exp.Distinct)) else replace(unit, is_money=False)

    def _call(self, name: str, arguments: list[exp.Expr], scope: _Scope) -> _Unit:
        if name == "iif":
            return self._choice([(arguments[0], arguments[1]), *((None, each) for each in arguments[2:])], scope)
        if name in _CHOOSING and len(arguments) > 1:
            return self._choice([(None, each) for each in arguments], scope)
        if name == "json_extract" and len(arguments) == 2:
            return _nested(arguments[0], arguments[1].name.removeprefix("$."), scope)
        units = [self._unit(each, scope) for each in arguments] or [_PLAIN]
        if name in _COMBINING:
            told_by = units[0].told_by
            grouped = told_by and not scope.keys.isdisjoint({told_by, (*told_by[:-1], "_id")})
            return self._note_mixing(replace(units[0], told_by=told_by if grouped else (), origin=()))
        if name in _KEEPING:
            return units[0]
        return _PLAIN if name == "count" else replace(_merged(units), is_money=False)

    def _choice(self, branches: list[tuple[exp.Expr | None, exp.Expr | None]], scope: _Scope) -> _Unit:
        """One of several values, each with its condition. A constant is in the unit of the others."""
        given = [(self._given(test, scope), value) for test, value in branches]
        units = [
            self._unit(value, rows) for rows, value in given if value and not isinstance(value, (exp.Literal, exp.Null))
        ]
        return units[0] if len(units) == 1 and not branches[0][0] else _merged(units)

    def _note_mixing(self, unit: _Unit) -> _Unit:
        if len(unit.currencies) > 1 and not unit.told_by:
            self.mixed |= unit.currencies
        return unit


def _merged(parts: Iterable[_Unit]) -> _Unit:
    units = list(parts)
    amounts = [unit for unit in units if unit.currencies]
    tellers, fallbacks = {unit.told_by for unit in amounts}, {unit.fallback for unit in amounts}
    return _Unit(
        frozenset(currency for unit in amounts for currency in unit.currencies),
        bool(amounts) and all(unit.is_money for unit in units),
        tellers.pop() if len(tellers) == 1 else (),
        fallbacks.pop() if len(fallbacks) == 1 else "",
    )


def _stacked(top: _Outputs, bottom: _Outputs, number: int) -> _Outputs:
    """A UNION. An amount keeps its currency column if both parts have that in the same place."""

    def by_place(outputs: _Outputs) -> list[_Unit]:
        places: dict[_Origin, _Origin] = {
            unit.origin: (number, n) for n, (_, unit) in enumerate(outputs) if unit.origin
        }
        return [replace(unit, told_by=places.get(unit.told_by, ())) for _, unit in outputs]

    pairs = itertools.zip_longest(by_place(top), by_place(bottom), fillvalue=_PLAIN)
    units = (replace(_merged(pair), origin=(number, n)) for n, pair in enumerate(pairs))
    return [(name, unit) for (name, _), unit in zip(top, units, strict=False)]


def _from_items(node: exp.Expr) -> Iterator[exp.Expr]:
    for clause in filter(None, [node.args.get("from_"), *(node.args.get("joins") or ())]):
        item = clause.this
        bracketed = isinstance(item, exp.Subquery) and isinstance(item.this, exp.Table)
        yield from [item.this, *_from_items(item.this)] if bracketed else [item]


def _borrow_currency(sources: dict[str, _Outputs]) -> None:
    """An amount in doubt goes by the currency column that it is joined to, if there is only one."""
    holders = [(alias, unit) for alias, outputs in sources.items() for _, unit in outputs if unit.codes]
    for alias, outputs in sources.items() if len(holders) == 1 else ():
        owner, holder = holders[0]
        for n, (name, unit) in enumerate(outputs):
            if alias != owner and len(unit.currencies) > 1 and not (unit.is_money or unit.told_by):
                outputs[n] = name, replace(unit, currencies=holder.codes, told_by=holder.origin)


def _equated(scope: _Scope, *pair: _Origin) -> _Scope:
    if not all(pair):
        return scope
    # An outer query's items are numbered first, and its columns have one value for all of a subquery's rows.
    kept, other = sorted(pair, key=lambda origin: origin[0])
    own = {unit.origin for outputs in scope.sources.values() for _, unit in outputs}
    equal = {origin: kept if same == other else same for origin, same in scope.equal.items()} | {other: kept}
    limited = {equal.get(origin, origin): codes for origin, codes in scope.limited.items()}
    return replace(scope, equal=equal, limited=limited, keys=scope.keys | ({kept} - own))


def _key(term: exp.Expr, select: exp.Select, scope: _Scope) -> exp.Expr:
    """What a GROUP BY term stands for, when it is an output's position or name."""
    outputs: list[exp.Expr] = select.expressions
    if term.is_int and not any(each.is_star for each in outputs):
        term = outputs[int(term.name) - 1]
    elif isinstance(term, exp.Column) and not scope.find(term.table.lower(), term.name.lower()).origin:
        term = next((each for each in outputs if each.alias.lower() == term.name.lower()), term)
    return term


def _partition(window: exp.Window) -> list[exp.Expr]:
    select = window.parent_select
    named = [each for each in (select and select.args.get("windows")) or () if each.name == window.alias]
    return [term for each in (window, *named) for term in each.args.get("partition_by") or ()]


def _nested(column: exp.Expr, path: str, scope: _Scope) -> _Unit:
    unit = scope.find(column.text("table").lower(), f"{column.name}.{path}".lower())
    holder = scope.find("", "currency")
    # The items of an array have no columns, so an amount in one is known only by its name.
    if unit == _PLAIN and holder.codes and is_money_name(path.rpartition(".")[2]):
        return scope.narrowed(_Unit(holder.codes, told_by=holder.origin))
    return unit
