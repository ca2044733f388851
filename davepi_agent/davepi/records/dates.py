"""Dates as the person means them. The backend reads a day as one instant, midnight UTC, and a bare time as its own."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import Json, JsonObject, compact
from davepi_agent.core.errors import ToolError

from ..client.backend import Backend
from ..client.catalog import Resource
from .validation import LOGIC, operands

_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_START, _END = re.compile(r"T00:00(:00(\.0+)?)?$"), re.compile(r"T23:59:59(\.9+)?$")
# For each bound, the time of day that only spells out "the whole day".
_WHOLE_DAY = {"$gte": _START, "$lt": _START, "$gt": _END, "$lte": _END}


@dataclass(frozen=True)
class Dates:
    backend: Backend
    zone: tzinfo

    def resolve(self, caller: Caller, resource: Resource, args: JsonObject) -> JsonObject:
        """The arguments, with the dates in their filter or record spelt so that the backend cannot misread them."""
        dated = {name for name, kind in resource.types.items() if kind == "Date"}
        if "record" in args:
            record = args["record"]
            times = {name: _instant(name, record[name], self.zone) for name in dated if record.get(name)}
            return args | {"record": record | times}
        # A client id filters over REST, which has no $not for the days of a zone west of UTC.
        zone = self.zone if self.backend.is_tenant(caller) else UTC
        return args | {"filter": _query(args["filter"], dated, zone)} if "filter" in args else args


def _query(query: JsonObject, dated: set[str], zone: tzinfo) -> JsonObject:
    resolved = dict(query)
    for name, value in query.items():
        if name in LOGIC:
            resolved[name] = [_query(part, dated, zone) for part in value]
        elif name in dated and value is not None:
            resolved[name] = _condition(name, value, zone)
    return resolved


def _condition(name: str, condition: Json, zone: tzinfo) -> JsonObject:
    if not isinstance(condition, dict):
        condition = {"$in" if isinstance(condition, list) else "$eq": condition}
    resolved: JsonObject = {}
    for operator, operand in condition.items():
        bounds = _bounds(name, operator, operand, zone)
        if bounds.keys() & resolved.keys():
            raise ToolError(f"Give {name} one lower and one upper bound, and put other conditions on it under $and.")
        resolved |= bounds
    return resolved


def _bounds(name: str, operator: str, operand: Json, zone: tzinfo) -> JsonObject:
    if operator == "$not":
        return {operator: _condition(name, operand, zone)}
    if operator in ("$ne", "$in", "$nin") and any(_DAY.fullmatch(str(each)) for each in operands(operand, "$eq")):
        raise ToolError(f"{operator} cannot take whole days. Use $or, with one day or bound of {name} in each part.")
    if operand is None or operator not in (*_WHOLE_DAY, "$eq"):
        return {operator: operand}
    if operator in _WHOLE_DAY and isinstance(operand, str):
        operand = _WHOLE_DAY[operator].sub("", operand)
    if not _DAY.fullmatch(instant := _instant(name, operand, zone)):
        return {operator: instant}
    # A model may write 9999-12-31 for "never", which has no next day.
    day = min(max(date.fromisoformat(instant), date(2, 1, 1)), date(9998, 1, 1))
    since, before = _edges(day, zone)
    after, until = _edges(day + timedelta(days=1), zone)
    return {"$gte": since, "$lt": before, "$gt": after, "$lte": until, "$eq": since | until}[operator]


def _edges(day: date, zone: tzinfo) -> tuple[JsonObject, JsonObject]:
    """The conditions for "from this day on" and "before this day". Midnight UTC is a plain date, in every zone."""
    plain, start = (datetime.combine(day, time(), each).astimezone(UTC) for each in (UTC, zone))
    if start <= plain:
        return {"$gte": start.isoformat()}, {"$lt": start.isoformat()}
    evening_before = {"$gt": plain.isoformat(), "$lt": start.isoformat()}
    return {"$gte": plain.isoformat(), "$not": evening_before}, {"$lt": start.isoformat(), "$nin": [plain.isoformat()]}


def _instant(name: str, value: Json, zone: tzinfo) -> str:
    """A day, or a time with its offset."""
    try:
        moment = datetime.fromisoformat(value if _DAY.match(value) else "")
    except (TypeError, ValueError):
        raise ToolError(f"{name} takes an ISO date, as 2026-03-31 or 2026-03-31T14:00, not {compact(value)}.") from None
    return str(value) if moment.tzinfo or _DAY.fullmatch(value) else moment.replace(tzinfo=zone).isoformat()
