"""What a backend holds: /_describe for the fields, joined with tools/list for the tools."""

import contextlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from davepi_agent.core.errors import BackendError, ToolError
from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.core.tools import Tool

AGENT_SCHEMAS = frozenset({"agentPersona", "agentMemory", "customerProfile", "skill", "conversation"})
# With these, any chat user could read every transcript and rewrite the prompt.
PRIVATE = AGENT_SCHEMAS | {"apiClient"}
READ_VERBS = frozenset({"list", "get", "search", "history", "aggregate", "fetch"})
# On every record, though /_describe leaves them out.
BUILT_IN_FIELDS = {"_id": "String", "createdAt": "Date"}
# Our own argument to every aggregation.
ACCEPT_INEXACT = "acceptInexact"
BOOKKEEPING = frozenset({"userId", "accountId", "__v", "deletedAt", "updatedAt", "availableTransitions"})


class _Described(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)


class Field(_Described):
    name: str
    type: str = "Mixed"
    required: bool = False
    default: Json = None
    enum: list[Json] | None = None
    reference: str | None = None
    stamped: bool = False
    computed: bool = False
    label: str | None = None
    unique: bool = False
    # A file field's `maxBytes` and `accept`.
    file: JsonObject = {}
    # Such as "currency:USD".
    format: str | None = None
    widget: str | None = None
    acl: JsonObject = {}
    # A state machine's states. /_describe lacks them, so they are filled in from GraphQL where it tells.
    states: list[str] = []

    @property
    def readers(self) -> frozenset[str]:
        """The only roles that may read it, if it has such a rule."""
        return frozenset(self.acl.get("read") or ())

    @property
    def set_by_server(self) -> bool:
        return self.stamped or self.name in ("userId", "accountId")


class DescribedRelation(_Described):
    target: str
    local_key: str | None = None
    foreign_key: str | None = None
    kind: str = ""
    # Whether it has a tool of its own.
    callable: bool = True


class Features(_Described):
    soft_delete: bool = False
    search: list[str] = []


class Aggregation(_Described):
    name: str
    max_results: int = 10_000
    cache: JsonObject = {}


class Resource(_Described):
    # Its REST route.
    path: str = ""
    fields: list[Field] = []
    features: Features = Features.model_construct()
    relations: dict[str, DescribedRelation] = {}
    aggregations: list[Aggregation] = []
    display_field: str | None = None
    description: str | None = None
    acl: JsonObject = {}

    @cached_property
    def stored(self) -> dict[str, Field]:
        """Computed fields do not exist over MCP."""
        return {field.name: field for field in self.fields if not field.computed}

    @cached_property
    def writable(self) -> dict[str, Field]:
        return {name: field for name, field in self.stored.items() if not field.set_by_server and field.type != "File"}

    @cached_property
    def types(self) -> dict[str, str]:
        return BUILT_IN_FIELDS | {name: field.type for name, field in self.stored.items()} | {"deletedAt": "Date"}

    @cached_property
    def references(self) -> dict[str, str]:
        """For each field that holds another record's id, that record's resource."""
        keys = {each.local_key: each.target for each in self.relations.values() if each.local_key}
        return keys | {name: field.reference for name, field in self.stored.items() if field.reference}

    @cached_property
    def texts(self) -> set[str]:
        names = {name for name, field in self.writable.items() if field.type in ("String", "[String]")}
        return names - self.references.keys()

    def aggregation(self, name: str) -> Aggregation:
        return next((each for each in self.aggregations if each.name == name), Aggregation(name=name))


class _Description(_Described):
    schemas: dict[str, Resource]


@dataclass(frozen=True, slots=True)
class Operation:
    """A tool named `<verb>_<resource>`, or `<verb>_<resource>_<member>` for a relation, aggregation or file field."""

    tool: Tool
    verb: str
    # "" for a tool that belongs to no schema, such as a plugin's.
    resource: str
    member: str


