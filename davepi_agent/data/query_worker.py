"""Run as a script, once for each query, so that a query sees nothing but its own tables and can be killed.

Input: a line with the job, then each table's rows, one on a line. Output: a line with the outcome, then the rows.
"""

import io
import itertools
import math
import operator
import re
import sqlite3
import statistics
import sys
import time
from datetime import UTC, datetime
from decimal import Context, Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import orjson

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_DATE = re.compile(r"(\d{4}-\d\d(?:-\d\d)?)(?:[T ](\d\d:[\d:.]+)(?:Z|\+00:00)?(.*))?")
# A product keeps the digits that a float can hold, so that 1 / 3 * 3 is 1.
_DECIMAL = {"+": operator.add, "-": operator.sub, "*": Context(prec=15).multiply, "/": operator.truediv}
_WHOLE: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a / b if a % b else a // b,
}


def calculate(value: Any, *steps: Any) -> Any:
    """Works from left to right in decimal: calculate(0.3, '-', 0.1, '/', 2). Text must be a number."""
    for n in range(0, len(steps), 2):
        sign, other = steps[n : n + 2]
        if value is None or other is None:
            return None
        value, other = number(value), number(other)
        if sign == "/" and not other:
            return None
        if isinstance(value, int) and isinstance(other, int):
            value = _WHOLE[sign](value, other)
        else:
            value = float(_DECIMAL[sign](Decimal(repr(value)), Decimal(repr(other))))
    return value if abs(value) < 2**63 else float(value)


def number(value: Any) -> Any:
    if isinstance(value, str):
        return int(value) if value.isdigit() else float(value)
    return value


def by_days(left: str, right: str) -> int:
    """Orders text as SQLite does, except that a day or a month equals every time in it."""
    alike = len(left) == len(right) and left[10:11] == right[10:11]
    if not alike and (one := _DATE.fullmatch(left)) and (other := _DATE.fullmatch(right)):
        length = None if one[2] and other[2] else min(len(one[1]), len(other[1]))
        left, right = moment(one)[:length], moment(other)[:length]
    return (left > right) - (left < right)


def moment(date: re.Match[str]) -> str:
    day, clock, offset = date.groups("")
    return day + clock + "00:00:00.000"[len(clock) :] + offset


class Sum:
    """Adds in decimal, as a person would, where SQLite adds binary fractions and takes any text for zero."""

    def __init__(self) -> None:
        self.total, self.count, self.whole = Decimal(), 0, True

    def step(self, value: Any, sign: int = 1) -> None:
        if value is not None:
            self.total += sign * Decimal(f"{value:.15g}" if isinstance(value, float) else value)
            self.count += sign
            self.whole &= isinstance(value, int)

    def inverse(self, value: Any) -> None:
        self.step(value, -1)

    def value(self) -> float | None:
        kind = int if self.whole and abs(self.total) < 2**63 else float
        return kind(self.total) if self.count else None

    def finalize(self) -> float | None:
        return self.value()


class Mean(Sum):
    def value(self) -> float | None:
        return float(self.total / self.count) if self.count else None


class Median:
    def __init__(self) -> None:
        self.values: list[float] = []

    def step(self, value: Any) -> None:
        if value is not None:
            self.values.append(float(value))

    def finalize(self) -> Any:
        return statistics.median(self.values) if self.values else None


def local(zone: ZoneInfo, instant: str | None) -> str | None:
    """A date without a time is stored as midnight UTC, and is the same day in every zone."""
    if instant == "now":
        instant = datetime.now(UTC).isoformat()
    if instant is None or len(instant) <= 10 or instant.endswith(("T00:00:00.000Z", "T00:00:00Z")):
        return instant and instant[:10]
    moment = datetime.fromisoformat(instant)
    return f"{moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(zone):%Y-%m-%d %H:%M:%S}"


def stored(value: Any) -> Any:
    too_wide = isinstance(value, int) and value >= 2**63
    return orjson.dumps(value).decode() if too_wide or isinstance(value, (dict, list)) else value


