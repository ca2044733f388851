"""The model's own read calls, and the further questions to the backend that show when an answer would mislead."""

import asyncio
from dataclasses import dataclass, replace

from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.sources import Source
from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.data.datasets import Dataset, profile, read_now
from davepi_agent.data.previews import recurring_values, values_warning
from davepi_agent.data.resources import Listing
from davepi_agent.data.rows import Rows

from ..client.catalog import ACCEPT_INEXACT, Catalog, Operation
from .filter_checks import check, conditions, operands
from .paging import Paging
from .tables import ResourceTable, ResourceTables


@dataclass(frozen=True)
class Read:
    tables: ResourceTables
    catalog: Catalog
    operation: Operation
    context: TurnContext

    async def run(self, call: ToolCall, seconds_since_write: float) -> Json:
        operation, args = self.operation, call.args
        relation = self.catalog.resources[operation.resource].relations.get(operation.member)
        if operation.verb == "history":
            paging = Paging(self.tables.backend, self.context.caller, call.name)
            return _without_stamps(
                await (self._call(args) if args.keys() & {"page", "perPage"} else paging.by_number(args))
            )
        if operation.verb == "aggregate":
            return await self._report(await self._open(operation.resource, {}), args, seconds_since_write)
        if operation.verb == "fetch" or (relation and relation.target not in self.catalog.resources):
            return await self._call(args)
        table = await self._open(relation.target if relation else operation.resource, args)
        if operation.verb != "get" and not operation.member:
            return await self._page(table, args)
        found = await self._call(args)
        if isinstance(found, list):
            return Listing(await self._dataset(table, found, len(found)), len(found), extras=_transitions(found))
        if not isinstance(found, dict):
            return found
        [record] = (dataset := await self._dataset(table, [found], 1)).rows
        self.context.ledger.sources.append(dataset.source)
        extras = {
            "availableTransitions": found.get("availableTransitions"),
            "warning": " ".join(dataset.source.warnings),
        }
        return record | {key: value for key, value in extras.items() if value}

    async def _open(self, name: str, args: JsonObject) -> ResourceTable:
        return await self.tables.open(self.catalog, name, args, self.context)

    async def _call(self, args: JsonObject) -> Json:
        return await self.tables.backend.call(self.context.caller, self.operation.tool.name, args)

    async def _dataset(self, table: ResourceTable, records: list[JsonObject], total: int) -> Dataset:
        warnings: tuple[str, ...] = ()
        try:
            await table.add_computed(records, table.computed)
        except ToolError as error:
            warnings = (str(error),)
        dataset = table.dataset(Rows.of(map(table.tidy, records)), total)
        if not warnings and dataset.tools[0] == self.operation.tool.name:
            return dataset
        lacking = table.computed if warnings else []
        return replace(
            dataset,
            columns={key: each for key, each in dataset.columns.items() if key not in lacking},
            top_level=tuple(key for key in dataset.top_level if key not in lacking),
            preferred=tuple(key for key in dataset.preferred if key not in lacking),
            source=replace(dataset.source, warnings=warnings),
            # The call itself was allowed, even where listing the resource is not.
            tools=(self.operation.tool.name, *dataset.tools[1:]),
        )

    async def _page(self, table: ResourceTable, args: JsonObject) -> Listing:
        check(self.catalog, self.operation, args, table.withheld)
        asked = list(conditions(args.get("filter", {})))
        where = await table.query(args.get("filter", {}))
        # REST cannot ask for an empty $in.
        nested = {path for path, _ in asked if "." in path and not table.filters.plain}
        named = _named_values(table, asked)
        replies: list[Json] = await together(
            [
                self._call(args | {"filter": where} if "filter" in args else args),
                *(table.other_values(key, values, {}) for key, values in named.items()),
                *(_require_path(table, path) for path in nested),
            ]
        )
        records, total = replies[0]["results"], replies[0]["totalResults"]
        dataset, extras = await self._dataset(table, records, total), _transitions(records)
        warnings = list(dataset.source.warnings)
        for (key, values), others in zip(named.items(), replies[1:], strict=False):
            valid = table.fields[key].values
            if (
                valid
                and not total
                and len(asked) == 1
                and not {each.lower() for each in values} & {each.lower() for each in valid}
            ):
                raise ToolError(f"{key} is one of: {', '.join(dict.fromkeys([*valid, *others]))}.")
            warnings += [values_warning(key, others)] if others else []
        if warnings:
            dataset = replace(dataset, source=replace(dataset.source, warnings=tuple(warnings)))
        if args.keys() & {"page", "perPage"}:
            partial = f"Partial: based on {len(records):,} of {total:,} matching records."
            return Listing(
                dataset.noting(partial, partial=True) if len(records) < total else dataset, total, extras=extras
            )
        if len(records) < total and not args.get("q") and (few := await _some_values(table, records, where)):
            extras["someValues"] = few
        return Listing(dataset, total, True, extras)

    async def _report(self, table: ResourceTable, args: JsonObject, seconds_since_write: float) -> Listing:
        """A declared aggregation. Its pipeline is hidden, so it is held back whenever it may be wrong."""
        declared = table.resource.aggregation(self.operation.member)
        holder = next((each.currency_key for each in table.fields.values() if each.currency_key), "")
        replies: list[Json] = await together(
            [
                self._call({name: value for name, value in args.items() if name != ACCEPT_INEXACT}),
                _count_deleted(table),
                _extremes(table, holder),
                _extremes(table, "userId" if "userId" in table.fields else ""),
            ]
        )
        found, deleted, currencies, owners = replies
        source = Source((read_now(self.operation.tool.name, len(found), self.operation.tool.name),))
        dataset = await asyncio.to_thread(lambda: profile(_without_noise(found), self.tables.columns.zone, source))
        text, doubts = b"".join(dataset.rows.pieces()).upper(), []
        if deleted:
            doubts.append(f"This report may count deleted records, of which there are {deleted:,}.")
        if len(currencies) > 1 and not all(code.encode() in text for code in currencies):
            doubts.append("This report may add up amounts in different currencies.")
        if len(owners) > 1 or (owners and not found):
            doubts.append("This report covers only this person's own records, and they can list other people's too.")
        if seconds_since_write < declared.cache.get("ttlSeconds", 0):
            doubts.append("This report is cached, and may not show the change just made.")
        if doubts and not args.get(ACCEPT_INEXACT):
            raise ToolError(
                f"{' '.join(doubts)} For exact figures, use SQL on {table.name}. "
                f"Only if that cannot give the answer, call this again with {ACCEPT_INEXACT}: true."
            )
        if len(found) == declared.max_results:
            doubts.append(f"Partial: this report stops at {len(found):,} rows, and there may be more.")
        return Listing(dataset.noting(*doubts, partial=bool(doubts)), len(found))


