"""Reads that can succeed with a wrong answer, and the further questions to the backend that show it."""

import asyncio
import re
from dataclasses import dataclass, replace

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import Json, JsonObject, compact
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import ToolError
from davepi_agent.data.datasets import Rows

from ..client.backend import Backend
from ..client.catalog import ACCEPT_INEXACT, Operation, Resource
from .validation import conditions, operands

MAX_SPELLINGS = 10
MAX_SPELLING_LENGTH = 200


@dataclass(frozen=True)
class Read:
    backend: Backend
    caller: Caller
    operation: Operation
    resource: Resource

    async def page(self, args: JsonObject) -> Json:
        asked = list(conditions(args.get("filter", {})))
        # REST cannot ask for an empty $in.
        nested = {path for path, _ in asked if "." in path and self.backend.is_tenant(self.caller)}
        replies: list[Json] = await together([self._list(args), *map(self._require_path, nested)])
        page = replies[0]
        for name in {path for path, _ in asked if path in self.resource.texts}:
            await self._require_spelling(name, [each for path, each in asked if path == name], page["results"])
        return page

    async def report(self, args: JsonObject, seconds_since_write: float) -> Rows:
        """A declared aggregation. Its pipeline is hidden, so it is held back whenever it may be wrong."""
        declared = self.resource.aggregation(self.operation.member)
        parameters = {name: value for name, value in args.items() if name != ACCEPT_INEXACT}
        replies: list[Json] = await together(
            [
                self.backend.call(self.caller, self.operation.tool.name, parameters),
                self._count_deleted(),
                *map(self._first_currency, ("asc", "desc") if "currency" in self.resource.stored else ()),
            ]
        )
        found, deleted, *currencies = replies
        rows = await asyncio.to_thread(lambda: Rows.of(_without_noise(found)))
        doubts = []
        if deleted:
            doubts.append(f"This report may count deleted records, of which there are {deleted:,}.")
        if len(set(currencies)) > 1 and not all(code.encode() in rows.lines.upper() for code in currencies):
            doubts.append("This report may add up amounts in different currencies.")
        if seconds_since_write < declared.cache.get("ttlSeconds", 0):
            doubts.append("This report is cached, and may not show the change just made.")
        if doubts and not args.get(ACCEPT_INEXACT):
            raise ToolError(
                f"{' '.join(doubts)} For exact figures, use list_{self.operation.resource} and query_results. "
                f"Only if those cannot give the answer, call this again with {ACCEPT_INEXACT}: true."
            )
        if rows.count == declared.max_results:
            doubts.append(f"Partial: this report stops at {rows.count:,} rows, and there may be more.")
        return replace(rows, notes=tuple(doubts))

    async def _list(self, args: JsonObject) -> Json:
        return await self.backend.call(self.caller, f"list_{self.operation.resource}", args)

    async def _require_path(self, path: str) -> None:
        """/_describe does not look inside a field, and the backend drops a condition on a path that it lacks."""
        if (await self._list({"filter": {path: {"$in": []}}, "perPage": 1}))["totalResults"]:
            raise ToolError(f"The backend has no field {path!r} to filter by. Look at a record for the names.")

    async def _require_spelling(self, name: str, asked: list[Json], rows: list[JsonObject]) -> None:
        """Text matches exactly, so "Won" finds no deal, and excludes none."""
        named = {text for each in asked for text in operands(each, "$eq", "$in", "$ne", "$nin") if _has_case(text)}
        held = _texts(rows, name)
        if unseen := sorted(named - held)[:MAX_SPELLINGS]:
            queries = ({name: {"$regex": f"^{re.escape(text)}$", "$options": "i"}} for text in unseen)
            for page in await together(self._list({"filter": query}) for query in queries):
                held |= _texts(page["results"], name)
        missed = {text.lower(): text for text in named - held}
        for text in held - named:
            if text.lower() in missed:
                raise ToolError(
                    f"Text matches exactly, and {name} holds {compact(text)}, not {compact(missed[text.lower()])}."
                )

    async def _count_deleted(self) -> int:
        """The backend leaves them out of every list, but not out of an aggregation."""
        if not self.resource.features.soft_delete:
            return 0
        page = await self._list({"filter": {"deletedAt": {"$ne": None}}, "includeDeleted": True, "perPage": 1})
        return int(page["totalResults"])

    async def _first_currency(self, direction: str) -> str:
        page = await self._list({"filter": {"currency": {"$ne": None}}, "sort": f"currency:{direction}", "perPage": 1})
        return "".join(_texts(page["results"], "currency")).upper()


def _has_case(value: Json) -> bool:
    return isinstance(value, str) and len(value) <= MAX_SPELLING_LENGTH and value.lower() != value.upper()


def _texts(rows: list[JsonObject], name: str) -> set[str]:
    return {text for row in rows for text in operands(row.get(name), "$eq", "$in") if isinstance(text, str)}


def _without_noise(value: Json) -> Json:
    """The database adds binary fractions: 0.3, not 0.30000000000000004."""
    if isinstance(value, list):
        return list(map(_without_noise, value))
    if isinstance(value, dict):
        return {key: _without_noise(each) for key, each in value.items()}
    return float(f"{value:.15g}") if isinstance(value, float) else value
