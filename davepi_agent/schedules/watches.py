"""Runs a watch's query with no model, and finds the rows that have newly entered its result."""

import asyncio
import hashlib
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace

import orjson

from davepi_agent.core.agent import reading_as
from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.errors import ToolError
from davepi_agent.core.schedules import Post
from davepi_agent.core.sources import Source
from davepi_agent.core.storage.codec import JsonObject, encode
from davepi_agent.core.visuals import Column, Table
from davepi_agent.data.datasets import Dataset, flat
from davepi_agent.data.rows import Rows
from davepi_agent.data.tables import Tables
from davepi_agent.render.exports import StoredExports
from davepi_agent.tools.render import lay_out

from .gathering import GatheredResources
from .registry import PersonalSchedule

MAX_ROWS = 100_000
# One post takes this much. Rows beyond it stay new, for the next.
NEWS_BYTES = 5_000_000
BY_NAME = "A watch reads resources by name, and no handle or file."


@dataclass(frozen=True, slots=True)
class News:
    """Rows that are still to be told."""

    id: str
    columns: tuple[Column, ...]
    top_level: tuple[str, ...]
    rows: tuple[JsonObject, ...]
    source: Source


@dataclass(frozen=True, slots=True)
class Watched:
    """Stored as one value, so that a row becomes known and waits to be told in one step."""

    # A digest for each row of the last result, sorted.
    known: tuple[str, ...] = ()
    news: News | None = None
    # The query that `known` came from.
    sql: str = ""


class Watches:
    def __init__(
        self,
        tables: Tables,
        gathered: GatheredResources,
        exports: StoredExports,
        require_backend: Callable[[Caller], Awaitable[object]],
    ) -> None:
        """`tables` has a query process of its own, so that no watch holds up a person's question."""
        self._tables, self._exports, self.require_backend = tables, exports, require_backend
        self._gathered = gathered

    async def look(self, host: Host, caller: Caller, sql: str) -> Dataset:
        """Raises `ToolError` for a fault of the query, and `BackendError` in an outage."""
        # In an outage the offer has no resources, which would read as a query that names none.
        await self.require_backend(caller)
        context = await reading_as(host.agent, caller)
        if "watch_query" not in context.offered:
            raise ToolError("The agent's settings no longer allow watch_query.")
        self._gathered.looks += 1
        try:
            found = await self._tables.query(sql, context)
        except ToolError as error:
            raise ToolError(BY_NAME) if str(error).startswith("No handle") else error from None
        finally:
            self._gathered.looks -= 1
            context.ledger.state.clear()
        if not found.source.reads:
            raise ToolError(f"This query reads no resource, so its result can never change. {BY_NAME}")
        if found.rows.count > MAX_ROWS:
            raise ToolError(
                f"The result has {found.rows.count:,} rows, and a watch can follow {MAX_ROWS:,}. Narrow it."
            )
        return found

    async def post(self, schedule: PersonalSchedule, caller: Caller, news: News) -> Post:
        count = len(news.rows)
        found = Dataset(await asyncio.to_thread(Rows.of, news.rows), {c.key: c for c in news.columns}, news.top_level)
        shown = tuple(map(found.column, [key for key in news.top_level if key != "_id"] or news.top_level))
        rows, exported = await asyncio.to_thread(lay_out, found, shown)
        export_id = await self._exports.save_table(caller, exported, map(flat, news.rows))
        cut = [f"Only the first {len(rows):,} of {count:,} rows are shown. The download has them all."]
        note, words = (
            " ".join([*news.source.notes, *cut * (len(rows) < count)]),
            f"{count:,} new row{'s' * (count > 1)}",
        )
        table = Table(f"{schedule.name}: {words}", shown, rows, count, export_id, note)
        return Post(news.id, schedule.source, f"The watch found {words}.", (table,), kind="rows")


def baseline(sql: str, found: Dataset, earlier: Watched) -> Watched:
    """All that is there now is known."""
    return Watched(tuple(sorted({digest for digest, _ in _digests(found)})), earlier.news, sql)


def advanced(watched: Watched, found: Dataset) -> Watched:
    """With the rows that have entered since, added to any that still wait."""
    waiting = watched.news
    before, known, entered = set(watched.known), set[str](), list[JsonObject]()
    # Rows with other columns cannot share a table with those that wait.
    room = (
        NEWS_BYTES if waiting is None else (NEWS_BYTES - len(encode(waiting))) * (waiting.top_level == found.top_level)
    )
    for digest, row in _digests(found):
        if digest in before:
            known.add(digest)
        elif room > 0 or digest in known:
            known.add(digest)
            entered.append(row)
            room -= len(encode(row))
    if entered:
        rows = (*(waiting.rows if waiting else ()), *entered)
        waiting = News(secrets.token_hex(16), tuple(found.columns.values()), found.top_level, rows, found.source)
    return replace(watched, known=tuple(sorted(known)), news=waiting)


def _digests(found: Dataset) -> Iterator[tuple[str, JsonObject]]:
    """A row is its `_id`, or else all its values. Equal rows are counted, so that a second one is news."""
    equal: Counter[bytes] = Counter()
    for row in found.rows:
        if (record := row.get("_id")) is None:
            equal[whole := _digest(row)] += 1
            yield _digest([whole.hex(), equal[whole]]).hex(), row
        else:
            yield _digest({"_id": record}).hex(), row


def _digest(value: object) -> bytes:
    return hashlib.blake2b(orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=8).digest()