def _named_values(table: ResourceTable, asked: list[tuple[str, Json]]) -> dict[str, list[str]]:
    """The text that a filter names, for each field that may be a set of choices."""
    resource, named = table.resource, dict[str, list[str]]()
    for key, condition in asked:
        if key in resource.texts and key not in (resource.display_field, *resource.features.search):
            texts = [each for each in operands(condition, "$eq", "$in", "$ne", "$nin") if isinstance(each, str)]
            if texts and key in table.fields and not (table.fields[key].many or resource.stored[key].unique):
                named.setdefault(key, []).extend(texts)
    return named


async def _some_values(table: ResourceTable, records: list[JsonObject], where: JsonObject) -> dict[str, list[str]]:
    """All the values of each field that has few, also those that the first page lacks."""
    seen = recurring_values(records, [key for key in table.fields if key in table.resource.texts])
    rest = await together(table.all_values(key, values, where) for key, values in seen.items())
    return {key: sorted(values) for key, values in zip(seen, rest, strict=True) if values}


def _transitions(records: list[JsonObject]) -> JsonObject:
    """Where each state can go next, said once and not for each record."""
    found: dict[str, JsonObject] = {}
    for record in records:
        for key, allowed in (record.get("availableTransitions") or {}).items():
            found.setdefault(key, {})[record.get(key) or ""] = allowed
    return {"availableTransitions": found} if found else {}


async def _require_path(table: ResourceTable, path: str) -> None:
    """/_describe does not look inside a field, and the backend drops a condition on a path that it lacks."""
    if (await table.call({"filter": {path: {"$in": []}}, "perPage": 1}))["totalResults"]:
        raise ToolError(f"The backend has no field {path!r} to filter by. Look at a record for the names.")


async def _count_deleted(table: ResourceTable) -> int:
    """The backend leaves them out of every list, but not out of an aggregation."""
    if not table.resource.features.soft_delete:
        return 0
    page = await table.call({"filter": {"deletedAt": {"$ne": None}}, "includeDeleted": True, "perPage": 1})
    return int(page["totalResults"])


async def _extremes(table: ResourceTable, key: str) -> set[str]:
    """A text field's first and last value, in upper case."""
    queries = ({"filter": {key: {"$ne": None}}, "sort": f"{key}:{way}", "perPage": 1} for way in ("asc", "desc") if key)
    pages = await together(map(table.call, queries))
    return {str(row[key]).upper() for page in pages for row in page["results"] if key in row}


def _without_stamps(value: Json) -> Json:
    if isinstance(value, list):
        return list(map(_without_stamps, value))
    if isinstance(value, dict):
        return {key: _without_stamps(each) for key, each in value.items() if key not in ("__v", "updatedAt")}
    return value


def _without_noise(value: Json) -> Json:
    """The database adds binary fractions: 0.3, not 0.30000000000000004."""
    if isinstance(value, list):
        return list(map(_without_noise, value))
    if isinstance(value, dict):
        return {key: _without_noise(each) for key, each in value.items()}
    return float(f"{value:.15g}") if isinstance(value, float) else value
