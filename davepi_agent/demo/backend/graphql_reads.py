"""Of GraphQL, the reads that the agent makes: Many, Count and ByIds, and the values of a state machine's type.

As in the real one, a record passes through its model: defaults are filled in, enum values get GraphQL names, a value
of the wrong type becomes null, a missing required one fails the query, and deleted records are not left out.
"""

import json
import re

from .accounts import Principal
from .database import Database
from .errors import ApiError, Json
from .table import Collection

_TYPE = re.compile(r'(\w+):__type\(name:"(\w+)"\)')
_READ = re.compile(r"(\w+):(\w+?)(Many|Count|ByIds)\((.*?)\)(?:\{(.*?)\})?")
_COMPUTED = {"slug": lambda row: re.sub("[^a-z0-9]+", "-", row.get("title", "").lower()).strip("-")}


def read(query: str, caller: Principal, database: Database) -> tuple[int, Json]:
    """The status, and the body."""
    states = {
        f"{field[0].upper()}{field[1:]}State_{name}": {"enumValues": [{"name": _name(each)} for each in values]}
        for name, table in database.tables.items()
        for field, values in table.schema.rules.states.items()
    }
    data: Json = {alias: states.get(name) for alias, name in _TYPE.findall(query)}
    for alias, name, kind, arguments, fields in _READ.findall(query):
        table = database.tables.get(name)
        if table is None or not all(_is_scalar(table, each) for each in fields.split()):
            return 400, {"errors": [{"message": f'Cannot query field "{name}{kind}" in this way.'}]}
        given = json.loads("{" + re.sub(r"(\w+):", r'"\1":', arguments.replace("_ID_ASC", "1")) + "}")
        try:
            rows = table.select(caller, _conditions(given), include_deleted=True)
            shown = (_hydrated(table, caller, row, fields.split()) for row in rows[: given.get("limit", 100)])
            data[alias] = len(rows) if kind == "Count" else list(shown)
        except ApiError as error:
            return 200, {"errors": [{"message": str(error)}], "data": None}
    return 200, {"data": data}


def _is_scalar(table: Collection, name: str) -> bool:
    return table.schema.types.get(name, "String" if name in _COMPUTED else "File") != "File"


def _conditions(given: Json) -> Json:
    conditions = dict(given.get("filter", {}))
    bounds = {f"${operator}": value for operator, value in conditions.pop("_operators", {}).get("_id", {}).items()}
    bounds |= {"$in": given["_ids"]} if "_ids" in given else {}
    return conditions | ({"_id": bounds} if bounds else {})


def _hydrated(table: Collection, caller: Principal, row: Json, names: list[str]) -> Json:
    schema, shown = table.schema, {}
    whole = table.readable(caller, schema.defaults() | row)
    for name in names:
        field = schema.fields.get(name, {})
        try:
            value = schema.cast(name, whole.get(name)) if name in schema.types else _COMPUTED[name](whole)
        except ApiError:
            value = None
        if (field.get("required") and value is None) or value not in (None, *field.get("enum", [value])):
            raise ApiError("VALIDATION", f"Cannot return this value for {schema.name}.{name}.")
        shown[name] = _name(value) if field.get("enum") and isinstance(value, str) else value
    return shown


def _name(value: str) -> str:
    return re.sub(r"[^_a-zA-Z0-9]", "_", value)
