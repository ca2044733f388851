"""Filters, sorting and text search, with the silent ignoring that the real backend does."""

import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from mongoquery import Query, QueryError

from .errors import ApiError, Json, PlainError
from .schema import Schema

COMPARISONS = ("$eq", "$ne", "$gt", "$gte", "$lt", "$lte")
DIRECTIONS = {"asc": False, "ascending": False, "1": False, "desc": True, "descending": True, "-1": True}
STOP_WORDS = ("a", "an", "and", "at", "for", "in", "is", "of", "on", "the", "to", "with")
row_id = itemgetter("_id")


def cast_filter(schema: Schema, raw: Json) -> Json:
    """Cast values to their fields' types. A field the schema lacks is dropped, and so is a branch left empty."""
    query: Json = {}
    for name, condition in raw.items():
        if name in ("$and", "$or", "$nor"):
            if not (isinstance(condition, list) and all(isinstance(part, dict) for part in condition)):
                raise ApiError("INVALID_ID", f"Invalid {name}")
            if branches := [cast for part in condition if (cast := cast_filter(schema, part)) or not part]:
                query[name] = branches
        elif name.startswith("$"):
            raise PlainError(f"The sample backend does not support {name}")
        elif name in schema.types:
            query[name] = _cast_condition(schema, name, condition)
    return query


def _cast_condition(schema: Schema, name: str, condition: Any) -> Any:
    if isinstance(condition, list) and not schema.is_list(name):
        condition = {"$in": condition}
    if not (isinstance(condition, dict) and any(key.startswith("$") for key in condition)):
        return {"$eq": schema.cast(name, condition)}
    cast: Json = {}
    for operator, value in condition.items():
        if operator in ("$in", "$nin", "$all"):
            cast[operator] = [schema.cast(name, item) for item in (value if isinstance(value, list) else [value])]
        elif operator in COMPARISONS:
            cast[operator] = schema.cast(name, value)
        elif operator == "$not":
            cast[operator] = _cast_condition(schema, name, value)
        elif operator == "$regex" and schema.types[name] in ("String", "[String]", "Array"):
            cast[operator] = f"/{value or '.*'}/{condition.get('$options', '')}"
        elif operator in ("$exists", "$size", "$elemMatch", "$type", "$mod"):
            cast[operator] = value
        elif operator != "$options":
            if schema.types[name] == "Number":
                raise ApiError("INVALID_ID", f"Invalid {name}")
            raise PlainError(f"Can't use {operator} with {schema.types[name]}.")
    return cast


class _MongoQuery(Query):  # type: ignore[misc]
    """mongoquery, corrected: null equals a missing field, and equality looks inside arrays."""

    def _extract(self, entry: Json, path: list[str]) -> Any:
        return entry.get(path[0])

    def _eq(self, condition: Any, entry: Any) -> bool:
        return bool(entry == condition or (isinstance(entry, list) and condition in entry))

    def _ne(self, condition: Any, entry: Any) -> bool:
        return not self._eq(condition, entry)

    def _in(self, condition: Any, entry: Any) -> bool:
        """A change set asks for hundreds of ids at once, which the library compares slowly."""
        if isinstance(entry, str) and isinstance(condition, list):
            return entry in condition
        return bool(super()._in(condition, entry))


def matching(rows: Iterable[Json], query: Json) -> list[Json]:
    try:
        return list(filter(_MongoQuery(query).match, rows))
    except (QueryError, TypeError, AttributeError) as error:
        raise PlainError(str(error)) from None


def take_id_bounds(query: Json) -> list[tuple[str, str]]:
    """Remove the range conditions on `_id`, so that every page of one scan is the same query."""
    bounds = [bound for part in query.get("$and", ()) for bound in take_id_bounds(part)]
    condition = query.get("_id", {})
    bounds += [(op, condition.pop(op)) for op in ("$gt", "$gte", "$lt", "$lte") if condition.get(op)]
    if not condition:
        query.pop("_id", None)
    return bounds


def within(rows: list[Json], bounds: list[tuple[str, str]]) -> list[Json]:
    """The part of rows, which are in `_id` order, that is inside the bounds."""
    for operator, value in bounds:
        at = (bisect_right if operator in ("$gt", "$lte") else bisect_left)(rows, value, key=row_id)
        rows = rows[at:] if operator.startswith("$gt") else rows[:at]
    return rows


def ordered(rows: list[Json], sort: str | None, limit: int) -> list[Json]:
    """Sort rows given in `_id` order. As in MongoDB, ties fall differently for each page."""
    name, direction, *_ = f"{sort or '_id'}:".split(":")
    descending = DIRECTIONS.get(direction.lower() or ("desc" if name == "score" else "asc"))
    if descending is None:
        raise PlainError(f"Invalid sort value: {{ {name}: {direction} }}")
    if name == "_id":
        return rows[::-1] if descending else rows
    if not any(name in row for row in rows):
        return rows

    def key(row: Json) -> tuple[bool, Any, int]:
        value = row.get(name)
        comparable = str(value) if isinstance(value, dict | list) else value
        return value is not None, comparable, zlib.crc32(row["_id"].encode()) * limit % 65521

    return sorted(rows, key=key, reverse=descending)


def _words(text: str) -> list[str]:
    return [word.removesuffix("s") for word in re.findall(r"\w+", text.lower()) if word not in STOP_WORDS]


def searched(schema: Schema, rows: list[Json], text: str, with_score: bool) -> list[Json]:
    """The rows that hold any whole word of the text."""
    terms = set(_words(text))
    found = []
    for row in rows:
        score = 0.0
        for name in schema.features["search"]:
            words = _words(row.get(name) or "")
            weight = schema.fields[name].get("searchWeight", 1)
            score += sum(weight * (0.5 + 0.5 * words.count(term) / len(words)) for term in terms.intersection(words))
        if score:
            found.append(row | {"score": score} if with_score else row)
    return found
