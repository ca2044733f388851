"""A table in hand: its rows, the type of each column, and where it came from."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Self

from davepi_agent.core.errors import ToolError
from davepi_agent.core.sources import Reading, Source
from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.core.visuals import Column
from davepi_agent.render.cells import exact_number, heading, is_number, read_date

from .rows import Rows, as_lines
from .sql.messages import Shape

MAX_COLUMNS = 500
MAX_DEPTH = 3
_LONG_NUMBER = re.compile(rb"[:,\[]-?\d{16}")
_ANY_DATE = Column("", "", "date")


@dataclass(frozen=True, slots=True)
class Dataset:
    rows: Rows
    # By key. A nested field's key is its dotted path.
    columns: dict[str, Column]
    top_level: tuple[str, ...]
    source: Source = field(default_factory=Source)
    # A table's columns when the model names none. Empty means those at the top level.
    preferred: tuple[str, ...] = ()
    # The tools that a caller must have in order to see these rows.
    tools: tuple[str, ...] = ()
    # Some rows may be missing, as a note of the source says.
    partial: bool = False

    @classmethod
    def of(cls, rows: Rows, columns: Sequence[Column], source: Source) -> Self:
        keys = tuple(column.key for column in columns)
        return cls(rows, dict(zip(keys, columns, strict=True)), keys, replace(source, rows=rows.count))

    @property
    def shape(self) -> Shape:
        return Shape(tuple(self.columns.values()), self.top_level)

    def column(self, key: str) -> Column:
        if found := self.columns.get(key) or next(
            (c for c in self.columns.values() if c.key.lower() == key.lower()), None
        ):
            return found
        if not self.rows.count and not self.columns:
            return Column(key, heading(key))
        raise ToolError(f"No column {key!r}. Valid: {', '.join(self.columns)[:1500]}.")

    def noting(self, *notes: str, partial: bool = False) -> Self:
        source = replace(self.source, notes=(*self.source.notes, *notes))
        return replace(self, source=source, partial=self.partial or partial)


def read_now(table: str, rows: int, tool: str = "", filter: str = "") -> Reading:
    return Reading(table, rows, datetime.now(UTC).isoformat(timespec="seconds"), filter, tool)


def flat(row: JsonObject, depth: int = MAX_DEPTH) -> JsonObject:
    """The row, with each nested field also under its dotted path."""
    nested = {
        f"{key}.{inner}": value
        for key, child in row.items()
        if isinstance(child, dict) and depth > 1
        for inner, value in flat(child, depth - 1).items()
    }
    return nested | row if nested else row


def profile(records: list[JsonObject], zone: str, source: Source) -> Dataset:
    """Types rows that have no schema by their values. Slow for many rows, so it then belongs in a thread."""
    if _LONG_NUMBER.search(lines := as_lines(records)):
        lines = as_lines(records := exact_number(records))
    top_level = tuple(dict.fromkeys(key for row in records for key in row))[:MAX_COLUMNS]
    columns = columns_of(records, zone)
    keys = list(dict.fromkeys([*top_level, *columns]))[:MAX_COLUMNS]
    typed = {key: columns.get(key) or Column(key, heading(key), zone=zone) for key in keys}
    tools = tuple(each.tool for each in source.reads if each.tool)
    return Dataset(Rows(lines), typed, top_level, replace(source, rows=len(records)), tools=tools)


def columns_of(records: Iterable[JsonObject], zone: str) -> dict[str, Column]:
    """Only a schema can say that a number is money. Here it merely keeps track of its row's currency."""
    kinds: dict[str, set[str]] = defaultdict(set)
    for row in records:
        for key, value in flat(row).items():
            if value is not None and (key in kinds or len(kinds) < MAX_COLUMNS):
                kinds[key].add(_kind(value))
    holders = sorted((key for key, held in kinds.items() if "currency" in key.lower() and held == {"text"}), key=len)
    columns = {}
    for key, held in kinds.items():
        column = Column(key, heading(key), zone=zone)
        if held <= {"whole", "fraction"}:
            beside = (each for each in holders if each.rpartition(".")[0] == key.rpartition(".")[0])
            column = replace(column, kind="number", currency_key=next(beside, ""), plain=held == {"whole"})
        elif held in ({"date"}, {"boolean"}):
            column = replace(column, kind="date" if held == {"date"} else "boolean")
        elif held <= {"texts", "empty"}:
            column = replace(column, many=True)
        elif held & {"json", "texts", "empty"}:
            column = replace(column, kind="json")
        columns[key] = column
    return columns


def _kind(value: Json) -> str:
    if isinstance(value, str):
        return "date" if read_date(value, _ANY_DATE) else "text"
    if is_number(value):
        return "whole" if value == int(value) else "fraction"
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "texts" if value else "empty"
    return "boolean" if isinstance(value, bool) else "json"
