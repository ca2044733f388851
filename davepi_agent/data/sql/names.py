"""Ties each name in a query to a column of a table or of a subquery."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sqlglot import exp
from sqlglot.errors import OptimizeError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, traverse_scope

from davepi_agent.core.visuals import Column

from .messages import QueryError, Shape
from .parsing import DIALECT, OURS, Statement, is_call


@dataclass(eq=False)
class SqlTable:
    name: str
    shape: Shape
    # By name in SQL, which is in lower case.
    columns: dict[str, Column]
    # The names that the query reads.
    used: set[str] = field(default_factory=set)

    def name_of(self, key: str) -> str | None:
        return next((name for name, column in self.columns.items() if column.key == key), None)


@dataclass(eq=False)
class Relation:
    """One entry of a FROM clause."""

    alias: str
    node: exp.Expr
    # It is either a table, or a query or function of its own.
    table: SqlTable | None
    query: exp.Expr | None


class Names:
    """The statement's tree with every star expanded, and every column qualified and in lower case."""

    def __init__(self, statement: Statement, shapes: Mapping[str, Shape]) -> None:
        tree = statement.tree
        self.tables = {name: SqlTable(name, shapes[name], _by_name(shapes[name])) for name in statement.tables}
        self._join_paths(tree)
        # How each name was spelt, for the result's columns.
        self.spelling = {name: each.key for table in self.tables.values() for name, each in table.columns.items()}
        listed = [name for alias in tree.find_all(exp.TableAlias) for name in alias.columns]
        aliases = [*(name.name for name in listed), *(alias.alias for alias in tree.find_all(exp.Alias))]
        self.aliases = {alias.lower(): alias for alias in reversed(aliases)}
        for identifier in tree.find_all(exp.Identifier):
            identifier.set("this", identifier.name.lower())
        self.tree = self._qualified(tree)
        self.relations: list[Relation] = []
        self._bind()
        self._group_by_record()

    def relation(self, column: exp.Expr) -> Relation | None:
        """Also for a copy of a column."""
        position = column.meta.get("relation") if isinstance(column, exp.Column) else None
        return None if position is None else self.relations[position]

    def field(self, node: exp.Expr) -> tuple[SqlTable, str] | None:
        """The table and name of the field that a column stands for, through any subqueries that only pass it on."""
        relation = self.relation(node)
        if relation and relation.table:
            return (relation.table, node.name) if node.name in relation.table.columns else None
        inner = self.definitions(node)
        return self.field(inner[0]) if len(inner) == 1 else None

    def definitions(self, column: exp.Expr) -> list[exp.Expr]:
        """For a subquery's column, the expression that makes it in each branch."""
        relation = self.relation(column)
        if not relation or not isinstance(query := relation.query, exp.Query):
            return []
        names = [each.alias_or_name for each in query.selects]
        if column.name not in names:
            return []
        position, selects = names.index(column.name), branches(query)
        # The later branches of a recursive query refer to the query itself.
        selects = selects if is_traceable(query) else selects[:1]
        return [select.selects[position].unalias() for select in selects]

    def walk(self, node: exp.Expr, seen: set[int] | None = None) -> Iterator[exp.Expr]:
        """Every node of an expression, and of the subqueries' expressions that it is made from."""
        seen = set() if seen is None else seen
        for each in node.walk():
            yield each
            for inner in self.definitions(each):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    yield from self.walk(inner, seen)

    def _join_paths(self, tree: exp.Query) -> None:
        """`account.name` on a JSON column would be JSON, with its quotes. It becomes the nested field's own value."""
        columns = {name: each for table in self.tables.values() for name, each in table.columns.items()}
        aliases = {alias.name.lower() for alias in tree.find_all(exp.TableAlias)}
        named = {alias.alias.lower() for alias in tree.find_all(exp.Alias) if not is_call(alias.this, "chart_step")}
        for column in list(tree.find_all(exp.Column)):
            parts = [part.name for part in column.parts]
            owner = parts.pop(0) if len(parts) > 1 and parts[0].lower() in aliases else None
            parts = parts[0].split(".") if len(parts) == 1 and parts[0].lower() not in columns.keys() | named else parts
            root = columns.get(parts[0].lower())
            if len(parts) < 2 or column.is_star or not root or root.kind != "json":
                continue
            path = ".".join(parts)
            value: exp.Expr = exp.column(path, owner, quoted=True)
            if path.lower() not in columns:
                pointer = exp.Literal.string("/" + "/".join(parts[1:]))
                value = exp.Anonymous(this="json_extract_string", expressions=[exp.column(parts[0], owner), pointer])
            column.replace(
                exp.alias_(value, path, quoted=True)
                if column.arg_key == "expressions" and isinstance(column.parent, exp.Select)
                else value
            )

    def _qualified(self, tree: exp.Query) -> exp.Query:
        mentioned = {column.name: column for column in tree.find_all(exp.Column) if not column.is_star}
        known = {name for table in self.tables.values() for name in table.columns} | self.aliases.keys()
        schema: dict[str, object] = {}
        for table in self.tables.values():
            if not table.columns:
                # It has no rows and no schema, so any column of it is empty.
                table.columns = {name: _guess(each) for name, each in mentioned.items() if name not in known}
            top = set(table.shape.top_level)
            names = [name for name, each in table.columns.items() if each.key in top or name in mentioned]
            schema[OURS + table.name] = dict.fromkeys(names or ["empty"], "unknown")
        try:
            tree = qualify(tree, DIALECT, schema=schema, validate_qualify_columns=False)
            if _rename_repeats(tree) and has_star(tree):
                tree = qualify(tree, DIALECT, schema=schema, validate_qualify_columns=False)
        except OptimizeError as error:
            unknown = str(error).removeprefix("Unknown column: ")
            raise (self._no_column(unknown) if unknown != str(error) else QueryError(str(error))) from None
        return tree

    def _bind(self) -> None:
        positions: dict[int, int] = {}
        everything = has_star(self.tree) or self.tree.find(exp.TableColumn)
        for scope in traverse_scope(self.tree):
            for alias, (node, source) in scope.selected_sources.items():
                self._position(positions, alias, node, source)
            for column in scope.find_all(exp.Column):
                outer: Scope | None = scope
                while outer and column.table not in outer.selected_sources:
                    outer = outer.parent
                if outer and column.table:
                    column.meta["relation"] = self._position(
                        positions, column.table, *outer.selected_sources[column.table]
                    )
                elif not column.table and column.name not in self.aliases:
                    self._require_usable(column.name)
        for column in self.tree.find_all(exp.Column):
            relation = self.relation(column)
            for table in self.tables.values():
                if column.name in table.columns and (relation is None or relation.table is table):
                    table.used.add(column.name)
        for table in self.tables.values() if everything else ():
            table.used |= {name for name, each in table.columns.items() if each.key in table.shape.top_level}

    def _group_by_record(self) -> None:
        """As in other dialects, to group by a record's _id is to group by its fields."""
        for group in self.tree.find_all(exp.Group):
            select = group.parent
            owners = [self.relation(each) for each in group.expressions if each.name == "_id"]
            if not any(owners) or not isinstance(select, exp.Select):
                continue
            for part in filter(None, [*select.selects, select.args.get("having"), select.args.get("order")]):
                for node in list(part.walk(prune=lambda each: isinstance(each, (exp.AggFunc, exp.Filter)))):
                    if (
                        (owner := self.relation(node))
                        and owner.table
                        and owner in owners
                        and node not in group.expressions
                    ):
                        group.append("expressions", node.copy())

    def _position(self, positions: dict[int, int], alias: str, node: exp.Expr, source: exp.Table | Scope) -> int:
        if id(node) not in positions:
            positions[id(node)] = len(self.relations)
            if isinstance(source, Scope):
                query = source.expression
                self.relations.append(
                    Relation(alias, node, None, query.this.unnest() if isinstance(query, exp.Lateral) else query)
                )
            else:
                table = self.tables.get(source.name[1:]) if source.name.startswith(OURS) else None
                self.relations.append(Relation(alias, node, table, None if table else source.this))
        return positions[id(node)]

    def _require_usable(self, name: str) -> None:
        """Fails before any row is read, where the name cannot be a function's column either."""
        withheld = any(name == key.lower() for table in self.tables.values() for key in table.shape.withheld)
        known = any(name in table.columns for table in self.tables.values())
        plain = not self.tree.find(exp.UDTF, exp.Lambda, exp.Comprehension, exp.GenerateSeries, exp.Anonymous)
        if not known and (withheld or (plain and self.tables)):
            raise self._no_column(name)

    def _no_column(self, name: str) -> QueryError:
        for table in self.tables.values():
            for key, reason in table.shape.withheld.items():
                if key.lower() == name:
                    return QueryError(reason)
        return QueryError(f"No column {name}. {self.valid}")

    @property
    def valid(self) -> str:
        tables = "; ".join(f"{name}({', '.join(each.shape.top_level)[:1000]})" for name, each in self.tables.items())
        return f"Valid: {tables}. Text goes in single quotes."


