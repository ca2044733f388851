"""Sets of rows, and where they come from.

Rows are held as JSON lines. That takes less memory than objects do, gives the garbage collector nothing to
walk, and is what the store and the SQL process are sent.
"""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import orjson

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import Json, JsonObject, encode
from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.visuals import Column
from davepi_agent.render.cells import ISO_DATE, PLAIN_DAY, currency_of, is_number

MAX_ROWS = 50_000
MAX_BYTES = 100_000_000
MAX_COLUMNS = 500
MAX_DEPTH = 3
_MONEY_NAME = re.compile(r"(amount|price|cost|revenue|balance|fee|budget|salary)\b|\b((sub)?total|value|paid)$")
_MEASURE_NAME = re.compile(r"\b(count|quantity|qty|items|units|percent|percentage|pct|ratio|rate|days|hours|score)\b")
# Numbers that name something are not written with separators.
_CODE_NAME = re.compile(r"(.* )?(year|id|zip|code|number)")
_ANY_AMOUNT = Column("", "", currency_key="currency")


@dataclass(frozen=True, slots=True)
class Rows:
    lines: bytes
    count: int
    # What the reader of any figure from these rows must be told.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, rows: list[JsonObject]) -> "Rows":
        return cls(as_lines(rows), len(rows))

    def __iter__(self) -> Iterator[JsonObject]:
        return map(orjson.loads, io.BytesIO(self.lines))

    def out_of(self, total: int) -> "Rows":
        note = f"Partial: based on {self.count:,} of {total:,} matching records."
        return replace(self, notes=(*self.notes, note)) if total > self.count else self


@dataclass(frozen=True, slots=True)
class Shape:
    """What is known of a tool's rows before any is seen."""

    columns: tuple[Column, ...] = ()
    # A table's columns when the model names none. Empty means all.
    preferred: tuple[str, ...] = ()
    bookkeeping: tuple[str, ...] = ()
    # The call means every match, and `Pager.fetch_all` can get them.
    pageable: bool = False
    # A query's result: `columns` say all that is known, and nothing is guessed from names or values.
    derived: bool = False

    def tidy(self, row: JsonObject) -> JsonObject:
        if not self.bookkeeping:
            return row
        return {key: self._embedded(value) for key, value in row.items() if key not in self.bookkeeping}

    def _embedded(self, value: Json) -> Json:
        if isinstance(value, list):
            return list(map(self._embedded, value))
        return self.tidy(value) if isinstance(value, dict) and "createdAt" in value and "_id" in value else value


class Pager(Protocol):
    async def shape(self, caller: Caller, call: ToolCall) -> Shape:
        """Makes no request of its own. An empty `Shape` for a tool that it does not know."""

    async def fetch_all(self, caller: Caller, call: ToolCall, first: Rows, expected: int) -> Rows:
        """Every match as it is now. `first` is the page that the model saw, and only settles the order of ties."""


@dataclass(frozen=True, slots=True)
class Dataset:
    rows: Rows
    # By key. A nested field's key is its dotted path.
    columns: dict[str, Column]
    top_level: tuple[str, ...]
    preferred: tuple[str, ...]
    # For each column made from amounts, the currencies in it. "" is an unknown one.
    currencies: dict[str, set[str]]
    # The values of the `currency` column.
    codes: frozenset[str]
    # The columns that hold nothing but numbers.
    numeric: tuple[str, ...]

    def column(self, key: str) -> Column:
        if key in self.columns:
            return self.columns[key]
        if not self.rows.count and not self.columns:
            return Column(key, heading(key))
        raise ToolError(f"No column {key!r}. Valid: {', '.join(self.columns)[:1500]}.")


def as_lines(rows: Iterable[JsonObject]) -> bytes:
    lines = io.BytesIO()
    for row in rows:
        lines.write(encode(row) + b"\n")
    return lines.getvalue()


def flat(row: JsonObject, depth: int = MAX_DEPTH) -> JsonObject:
    """The row, with each nested field also under its dotted path."""
    nested = {
        f"{key}.{inner}": value
        for key, child in row.items()
        if isinstance(child, dict) and depth > 1
        for inner, value in flat(child, depth - 1).items()
    }
    return nested | row if nested else row


