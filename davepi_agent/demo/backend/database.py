"""All the tables, and what spans them: relations, idempotency keys and files."""

import itertools
import json
import secrets
import time
import uuid
from collections.abc import Iterable
from importlib.resources import files

from cachetools import TTLCache

from .accounts import Principal
from .errors import ApiError, Json
from .rules import RULES, Rules
from .schema import Schema, timestamp
from .table import Collection, ListQuery


class Database:
    def __init__(self) -> None:
        self.described: Json = json.loads(files(__package__).joinpath("describe.json").read_bytes())
        self.tables: dict[str, Collection] = {}
        self._ids = itertools.count(int(time.time()) << 64 | secrets.randbits(32) << 24)
        self._created: TTLCache[tuple[str, str, str], tuple[Json, Json]] = TTLCache(100_000, 24 * 3600)
        for key, described in list(self.described["schemas"].items()):
            name = key.removeprefix("v1/")
            self.add(Schema(name, described, RULES.get(name, Rules())))

    def new_id(self) -> str:
        return f"{next(self._ids):024x}"

    def add(self, schema: Schema) -> None:
        self.described["schemas"][f"v1/{schema.name}"] = schema.described
        self.tables[schema.name] = Collection(schema, self.new_id)

    def show(self, table: Collection, caller: Principal, row: Json, include: Iterable[str] = ()) -> Json:
        """A row as a reply holds it."""
        schema = table.schema
        shown = table.readable(caller, row)
        for name in schema.files:
            if shown.get(name):
                shown[name] = shown[name] | {"url": file_url(shown[name])}
        if schema.rules.states:
            shown["availableTransitions"] = {name: schema.next_states(name, row[name]) for name in schema.rules.states}
        return shown | {name: self.related(table, caller, row, name) for name in include}

    def page(self, table: Collection, caller: Principal, listing: ListQuery, include: Iterable[str]) -> Json:
        page = table.page(caller, listing)
        return page | {"results": [self.show(table, caller, row, include) for row in page["results"]]}

    def related(self, table: Collection, caller: Principal, row: Json, name: str) -> list[Json] | Json | None:
        relation = table.schema.relations[name]
        target = self.tables[relation["target"]]
        here, there = relation.get("localKey", "_id"), relation.get("foreignKey", "_id")
        rows = [
            target.readable(caller, other) for other in target.select(caller, {}) if other.get(there) == row.get(here)
        ]
        return rows if relation["kind"] == "hasMany" else next(iter(rows), None)

    def create(self, table: Collection, caller: Principal, record: Json, idempotency_key: str | None) -> Json:
        key = (caller.id, table.schema.name, idempotency_key or "")
        if key in self._created:
            first_record, result = self._created[key]
            if first_record != record:
                raise ApiError("IDEMPOTENCY_CONFLICT", "Idempotency-Key was reused with a different request body")
            return result | {"_idempotent_replay": True}
        result = self.show(table, caller, table.create(caller, record))
        if idempotency_key:
            self._created[key] = (record, result)
        return result


def attach(
    table: Collection, caller: Principal, row_id: str, name: str, filename: str, content_type: str, size: int
) -> Json:
    """Record an upload. Only the file's details are kept, so its URL serves nothing."""
    row = table.find(caller, row_id, "write")
    options = table.schema.fields[name].get("file", {})
    if content_type not in options.get("accept", [content_type]):
        raise ApiError("VALIDATION", f"File type {content_type} not allowed for {name}")
    key = f"{options.get('access', 'public')}/{table.schema.name}/{row_id}/{name}/{uuid.uuid4()}-{filename}"
    meta = {"key": key, "bucket": None, "size": size, "contentType": content_type, "originalName": filename}
    meta["uploadedAt"] = timestamp()
    table.write(caller, "update", row, {name: meta})
    return meta | {"url": file_url(meta)}


def file_url(meta: Json) -> str:
    signature = f"?exp={int(time.time()) + 300}&sig={secrets.token_hex(32)}"
    return f"/_files/{meta['key']}{signature if meta['key'].startswith('private/') else ''}"
