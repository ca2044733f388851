"""The catalog as prompt text, so that the model's first call can already fetch the right data."""

from collections import defaultdict

from ..client.catalog import ACCEPT_INEXACT, Catalog, Field, Operation, Resource

# Past this many characters, the catalog shrinks to names.
FULL_CATALOG_LENGTH = 18_000
SHAPES = {
    "list": (
        "list_R {filter?, sort?, perPage?, page?, q?, include?: [relation], includeDeleted?}: filter is a MongoDB "
        "query on R's own fields, with ISO dates; text matches exactly, unless by $regex with $options i. sort is "
        '"field:asc" or "field:desc". Leave out perPage and page to mean every match; give perPage only for "the top '
        'N" of a complete filter. include embeds related records.'
    ),
    "get": "get_R {id, include?}",
    "search": "search_R {q}: full text, where R is marked searchable",
    "history": "history_R {id}: who changed a record, and when",
    "create": "create_R {record}",
    "update": "update_R {id, record}: only the fields to change",
    "delete": "delete_R {id}",
    "restore": "restore_R {id}: undoes a delete",
}
LEGEND = (
    "Every record also has _id, createdAt and updatedAt. Fields are text unless a type is given; * is required; "
    "→R holds the _id of an R. Where a field's values are not listed, list without that filter, "
    "and narrow in SQL. An aggregate_ tool is a fixed report that may ignore currencies and count deleted records: "
    "take counts and sums from list_R instead."
)


def guide(catalog: Catalog, offered: frozenset[str]) -> str:
    by_resource: dict[str, list[Operation]] = defaultdict(list)
    for name, operation in catalog.operations.items():
        if name in offered:
            by_resource[operation.resource].append(operation)
    others = by_resource.pop("", [])
    if not by_resource and not others:
        return ""
    verbs = {operation.verb for operations in by_resource.values() for operation in operations if not operation.member}
    entries = [_entry(name, catalog.resources[name], operations) for name, operations in by_resource.items()]
    if sum(map(len, entries)) > FULL_CATALOG_LENGTH:
        entries = [f"{', '.join(by_resource)}\nCall use_resource for a resource's fields and its other tools."]
    return "\n".join(
        [
            "# Business data\nTools for a resource R:",
            *(f"- {shape}" for verb, shape in SHAPES.items() if verb in verbs),
            f"{LEGEND}\nResources:",
            *entries,
            *(f"- other: {_signature(operation)}" for operation in others),
        ]
    )


def fields_of(resource: Resource) -> str:
    shown = (field for field in resource.stored.values() if not field.set_by_server)
    return ", ".join(_field(field, resource.references.get(field.name)) for field in shown)


def _entry(name: str, resource: Resource, operations: list[Operation]) -> str:
    searchable = " (searchable)" if resource.features.search else ""
    lines = [f"- {name}{searchable}: {fields_of(resource)}"]
    if resource.description:
        lines.append(resource.description[:200])
    # /_describe also lists relations that cannot be used.
    includes = (operation.tool.parameters["properties"].get("include") for operation in operations)
    if include := next(filter(None, includes), None):
        lines.append(f"include: {', '.join(include['items']['enum'])}")
    return "\n  ".join([*lines, *(_signature(operation) for operation in operations if operation.member)])


def _signature(operation: Operation) -> str:
    tool = operation.tool
    required = tool.parameters.get("required", ())
    names = (name for name in tool.parameters.get("properties", {}) if name != ACCEPT_INEXACT)
    arguments = ", ".join(name if name in required else f"{name}?" for name in names)
    explained = operation.verb == "aggregate" or not operation.resource
    return f"{tool.name} {{{arguments}}}" + (f": {tool.description[:200]}" if explained else "")


def _field(field: Field, target: str | None) -> str:
    text = f"{field.name}*" if field.required else field.name
    if field.enum:
        return f"{text} ({'|'.join(map(str, field.enum))})"
    if target:
        return f"{text} →{target}"
    if (field.format or "").startswith("currency:"):
        return f"{text} {field.type} ({field.format})"
    return text if field.type == "String" else f"{text} {field.type}"
