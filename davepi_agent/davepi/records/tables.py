"""Each resource as a table, read with the caller's rights and within the tool policy."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cachetools import LRUCache

from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.sources import Source
from davepi_agent.core.storage.codec import Json, JsonObject, compact
from davepi_agent.core.visuals import Column
from davepi_agent.data.datasets import Dataset, columns_of, read_now
from davepi_agent.data.resources import Progress
from davepi_agent.data.rows import Rows, as_lines
from davepi_agent.data.sql.messages import FEW_VALUES, MAX_ROWS, SHORT_VALUE, Shape
from davepi_agent.render.cells import canonical, heading

from ..client.backend import Backend
from ..client.catalog import BOOKKEEPING, Catalog, Resource
from ..client.discovery import Discovery
from ..client.visibility import Visibility
from .columns import ResourceColumns
from .filter_checks import check
from .filters import SPELT_OUT, Filters, all_of
from .paging import Paging
from .scans import Scan, add_computed

MAX_BYTES = 500_000_000
# A row costs about this many times more over /mcp, which alone can filter, than over GraphQL.
FILTER_COST = 10
# Past their first page, only this many reads go on at once.
LONG_READS = 3
KEPT_FILTERS = 10_000
VALUE_ROUNDS, VALUE_ROWS = 8, 50
NEVER_UPDATED = "The backend never moves updatedAt. Only a record's history_ tool knows when it last changed."


class ResourceTables:
    def __init__(self, backend: Backend, discovery: Discovery, columns: ResourceColumns) -> None:
        self.backend, self.discovery, self.columns = backend, discovery, columns
        self.visibility = Visibility(backend)
        self.long_reads = asyncio.Semaphore(LONG_READS)
        # The size of each table that was last read quickest through a filter. A watch then needs one request.
        self.filtered: LRUCache[tuple[str, str, str], int] = LRUCache(KEPT_FILTERS)

    async def names(self, context: TurnContext) -> list[str]:
        if not any(name.startswith("list_") for name in context.offered):
            return []
        catalog = await self.discovery.catalog(context.caller)
        return [name for name in catalog.resources if _is_listed(catalog, name, context)]

    async def table(self, name: str, context: TurnContext) -> ResourceTable | None:
        found = next((each for each in await self.names(context) if each.lower() == name), None)
        return await self.open(await self.discovery.catalog(context.caller), found, {}, context) if found else None

    async def matches(self, call: ToolCall, context: TurnContext) -> ResourceTable:
        catalog = await self.discovery.catalog(context.caller)
        operation = catalog.operation(call.name)
        if call.name not in context.offered or operation.verb not in ("list", "search"):
            raise ToolError(f"That handle cannot be used here. Call {call.name} again, if it is available.")
        table = await self.open(catalog, operation.resource, call.args, context)
        check(catalog, operation, call.args, table.withheld)
        return replace(table, args={"sort": "score:desc"} | call.args) if operation.verb == "search" else table

    async def open(self, catalog: Catalog, name: str, args: JsonObject, context: TurnContext) -> ResourceTable:
        """`args` are those of a list or get call."""
        resource, related = catalog.resources[name], {}
        for label in args.get("include", ()):
            target = resource.relations[label].target if label in resource.relations else ""
            if not _is_listed(catalog, target, context):
                raise ToolError(f"{label} cannot be included, because list_{target} is not available.")
            related[label] = await self.open(catalog, target, {}, context)
        hidden = await self.visibility.hidden(context.caller, name, resource)
        withheld = {each: f"This person may not read {name}.{each}." for each in hidden} | {"updatedAt": NEVER_UPDATED}
        return ResourceTable(self, context, name, resource, args, withheld, related)


def _is_listed(catalog: Catalog, name: str, context: TurnContext) -> bool:
    return f"list_{name}" in context.offered and f"list_{name}" in catalog.operations


@dataclass(frozen=True)
class ResourceTable:
    tables: ResourceTables
    context: TurnContext
    name: str
    resource: Resource
    args: JsonObject
    withheld: dict[str, str]
    # By relation, for those that are included.
    related: Mapping[str, ResourceTable]

    @cached_property
    def fields(self) -> dict[str, Column]:
        # The owner matters where a role may list several owners' records.
        wanted = {"deletedAt": self.args.get("includeDeleted"), "userId": self.resource.acl.get("list")}
        left_out = {name for name in BOOKKEEPING if not wanted.get(name)} | self.withheld.keys()
        return {
            key: each for key, each in self.tables.columns.of(self.name, self.resource).items() if key not in left_out
        }

    @cached_property
    def shape(self) -> Shape:
        top = [*self.fields.values(), *(Column(label, heading(label), "json") for label in self.related)]
        nested = [
            replace(
                each,
                key=f"{label}.{key}",
                label=heading(f"{label}.{key}"),
                currency_key=each.currency_key and f"{label}.{each.currency_key}",
            )
            for label, table in self.related.items()
            for key, each in table.fields.items()
            if self.resource.relations[label].kind != "hasMany"
        ]
        return Shape((*top, *nested), tuple(each.key for each in top), self.withheld, self.args.get("sort", ""))

    @cached_property
    def filters(self) -> Filters:
        ids = frozenset({"_id", "userId", *self.resource.references}) - (self.resource.stored.keys() & {"_id"})
        return Filters(self.fields, ids, plain=not self.tables.backend.is_tenant(self.context.caller))

    @cached_property
    def computed(self) -> list[str]:
        return [each.name for each in self.resource.fields if each.computed and each.name in self.fields]

    async def call(self, args: JsonObject) -> Json:
        return await self.tables.backend.call(self.context.caller, f"list_{self.name}", args)

    def tidy(self, record: JsonObject) -> JsonObject:
        """Only the table's fields, with each date as a day or a local time."""
        row = {key: canonical(value, self.fields[key]) for key, value in record.items() if key in self.fields}
        for label, table in self.related.items():
            value = record.get(label)
            row[label] = list(map(table.tidy, value)) if isinstance(value, list) else value and table.tidy(value)
        return row

    async def add_computed(self, records: list[JsonObject], keys: Collection[str]) -> None:
        if wanted := [key for key in self.computed if key in keys]:
            await add_computed(self.tables.discovery.graphql, self.context.caller, self.name, wanted, records)

    def dataset(self, rows: Rows, total: int) -> Dataset:
        columns = {column.key: column for column in self.shape.columns}
        if any(each.kind == "json" for each in self.fields.values()):
            # What lies inside such a field has no schema.
            inner = columns_of(rows.first(1000), self.tables.columns.zone)
            columns |= {key: each for key, each in inner.items() if "." in key and key not in columns}
        files = {each.name for each in self.resource.fields if each.type == "File"}
        ids = {"_id", "userId", "createdAt", "deletedAt", *self.resource.references, *files}
        names = (f"{label}.{each.resource.display_field or 'name'}" for label, each in self.related.items())
        preferred = (*(key for key in self.fields if key not in ids), *names, "createdAt", "deletedAt")
        asked = {key: self.args[key] for key in ("filter", "q", "includeDeleted") if self.args.get(key)}
        described = compact(asked.get("filter") if asked.keys() == {"filter"} else asked) if asked else ""
        source = Source((read_now(self.name, total, f"list_{self.name}", described),), rows=total)
        tools = tuple(f"list_{each.name}" for each in (self, *self.related.values()))
        return Dataset(
            rows, columns, self.shape.top_level, source, tuple(each for each in preferred if each in columns), tools
        )

    async def read(
        self, keys: Collection[str], conditions: Sequence[JsonObject], progress: Progress
    ) -> tuple[Dataset, bool]:
        keys = {"_id", *(key if key in self.fields else key.partition(".")[0] for key in keys)}
        args = {key: self.args[key] for key in ("q", "include", "includeDeleted") if self.args.get(key)}
        args["filter"] = await self.query(self.args.get("filter", {}))
        graphql, caller = self.tables.discovery.graphql, self.context.caller
        scan = Scan(graphql, caller, self.name, self.resource, keys, "includeDeleted" in args)
        scan.refused = bool(args["filter"] or args.keys() & {"q", "include"})
        asked, first = (caller.rights, self.name, compact([args, conditions])), None
        if (size := self.tables.filtered.get(asked, 0)) == 0:
            first = await scan.page("")
        narrowed = None if first and not first[1] else await self._narrowed(args, conditions, scan.total, bool(size))
        if narrowed:
            size = size or scan.total or 0
            scan.refused, scan.total, first, args = True, None, None, narrowed
        rows = Rows()
        async with contextlib.AsyncExitStack() as stack:
            queued = False
            async for records, total in self._pages(scan, first, args):
                rows.add(as_lines(records))
                if max(total, rows.count) > MAX_ROWS or rows.size > MAX_BYTES:
                    raise ToolError(
                        f"{self.name} has {total:,} such records, and a query can read {MAX_ROWS:,}, or "
                        f"{MAX_BYTES // 10**6} MB. Narrow it with a plain condition in WHERE, such as a range of dates."
                    )
                progress(rows.count, total)
                if rows.count < total and not queued:
                    queued = True
                    await stack.enter_async_context(self.tables.long_reads)
        if narrowed and rows.count * FILTER_COST < size:
            self.tables.filtered[asked] = size
        else:
            self.tables.filtered.pop(asked, None)
        return self.dataset(rows, rows.count), bool(narrowed)

    async def query(self, asked: JsonObject) -> JsonObject:
        """A list filter as the backend must be asked it."""
        return self.filters.query(await self._respelt(asked) if self.filters.plain else asked)

    async def other_values(self, key: str, named: Collection[str], within: JsonObject | None = None) -> list[str]:
        if key in self.computed or key not in self.fields:
            return []
        within = await self.query(self.args.get("filter", {})) if within is None else within
        seen = await self.all_values(key, named, within)
        known = {each.lower() for each in named}
        return sorted({each.lower(): each for each in seen if each.lower() not in known}.values())

    async def all_values(self, key: str, known: Collection[str], where: JsonObject) -> set[str]:
        """Empty if there are many. Each round asks for records with a value that has not been seen yet."""
        seen = set(known)
        # An empty value is no choice. REST takes one pattern for a field.
        where = where if "$regex" in compact(where.get(key)) else all_of(where, {key: {"$regex": "."}})
        with contextlib.suppress(ToolError):
            for _ in range(VALUE_ROUNDS):
                query = all_of(where, {key: {"$nin": sorted(seen)}} if seen else {})
                page = await self.call({"filter": query, "perPage": VALUE_ROWS})
                seen |= {text for row in page["results"] if isinstance(text := row.get(key), str)}
                if len(seen - set(known)) > FEW_VALUES or any(len(each) > SHORT_VALUE for each in seen - set(known)):
                    break
                if page["totalResults"] <= len(page["results"]):
                    return seen
        return set()

    async def _respelt(self, asked: JsonObject) -> JsonObject:
        """REST cannot negate a pattern, so text that is to be left out is named in each spelling that is stored."""
        parts = []
        for key, condition in asked.items():
            if key == "$and":
                parts += [await self._respelt(each) for each in condition]
            elif key in self.resource.texts and isinstance(condition, dict) and condition.keys() & {"$ne", "$nin"}:
                texts = [*condition.get("$nin", ()), *([condition["$ne"]] if "$ne" in condition else [])]
                stored = await self.all_values(key, (), self.filters.query({key: {"$in": texts}}))
                rest = {name: each for name, each in condition.items() if name not in ("$ne", "$nin")}
                parts += [{key: rest}] * bool(rest) + [{key: {SPELT_OUT: sorted(stored) or texts}}]
            else:
                parts.append({key: condition})
        return all_of(*parts)

    async def _narrowed(
        self, args: JsonObject, conditions: Sequence[JsonObject], total: int | None, known: bool
    ) -> JsonObject | None:
        """The list call that applies the conditions, if that is the quicker way."""
        usable = [
            self.filters.query(each) for each in conditions if each.keys() <= self.fields.keys() - set(self.computed)
        ]
        # REST takes no $or.
        usable = [each for each in usable if not (self.filters.plain and "$or" in compact(each))]
        if not usable:
            return None
        narrowed = args | {"filter": all_of(args["filter"], *usable)}
        if known:
            return narrowed
        try:
            matches = (await self.call(narrowed | {"perPage": 1}))["totalResults"]
        except ToolError:
            return None
        return narrowed if total is None or total > MAX_ROWS or matches * FILTER_COST < total else None

    async def _pages(
        self, scan: Scan, page: tuple[list[JsonObject], bool] | None, args: JsonObject
    ) -> AsyncIterator[tuple[list[JsonObject], int]]:
        """Rows, and how many there are in all. /mcp reads any stretch that GraphQL cannot."""
        paging = Paging(self.tables.backend, self.context.caller, f"list_{self.name}")
        after, done = "", 0
        while True:
            if page:
                rows, more = page
                after, done = rows[-1]["_id"] if rows else after, done + len(rows)
                yield rows, scan.total or 0
            else:
                more, stop = False, done + scan.limit
                async with contextlib.aclosing(paging.by_id(args, after)) as pages:
                    async for each in pages:
                        await self.add_computed(each.rows, scan.keys)
                        after, done = each.rows[-1]["_id"] if each.rows else after, done + len(each.rows)
                        scan.total = done + each.left
                        yield (
                            [self.tidy({key: row[key] for key in scan.keys if key in row}) for row in each.rows],
                            scan.total,
                        )
                        if more := bool(each.left) and done >= stop and not scan.refused:
                            break
            if not more:
                return
            page = await scan.page(after)
