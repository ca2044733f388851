"""The catalog as prompt text, so that the model's first call can already fetch the right data."""

from collections import defaultdict
from collections.abc import Mapping

from davepi_agent.core.visuals import Column

from ..client.catalog import ACCEPT_INEXACT, Catalog, Field, Operation, Resource
from .columns import ResourceColumns

# Past this many characters, the catalog shrinks to names.
FULL_CATALOG_LENGTH = 18_000
SHAPES = {
    "list": (
        "list_R {filter?, sort?, perPage?, page?, q?, include?: [relation], includeDeleted?}: filter is a MongoDB "
        'query on R\'s own fields; sort is "field:asc|desc". Without perPage and page it means every match.'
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
    "Every record has _id and createdAt; only history_R knows when one last changed. Fields are text unless a type "
    "is given; * is required; →R holds the _id of an R. Prefer SQL to an aggregate_ report."
)


def guide(catalog: Catalog, fields: Mapping[str, str], offered: frozenset[str]) -> str:
    by_resource: dict[str, list[Operation]] = defaultdict(list)
    for name, operation in catalog.operations.items():
        if name in offered:
            by_resource[operation.resource].append(operation)
    others = by_resource.pop("", [])
    if not by_resource and not others:
        return ""
    verbs = {operation.verb for operations in by_resource.values() for operation in operations if not operation.member}
    entries = [_entry(name, fields[name], catalog, operations, offered) for name, operations in by_resource.items()]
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


def fields_of(name: str, resource: Resource, columns: ResourceColumns) -> str:
    """The prompt is the same for every caller, so it names no field that some of them may not read."""
    typed = columns.of(name, resource)
    fields = [each for each in resource.fields if not each.set_by_server and each.name in typed]
    shown = ", ".join(_field(each, typed[each.name], resource) for each in fields if not each.readers)
    return shown + ", and others if SELECT * shows them" * any(each.readers for each in fields)


def _entry(name: str, fields: str, catalog: Catalog, operations: list[Operation], offered: frozenset[str]) -> str:
    resource = catalog.resources[name]
    searchable = " (searchable)" if resource.features.search else ""
    lines = [f"- {name}{searchable}: {fields}"]
    if resource.description:
        lines.append(resource.description[:200])
    # /_describe also lists relations that cannot be used.
    includes = (operation.tool.parameters["properties"].get("include") for operation in operations)
    labels = next((each["items"]["enum"] for each in includes if each), ())
    if usable := [
        each for each in labels if each in resource.relations and f"list_{resource.relations[each].target}" in offered
    ]:
        lines.append(f"include: {', '.join(usable)}")
    # SQL and include do what the tools of a relation do, and use_resource still tells of those.
    own = (each for each in operations if each.member and each.member not in resource.relations)
    return "\n  ".join([*lines, *map(_signature, own)])


def _signature(operation: Operation) -> str:
    tool = operation.tool
    required = tool.parameters.get("required", ())
    names = (name for name in tool.parameters.get("properties", {}) if name != ACCEPT_INEXACT)
    arguments = ", ".join(name if name in required else f"{name}?" for name in names)
    explained = operation.verb == "aggregate" or not operation.resource
    return f"{tool.name} {{{arguments}}}" + (f": {tool.description[:200]}" if explained else "")


def _field(field: Field, column: Column, resource: Resource) -> str:
    text = f"{field.name}*" if field.required else field.name
    if column.values:
        return f"{text} ({'|'.join(column.values)})"
    if target := resource.references.get(field.name):
        return f"{text} →{target}"
    if column.kind == "money":
        return f"{text} money" + (f" in {unit}" if (unit := column.currency_key or column.currency) else "")
    return (text if field.type == "String" else f"{text} {field.type}") + " (computed)" * field.computed