def shown(value: Any) -> Any:
    """Without the noise of binary fractions: 0.3, not 0.30000000000000004."""
    if isinstance(value, bytes):
        return value.hex()
    if not isinstance(value, float) or not math.isfinite(value):
        return value
    near = round(value, 4)
    value = near if near and abs(value - near) < 1e-8 else float(f"{value:.15g}")
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def load(db: sqlite3.Connection, table: dict[str, Any]) -> None:
    # SQLite's names ignore case, so of two that differ only by it, the first is used.
    columns = list({name.lower(): name for name in reversed(table["columns"] or ["_id"])}.values())[::-1]
    # Beside a NUMERIC column, digits in text compare as a number.
    types = dict.fromkeys(table["numeric"], "NUMERIC")
    declared = ('"' + name.replace('"', '""') + '" ' + types.get(name, "") for name in columns)
    db.execute(f"CREATE TABLE {table['name']} ({', '.join(declared)})")
    rows = map(orjson.loads, itertools.islice(sys.stdin.buffer, table["count"]))
    insert = f"INSERT INTO {table['name']} VALUES ({', '.join('?' * len(columns))})"
    db.executemany(insert, ([stored(row.get(name)) for name in columns] for row in rows))


def connect(job: dict[str, Any]) -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.execute(f"PRAGMA hard_heap_limit = {job['memory']}")
    db.execute("PRAGMA temp_store = MEMORY")
    db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, job["max_bytes"] // 5)
    db.execute("BEGIN")
    for table in job["tables"]:
        load(db, table)
    # Python's sqlite3 crashes on a window function whose first frame is empty, so such a query gets SQLite's own.
    if not job["empty_frame"]:
        for name, aggregate in (("sum", Sum), ("total", Sum), ("avg", Mean)):
            db.create_window_function(name, 1, aggregate)
    db.create_aggregate("median", 1, Median)
    db.create_function("calculate", -1, calculate, deterministic=True)
    db.create_collation("days", by_days)
    db.create_function("local", 1, partial(local, ZoneInfo(job["zone"])), deterministic=True)
    # Their first use writes to the schema, which the authorizer would refuse.
    db.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')").fetchall()
    # The parent kills a slow query. This ends one whose parent has gone.
    deadline = time.monotonic() + job["seconds"] * 2
    db.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
    return db


def run(job: dict[str, Any], lines: io.BytesIO) -> dict[str, Any]:
    db = connect(job)
    db.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY)
    cursor = db.execute(job["sql"])
    columns = [column[0] for column in cursor.description]
    if len({name.lower() for name in columns}) < len(columns):
        return {"error": "give each column a name of its own with AS"}
    count = 0
    for count, row in enumerate(cursor, 1):
        lines.write(orjson.dumps(dict(zip(columns, map(shown, row), strict=True))) + b"\n")
        if count > job["max_rows"] or lines.tell() > job["max_bytes"]:
            return {"error": f"the result is too large (the limit is {job['max_rows']:,} rows); group it or use LIMIT"}
    return {"columns": columns, "count": count}


def main() -> None:
    job, lines = orjson.loads(sys.stdin.buffer.readline()), io.BytesIO()
    if sys.platform == "linux":
        import resource

        # Some builds of SQLite keep no count of their memory, and then ignore their own limit.
        resource.setrlimit(resource.RLIMIT_DATA, (job["memory"] * 2, job["memory"] * 2))
    try:
        outcome = run(job, lines)
    except MemoryError:
        outcome = {"error": "the query needs too much memory; make it simpler"}
    except (sqlite3.Error, ValueError) as error:
        outcome = {"error": str(error)}
    sys.stdout.buffer.write(orjson.dumps(outcome) + b"\n")
    sys.stdout.buffer.write(b"" if "error" in outcome else lines.getbuffer())


if __name__ == "__main__":
    main()
