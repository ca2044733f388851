"""Follows each amount's currency, and the row that it came from, through a query.

Each sum is wrapped in a test that stops the query if it adds several currencies, or one row twice. The test runs with
the sum itself, so it sees the same groups, frames and filters.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from davepi_agent.render.cells import is_numeric

from .meanings import AVERAGES, PICKS, ROUNDINGS, WRAPPERS, Meanings, alternatives, argument
from .messages import QueryError
from .names import Names, Relation, branches, is_traceable
from .parsing import OURS, call, is_call, text_of

ROW = OURS + "row"
_ADDING = (exp.Sum, *AVERAGES)
_MODIFIERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup, exp.Window)


@dataclass(frozen=True, slots=True)
class AmountCheck:
    finds: Literal["currencies", "repeats"]
    # The expression, for the model.
    text: str
    money: bool
    # The model has said that it means it.
    meant: bool


def currency_name(name: str) -> str:
    return f"{OURS}currency {name}"


class Amounts:
    def __init__(self, names: Names, meanings: Meanings) -> None:
        self._names, self._meanings = names, meanings
        self.checks: list[AmountCheck] = []
        # Some amount was lost sight of.
        self.untraced = False
        self._carried: dict[tuple[int, str, str], str | None] = {}
        self._numbered: dict[int, str] = {}
        self._grouped = {id(each) for each in names.tree.find_all(exp.Select) if _is_grouped(each)}

    def guard(self, wanted: list[int]) -> dict[int, str]:
        """Adds the checks, and a column for the currency of each wanted result column. Returns those columns' names."""
        tree = self._names.tree
        nodes = list(tree.find_all(*_ADDING, exp.Count, exp.Add, exp.Sub))
        tests = [(whole, found) for node in nodes if (found := list(self._tests(node, whole := _whole(node))))]
        added = {at: name for at in wanted if (name := self._add_column(tree, at, self._currency))}
        for whole, found in reversed(tests):
            guarded = exp.Case(default=whole.copy())
            for check, condition, detail in found:
                if check not in self.checks:
                    self.checks.append(check)
                number = exp.Literal.number(self.checks.index(check))
                failing = exp.and_(call("is_checked", number), condition, copy=False)
                guarded.append("ifs", exp.If(this=failing, true=call("fail_check", number.copy(), detail)))
            whole.replace(guarded)
        return added

    def _tests(self, node: exp.Expr, whole: exp.Expr) -> Iterator[tuple[AmountCheck, exp.Expr, exp.Expr]]:
        arithmetic = isinstance(node, (exp.Add, exp.Sub))
        if not (arithmetic or node.this):
            return
        value = node if arithmetic else argument(whole_group(node))
        meaning, counting = self._meanings.of(value), isinstance(node, exp.Count)
        around = [*_ancestors(whole), *self._names.walk(value)]
        money = bool(meaning and meaning.kind == "money") and not counting
        details = text_of(whole)[:120], money, any(is_call(each, "meant") for each in around)
        if not counting and not any(is_call(each, "converted") for each in _ancestors(whole)):
            codes = self._between(node) if arithmetic else self._within(node, whole)
            if codes is not None:
                yield AmountCheck("currencies", *details), call("is_mixed", codes), codes.copy()
        countable = value.name == "_id" if counting else bool(meaning and is_numeric(meaning))
        doubtful = countable and not arithmetic and not isinstance(node.this, exp.Distinct) and self._may_repeat(value)
        if doubtful and (row := self._row(value)) is not None:
            counted = _when(exp.paren(value).is_(exp.null()).not_() if counting else _counts(node, value), row)
            every = _like(whole, exp.Count(this=counted))
            distinct = _like(whole, exp.Count(this=exp.Distinct(expressions=[counted.copy()])))
            yield AmountCheck("repeats", *details), exp.GT(this=every, expression=distinct), exp.Literal.string("")

    def _between(self, node: exp.Expr) -> exp.Expr | None:
        """The currencies of both sides of a + or -, where they may differ."""
        sides = [(each, self._currency(each)) for each in (node.this, node.expression) if self._is_money(each)]
        codes = [_when(exp.paren(each).neq(0), code) for each, code in sides if code is not None]
        return call("both_codes", *codes) if len(codes) == 2 and sides[0][1] != sides[1][1] else None

    def _within(self, aggregate: exp.Expr, whole: exp.Expr) -> exp.Expr | None:
        """The currencies that an aggregate adds up, where there may be several."""
        value = argument(whole_group(aggregate))
        if (code := self._currency(value)) is None:
            ratio = any(
                self._is_money(each.expression) for each in self._names.walk(value) if isinstance(each, exp.Div)
            )
            self.untraced |= not ratio and any(self._varies(each) for each in _value_columns(value))
        return None if code is None or code.is_string else _codes(whole, _when(_counts(aggregate, value), code))

    def _varies(self, column: exp.Column) -> bool:
        """Whether it is money that has its row's currency."""
        meaning = self._meanings.of(column)
        return bool(meaning and meaning.kind == "money" and meaning.currency_key)

    def _is_money(self, node: exp.Expr) -> bool:
        meaning = self._meanings.of(node)
        return bool(meaning and meaning.kind == "money")

    def _currency(self, node: exp.Expr) -> exp.Expr | None:
        """An expression for the node's currency, which can stand wherever the node does."""
        code = self._currency_by_row(node)
        select = node.parent_select
        if code is None or code.is_string or id(select) not in self._grouped or _has_aggregate(node):
            return code
        # A value that is grouped by may have a different currency in each row of its group.
        outside = not any(
            _is_aggregate(each) or isinstance(each, (exp.Where, exp.Join, exp.Group)) for each in _ancestors(node)
        )
        return _codes(exp.Min(), code) if outside and not _has_aggregate(code) else code

    def _currency_by_row(self, node: exp.Expr) -> exp.Expr | None:
        core = _core(node)
        if isinstance(node, exp.Column):
            return self._column_currency(node)
        if is_call(node, "converted"):
            code = node.expressions[-1]
            if len(node.expressions) != 2 or not (code.is_string and len(code.name) == 3 and code.name.isalpha()):
                raise QueryError("Write converted(amount, 'USD'), with the code that it was converted to.")
            return exp.Literal.string(code.name.upper())
        if isinstance(core, (*_ADDING, *PICKS)):
            return self._aggregate_currency(core, _whole(core))
        if isinstance(node, exp.Subquery):
            return self._subquery_currency(node)
        if options := alternatives(node):
            return self._chosen_currency(node, options)
        if isinstance(node, (exp.Add, exp.Sub, exp.Mul, exp.Div)):
            sides = sorted([node.this, node.expression], key=lambda each: not self._is_money(each))
            if isinstance(node, exp.Div):
                sides = [] if self._is_money(node.expression) else [node.this]
            return _first(*map(self._currency, sides if isinstance(node, (exp.Add, exp.Sub)) else sides[:1])) or (
                _first(*map(self._currency, sides[1:]))
            )
        if isinstance(node, (*WRAPPERS, *ROUNDINGS, exp.Cast, exp.IntDiv, exp.Mod)):
            return self._currency(node.this)
        if is_call(node, "meant", "chart_step"):
            return self._currency(node.expressions[0])
        return None

    def _column_currency(self, column: exp.Column) -> exp.Expr | None:
        if (relation := self._names.relation(column)) is None:
            return None
        if relation.table is None:
            return self._carry(relation, column, self._currency)
        field = relation.table.columns.get(column.name)
        if field and field.currency_key and not field.many:
            relation.table.used.add(currency_name(column.name))
            return exp.column(currency_name(column.name), relation.alias, quoted=True)
        return exp.Literal.string(field.currency) if field and field.currency else None

    def _aggregate_currency(self, aggregate: exp.Expr, whole: exp.Expr) -> exp.Expr | None:
        value = argument(whole_group(aggregate))
        code = self._currency(value)
        if code is None or code.is_string:
            return code
        if isinstance(aggregate, (exp.Min, exp.Max)):
            return _like(whole, call("arg_min" if isinstance(aggregate, exp.Min) else "arg_max", code, value.copy()))
        if isinstance(aggregate, (*_ADDING, exp.Mode, exp.PercentileDisc, exp.AnyValue)):
            return _first(
                _codes(whole, _when(_counts(aggregate, value), code)), _like(whole, exp.Min(this=code.copy()))
            )
        same = aggregate.copy()
        argument(same).replace(code)
        same.set("default", None)
        return _like(whole, same)

    def _subquery_currency(self, node: exp.Subquery) -> exp.Expr | None:
        select = node.unnest()
        if not isinstance(select, exp.Select) or (code := self._currency(select.selects[0])) is None:
            return None
        # The copy keeps the value too, since its ORDER BY may name it.
        both = select.select(exp.alias_(code, OURS + "code", quoted=True)).subquery()
        return code if code.is_string else exp.select(exp.column(OURS + "code", quoted=True)).from_(both).subquery()

    def _chosen_currency(self, node: exp.Expr, options: list[exp.Expr]) -> exp.Expr | None:
        codes = list(map(self._currency, options))
        known = [code for code in codes if code is not None]
        if all(code == known[0] for code in known):
            return known[0] if known else None
        if isinstance(node, (exp.Case, exp.If)):
            chosen = node.copy()
            for option, code in zip(alternatives(chosen), codes, strict=True):
                option.replace(code or exp.null())
            return chosen
        pairs = zip(options, codes, strict=True)
        return _first(*(_when(exp.paren(each).eq(node.copy()), code) for each, code in pairs if code is not None))

    def _may_repeat(self, value: exp.Expr) -> bool:
        selects = [each.parent_select for each in self._names.walk(value) if isinstance(each, exp.Column)]
        return any(each and (each.args.get("joins") or each.find(exp.Explode)) for each in selects)

    def _row(self, value: exp.Expr) -> exp.Expr | None:
        """An expression that is the same wherever a value comes from the same rows."""
        if _has_aggregate(value) or value.find(exp.Window, exp.Query, exp.Explode):
            return None
        parts: dict[str, exp.Expr] = {}
        for column in _value_columns(value):
            if (relation := self._names.relation(column)) is None or (part := self._row_of(relation, column)) is None:
                return None
            parts[text_of(part)] = part
        return (
            call("concat_ws", exp.Literal.string(" "), *parts.values()) if len(parts) > 1 else _first(*parts.values())
        )

    def _row_of(self, relation: Relation, column: exp.Column) -> exp.Expr | None:
        if relation.table:
            relation.table.used.add(ROW)
            return exp.column(ROW, relation.alias, quoted=True)
        query = relation.query
        if not isinstance(query, exp.Query) or query.find_ancestor(exp.Lateral):
            return None
        merging = any(each.args.get("distinct") for each in (*branches(query), *query.find_all(exp.SetOperation)))
        merging |= any(id(each) in self._grouped for each in branches(query))
        if not merging and (carried := self._carry(relation, column, self._branch_row)) is not None:
            return carried
        if id(relation) not in self._numbered:
            name = self._numbered[id(relation)] = f"{ROW} {len(self._numbered)}"
            _number_rows(relation, name)
        return exp.column(self._numbered[id(relation)], relation.alias, quoted=True)

    def _branch_row(self, value: exp.Expr) -> exp.Expr | None:
        row, select = self._row(value), value.parent_select
        if row is None or not (select and select.find_ancestor(exp.SetOperation)):
            return row
        return call("concat", exp.Literal.string(f"{id(select)} "), row)

    def _carry(
        self, relation: Relation, column: exp.Column, make: Callable[[exp.Expr], exp.Expr | None]
    ) -> exp.Expr | None:
        """Has a subquery pass on what `make` gives for one of its columns."""
        query = relation.query
        if not isinstance(query, exp.Query) or column.name not in (names := query.named_selects):
            return None
        place = (id(query), column.name, make.__name__)
        if place not in self._carried:
            self._carried[place] = None
            # A further column would split the rows that DISTINCT merges. That is right only for money.
            if self._is_money(column) or not any(each.args.get("distinct") for each in query.find_all(exp.Query)):
                self._carried[place] = self._add_column(query, names.index(column.name), make)
        name = self._carried[place]
        return exp.column(name, relation.alias, quoted=True) if name else None

    def _add_column(self, query: exp.Query, position: int, make: Callable[[exp.Expr], exp.Expr | None]) -> str | None:
        if not is_traceable(query):
            self.untraced |= self._is_money(query.selects[position])
            return None
        selects = branches(query)
        values = [make(select.selects[position].unalias()) for select in selects]
        if all(value is None for value in values):
            return None
        name = f"{OURS}{len(query.selects)}"
        for select, value in zip(selects, values, strict=True):
            select.append("expressions", exp.alias_(value or exp.null(), name, quoted=True, copy=False))
        return name


