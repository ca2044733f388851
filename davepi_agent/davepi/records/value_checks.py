"""Checks the values of one edit against the schema, and spells each as the backend will store it."""

from collections.abc import Mapping

from davepi_agent.changes.sets import RecordEdit
from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import Json, JsonObject, encode
from davepi_agent.core.visuals import Column
from davepi_agent.render.cells import parse_value, read_date, stored_instant

from ..client.batches import BODY_LIMIT
from ..client.catalog import Resource


def typed(resource: Resource, columns: Mapping[str, Column], edit: RecordEdit) -> JsonObject:
    """Raises `ToolError`, with the valid form. The backend checks an update against neither `required` nor `enum`."""
    values = {}
    for name, given in edit.values.items():
        if name not in resource.writable:
            raise ToolError(f"{name!r} is not a writable field here. Valid: {', '.join(resource.writable)}.")
        field = resource.writable[name]
        try:
            value = parse_value(given, columns[name])
        except ValueError as error:
            raise ToolError(str(error)) from None
        if field.required and value in (None, ""):
            raise ToolError(f"{name} is required, and cannot be empty.")
        if field.enum and any(each not in field.enum for each in each_of(value)):
            raise ToolError(f"{name} must be one of: {', '.join(map(str, field.enum))}.")
        values[name] = each_of(value) if field.type == "Array" and value is not None else value
    needed = [name for name, field in resource.writable.items() if field.required and field.default is None]
    if edit.verb == "create" and (missing := [name for name in needed if name not in values]):
        raise ToolError(f"record lacks required fields: {', '.join(missing)}.")
    if (size := len(encode(values))) > BODY_LIMIT:
        raise ToolError(f"The record has {size:,} bytes, and the backend takes {BODY_LIMIT:,}. Nothing was sent.")
    return values


def as_stored(value: Json, column: Column | None) -> Json:
    """A date becomes a time in UTC, and a plain day midnight there."""
    if column is None or column.kind != "date":
        return value
    if isinstance(value, list):
        return [as_stored(each, column) for each in value]
    moment = read_date(value, column)
    return stored_instant(moment).isoformat(timespec="milliseconds").replace("+00:00", "Z") if moment else value


def each_of(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [] if value is None else [value]