@dataclass(frozen=True, eq=False)
class Catalog:
    # The agent's own schemas are in neither of these.
    resources: dict[str, Resource]
    operations: dict[str, Operation]

    def operation(self, tool: str) -> Operation:
        if tool not in self.operations:
            raise ToolError(f"The backend no longer has {tool}.")
        return self.operations[tool]


def read_resources(description: bytes) -> dict[str, Resource]:
    try:
        schemas = _Description.model_validate_json(description).schemas
    except ValidationError:
        raise BackendError("The server at DAVEPI_URL does not describe itself as dAvePi does.") from None
    return {path.partition("/")[2]: resource for path, resource in schemas.items()}


def name_clash(description: bytes) -> str:
    """Why /mcp fails, if two versions of the API have a schema of the same name."""
    with contextlib.suppress(ValidationError):
        names = Counter(path.partition("/")[2] for path in _Description.model_validate_json(description).schemas)
        for name in (name for name, count in names.items() if count > 1):
            return f"Tool list_{name} is already registered, since {name} is in two API versions. Rename one of them."
    return ""


def build_catalog(described: dict[str, Resource], listed: list[JsonObject]) -> Catalog:
    resources = {name: resource for name, resource in described.items() if name not in PRIVATE}
    operations = {}
    for entry in listed:
        verb, _, rest = entry["name"].partition("_")
        name = _owner(rest, described)
        member = rest[len(name) + 1 :] if name else ""
        relations = resources[name].relations if name in resources else {}
        barred = {"__none__"} | {label for label, relation in relations.items() if relation.target in PRIVATE}
        if name in PRIVATE or member in barred:
            continue
        parameters = _parameters(entry["inputSchema"], barred) if name else entry["inputSchema"]
        if name and verb == "aggregate":
            parameters["properties"][ACCEPT_INEXACT] = {"type": "boolean", "description": "Only when an error says so"}
        if name and verb == "upload":
            parameters["properties"]["file"] = {"type": "string", "description": _RECEIVED_FILE}
            parameters["required"] = ["id"]
        description = _SHORT[verb].format(name) if verb in _SHORT and name and not member else entry["description"]
        targets = [name, *([relations[member].target] if member in relations else [])]
        reads = tuple(f"list_{each}" for each in targets) if name and verb in READ_VERBS else ()
        tool = Tool(entry["name"], description, parameters, verb not in READ_VERBS, name or "other", reads=reads)
        operations[tool.name] = Operation(tool, verb, name, member)
    return Catalog(resources, operations)


_SHORT = {
    "list": "List {} records.",
    "create": "Create a {} record.",
    "update": "Set the given fields of a {} record.",
}
_RECEIVED_FILE = "The name of a file that the person sent. Then leave out base64, filename and mimeType"
# The system prompt explains these once, for all tools.
_EXPLAINED = frozenset({"id", "filter", "record", "sort", "include", "includeDeleted", "q", "page", "perPage"})
_NOISE = frozenset({"propertyNames", "additionalProperties", "description"})


def _owner(rest: str, described: dict[str, Resource]) -> str:
    """The longest schema name that `rest` starts with: `order_item` before `order`."""
    while rest and rest not in described and rest not in PRIVATE:
        rest = rest.rpartition("_")[0]
    return rest


def _parameters(schema: JsonObject, barred: set[str]) -> JsonObject:
    """The schema, shorter, and closed: the backend would ignore an unknown argument without a word."""
    properties = {}
    for name, shape in schema.get("properties", {}).items():
        if name in _EXPLAINED:
            shape = {word: value for word, value in shape.items() if word not in _NOISE and value != 2**53 - 1}
        if name == "include":
            allowed = [relation for relation in shape.get("items", {}).get("enum", ()) if relation not in barred]
            shape = {"type": "array", "items": {"type": "string", "enum": allowed}} if allowed else None
        # The agent supplies the idempotency key.
        if shape is not None and name != "idempotencyKey":
            properties[name] = shape
    required = {"required": schema["required"]} if schema.get("required") else {}
    return {"type": "object", "properties": properties, **required, "additionalProperties": False}
