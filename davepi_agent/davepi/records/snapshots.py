"""Records as they are stored, read in batches, and compared exactly."""

import hashlib
import re
from collections.abc import Collection, Iterable

import orjson

from davepi_agent.changes.records import RecordSnapshot
from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.storage.codec import Json, JsonObject

from ..client.backend import Backend
from ..client.catalog import BOOKKEEPING, BUILT_IN_FIELDS, Resource

PAGE = 200
_OBJECT_ID = re.compile(r"[0-9a-f]{24}")


async def read(
    backend: Backend, caller: Caller, name: str, resource: Resource, ids: Iterable[str]
) -> dict[str, RecordSnapshot]:
    # One malformed id would fail its whole page. A schema that declares its own _id may give it any form.
    valid = [each for each in ids if "_id" in resource.stored or _OBJECT_ID.fullmatch(each)]
    rows = await matching(backend, caller, name, "_id", valid)
    return {str(row["_id"]): snapshot(resource, row) for row in rows}


async def matching(
    backend: Backend, caller: Caller, name: str, field: str, values: list[Json], where: JsonObject | None = None
) -> list[JsonObject]:
    """Records, deleted ones too, whose `field` holds one of the values. About one for each value is expected."""
    pages = await together(
        backend.call(
            caller,
            f"list_{name}",
            {"filter": {field: {"$in": some}} | (where or {}), "includeDeleted": True, "perPage": PAGE},
        )
        for some in chunks(values)
    )
    return [row for page in pages for row in page["results"]]


def chunks(values: list[Json]) -> list[list[Json]]:
    return [values[start : start + PAGE] for start in range(0, len(values), PAGE)]


def snapshot(resource: Resource, row: JsonObject) -> RecordSnapshot:
    deleted = bool(row.get("deletedAt"))
    # A file's signed URL differs on every read.
    stable = {name: _file_key(resource, name, value) for name, value in content(row).items()}
    fingerprint = hashlib.blake2b(orjson.dumps([deleted, stable], option=orjson.OPT_SORT_KEYS), digest_size=12)
    return RecordSnapshot(row, deleted, fingerprint.hexdigest(), hidden_fields(resource, row))


def hidden_fields(resource: Resource, row: Collection[str]) -> frozenset[str]:
    return frozenset(name for name, field in resource.stored.items() if field.acl.get("read") and name not in row)


def content(row: JsonObject) -> JsonObject:
    """What people put into a record."""
    return {
        name: value
        for name, value in row.items()
        if value is not None and name not in BOOKKEEPING and name not in BUILT_IN_FIELDS
    }


def same(sent: Json, stored: Json) -> bool:
    """Exactly equal, but for the ids that the backend adds to nested objects."""
    if isinstance(sent, dict) and isinstance(stored, dict):
        return all(same(sent.get(name), stored.get(name)) for name in sent.keys() | (stored.keys() - {"_id"}))
    if isinstance(sent, list) and isinstance(stored, list):
        return len(sent) == len(stored) and all(map(same, sent, stored, strict=True))
    return bool(sent == stored) and isinstance(sent, bool) == isinstance(stored, bool)


def _file_key(resource: Resource, name: str, value: Json) -> Json:
    is_file = name in resource.stored and resource.stored[name].type == "File"
    return value.get("key") if is_file and isinstance(value, dict) else value
