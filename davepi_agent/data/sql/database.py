"""One locked DuckDB instance, and the tables that a query loads into it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import duckdb
from sqlglot import exp

from davepi_agent.core.visuals import Column
from davepi_agent.render.cells import PLAIN_DAY, is_numeric

from .amounts import ROW, currency_name
from .messages import QUERY_SECONDS
from .names import SqlTable
from .parsing import DIALECT, OURS, quoted

Connection = duckdb.DuckDBPyConnection
MEMORY = "96MB"
DISK = "4GB"
MAX_SCALE = 18
UNKNOWN_CURRENCY = "unknown"
FAILED_CHECK = "failed check"
# A plain day is held as local midnight. An instant that falls there is marked as one by a further microsecond.
_MACROS = f"""
CREATE MACRO is_day(x) AS x = x::DATE::TIMESTAMPTZ;
CREATE MACRO marked(x) AS if(is_day(x), x + INTERVAL 1 MICROSECOND, x);
CREATE MACRO first_moment(x) AS epoch_us(x) & -2;
CREATE MACRO last_moment(x) AS if(is_day(x), epoch_us((x::DATE + 1)::TIMESTAMPTZ) - 1, first_moment(x));
CREATE MACRO unmarked(x) AS make_timestamptz(first_moment(x::TIMESTAMPTZ));
CREATE MACRO digits(x) AS if(x = system.main.trunc(x) AND abs(x) < 1e16, printf('%.0f', x), printf('%.15g', x));
CREATE MACRO tidy(x) AS digits(x::DOUBLE)::DOUBLE;
CREATE MACRO exact(x) AS if(typeof(x) = 'DOUBLE', digits(x::DOUBLE), x::VARCHAR)::DECIMAL(38, {MAX_SCALE});
CREATE MACRO round(x, places := 0) AS system.main.round(exact(x), places);
CREATE MACRO trunc(x, places := 0) AS system.main.trunc(exact(x), places);
CREATE MACRO floor(x) AS system.main.floor(exact(x));
CREATE MACRO ceil(x) AS system.main.ceil(exact(x));
CREATE MACRO ends_with(text, ending) AS system.main.ends_with(lower(text), lower(ending));
CREATE MACRO meant(x) AS x;
CREATE MACRO converted(x, code) AS x;
CREATE MACRO both_codes(a, b) AS if(a <> b, a || ',' || b, coalesce(a, b));
CREATE MACRO is_mixed(codes) AS contains(codes, ',');
CREATE MACRO fail_check(n, detail) AS error(concat('{FAILED_CHECK} ', n, ' ', detail));
"""


def open_database(zone: str, folder: str) -> Connection:
    """`folder` takes what does not fit in memory. No other file can be read or written."""
    database = duckdb.connect(
        config={
            "threads": 1,
            "memory_limit": MEMORY,
            "temp_directory": folder,
            "max_temp_directory_size": DISK,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    settings = {
        "TimeZone": literal(zone),
        "default_collation": "'nocase'",
        "ieee_floating_point_ops": "false",
        "max_execution_time": QUERY_SECONDS * 1000,
    }
    database.execute("".join(f"SET GLOBAL {name} = {value};" for name, value in settings.items()) + _MACROS)
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    return database


def literal(text: str) -> str:
    return exp.Literal.string(text).sql(DIALECT)


def columns_read(table: SqlTable) -> list[Column]:
    """The fields that the query uses, and those that their currencies and order come from."""
    keys = {column.key for name, column in table.columns.items() if name in table.used}
    keys |= {column.currency_key for name, column in table.columns.items() if currency_name(name) in table.used}
    keys |= {table.shape.sort.partition(":")[0], "_id"} if table.shape.sort else set()
    return [column for column in table.columns.values() if column.key in keys]


@dataclass
class Loaded:
    """A table's rows, and the view through which the query sees them. Both last as long as the cursor."""

    cursor: Connection
    table: SqlTable
    notes: list[str] = field(default_factory=list)
    # The decimal places that each number column needs, and its largest value, by position.
    _sizes: dict[int, tuple[int, float]] = field(default_factory=dict)

    def load(self, chunks: Iterable[bytes]) -> None:
        columns = columns_read(self.table)
        paths = ", ".join(literal(_pointer(each.key, self.table)) for each in columns) or "'/'"
        typed = [
            f"{_typed(each, f'v[{at + 1}]')} AS c{at}, c{at} IS NULL AND trim(v[{at + 1}]) <> '' AS lost{at}"
            for at, each in enumerate(columns)
        ]
        lines = "unnest(string_split($1::VARCHAR COLLATE C, chr(10)))"
        select = f"SELECT {', '.join(typed) or 'true'} FROM (SELECT json_extract_string({lines}, [{paths}]) v)"
        texts = (chunk.rstrip(b"\n").decode() for chunk in chunks)
        self.cursor.execute(f"CREATE TEMP TABLE {self._raw} AS {select}", [next(texts, None)])
        for text in texts:
            self.cursor.execute(f"INSERT INTO {self._raw} {select}", [text])
        self._measure(columns)

    def show(self, most_places: int = MAX_SCALE) -> None:
        """A number column that needs more decimal places than this is a binary fraction."""
        columns, table = columns_read(self.table), self.table
        raw = {column.key: f"c{at}" for at, column in enumerate(columns)}
        holders = {column.currency_key for column in table.columns.values()}
        # A group is shown by one of its spellings, and for a currency that should be the code.
        values = {key: f"upper({value}::VARCHAR)" if key in holders else value for key, value in raw.items()}
        for at, (scale, largest) in self._sizes.items():
            if scale <= most_places:
                # A plain cast is quicker, and is exact while all the digits fit in a binary fraction.
                value = f"c{at}" if largest * 10**scale < 1e15 else f"digits(c{at})"
                values[columns[at].key] = f"{value}::DECIMAL(38, {scale})" if scale else f"c{at}::BIGINT"
        shown = [f"{values[each.key]} AS {quoted(name)}" for name, each in table.columns.items() if name in table.used]
        for name, each in table.columns.items():
            if currency_name(name) in table.used:
                own = f"nullif(upper(replace(trim({raw.get(each.currency_key, 'NULL')}::VARCHAR), ',', '')), '')"
                shown.append(
                    f"coalesce({own}, {literal(each.currency or UNKNOWN_CURRENCY)}) AS {quoted(currency_name(name))}"
                )
        shown += [f"rowid AS {quoted(ROW)}"] * (ROW in table.used)
        self.cursor.execute(
            f"CREATE OR REPLACE TEMP VIEW {quoted(OURS + table.name)} AS "
            f"SELECT {', '.join(shown) or 'NULL AS empty'} FROM {self._raw} raw {self._order(raw)}"
        )

    @property
    def _raw(self) -> str:
        return quoted(f"rows of {self.table.name}")

    def _order(self, raw: dict[str, str]) -> str:
        """As the backend sorts, so that the rows which the model saw come first."""
        key, _, direction = self.table.shape.sort.partition(":")
        if not key or "_id" not in raw:
            return ""
        column = next((each for each in self.table.columns.values() if each.key == key), None)
        collation = " COLLATE C" if column and column.kind == "text" and not column.many else ""
        order = "DESC NULLS LAST" if direction == "desc" else "ASC NULLS FIRST"
        first = ", ".join(map(literal, self.table.shape.first_ids))
        keys = [f"list_position([{first}]::VARCHAR[], raw.{raw['_id']}) NULLS LAST"]
        keys = [f"raw.{raw[key]}{collation} {order}", *keys] if key in raw else keys
        return f"ORDER BY {', '.join(keys)}, rowid"

    def _measure(self, columns: list[Column]) -> None:
        numbers = [at for at, each in enumerate(columns) if is_numeric(each) and not each.many]
        # From 1.25e-07 come 2 places and 7 more. A number too large for a decimal counts as 99.
        written = (
            f"regexp_extract(printf('%.14e', c{at}), '\\.(\\d*?)0*e(.*)', ['digits', 'power']) AS w{at}"
            for at in numbers
        )
        places = (
            f"max(CASE WHEN abs(c{at}) >= 1e16 THEN 99 WHEN c{at} % 1 = 0 THEN 0 "
            f"ELSE greatest(1, length(w{at}.digits) - w{at}.power::INT) END) FILTER (c{at} IS NOT NULL)"
            for at in numbers
        )
        figures = [*(f"count(*) FILTER (lost{at})" for at in range(len(columns))), *places]
        figures += [*(f"max(abs(c{at}))" for at in numbers), "count(*)"]
        source = f"SELECT {', '.join(['*', *written])} FROM {self._raw}"
        [found] = self.cursor.execute(f"SELECT {', '.join(figures)} FROM ({source})").fetchall()
        scales, largest = found[len(columns) :][: len(numbers)], found[len(columns) + len(numbers) :]
        self._sizes = {at: (scale or 0, most or 0) for at, scale, most in zip(numbers, scales, largest, strict=False)}
        for column, lost in zip(columns, found, strict=False):
            if lost:
                kind = "number" if is_numeric(column) else column.kind
                self.notes.append(
                    f'"{column.label}" is not a {kind} in {lost:,} of the records, and counts as empty there.'
                )


