"""Mistakes that the backend ignores without a word, and that would become a confident wrong answer."""

import re
from collections.abc import Collection, Iterator, Mapping

from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import Json, JsonObject

from ..client.catalog import Catalog, Operation, Resource

LOGIC = ("$and", "$or", "$nor")
_ID = re.compile(r"[0-9a-f]{24}")


def check(catalog: Catalog, operation: Operation, args: JsonObject, withheld: Mapping[str, str]) -> None:
    """`withheld` has the reason why each of these fields cannot be used. To filter or sort by one would reveal it."""
    resource = catalog.resources[operation.resource]
    if args.get("q") and not resource.features.search:
        raise ToolError(
            f"{operation.resource} has no searchable field, so q would be ignored. Use filter, with $regex."
        )
    named = [path for path, _ in conditions(args.get("filter", {}))] + [args.get("sort", "").partition(":")[0]]
    for path in [*named, *(resource.features.search if args.get("q") else ())]:
        if (root := path.partition(".")[0]) in withheld:
            raise ToolError(withheld[root])
        if any(each.computed and each.name == root for each in resource.fields):
            raise ToolError(f"{root} is computed, so only SQL can filter or sort by it.")
    fields = {name: kind for name, kind in resource.types.items() if name not in withheld}
    # The backend overwrites conditions on these two with its own.
    if not args.get("includeDeleted"):
        del fields["deletedAt"]
    if not resource.acl.get("list"):
        fields.pop("userId", None)
    for path, condition in conditions(args.get("filter", {})):
        _check_path(path, fields, "filter")
        _check_ids(catalog, resource, path, condition)
    if sort := args.get("sort"):
        field, _, direction = sort.partition(":")
        if field.startswith(("-", "+")) or direction not in ("", "asc", "desc") or "," in field or " " in field:
            raise ToolError(f'Write sort as "field:asc" or "field:desc", with one field, not {sort!r}.')
        if operation.verb == "search" and field != "score":
            raise ToolError(f"A search is always in order of relevance. Use list_{operation.resource} with q and sort.")
        _check_path(field, fields | {"score": "Number"} if args.get("q") else fields, "sort")


def conditions(query: Json) -> Iterator[tuple[str, Json]]:
    """Each field that a filter names, at any depth, with its condition."""
    if not isinstance(query, dict):
        raise ToolError("Each condition in a filter must be an object.")
    for name, value in query.items():
        if name not in LOGIC:
            yield name, value
        elif not isinstance(value, list) or not value:
            raise ToolError(f"{name} takes a non-empty array of conditions.")
        else:
            for part in value:
                yield from conditions(part)


def operands(condition: Json, *operators: str) -> list[Json]:
    """The values that a condition gives to these operators. A bare value counts as $eq's."""
    given = condition if isinstance(condition, dict) else {"$eq": condition}
    values = (given[operator] for operator in operators if operator in given)
    return [each for value in values for each in (value if isinstance(value, list) else [value])]


def _check_ids(catalog: Catalog, resource: Resource, name: str, given: Json) -> None:
    """A name in place of an id matches nothing."""
    target = resource.references.get(name)
    # A schema that declares its own _id may give it any form.
    if target not in catalog.resources or "_id" in catalog.resources[target].stored:
        return
    if any(value and not _ID.fullmatch(str(value)) for value in operands(given, "$eq", "$in", "$ne", "$nin")):
        raise ToolError(f"{name} takes the _id of a record. Find it with list_{target} first.")


def _check_path(path: str, types: dict[str, str], use: str) -> None:
    root, dot, _ = path.partition(".")
    _require_known(root, types, use)
    if dot and types[root] in ("String", "Number", "Boolean", "Date"):
        raise ToolError(f"{root} has no fields inside it. To {use} by a related record, fetch that record first.")


def _require_known(name: str, valid: Collection[str], use: str) -> None:
    if name not in valid:
        raise ToolError(f"{name!r} is not a {use} field here. Valid: {', '.join(valid)}.")
