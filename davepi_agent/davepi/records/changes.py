"""What a write will change, and whether it did."""

from dataclasses import replace
from datetime import UTC, datetime

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import Json, JsonObject, compact
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import ToolError
from davepi_agent.core.writes import Change, FieldChange

from ..client.backend import Backend, ToolRefused
from ..client.catalog import BOOKKEEPING, BUILT_IN_FIELDS, Catalog, Operation, Resource

_FINAL = " (cannot be undone)"


async def preview(backend: Backend, caller: Caller, catalog: Catalog, operation: Operation, args: JsonObject) -> Change:
    """Reads the record, and the names of those that it refers to, with the caller's own rights."""
    resource = catalog.resources[operation.resource]
    change = await _change(backend, caller, operation, resource, args)

    async def named(field: str, value: Json) -> Json:
        target = resource.references.get(field, "")
        if target not in catalog.resources or not value or not isinstance(value, str):
            return value
        try:
            record = await backend.call(caller, f"get_{target}", {"id": value})
        except ToolRefused:
            return f"{value} (no such {target} is visible)"
        return f"{_name(catalog.resources[target], record)} ({value})"

    async def with_names(field: FieldChange) -> FieldChange:
        return FieldChange(field.field, *await together(named(field.field, v) for v in (field.before, field.after)))

    return replace(change, fields=tuple(await together(map(with_names, change.fields))))


async def _change(
    backend: Backend, caller: Caller, operation: Operation, resource: Resource, args: JsonObject
) -> Change:
    kind, member = operation.resource, operation.member
    if operation.verb == "create":
        record = args["record"]
        return Change(
            "create", _subject(kind, resource, record), tuple(FieldChange(f, None, v) for f, v in record.items())
        )
    record = await _current(backend, caller, operation, args["id"])
    subject = _subject(kind, resource, record)
    content = {name: value for name, value in record.items() if name not in BOOKKEEPING and name not in BUILT_IN_FIELDS}
    if member:
        file = (record.get(member) or {}).get("originalName")
        after = (
            f"{args['filename']} ({args['mimeType']}, {len(args['base64']) * 3 // 4:,} bytes)"
            if "base64" in args
            else None
        )
        return Change("update", subject + _FINAL if file else subject, (FieldChange(member, file, after),))
    if operation.verb == "update":
        return Change("update", subject, tuple(FieldChange(f, record.get(f), v) for f, v in args["record"].items()))
    # A file's signed URL differs on every read, and would look like a change.
    shown = {name: _file_name(resource, name, value) for name, value in sorted(content.items())}
    if operation.verb == "restore":
        return Change("restore", subject, tuple(FieldChange(name, None, value) for name, value in shown.items()))
    final = "" if resource.features.soft_delete else _FINAL
    return Change("delete", subject + final, tuple(FieldChange(name, value, None) for name, value in shown.items()))


def with_dropped_fields(sent: JsonObject, saved: Json) -> Json:
    """The backend drops a field that the role may not write, and still reports success."""
    if not isinstance(saved, dict):
        return saved
    dropped = [name for name, value in sent.items() if not _same(value, saved.get(name))]
    if not dropped:
        return saved
    return {"warning": f"Tell the person that the backend did not save these as sent: {', '.join(dropped)}.", **saved}


async def _current(backend: Backend, caller: Caller, operation: Operation, record_id: str) -> JsonObject:
    if operation.verb != "restore":
        record: JsonObject = await backend.call(caller, f"get_{operation.resource}", {"id": record_id})
        return record
    query = {"filter": {"_id": record_id}, "includeDeleted": True}
    found: list[JsonObject] = (await backend.call(caller, f"list_{operation.resource}", query))["results"]
    if not found:
        raise ToolError(f"NOT_FOUND: no {operation.resource} has that id.")
    return found[0]


def _subject(kind: str, resource: Resource, record: JsonObject) -> str:
    return f"{kind} {compact(_name(resource, record))}"


def _name(resource: Resource, record: JsonObject) -> str:
    person = " ".join(str(record[name]) for name in ("first_name", "last_name") if record.get(name))
    texts = [name for name, field in resource.writable.items() if field.type == "String" and not name.endswith("Id")]
    shown = person if resource.display_field == "first_name" else record.get(resource.display_field or "")
    names = (shown, record.get("name"), record.get("title"), person)
    name = next(filter(None, (*names, *map(record.get, texts), record.get("_id"))), "")
    return str(name)[:120]


def _file_name(resource: Resource, name: str, value: Json) -> Json:
    is_file = name in resource.stored and resource.stored[name].type == "File"
    return value.get("originalName") if is_file and isinstance(value, dict) else value


def _same(sent: Json, saved: Json) -> bool:
    """Equal, allowing for the backend's casts and for the ids that it adds to nested objects."""
    if isinstance(sent, dict) and isinstance(saved, dict):
        return all(_same(value, saved.get(name)) for name, value in sent.items())
    if isinstance(sent, list) and isinstance(saved, list):
        return len(sent) == len(saved) and all(map(_same, sent, saved))
    if sent == saved or compact(sent).strip('"') == compact(saved).strip('"'):
        return True
    try:
        when = datetime.fromisoformat(sent)
        return when.replace(tzinfo=when.tzinfo or UTC) == datetime.fromisoformat(saved)
    except (TypeError, ValueError):
        return False