def branches(query: exp.Expr) -> list[exp.Query]:
    """The SELECTs of a UNION or its like, from left to right."""
    query = query.unnest()
    if isinstance(query, exp.SetOperation):
        return [*branches(query.this), *branches(query.expression)]
    return [query] if isinstance(query, exp.Query) else []


def is_traceable(query: exp.Expr) -> bool:
    """Whether a column can be added to each branch, and be found by its position."""
    selects = branches(query)
    clause = query.find_ancestor(exp.With)
    joined = isinstance(query, exp.SetOperation) or isinstance(query.parent, exp.SetOperation)
    if (clause and clause.recursive and joined) or any(each.args.get("by_name") for each in query.find_all(exp.Union)):
        return False
    return len({len(each.selects) for each in selects}) == 1 and not any(each.is_star for each in selects)


def has_star(tree: exp.Expr) -> bool:
    return any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star))


def unique(name: str, taken: set[str]) -> str:
    """As DuckDB names a repeated column. The name is added to `taken`, in lower case."""
    found, copy = name, 0
    while found.lower() in taken:
        found = f"{name}_{(copy := copy + 1)}"
    taken.add(found.lower())
    return found


def _by_name(shape: Shape) -> dict[str, Column]:
    taken: set[str] = set()
    return {unique(column.key, taken).lower(): column for column in shape.columns if column.key}


def _guess(column: exp.Column) -> Column:
    counted = isinstance(column.parent, (exp.Sum, exp.Avg, exp.Median, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Round))
    return Column(column.name, column.name, "number" if counted else "text")


def _rename_repeats(tree: exp.Expr) -> bool:
    renamed = False
    for select in tree.find_all(exp.Select):
        taken: set[str] = set()
        for column in select.selects:
            if isinstance(column, exp.Alias) and (name := unique(column.alias, taken)) != column.alias:
                column.set("alias", exp.to_identifier(name, quoted=True))
                renamed = True
    return renamed
