"""The rows of one resource, with tenancy, field rights, soft delete, unique keys and audit."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import LRUCache

from . import query
from .accounts import Principal
from .errors import ApiError, Json
from .schema import OWNER_FIELDS, Schema, timestamp

PAGE_SIZE = 20


@dataclass(frozen=True)
class ListQuery:
    filter: Json
    page: int = 1
    per_page: int = PAGE_SIZE
    sort: str | None = None
    text: str | None = None
    include_deleted: bool = False

    def envelope(self, rows: list[Json]) -> Json:
        results = rows[(self.page - 1) * self.per_page : self.page * self.per_page]
        return {"results": results, "totalResults": len(rows), "page": self.page, "perPage": self.per_page}


class Collection:
    """Stored rows are replaced and never changed, so audit entries and cached scans can share them."""

    def __init__(self, schema: Schema, new_id: Callable[[], str]) -> None:
        self.schema = schema
        self.rows: dict[str, Json] = {}
        self._new_id = new_id
        self._holders: dict[tuple[object, ...], str] = {}
        self._audit: dict[str, list[Json]] = {}
        self._scans: LRUCache[str, list[Json]] = LRUCache(16)

    def select(self, caller: Principal, conditions: Json, include_deleted: bool = False) -> list[Json]:
        """The matching rows that the caller may read, in `_id` order."""
        owner = None if self.schema.crosses_tenants("list", caller.roles) else caller.id
        overridden = {"userId": owner, "deletedAt": not include_deleted}
        conditions = query.cast_filter(self.schema, {k: v for k, v in conditions.items() if not overridden.get(k)})
        bounds = query.take_id_bounds(conditions)
        conditions = {"$and": [conditions, *self._scopes(caller)]}
        key = json.dumps([owner, include_deleted, conditions])
        if key not in self._scans:
            rows = (row for row in self.rows.values() if owner in (None, row["userId"]))
            live = (row for row in rows if include_deleted or not row.get("deletedAt"))
            self._scans[key] = sorted(query.matching(live, conditions), key=query.row_id)
        return query.within(self._scans[key], bounds)

    def page(self, caller: Principal, listing: ListQuery) -> Json:
        rows = self.select(caller, listing.filter, listing.include_deleted)
        if listing.text and self.schema.features.get("search"):
            rows = query.searched(self.schema, rows, listing.text, (listing.sort or "").startswith("score"))
        return listing.envelope(query.ordered(rows, listing.sort, listing.page * listing.per_page))

    def find(self, caller: Principal, row_id: str, action: str = "list", deleted: bool | None = False) -> Json:
        """One row. `deleted` says whether it must be soft-deleted; None takes either."""
        row = self.rows.get(self.schema.cast("_id", row_id))
        if (
            row is None
            or (row["userId"] != caller.id and not self.schema.crosses_tenants(action, caller.roles))
            or deleted not in (None, bool(row.get("deletedAt")))
            or not query.matching([row], {"$and": self._scopes(caller)})
        ):
            raise self._not_found()
        return row

    def readable(self, caller: Principal, row: Json) -> Json:
        return {name: value for name, value in row.items() if self.schema.allows("read", name, caller.roles)}

    def history(self, caller: Principal, row_id: str) -> list[Json]:
        entries = self._audit.get(self.find(caller, row_id, deleted=None)["_id"], [])
        parts = ("before", "after", "diff")
        return [entry | {p: entry[p] and self.readable(caller, entry[p]) for p in parts} for entry in reversed(entries)]

    def insert(self, owner: str, values: Json) -> Json:
        """Store a row as a database import would: any state and dates, no checks of rights, no audit."""
        if unknown := values.keys() - self.schema.types.keys():
            raise ValueError(f"{self.schema.name} has no field {', '.join(sorted(unknown))}")
        return self._store(
            self._new_row(owner, self._cast({"updatedAt": values.get("createdAt", timestamp())} | values))
        )

    def create(self, caller: Principal, record: Json) -> Json:
        try:
            values = self._cast(self._writable(caller, "create", record))
        except ApiError as error:
            raise ApiError("VALIDATION", str(error)) from None
        row = self._new_row(caller.id, values | self.schema.initial_states())
        self.schema.check_new(row)
        return self.write(caller, "create", {}, row)

    def update(self, caller: Principal, row_id: str, record: Json) -> Json:
        row = self.find(caller, row_id, "write")
        if record and record.keys().isdisjoint(self.schema.types):
            raise self._not_found()
        changes = self._cast(self._writable(caller, "update", record))
        self.schema.check_transitions(row, changes)
        updated = self.write(caller, "update", row, changes)
        for name in self.schema.rules.states:
            if row[name] != updated[name]:
                self._log(caller, "transition", row, updated)
        return updated

    def delete(self, caller: Principal, row_id: str) -> Json:
        row = self.find(caller, row_id, "delete")
        refusal = self.schema.rules.agent_delete_refusal
        if refusal and "agent" in caller.roles:
            raise ApiError("FORBIDDEN", refusal)
        if self.schema.features["softDelete"]:
            self.write(caller, "delete", row, {"deletedAt": timestamp()})
            return {"acknowledged": True, "softDeleted": True, "_id": row_id}
        self._release(self.rows.pop(row_id))
        return {"acknowledged": True, "deletedCount": 1}

    def restore(self, caller: Principal, row_id: str) -> Json:
        self.write(caller, "restore", self.find(caller, row_id, "delete", deleted=True), {"deletedAt": None})
        return {"acknowledged": True, "restored": True, "_id": row_id}

    def write(self, caller: Principal, action: str, row: Json, changes: Json) -> Json:
        stored = self._store(row | changes)
        self._log(caller, action, row, stored)
        return stored

    def _not_found(self) -> ApiError:
        return ApiError("NOT_FOUND", f"{self.schema.name} not found")

    def _scopes(self, caller: Principal) -> list[Json]:
        return [
            query.cast_filter(self.schema, scope) for role, scope in self.schema.scopes.items() if role in caller.roles
        ]

    def _writable(self, caller: Principal, action: str, record: Json) -> Json:
        names = {*self.schema.fields, "createdAt"} - {*OWNER_FIELDS, *self.schema.files}
        return {k: v for k, v in record.items() if k in names and self.schema.allows(action, k, caller.roles)}

    def _cast(self, values: Json) -> Json:
        cast = {name: self.schema.cast(name, value) for name, value in values.items()}
        return {k: [v] if self.schema.is_list(k) and not isinstance(v, list | None) else v for k, v in cast.items()}

    def _new_row(self, owner: str, values: Json) -> Json:
        now = timestamp()
        owners = {name: owner for name in OWNER_FIELDS if name in self.schema.fields}
        stamps = {"updatedAt": now, "createdAt": now, "__v": 0}
        return {"_id": self._new_id(), **owners, **values, **(self.schema.defaults() | stamps | values)}

    def _unique_keys(self, row: Json) -> dict[tuple[object, ...], tuple[str, ...]]:
        single = [(name,) for name, field in self.schema.fields.items() if field.get("unique")]
        return {(names, *map(row.get, names)): names for names in (self.schema.rules.unique, *single) if names}

    def _store(self, row: Json) -> Json:
        keys = self._unique_keys(row)
        for key, names in keys.items():
            if self._holders.get(key, row["_id"]) != row["_id"]:
                raise ApiError("DUPLICATE", f"Duplicate value for: {', '.join(names)}")
        self._release(self.rows.get(row["_id"], {}))
        self._holders |= dict.fromkeys(keys, str(row["_id"]))
        self.rows[row["_id"]] = row
        return row

    def _release(self, row: Json) -> None:
        self._scans.clear()
        for key in self._unique_keys(row):
            self._holders.pop(key, None)

    def _log(self, caller: Principal, action: str, before: Json, after: Json) -> None:
        now = timestamp()
        entry = {"_id": self._new_id(), "userId": caller.id, "resource": self.schema.name, "recordId": after["_id"]}
        diff = {name: [before.get(name), value] for name, value in after.items() if before.get(name) != value}
        change = {"action": action, "before": before or None, "after": after, "diff": diff}
        stamps = {"reqId": None, "ip": None, "userAgent": None, "createdAt": now, "updatedAt": now, "__v": 0}
        self._audit.setdefault(after["_id"], []).append(entry | change | stamps)