def whole_group(aggregate: exp.Expr) -> exp.Expr:
    return aggregate.parent if isinstance(aggregate.parent, exp.WithinGroup) else aggregate


def _whole(node: exp.Expr) -> exp.Expr:
    """A function with its FILTER and OVER."""
    while isinstance(node.parent, _MODIFIERS) and node.arg_key == "this":
        node = node.parent
    return node


def _core(node: exp.Expr) -> exp.Expr:
    while isinstance(node, _MODIFIERS):
        node = node.this
    return node


def _like(whole: exp.Expr, aggregate: exp.Expr) -> exp.Expr:
    """Another aggregate, over the same rows."""
    if not isinstance(whole, _MODIFIERS):
        return aggregate
    if isinstance(whole, exp.WithinGroup):
        return aggregate
    copy = whole.copy()
    copy.set("this", _like(whole.this, aggregate))
    return copy


def _codes(whole: exp.Expr, code: exp.Expr) -> exp.Expr:
    """The distinct codes, with commas between. A moving window gives only the first and last, which is cheaper."""
    if isinstance(whole, exp.Window) and any(whole.args.get(part) for part in ("order", "spec", "alias")):
        return call("both_codes", _like(whole, exp.Min(this=code.copy())), _like(whole, exp.Max(this=code.copy())))
    return _like(whole, exp.GroupConcat(this=exp.Distinct(expressions=[code]), separator=exp.Literal.string(",")))


