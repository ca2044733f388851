"""A list filter as the MongoDB query that follows our rules, so that it finds what the same condition in SQL would.

The backend reads a day as one instant, matches text in its exact case, and compares numbers as binary fractions.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import Json, JsonObject, compact
from davepi_agent.core.visuals import Column
from davepi_agent.render.cells import is_number, is_numeric, read_date, text_pattern

from .filter_checks import LOGIC

# Our own operator: a $nin that already lists every spelling.
SPELT_OUT = "$ninAsSpelt"
_BOUNDS = ("$gt", "$gte", "$lt", "$lte")
_NEGATIONS = {"$ne": "$eq", "$nin": "$in"}
# MongoDB limits the length of a pattern.
TEXTS_PER_PATTERN = 100
_DAY = timedelta(days=1)


def all_of(*queries: JsonObject) -> JsonObject:
    parts = [part for query in queries for part in (query["$and"] if query.keys() == {"$and"} else [query]) if part]
    merged = {key: value for part in parts for key, value in part.items()}
    return merged if len(merged) == sum(map(len, parts)) else {"$and": parts}


def _any_of(queries: list[JsonObject]) -> JsonObject:
    return queries[0] if len(queries) == 1 else {"$or": queries}


@dataclass(frozen=True)
class Filters:
    columns: Mapping[str, Column]
    # Fields that hold a record's id, in which case means nothing and an index matters.
    ids: frozenset[str]
    # A client id filters over REST, which has no $or and no $nor.
    plain: bool = False

    def query(self, asked: JsonObject) -> JsonObject:
        parts: list[JsonObject] = []
        for name, value in asked.items():
            if name in LOGIC:
                parts.append({name: list(map(self.query, value))})
            elif name not in self.columns or self.columns[name].kind in ("json", "boolean"):
                parts.append({name: value})
            else:
                parts += self._field(self.columns[name], value)
        return all_of(*parts)

    def _field(self, column: Column, asked: Json) -> list[JsonObject]:
        if not isinstance(asked, dict):
            asked = {"$in" if isinstance(asked, list) and not column.many else "$eq": asked}
        if not asked:
            raise ToolError(f"The condition on {column.key} is empty.")
        parts = []
        for operator, operand in asked.items():
            if operator == "$regex":
                options = "".join(sorted({*asked.get("$options", ""), "i"}))
                parts.append({column.key: {"$regex": operand, "$options": options}})
            elif operator != "$options":
                parts.append(self._condition(column, operator, operand))
        return parts

    def _condition(self, column: Column, operator: str, operand: Json) -> JsonObject:
        same = {column.key: {operator: operand}}
        if operator == SPELT_OUT:
            return {column.key: {"$nin": operand}}
        if operator == "$not":
            return {"$nor": [all_of(*self._field(column, operand))]}
        if operator == "$all" and isinstance(operand, list) and operand:
            return all_of(*(self._equal(column, [each]) for each in operand))
        if operator in _BOUNDS and operand is not None:
            return self._bound(column, operator, operand)
        wanted = _NEGATIONS.get(operator, operator)
        if wanted not in ("$eq", "$in") or operand == [] or (wanted == "$eq" and isinstance(operand, (list, dict))):
            return same
        equal = self._equal(column, operand if isinstance(operand, list) else [operand])
        if operator == wanted:
            return equal
        exact = equal.get(column.key, {}).get("$in")
        return {column.key: {"$nin": exact}} if exact else {"$nor": [equal]}

    def _equal(self, column: Column, values: list[Json]) -> JsonObject:
        key, ruled = column.key, [each for each in values if self._has_rule(column, each)]
        if column.kind == "text" and ruled:
            ruled = [each for each in values if isinstance(each, str)]
        exact = [
            each.lower() if key in self.ids and isinstance(each, str) else each for each in values if each not in ruled
        ]
        options: list[JsonObject] = [{key: {"$in": exact}}] if exact else []
        if column.kind != "text":
            options += (all_of(self._bound(column, "$gte", each), self._bound(column, "$lte", each)) for each in ruled)
        for start in range(0, len(ruled) if column.kind == "text" else 0, TEXTS_PER_PATTERN):
            texts = "|".join(map(text_pattern, ruled[start : start + TEXTS_PER_PATTERN]))
            options.append({key: {"$regex": rf"^(?:{texts})\z", "$options": "i"}})
        return _any_of(options)

    def _has_rule(self, column: Column, value: Json) -> bool:
        """Whether the backend's own equality would differ from ours."""
        if column.kind == "text":
            return isinstance(value, str) and value.lower() != value.upper() and column.key not in self.ids
        if is_numeric(column):
            return is_number(value) and bool(value) and not (self.plain or column.many)
        return value is not None

    def _bound(self, column: Column, operator: str, value: Json) -> JsonObject:
        if column.kind == "date":
            return _date_bound(column, operator, value)
        if column.kind == "text" and column.key not in self.ids:
            raise ToolError(
                f"{column.key} is text, in which '9' comes after '100'. Compare it in SQL, with a cast if need be."
            )
        if self._has_rule(column, value) and abs(value) < 1e15:
            # What rounds to the same 15 digits is the same number.
            exact = Decimal(repr(value))
            half = Decimal(5).scaleb(exact.adjusted() - 15)
            value = float(exact - half if operator in ("$gte", "$lt") else exact + half)
        return {column.key: {operator: value}}


def _date_bound(column: Column, operator: str, value: Json) -> JsonObject:
    """A plain day is stored as midnight UTC, which need not lie within that day in the person's zone."""
    key, zone = column.key, ZoneInfo(column.zone)
    if (moment := read_date(value.strip() if isinstance(value, str) else value, column)) is None:
        raise ToolError(f"{key} takes an ISO date, as 2026-03-31 or 2026-03-31T14:00, not {compact(value)}.")
    # A model may write 9999-12-31 for "never", which has no next day.
    day = min(max(moment.date() if isinstance(moment, datetime) else moment, date(2, 1, 1)), date(9998, 1, 1))
    past = operator in ("$gt", "$lte")
    first_day = day + _DAY * past
    start = datetime.combine(first_day, time(), zone).astimezone(UTC)
    if isinstance(moment, datetime):
        start = moment.astimezone(UTC) + timedelta(milliseconds=past)
    # From `start` on are the instants, and from `first_plain` on the plain days. Between them, the two disagree.
    first_plain = datetime.combine(first_day, time(), UTC)
    near = (first_plain + _DAY * offset for offset in range(-3, 4) if column.dates != "instant")
    between = [each.isoformat() for each in near if min(start, first_plain) <= each < max(start, first_plain)]
    later = operator in ("$gt", "$gte")
    bound: JsonObject = {"$gte" if later else "$lt": start.isoformat()}
    if not between:
        return {key: bound}
    if later == (start < first_plain):
        return {key: bound | {"$nin": between}}
    return {"$or": [{key: bound}, {key: {"$in": between}}]}
