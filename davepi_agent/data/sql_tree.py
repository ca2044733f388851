"""A model's SQL as a tree whose nodes know their place in the text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlglot import exp
from sqlglot.dialects.sqlite import SQLite
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.sqlite import SQLiteParser
from sqlglot.tokenizer_core import Token, TokenType

from davepi_agent.core.errors import ToolError

ARITHMETIC: dict[type[exp.Expr], str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/"}
# Counts the nodes of attempts that the parser gives up too, and so limits its time.
MAX_NODES = 20_000
_ONE_SELECT = "SQL error: write one SELECT, and no other statement."


def _placed(rule: Callable[..., Any]) -> Any:
    def parse_and_place(parser: SQLiteParser, *args: Any, **options: Any) -> Any:
        first = parser._curr
        if node := rule(parser, *args, **options):
            node.meta["span"] = (first.start, parser._prev.end + 1)
        return node

    return parse_and_place


class _Parser(SQLiteParser):
    """A call stays a name and arguments. Other dialects' lambdas, intervals and typed values are not looked for."""

    FUNCTIONS = {}  # noqa: RUF012
    FUNCTION_PARSERS = {"CAST": SQLiteParser.FUNCTION_PARSERS["CAST"]}  # noqa: RUF012
    NO_PAREN_FUNCTION_PARSERS = {"CASE": SQLiteParser.NO_PAREN_FUNCTION_PARSERS["CASE"]}  # noqa: RUF012
    LAMBDAS = {}  # noqa: RUF012
    _parse_expression = _placed(SQLiteParser._parse_expression)
    _parse_factor_operand = _placed(SQLiteParser._parse_factor_operand)
    _parse_function_call = _placed(SQLiteParser._parse_function_call)

    def _parse_interval(self, *_: Any, **__: Any) -> None:
        return None

    def _parse_types(self, check_func: bool = False, *args: Any, **options: Any) -> Any:
        # Trying date(…) as a type first would double the work at each level of nesting.
        return None if check_func else super()._parse_types(check_func, *args, **options)


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    tokens: list[Token]
    tree: exp.Query

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys(table.name.lower() for table in self.tree.find_all(exp.Table)))

    def name_of(self, output: exp.Expr) -> str:
        """What SQLite calls a column of a SELECT."""
        bare = output.unnest() if isinstance(output, exp.Paren) else output
        return bare.output_name if isinstance(bare, (exp.Alias, exp.Column)) else self.text[slice(*span(output))]


def parse(text: str) -> Statement:
    dialect = SQLite()
    try:
        tokens = dialect.tokenize(text)
        if not tokens or tokens[0].token_type not in (TokenType.SELECT, TokenType.WITH):
            raise ToolError(_ONE_SELECT)
        trees = _Parser(dialect=dialect, max_nodes=MAX_NODES).parse(tokens, text)
    except TokenError:
        raise ToolError("SQL error: a quote or a comment is not closed.") from None
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise error.__cause__ from None
        near = "".join(f" near {each['highlight']!r}" for each in error.errors[:1])
        raise ToolError(f"SQL error: bad syntax{near}. Quote any name that is a keyword.") from None
    tree, *others = (each for each in trees if each and not isinstance(each, exp.Semicolon))
    if others or not isinstance(tree, exp.Query):
        raise ToolError(_ONE_SELECT)
    # In `NOT a IN (1) * 2`, sqlglot and SQLite would not multiply the same thing.
    if any(type(node.parent) in (*ARITHMETIC, exp.Mod, exp.Neg) for node in tree.find_all(exp.Not)):
        raise ToolError("SQL error: inside a formula, put NOT and its condition in brackets.")
    return Statement(text, tokens, tree)


def span(node: exp.Expr) -> tuple[int, int]:
    """Where an operand, a call or an output starts and ends in the text."""
    return node.meta.get("span") or (span(node.this)[0], span(node.expression)[1])


def called(node: exp.Expr | None) -> str:
    """The function that a node calls, if it is a call."""
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""