def _pointer(key: str, table: SqlTable) -> str:
    parts = [key] if key in table.shape.top_level else key.split(".")
    return "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in parts)


def _typed(column: Column, text: str) -> str:
    """SQL for a value from its text, or NULL where it is not of the column's type."""
    if column.many:
        members = f"""if({text} IS NULL, [], coalesce(try(from_json({text}, '["VARCHAR"]')), [{text}]))"""
        return f"list_transform({members}, lambda each: {_one(column, 'each')})"
    return _one(column, text)


def _one(column: Column, text: str) -> str:
    if is_numeric(column):
        return f"if(isfinite(try_cast({text} AS DOUBLE)), try_cast({text} AS DOUBLE), NULL)"
    if column.kind == "boolean":
        return f"try_cast({text} AS BOOLEAN)"
    if column.kind == "json":
        return f"if(json_valid({text}), {text}, to_json({text})::VARCHAR)::JSON"
    if column.kind != "date":
        return text
    plain, instant = f"regexp_full_match({text}, {literal(PLAIN_DAY.pattern)})", f"try_cast({text} AS TIMESTAMPTZ)"
    day = f"try_cast({text}[:10] AS DATE)"
    if column.dates == "day":
        return f"if({plain}, {day}, {instant}::DATE)"
    return instant if column.dates == "instant" else f"if({plain}, {day}::TIMESTAMPTZ, marked({instant}))"
