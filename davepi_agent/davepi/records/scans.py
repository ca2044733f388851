"""Reads a whole resource over GraphQL, which sends only the fields asked for and does not count for each page.

GraphQL passes each record through its model, which /mcp does not: it fills in defaults, and turns a value of the wrong
type into null. Each page is therefore held to the backend's own count of empty values.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import JsonObject, compact

from ..client.catalog import Field, Resource
from ..client.graphql import NAME, Graphql

FIRST_ROWS, MOST_ROWS = 500, 10_000
PAGE_BYTES = 1_500_000
IDS_PER_QUERY = 1000


@dataclass
class Scan:
    graphql: Graphql
    caller: Caller
    name: str
    resource: Resource
    keys: Collection[str]
    with_deleted: bool
    # How many rows the next page asks for.
    limit: int = field(default_factory=lambda: FIRST_ROWS)
    # Known after the first page.
    total: int | None = None
    # GraphQL cannot give these fields of this resource.
    refused: bool = False

    async def page(self, after: str) -> tuple[list[JsonObject], bool] | None:
        """The rows after an _id, and whether more may follow. None if this stretch must be read another way."""
        fields = [each for each in self.resource.fields if each.name in self.keys]
        enums = {each.name: _enum_values(each) for each in fields if each.enum and each.type.strip("[]") == "String"}
        self.refused |= not all(map(NAME.fullmatch, [self.name, *self.keys])) or not all(enums.values())
        if self.refused:
            return None
        # A computed field is given only the fields that the schema lists, and those that are asked for.
        wanted = {"_id", *self.keys, *(["createdAt"] if any(each.computed for each in fields) else [])}
        limit, where = self.limit, self._where({"gt": after} if after else {})
        query = f"rows:{self.name}Many({where},sort:_ID_ASC,limit:{limit}){{{' '.join(sorted(wanted))}}}"
        answer = await self.graphql.query(self.caller, query + ("" if after else f" total:{self.name}Count({where})"))
        rows: list[JsonObject] = answer.data["rows"] if answer.data else []
        # Under a role's scope the backend may drop the condition on _id.
        self.refused = answer.refused or bool(after and rows and str(rows[0]["_id"]) <= after)
        if self.refused or not answer.data:
            return None
        self.total = answer.data.get("total", self.total)
        self.limit = min(max(len(rows) * PAGE_BYTES // answer.size, 20), MOST_ROWS)
        for name, values in enums.items():
            for row in rows:
                held = row[name]
                row[name] = list(map(values.get, held)) if isinstance(held, list) else values.get(held)
        return (rows, len(rows) == limit) if await self._as_stored(rows, fields) else None

    async def _as_stored(self, rows: list[JsonObject], fields: list[Field]) -> bool:
        """Takes filled-in defaults out again. False if a stored value was lost."""
        doubtful = [each.name for each in fields if _is_doubtful(each, rows)]
        if not doubtful:
            return True
        bounds = {"gte": rows[0]["_id"], "lte": rows[-1]["_id"]}
        counts = " ".join(f"{name}:{self.name}Count({self._where(bounds, name)})" for name in doubtful)
        if (empty := (await self.graphql.query(self.caller, counts)).data) is None:
            return False
        for name in doubtful:
            if empty[name] > sum(row[name] is None for row in rows):
                query = f"rows:{self.name}Many({self._where(bounds, name)},limit:{len(rows)}){{_id}}"
                found = (await self.graphql.query(self.caller, query)).data
                ids = {row["_id"] for row in found["rows"]} if found else set()
                for row in rows:
                    row[name] = None if row["_id"] in ids else row[name]
            if empty[name] != sum(row[name] is None for row in rows):
                return False
        return True

    def _where(self, bounds: JsonObject, empty: str = "") -> str:
        parts = ["deletedAt:null"] if self.resource.features.soft_delete and not self.with_deleted else []
        parts += [f"{empty}:null"] if empty else []
        if bounds:
            parts.append("_operators:{_id:{" + ",".join(f"{op}:{compact(each)}" for op, each in bounds.items()) + "}}")
        return "filter:{" + ",".join(parts) + "}"


async def add_computed(
    graphql: Graphql, caller: Caller, name: str, keys: Collection[str], rows: list[JsonObject]
) -> None:
    """/mcp leaves computed fields out."""
    lacking = [row for row in rows if any(key not in row for key in keys)]
    for start in range(0, len(lacking), IDS_PER_QUERY):
        some = {row["_id"]: row for row in lacking[start : start + IDS_PER_QUERY]}
        query = f"rows:{name}ByIds(_ids:{compact(list(some))},limit:{len(some)}){{_id createdAt {' '.join(keys)}}}"
        found = (await graphql.query(caller, query)).data if all(map(NAME.fullmatch, [name, *keys])) else None
        if found is None or len(found["rows"]) != len(some):
            raise ToolError(f"The backend's /graphql did not give the computed fields of {name}: {', '.join(keys)}.")
        for row in found["rows"]:
            some[row["_id"]].update({key: row[key] for key in keys})


def _is_doubtful(described: Field, rows: list[JsonObject]) -> bool:
    if described.computed or described.type.startswith("["):
        return False
    typed = described.type in ("Number", "Date", "Boolean")
    return any(described.default is not None or (typed and row[described.name] is None) for row in rows)


def _enum_values(described: Field) -> dict[str, str]:
    """By their names in GraphQL. Empty if two have the same."""
    values = [each for each in described.enum or () if isinstance(each, str)]
    names = (re.sub(r"^(?=\d)", "a_", re.sub(r"[^_a-zA-Z0-9]", "_", each)) or "EMPTY_STRING" for each in values)
    found = dict(zip(names, values, strict=True))
    return found if len(found) == len(values) and all(each.isascii() for each in values) else {}
