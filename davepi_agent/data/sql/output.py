"""A query's result as typed columns and JSON lines."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache, partial
from typing import Any, Literal
from zoneinfo import ZoneInfo

import orjson

from davepi_agent.core.storage.codec import Json
from davepi_agent.core.visuals import Column
from davepi_agent.render.cells import exact_number, heading, is_numeric, mixed_note, write_date

from .database import UNKNOWN_CURRENCY, Connection
from .messages import QueryError
from .names import unique
from .parsing import quoted
from .plans import Plan

RESULT = "result"
CHUNK_BYTES = 500_000
ROW_BYTES = 2_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_Kind = Literal["text", "number", "date", "boolean", "json"]


@dataclass(frozen=True, slots=True)
class _Output:
    column: Column
    sql: str
    convert: Callable[[Any], Json] | None = None


class Result:
    """Reads the table that the query made."""

    def __init__(self, cursor: Connection, plan: Plan, zone: str) -> None:
        self._cursor, self._plan, self._zone = cursor, plan, zone
        described = cursor.execute(f"SELECT * FROM {RESULT} LIMIT 0").description
        shown = [(name, str(kind)) for name, kind, *_ in described if name not in plan.currencies.values()]
        self._names = [quoted(name) for name, _ in shown]
        self._taken: set[str] = set()
        self._outputs = [self._output(at, name, kind) for at, (name, kind) in enumerate(shown)]
        self.width = len(shown)
        self.notes: list[str] = []
        for position, name in plan.currencies.items():
            self._settle_currency(position, quoted(name))

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(each.column for each in self._outputs)

    def chunks(self, max_bytes: int) -> Iterator[bytes]:
        self._cursor.execute(f"SELECT {', '.join(each.sql for each in self._outputs)} FROM {RESULT}")
        keys = [each.column.key for each in self._outputs]
        converted = [(each.column.key, each.convert) for each in self._outputs if each.convert]
        room, wanted = max_bytes, 10
        while rows := self._cursor.fetchmany(wanted):
            lines = []
            for values in rows:
                row = dict(zip(keys, values, strict=True))
                for key, convert in converted:
                    if row[key] is not None:
                        row[key] = convert(row[key])
                lines.append(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
            chunk = b"".join(lines)
            if (room := room - len(chunk)) < 0 or max(map(len, lines)) > ROW_BYTES:
                raise QueryError(
                    f"The result is over {max_bytes / 1e6:g} MB, or {ROW_BYTES / 1e6:g} MB in one row. Select less."
                )
            wanted = min(max(len(rows) * CHUNK_BYTES // len(chunk), 1), wanted * 4, 2000)
            yield chunk

    def _value(self, aggregate: str) -> Any:
        return self._cursor.execute(f"SELECT {aggregate} FROM {RESULT}").fetchall()[0][0]

    def _output(self, position: int, name: str, stored: str) -> _Output:
        names, meanings = self._plan.names, self._plan.meanings
        meaning = meanings[position] if position < len(meanings) else None
        own = meaning.key if meaning and meaning.key.lower() == name else None
        key = unique(names.aliases.get(name) or own or names.spelling.get(name, name), self._taken)
        many = stored.endswith("[]") and _kind(stored[:-2]) != "json"
        stored = stored[:-2] if many else stored
        kind = _kind(stored)
        if not meaning or (meaning.kind != kind and not (is_numeric(meaning) and kind == "number")):
            meaning = Column("", "", kind, zone=self._zone)
        label = meaning.label if own and meaning.key else heading(key)
        if meaning.dates != "instant":
            meaning = replace(meaning, dates="day" if stored == "DATE" else "auto")
        column = replace(meaning, key=key, label=label, many=many, currency="", currency_key="")
        sql, convert = self._encoding(stored, "each" if many else self._names[position], column)
        if many:
            sql = f"list_transform({self._names[position]}, lambda each: {sql})"
            convert = convert and partial(_each, convert)
        return _Output(column, sql, convert)

    def _encoding(self, stored: str, value: str, column: Column) -> tuple[str, Callable[[Any], Json] | None]:
        if stored.startswith("TIMESTAMP"):
            zone = ZoneInfo(self._zone) if stored.endswith("ZONE") else None
            return f"epoch_us({value})", lru_cache(4096)(partial(_moment, zone, column.dates == "instant"))
        if stored.startswith("DECIMAL"):
            return f"{value}::VARCHAR", _decimal
        if column.kind == "json":
            return f"to_json({value})::VARCHAR", _json
        if stored in ("DOUBLE", "FLOAT"):
            return value, _fraction
        if is_numeric(column):
            return value, exact_number
        return value if column.kind == "boolean" else f"{value}::VARCHAR", None

    def _settle_currency(self, position: int, codes: str) -> None:
        """One currency goes in the column's type. Several stay with their rows."""
        output, amount = self._outputs[position], self._names[position]
        found = self._value(f"list(DISTINCT {codes}) FILTER ({codes} IS NOT NULL AND {amount} IS NOT NULL)") or []
        if mixed := {code for each in found if "," in each for code in each.split(",")}:
            self.notes.append(mixed_note(mixed))
        known = f"if(is_mixed({codes}) OR {codes} = '{UNKNOWN_CURRENCY}', NULL, {codes})"
        if len(found) <= 1:
            column = replace(
                output.column, currency="".join(found) if not mixed and found != [UNKNOWN_CURRENCY] else ""
            )
        else:
            column = self._by_row(output.column, known, amount)
        self._outputs[position] = replace(output, column=column)

    def _by_row(self, column: Column, codes: str, amount: str) -> Column:
        """Points to a column that holds these codes, which is added if there is none."""
        for each in self._outputs:
            if each.column.kind == "text" and not each.column.many:
                own, counted = f"nullif(trim({each.sql}), '')", f"{amount} IS NOT NULL"
                agrees = f"bool_and({own} IS NOT DISTINCT FROM {codes}) FILTER ({own} IS NOT NULL AND {counted})"
                rest = f"list(DISTINCT coalesce({codes}, '')) FILTER ({own} IS NULL AND {counted})"
                if self._value(agrees) and len(usual := self._value(rest) or []) <= 1:
                    return replace(column, currency="".join(usual), currency_key=each.column.key)
        name = unique("currency" if "currency" not in self._taken else f"{column.key}Currency", self._taken)
        self._outputs.append(_Output(Column(name, heading(name), zone=self._zone), codes))
        return replace(column, currency_key=name)


