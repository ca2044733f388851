"""Opens anything that has rows, as the person who asks: a resource, a handle, a file, a view, or SQL over those."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from davepi_agent.core.concurrency.budgets import largest_result
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.events import Status
from davepi_agent.core.sources import Source
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.engine.conversations import StoredConversations

from .datasets import Dataset, profile
from .handles import NAME, Handle, Handles
from .previews import values_warning
from .process import QueryProcess
from .resources import RemoteTable, Resources
from .sql.messages import Calendar, Choice, Need, QueryJob, Shape

RESULT_BYTES = 100_000_000
PROGRESS_SECONDS = 1
MAX_VIEWS = 50
_FILE = re.compile(r"f[1-9][0-9]*")
# The name of the rows that a call's own arguments stand for.
GIVEN = "given rows"
Files = Callable[[TurnContext, str], Awaitable[Dataset | None]]
# The rows that a result was made from, and which of their fields were read.
Basis = list[tuple[frozenset[str], Dataset]]


@dataclass(frozen=True, slots=True)
class _Read:
    writes: int
    keys: frozenset[str]
    # Empty if no row was left out.
    conditions: tuple[JsonObject, ...]
    dataset: Dataset


@dataclass
class _Reads:
    """What a turn has read, by table. It is used again until the next write."""

    done: dict[str, list[_Read]] = field(default_factory=lambda: defaultdict(list))
    reading: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))


class Tables:
    def __init__(self, conversations: StoredConversations, resources: Resources | None, zone: str) -> None:
        self.zone, self.resources = zone, resources
        # SQL that can be used as a table, by name.
        self.views: dict[str, str] = {}
        self.calendar = Calendar()
        self.files: Files | None = None
        self.process = QueryProcess(zone)
        self._conversations = conversations

    def handles(self, context: TurnContext) -> Handles:
        return context.local(Handles, lambda: Handles(self._conversations, self.zone, context))

    async def query(self, sql: str, context: TurnContext) -> Dataset:
        return await _Opening(self, context).query(sql)

    async def open(self, args: JsonObject, context: TurnContext, around: str = "") -> Dataset:
        """All the rows of a call's `sql`, `source` or `rows`, or a `ToolError`.

        With `around`, the result of that query instead, in which those rows are the table `GIVEN`.
        """
        return await self._open(_Opening(self, context), args, around)

    async def open_afresh(self, args: JsonObject, context: TurnContext, resource: str) -> tuple[Dataset, Basis]:
        """For a write, which must not rest on rows from earlier in the turn. Also gives what was read of `resource`."""
        opening = _Opening(self, context, fresh=True)
        found = await self._open(opening, args, "")
        reads = (read for each in opening.reads.done.values() for read in each)
        return found, [(read.keys, read.dataset) for read in reads if read.dataset.tools[0] == f"list_{resource}"]

    async def close(self) -> None:
        await self.process.close()

    async def _open(self, opening: _Opening, args: JsonObject, around: str) -> Dataset:
        given = [name for name in ("sql", "source", "rows") if args.get(name)] or ["rows"] * ("rows" in args)
        if len(given) != 1:
            raise ToolError("Give one of sql, source (a handle such as r1) or rows.")
        if given == ["source"]:
            name = args["source"].lower()
            if not around:
                return await opening.whole(name)
            return await opening.query(around.replace(sql_name(GIVEN), sql_name(name)))
        if given == ["sql"]:
            opening.views[GIVEN] = args["sql"]
            found = await opening.query(around or args["sql"])
            return replace(found, source=replace(found.source, sql=args["sql"]))
        found = opening.found[GIVEN] = await asyncio.to_thread(profile, args["rows"], self.zone, Source())
        found = await opening.query(around) if around else found
        return replace(found, source=replace(found.source, sql="", typed=found.top_level))


def sql_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class _Opening:
    """One call's tables."""

    def __init__(self, tables: Tables, context: TurnContext, fresh: bool = False) -> None:
        self._tables, self._context, self._handles = tables, context, tables.handles(context)
        self._known_handles, self._fresh = self._handles.count, fresh
        self.reads = _Reads() if fresh else context.local(_Reads, _Reads)
        self.views: dict[str, str] = {}
        self.found: dict[str, Dataset | RemoteTable] = {}
        self._first_ids: dict[str, tuple[str, ...]] = {}
        self._narrowed: set[str] = set()
        self._named_views: list[str] = []

    async def whole(self, name: str) -> Dataset:
        if NAME.fullmatch(name) and (handle := await self._handle(name)).dataset:
            return handle.dataset
        await self._resolve(name)
        if name in self.views:
            return await self.query(self.views[name])
        if isinstance(table := self.found[name], Dataset):
            return table
        shape = table.shape
        found = await self._read(Need(name, shape.top_level))
        if shape.sort:
            rows = await self.query(f"SELECT * FROM {sql_name(name)}")
            found = replace(found, rows=rows.rows).noting(*rows.source.notes)
        if found.rows.size > (limit := largest_result(self._context.caller, RESULT_BYTES)):
            raise ToolError(f"These rows take over {limit / 1e6:g} MB. Select fewer rows or columns with SQL.")
        return found

    async def query(self, sql: str) -> Dataset:
        process, limit = self._tables.process, largest_result(self._context.caller, RESULT_BYTES)
        visitor = self._context.caller.kind == "visitor"
        while True:
            shapes = {name: self._shape(name) for name in self.found}
            planned = await process.plan(
                job := QueryJob(sql, self._tables.zone, limit, self.views, shapes, self._tables.calendar), visitor
            )
            if not planned.unknown:
                break
            for name in planned.unknown:
                await self._resolve(name)
        inputs = await together(map(self._read, planned.needs))
        reply, rows = await process.run(job, [each.rows for each in inputs], visitor)
        choices = await together(map(self._other_values, reply.choices))
        source = Source(
            reads=tuple(dict.fromkeys(read for each in inputs for read in each.source.reads)),
            sql=sql,
            filters=reply.filters,
            views=tuple(self._named_views),
            rows=rows.count,
            notes=tuple(dict.fromkeys([*(note for each in inputs for note in each.source.notes), *reply.notes])),
            warnings=(*reply.warnings, *filter(None, choices)),
            literals=reply.literals,
            typed=reply.typed,
        )
        columns = {column.key: column for column in reply.columns}
        tools = tuple(dict.fromkeys(tool for each in inputs for tool in each.tools))
        partial = any(each.partial for each in inputs)
        return Dataset(rows, columns, tuple(columns)[: reply.width], source, tools=tools, partial=partial)

    def _shape(self, name: str) -> Shape:
        return replace(self.found[name].shape, first_ids=self._first_ids.get(name, ()))

    async def _resolve(self, name: str) -> None:
        tables, context, resources = self._tables, self._context, self._tables.resources
        if name in self.views or len(self.views) > MAX_VIEWS:
            raise ToolError(f"{name} is made from itself, or from too many other results.")
        if NAME.fullmatch(name):
            await self._resolve_handle(name)
        elif view := next((each for each in tables.views if each.lower() == name), None):
            self.views[name] = tables.views[view]
            self._named_views.append(view)
        elif _FILE.fullmatch(name) and tables.files and (sheet := await tables.files(context, name)):
            self.found[name] = sheet
        elif resources and (table := await resources.table(name, context)):
            self.found[name] = table
        else:
            names = f" The resources are: {', '.join(await resources.names(context))[:2000]}." if resources else ""
            raise ToolError(f"No table {name[:100]!r}.{names}")

    async def _resolve_handle(self, name: str) -> None:
        handle = await self._handle(name)
        if handle.sql:
            # In place of its rows, so that the checks can follow an amount to where it came from.
            self.views[name] = handle.sql
        elif handle.dataset:
            self.found[name] = handle.dataset
        elif handle.call and self._tables.resources:
            self.found[name] = await self._tables.resources.matches(handle.call, self._context)
            self._first_ids[name] = handle.first_ids
        else:
            raise ToolError(f"{name} came from a backend that is no longer connected.")

    async def _handle(self, name: str) -> Handle:
        handle = await self._handles.get(name, self._known_handles)
        if handle.dataset and (lacking := set(handle.dataset.tools) - self._context.offered):
            raise ToolError(f"{name} cannot be used, because {min(lacking)} is not available here.")
        return replace(handle, dataset=None) if self._fresh and (handle.sql or handle.call) else handle

    async def _read(self, need: Need) -> Dataset:
        if isinstance(table := self.found[need.table], Dataset):
            return table
        reads = self.reads
        async with reads.reading[need.table]:
            writes = len(self._context.ledger.writes)
            earlier = reads.done[need.table] = [each for each in reads.done[need.table] if each.writes == writes]
            read = next((each for each in earlier if _covers(each, need.keys, need.conditions)), None)
            if read is None:
                dataset, narrowed = await table.read(need.keys, need.conditions, _progress(table, self._context))
                read = _Read(writes, frozenset(need.keys), need.conditions if narrowed else (), dataset)
                earlier[:] = [*earlier[-2:], read]
        if read.conditions:
            self._narrowed.add(need.table)
        return read.dataset

    async def _other_values(self, choice: Choice) -> str:
        table, others = self.found[choice.table], list(choice.others)
        if choice.table in self._narrowed and not isinstance(table, Dataset):
            others = await table.other_values(choice.key, choice.named)
        return values_warning(f"{choice.table}.{choice.key}", others) if others else ""


def _covers(read: _Read, keys: Collection[str], conditions: Sequence[JsonObject]) -> bool:
    return read.keys.issuperset(keys) and all(each in conditions for each in read.conditions)


def _progress(table: RemoteTable, context: TurnContext) -> Callable[[int, int], None]:
    due = time.monotonic() + PROGRESS_SECONDS

    def report(done: int, total: int) -> None:
        nonlocal due
        if done < total and time.monotonic() >= due:
            due = time.monotonic() + PROGRESS_SECONDS
            context.emit(Status(f"Reading {table.name}: {done:,} of {total:,} records"))

    return report
