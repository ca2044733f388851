"""`query_results`: read-only SQL over handles."""

import asyncio
import contextlib
import io
import sys
from asyncio.subprocess import PIPE, Process
from dataclasses import dataclass
from pathlib import Path

from davepi_agent.core.codec import JsonObject, decode, encode
from davepi_agent.core.concurrency.tasks import import_late, together
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.tools import Tool

from .datasets import MAX_BYTES, MAX_ROWS, Dataset, Rows, Shape
from .handles import NAME, Handles, no_such_handle

QUERY_RESULTS = Tool(
    "query_results",
    "Run one SQLite SELECT over all the rows of handles, which are its tables, and get a new handle. Use it for every "
    "sum, avg, median, grouping, ranking and join: SELECT a.name, sum(d.amount) AS total FROM r1 d JOIN r2 a ON a._id "
    "= d.ownerId GROUP BY a._id. Nested fields: json_extract(col,'$.field'); arrays: json_each(col). Dates are ISO "
    "text in UTC; local(col) gives the person's time: strftime('%Y-%m', local(col)). A day covers all its "
    "times: col <= '2026-03-31' includes that evening. / keeps the fraction: for bands, CAST(x / 100 AS INT).",
    {
        "type": "object",
        "properties": {"sql": {"type": "string", "maxLength": 10_000}},
        "required": ["sql"],
        "additionalProperties": False,
    },
)
WORKER = Path(__file__).with_name("query_worker.py")
QUERY_SECONDS = 15
MEMORY_BYTES = 400_000_000
MAX_RUNNING = 4
CHUNK = 1_000_000
_TOO_DEEP = "the query is nested too deeply, or a formula is too long. Split it into steps"


@dataclass(frozen=True, slots=True)
class _Outcome:
    error: str = ""
    columns: tuple[str, ...] = ()
    count: int = 0


class Queries:
    def __init__(self) -> None:
        self._running = asyncio.Semaphore(MAX_RUNNING)

    async def run(self, args: JsonObject, handles: Handles, _: TurnContext) -> JsonObject:
        try:
            return await self._run(args["sql"], handles)
        except RecursionError:
            raise ToolError(f"SQL error: {_TOO_DEEP}.") from None

    async def _run(self, sql: str, handles: Handles) -> JsonObject:
        modules = ("sql_tree", "sql_text", "currencies")
        sql_tree, sql_text, units = [await import_late(f".{name}", __package__) for name in modules]
        statement = await asyncio.to_thread(sql_tree.parse, sql)
        job = await asyncio.to_thread(sql_text.job, statement)
        names = list(filter(NAME.fullmatch, statement.tables))
        found = await together(map(handles.dataset, names))
        tables = {name: dataset for name, dataset in zip(names, found, strict=True) if dataset}
        async with self._running:
            head, lines = await _execute(job | {"zone": handles.zone}, tables)
        outcome = decode(_Outcome, head)
        if outcome.error:
            raise _explained(outcome.error, tables)
        columns, warning = await asyncio.to_thread(units.label_money, statement, outcome.columns, tables)
        notes = [*(note for table in tables.values() for note in table.rows.notes), *filter(None, [warning])]
        rows = Rows(lines, outcome.count, tuple(dict.fromkeys(notes)))
        view = await handles.show(rows, Shape(columns, derived=True))
        view["columns"] = outcome.columns
        in_one = (column for column in columns if column.kind == "money" and not column.currency_key)
        if currencies := {column.key: column.currency for column in in_one if column.currency}:
            view["currencies"] = currencies
        return view


async def _execute(job: JsonObject, tables: dict[str, Dataset]) -> tuple[bytes, bytes]:
    described = [
        {"name": name, "columns": table.top_level, "numeric": table.numeric, "count": table.rows.count}
        for name, table in tables.items()
    ]
    limits = {"memory": MEMORY_BYTES, "seconds": QUERY_SECONDS, "max_rows": MAX_ROWS, "max_bytes": MAX_BYTES}
    head = encode(job | {"tables": described} | limits)
    worker = await asyncio.create_subprocess_exec(sys.executable, "-P", WORKER, stdin=PIPE, stdout=PIPE, limit=CHUNK)
    try:
        async with asyncio.timeout(QUERY_SECONDS):
            output = await _exchange(worker, [head + b"\n", *(table.rows.lines for table in tables.values())])
    except TimeoutError:
        raise ToolError(f"The query was stopped after {QUERY_SECONDS} seconds. Make it simpler.") from None
    finally:
        if worker.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.communicate()
    if worker.returncode:
        raise ToolError("The query could not be run. Write it another way.")
    return output


async def _exchange(worker: Process, parts: list[bytes]) -> tuple[bytes, bytes]:
    """A chunk at a time, because copying all the rows at once would hold up the event loop."""
    assert worker.stdin and worker.stdout
    # A worker that stops reading has failed, and its output says why.
    with contextlib.suppress(ConnectionError, RuntimeError):
        for part in map(io.BytesIO, parts):
            while chunk := part.read(CHUNK):
                worker.stdin.write(chunk)
                await worker.stdin.drain()
    head, lines = await worker.stdout.readline(), io.BytesIO()
    while chunk := await worker.stdout.read(CHUNK):
        lines.write(chunk)
    await worker.communicate()
    return head, lines.getvalue()


def _explained(error: str, tables: dict[str, Dataset]) -> ToolError:
    if error.startswith("no such table: "):
        return no_such_handle(error.removeprefix("no such table: "))
    if error.startswith("no such column"):
        valid = "; ".join(f"{name}({', '.join(table.top_level)[:1000]})" for name, table in tables.items())
        error += f". Valid: {valid}. Text goes in single quotes"
    elif "user-defined" in error:
        error = "arithmetic, sum, avg and median take numbers (for dates, use julianday), and local takes an ISO date"
    elif "stack overflow" in error or error.endswith("function calculate"):
        error = _TOO_DEEP
    return ToolError(f"SQL error: {error[:3000]}.")