def _kind(stored: str) -> _Kind:
    if stored.endswith("]") or stored.startswith(("JSON", "STRUCT", "MAP", "UNION", "VARIANT", "TUPLE")):
        return "json"
    if stored.startswith(("DECIMAL", "DOUBLE", "FLOAT")) or stored.endswith(("INT", "INTEGER")):
        return "number"
    return "date" if stored.startswith(("DATE", "TIMESTAMP")) else "boolean" if stored == "BOOLEAN" else "text"


def _each(convert: Callable[[Any], Json], values: list[Any]) -> Json:
    return [None if value is None else convert(value) for value in values]


def _moment(zone: ZoneInfo | None, instant: bool, microseconds: int) -> str:
    try:
        utc = _EPOCH + timedelta(microseconds=microseconds)
        moment = utc.astimezone(zone) if zone else utc.replace(tzinfo=None)
    except OverflowError:
        raise QueryError("A date in the result is out of range.") from None
    # Where the clocks skip midnight, a day starts later.
    starts_day = moment.time() == time() or (zone and utc == datetime.combine(moment, time(), zone).astimezone(UTC))
    return write_date(moment.date() if starts_day and not instant else moment)


def _decimal(text: str) -> Json:
    whole, _, fraction = text.partition(".")
    return float(text) if fraction.strip("0") else exact_number(int(whole))


def _fraction(value: float) -> Json:
    if not math.isfinite(value):
        raise QueryError("A result is too large, or not a number.")
    tidy = value if value.is_integer() else float(f"{value:.15g}")
    return int(tidy) if tidy.is_integer() and abs(tidy) < 2**53 else tidy


def _json(text: str) -> Json:
    try:
        return exact_number(orjson.loads(text))
    except orjson.JSONDecodeError:
        raise QueryError("A result is too large, or not a number.") from None