def heading(key: str) -> str:
    """`expectedCloseAt` is "Expected close at", and `account.accountName` is "Account name"."""
    parts = [re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", " ", part).split() for part in key.split(".")]
    *parents, last = ([word if word.isupper() else word.lower() for word in part] for part in parts)
    text = " ".join([*(word for part in parents for word in part if word not in last), *last])
    return text[:1].upper() + text[1:] or key


def is_money_name(name: str) -> bool:
    words = heading(name).lower()
    return bool(_MONEY_NAME.search(words)) and not _MEASURE_NAME.search(words)


def mixed_note(currencies: Iterable[str]) -> str:
    names = ", ".join(sorted(currency or "unknown" for currency in currencies))
    return f"Mixed currencies ({names}): amounts are not converted, so a total across them is in no one currency."


def profile(rows: Rows, shape: Shape, zone: str) -> Dataset:
    """Work out the columns from every row. Slow for many rows, so it belongs in a thread."""
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    top_level = dict.fromkeys(column.key for column in shape.columns)
    codes = set()
    for row in rows:
        top_level.update(dict.fromkeys(row))
        codes.add(currency_of(_ANY_AMOUNT, row))
        for key, value in flat(row).items():
            if value is not None and (key in kinds or len(kinds) < MAX_COLUMNS):
                kinds[key][_kind(value)] += 1
    known = {column.key: column for column in shape.columns}
    keys = list(dict.fromkeys([*top_level, *kinds]))[:MAX_COLUMNS]
    columns = {key: _column(known.get(key) or Column(key, heading(key)), kinds, zone, shape.derived) for key in keys}
    top = tuple(top_level)[:MAX_COLUMNS]
    preferred = tuple(key for key in shape.preferred if key in columns and (key in kinds or not rows.count))
    numeric = tuple(key for key in top if set(kinds.get(key, ())) == {"number"})
    if timed := [key for key in top if key in kinds and 0 < kinds[key]["day"] < kinds[key]["time"]]:
        rows = rows if shape.derived else replace(rows, lines=as_lines(_with_times(row, timed) for row in rows))
    return Dataset(rows, columns, top, preferred or top, _currencies(rows, columns), frozenset(codes - {""}), numeric)


def _currencies(rows: Rows, columns: dict[str, Column]) -> dict[str, set[str]]:
    amounts = [
        column for column in columns.values() if column.kind == "money" or column.currency or column.currency_key
    ]
    currencies: dict[str, set[str]] = {column.key: set() for column in amounts}
    for row in map(flat, rows if amounts else ()):
        for column in amounts:
            if row.get(column.key) is not None:
                currencies[column.key].add(currency_of(column, row))
    return currencies


def _with_times(row: JsonObject, keys: list[str]) -> JsonObject:
    """Among times, midnight UTC is a time too. Written with an offset, it is not taken for a plain date."""
    return row | {key: f"{row[key][:-1]}+00:00" for key in keys if _kind(row.get(key)) == "day"}


def _kind(value: Json) -> Literal["number", "day", "time", "text"]:
    if isinstance(value, str) and "T" in value and ISO_DATE.fullmatch(value):
        return "day" if PLAIN_DAY.fullmatch(value) else "time"
    return "number" if is_number(value) else "text"


def _column(column: Column, kinds: dict[str, Counter[str]], zone: str, derived: bool) -> Column:
    column = replace(column, zone=zone, currency_key=column.currency_key if column.currency_key in kinds else "")
    held = set(kinds.get(column.key, ()))
    parent, dot, name = column.key.rpartition(".")
    if column.kind == "money":
        return column
    if held and held <= {"day", "time"}:
        return replace(column, kind="date")
    if held != {"number"} or _CODE_NAME.fullmatch(heading(name).lower()):
        return column
    if not derived and (currency_key := f"{parent}{dot}currency") in kinds and is_money_name(name):
        return replace(column, kind="money", currency_key=currency_key)
    return replace(column, kind="number")
