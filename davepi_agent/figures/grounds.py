"""The numbers that a figure may rest on: those of one tool result, or of one text."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import orjson

from davepi_agent.core.messages import ToolCall, ToolResult, UserMessage
from davepi_agent.core.parts import UNCONFIRMED, Quote, Text, text_of
from davepi_agent.core.storage.codec import Json, JsonObject, compact

from .numerals import figures_in

LABEL_LENGTH = 60
_DIGITS = re.compile(r"\d{3,}")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_DATE_OR_ID = re.compile(r"\d{4}-\d\d(?:-\d\d(?:[T ][\d:.+Z-]+)?)?|[0-9a-f]{24}")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(?:\.\d{1,18})?")
_HAS_DIGIT = re.compile(r"\d").search
# A literal that can come back as a value. One that is compared with, or multiplied by, cannot.
_SQL_VALUE = re.compile(r"(?:\b(?:select|then|else)\b|[,(\[])[\s'$-]*(\d+(?:\.\d+)?)(?![\d.]*\s*[*/-])", re.IGNORECASE)
_SQL_LIST = re.compile(
    r"\bin\s*\([^()]*\)|,\s*\d\s*\)|\b(?:group|order) by [\d, ]+|\b(?:then|else) [01]\b", re.IGNORECASE
)
_SQL_INTERVAL = re.compile(r"(?:interval\W*|date\s*[-+]\s*)(\d{1,4})", re.IGNORECASE)
_NOT_DATA = frozenset(("_id", "__v", "handle", "page", "perPage", "per_page", "offset", "limit", "userId", "accountId"))
_CENTS = re.compile(r"(?:cents|minor)$", re.IGNORECASE)


@dataclass(slots=True)
class Row:
    labels: dict[str, str] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)


@dataclass
class Grounds:
    values: list[float] = field(default_factory=list)
    # Each list of records, and each record that stands alone.
    tables: list[list[Row]] = field(default_factory=list)
    # The digits of ids and codes, which an answer may repeat without their letters.
    codes: set[str] = field(default_factory=set)
    days: set[date] = field(default_factory=set)
    # Spans of time that a query looked back over. Like dates, they say what was asked.
    periods: set[float] = field(default_factory=set)
    _typed: Collection[float] = ()
    _typed_columns: Collection[str] = ()

    @classmethod
    def of_text(cls, text: str) -> Grounds:
        grounds = cls()
        grounds._read_text(text)
        return grounds

    @classmethod
    def of_message(cls, message: UserMessage) -> Grounds:
        if not message.parts:
            return cls.of_text(message.note)
        # A reply may quote an answer, and the figures that were doubted in it are no surer for that.
        quoted = (part.text for part in message.parts if isinstance(part, Quote))
        doubted = "; ".join(line for text in quoted for line in re.findall(rf"{UNCONFIRMED}(.*)", text))
        said = cls.of_text(text_of([part for part in message.parts if isinstance(part, Text)]) if doubted else "")
        grounds = cls(_typed=set(cls.of_text(doubted).values) - set(said.values))
        grounds._read_text(message.text)
        # The note beside a person's words gives only the date and their name.
        grounds._read_days(message.note)
        return grounds

    @classmethod
    def of_call(cls, call: ToolCall, result: ToolResult) -> Grounds:
        """What the tool returned, less what it only gave back of the model's own typing."""
        value, args = result.value, call.args.get("arguments") if call.name == "call_tool" else call.args
        if isinstance(value, str) and value[:1] in "{[":
            with contextlib.suppress(orjson.JSONDecodeError):
                value = orjson.loads(value)
        args, fields = args if isinstance(args, dict) else {}, value if isinstance(value, dict) else {}
        sql = str(args.get("sql") or "")
        grounds = cls(periods={float(number) for number in _SQL_INTERVAL.findall(sql)})
        if args.get("rows") and not (sql or args.get("source")):
            return grounds
        if result.is_error:
            grounds._typed = set(cls.of_text(compact(args).replace(",", " , ")).values)
        elif "record" in args:
            # A write that went through was shown to the person, and is now the data.
            grounds._read(args["record"])
        elif call.name == "delegate":
            grounds._typed = set(cls.of_text("; ".join(map(str, fields.get("unconfirmed", ())))).values)
            value = fields.get("answer")
        else:
            grounds._typed = set(map(float, _SQL_VALUE.findall(_SQL_LIST.sub(" ", sql))))
            grounds._typed_columns = fields["typed"] if isinstance(fields.get("typed"), list) else ()
        grounds._read(value)
        return grounds

    @cached_property
    def columns(self) -> list[list[float]]:
        found: defaultdict[tuple[int, str], list[float]] = defaultdict(list)
        for position, table in enumerate(self.tables):
            for row in table:
                for key, number in row.numbers.items():
                    found[position, key].append(number)
        return [column for column in found.values() if len(column) > 1]

    @cached_property
    def totals(self) -> list[float]:
        return list(map(math.fsum, self.columns))

    @cached_property
    def known(self) -> list[float]:
        """Every value, total and count of rows, in order and without signs."""
        return sorted({*map(abs, self.values), *map(abs, self.totals)})

    def _read(self, value: Json, key: str = "", row: Row | None = None) -> None:
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            value = float(value)
        if isinstance(value, dict):
            self._read_object(value, key, row)
        elif isinstance(value, list):
            self._read_list(value, key)
        elif isinstance(value, str):
            self._read_text(value)
            if row and len(value) <= LABEL_LENGTH:
                row.labels[key] = value.lower().replace("_", " ")
        elif isinstance(value, bool):
            if row:
                row.labels[key] = key.lower() if value else f"not {key.lower()}"
        elif value is None:
            self.values.append(0)
        elif abs(value) not in self._typed:
            self.values.append(value)
            if _CENTS.search(key):
                self.values.append(value := value / 100)
            if row:
                row.numbers[key] = value

    def _read_object(self, value: JsonObject, key: str, row: Row | None) -> None:
        if key not in self._typed_columns and len(value) > 1 and len(kinds := set(map(_kind, value.values()))) == 1:
            # A chart's figures, or any other map from a label to a number or a record, is also a table.
            if kinds == {"number"} and (row is None or not key):
                self.tables.append(
                    [
                        Row({"": name.lower()}, {"": each})
                        for name, each in value.items()
                        if each is not None and abs(each) not in self._typed
                    ]
                )
            elif kinds == {"object"} and row is None:
                self._read_list(
                    [{"": name} | each for name, each in value.items() if name not in self._typed_columns], key
                )
                for name, each in value.items():
                    self._read(each if name not in self._typed_columns else "")
                return
        own = row or Row()
        for name, each in value.items():
            if name not in _NOT_DATA and name not in self._typed_columns:
                self._read_text(name.replace("_", " "))
                self._read(
                    each, f"{key}.{name}" if row and key else name, None if isinstance(each, dict) and not row else own
                )
        if own.numbers and not row:
            self.tables.append([own])

    def _read_list(self, values: list[Json], key: str) -> None:
        rows = [Row() for _ in values]
        for each, row in zip(values, rows, strict=True):
            # A list in a list is a row whose columns have no names.
            self._read(
                {chr(65 + n % 26): cell for n, cell in enumerate(each)} if isinstance(each, list) else each, "", row
            )
        if key not in ("columns", "notes", "warnings"):
            self.values.append(len(values))
            self.tables.append(rows)

    def _read_days(self, text: str) -> None:
        for day in _DAY.findall(text):
            with contextlib.suppress(ValueError):
                self.days.add(date.fromisoformat(day))

    def _read_text(self, text: str) -> None:
        if not _HAS_DIGIT(text):
            return
        self._read_days(text)
        if _DATE_OR_ID.fullmatch(text):
            return
        self.codes.update(code for code in _DIGITS.findall(text) if float(code) not in self._typed)
        rows: list[Row] = []
        for line in text.splitlines():
            row = Row()
            # Lines of a report end alike, whatever numbers their names hold.
            for place, figure in enumerate(reversed(list(figures_in(line)))):
                found = [each.value for each in figure.amounts]
                if not any(value in self._typed for value in found):
                    self.values += found
                    row.numbers[str(place)] = max(found)
            if row.numbers:
                rows.append(row)
        if len(rows) > 1 or (rows and len(rows[0].numbers) > 1):
            self.tables.append(rows)


def _kind(value: Json) -> str:
    return (
        "object" if isinstance(value, dict) else "number" if value is None or type(value) in (int, float) else "other"
    )