def _counts(aggregate: exp.Expr, value: exp.Expr) -> exp.Expr:
    """Whether a value has any effect on the aggregate."""
    return exp.paren(value).neq(0) if isinstance(aggregate, exp.Sum) else exp.paren(value).is_(exp.null()).not_()


def _when(condition: exp.Expr, value: exp.Expr) -> exp.Expr:
    return exp.Case(ifs=[exp.If(this=condition, true=value.copy())])


def _first(*options: exp.Expr | None) -> exp.Expr | None:
    known = list(dict.fromkeys(each for each in options if each is not None))
    return exp.Coalesce(this=known[0], expressions=known[1:]) if len(known) > 1 else known[0] if known else None


def _ancestors(node: exp.Expr) -> Iterator[exp.Expr]:
    """Within the node's own SELECT."""
    while node.parent and not isinstance(node.parent, exp.Select):
        yield (node := node.parent)


def _is_aggregate(node: exp.Expr) -> bool:
    return isinstance(_core(node), exp.AggFunc) and not isinstance(_whole(node), exp.Window)


def _has_aggregate(node: exp.Expr) -> bool:
    return any(map(_is_aggregate, node.walk(prune=lambda each: isinstance(each, exp.Query))))


def _is_grouped(select: exp.Select) -> bool:
    return bool(select.args.get("group") or select.args.get("having")) or any(map(_has_aggregate, select.selects))


def _value_columns(node: exp.Expr) -> Iterator[exp.Column]:
    """Not those that only choose between values."""
    if isinstance(node, exp.Column):
        yield node
    elif not isinstance(node, exp.Predicate):
        for child in alternatives(node) or node.iter_expressions():
            yield from _value_columns(child)


def _number_rows(relation: Relation, name: str) -> None:
    node = relation.node.parent if isinstance(relation.node, exp.Query) and relation.node.parent else relation.node
    numbered = exp.select("*", exp.alias_(exp.Window(this=exp.RowNumber(), over="OVER"), name, quoted=True))
    alias = exp.TableAlias(this=exp.to_identifier(relation.alias, quoted=True))
    node.replace(exp.Subquery(this=numbered, alias=alias))
    numbered.from_(node, copy=False)
