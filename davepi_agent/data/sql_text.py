"""Additions to a model's SQL, where SQLite would run it without an error and give a figure that nobody meant.

The tree only says where they go. The text is never regenerated from it, since that would respell functions.
"""

from collections.abc import Iterator

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from davepi_agent.core.codec import JsonObject
from davepi_agent.core.errors import ToolError

from .sql_tree import ARITHMETIC, Statement, called, span

# The start and end of the text to replace, and what goes there.
_Edit = tuple[int, int, str]
_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In, exp.Case)
_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_DATE_PARTS = ("%Y", "%m", "%d", "%j", "%w", "%W", "%H")
_FORMULAS: tuple[type[exp.Expr], ...] = (*ARITHMETIC, exp.Mod, exp.Paren, exp.Neg)


def job(statement: Statement) -> JsonObject:
    """What the query's process needs to know of the SQL."""
    return {"sql": _as_meant(statement), "empty_frame": _may_have_empty_frame(statement)}


def _as_meant(statement: Statement) -> str:
    text, edits = statement.text, []
    # SQLite takes a double-quoted name that it does not know for a string, so a typo would pass unseen.
    for token in statement.tokens:
        if token.token_type == TokenType.IDENTIFIER:
            edits.append((token.start, token.end + 1, _quoted(token.text)))
    # Outer nodes come first, so where additions meet, an outer one opens before an inner one and closes after it.
    for node in statement.tree.bfs():
        for start, end, before, after in _wrappings(node, statement):
            edits = [(end, end, after), *edits, (start, start, before)]
        if type(node) in ARITHMETIC:
            edits.append((span(node.this)[1], span(node.expression)[0], f", '{ARITHMETIC[type(node)]}', "))
    return _edited(text, edits)


def _may_have_empty_frame(statement: Statement) -> bool:
    def is_open(spec: exp.Expr) -> bool:
        sides = spec.text("start_side").upper(), spec.text("end_side").upper()
        return sides[0] == "FOLLOWING" or sides[1] == "PRECEDING" or bool(spec.args.get("exclude"))

    filtered = any(isinstance(window.this, exp.Filter) for window in statement.tree.find_all(exp.Window))
    return filtered or any(map(is_open, statement.tree.find_all(exp.WindowSpec)))


def _edited(text: str, edits: list[_Edit]) -> str:
    parts, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[done:start], new]
        done = end
    return "".join(parts) + text[done:]


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _wrappings(node: exp.Expr, statement: Statement) -> Iterator[tuple[int, int, str, str]]:
    if isinstance(node, exp.Select):
        # A column without a name is called by its text, which must stay the model's.
        for output in node.expressions:
            if not isinstance(output, (exp.Alias, exp.Column, exp.Star)):
                yield *span(output), "", f" AS {_quoted(statement.name_of(output))} "
    if isinstance(node, exp.Div) and _expects_whole(node, statement.tree):
        raise ToolError(
            f"SQL error: / keeps the fraction. For a whole number write CAST(x / {node.right.name} AS INT), "
            f"and otherwise x / {node.right.name}.0."
        )
    # A run of operators is one call, since SQLite's parser cannot nest calls deeply.
    if type(node) in ARITHMETIC and not (type(node.parent) in ARITHMETIC and node.arg_key == "this"):
        yield *span(node), " calculate(", ")"
    if called(node) == "total":
        # Python's sqlite3 gives NULL for an aggregate that saw no row.
        while isinstance(node.parent, (exp.Filter, exp.Window)) and node.arg_key == "this":
            node = node.parent
        yield *span(node), " coalesce(", ", 0)"
    elif isinstance(node, _EQUALITIES + _ORDERINGS) and node.this:
        yield from _comparison(node)


def _comparison(node: exp.Expr) -> Iterator[tuple[int, int, str, str]]:
    if isinstance(node, exp.Case):
        others = [branch.this for branch in node.args["ifs"]]
    else:
        others = [each for each in node.iter_expressions() if each is not node.this]
    operands = [node.this, *others]
    bare = [each.unnest() for each in operands]
    if any(isinstance(each, (exp.Tuple, exp.Collate, exp.Predicate, exp.Connector, exp.Not)) for each in bare):
        return
    if isinstance(node, exp.In) and others and all(each.is_number for each in others):
        # A list has no affinity, and a subquery has.
        yield span(others[0])[0], span(others[-1])[1], "SELECT CAST(column1 AS NUMERIC) FROM (VALUES ", ")"
        yield from ((*span(each), "(", ")") for each in others)
    elif numbers := [each for each in operands if _is_number(each.unnest(), isinstance(node, _EQUALITIES))]:
        # Beside a CAST, digits such as strftime's compare as a number.
        yield from ((*span(each), " CAST(", " AS NUMERIC)") for each in numbers)
    elif isinstance(node, _EQUALITIES) and any(each.is_string and not _may_be_date(each.name) for each in bare):
        yield *span(node.this), "(", ") COLLATE NOCASE "
    # Joining on ids is common, and much faster without a collation.
    elif not any(each.name == "_id" for each in bare):
        yield *span(node.this), "(", ") COLLATE DAYS "


def _is_number(node: exp.Expr, or_date_part: bool) -> bool:
    return node.is_number or type(node) in ARITHMETIC or (or_date_part and _is_date_part(node))


def _is_date_part(node: exp.Expr) -> bool:
    return called(node) == "strftime" and any(each.name in _DATE_PARTS for each in node.expressions[:1])


def _may_be_date(text: str) -> bool:
    return text[:4].isdigit() and text[4:5] == "-" and text[5:7].isdigit()


def _expects_whole(division: exp.Div, tree: exp.Expr) -> bool:
    """True for the idioms that count on SQLite's own division: bands, quarters, middle rows, hours and minutes."""
    divisor, use = division.right, division.parent
    if not divisor.is_int or any(each.is_number and not each.is_int for each in division.left.find_all(exp.Literal)):
        return False
    scaled_back = False
    while use and isinstance(use, _FORMULAS):
        scaled_back |= isinstance(use, exp.Mul) and divisor in (use.left, use.right)
        use = use.parent
    if isinstance(use, exp.Cast) or called(use) in ("floor", "ceil", "ceiling", "trunc", "round"):
        return False
    terms = division.left.walk(prune=lambda node: not isinstance(node, (*_FORMULAS, exp.Cast)))
    return (
        scaled_back
        or isinstance(use, (exp.EQ, exp.In, exp.DPipe, exp.Group, exp.Limit, exp.Offset))
        or sum(map(_is_date_part, terms)) == 1
        or any((each.left, each.right) == (division.left, divisor) for each in tree.find_all(exp.Mod))
    )
