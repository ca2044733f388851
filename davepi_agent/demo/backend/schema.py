"""One resource, as its entry in `/_describe` and its rules define it, and the casting of its values."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from .errors import ApiError, Json
from .rules import Rules

OWNER_FIELDS = ("userId", "accountId")
IMPLICIT_TYPES = {"_id": "ObjectId", "createdAt": "Date", "updatedAt": "Date", "deletedAt": "Date", "__v": "Number"}
BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def timestamp(moment: datetime | None = None) -> str:
    """Dates are kept in the form they travel in, which sorts in time order."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _date(value: Any) -> str:
    if isinstance(value, int | float):
        return timestamp(datetime.fromtimestamp(value / 1000, UTC))
    if isinstance(value, str) and re.fullmatch(r"\d{4}(-\d\d)?", value):
        value = f"{value}-01-01"[:10]
    moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    return timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def _cast(kind: str, value: Any) -> Any:
    match kind, value:
        case _, None:
            return None
        case "[String]", list():
            return [_cast("String", item) for item in value]
        case "String" | "[String]", dict() | list():
            raise ValueError(value)
        case "String" | "[String]", _:
            return str(value).lower() if isinstance(value, bool) else str(value)
        case "Number", _:
            number = float(value)
            return int(number) if number == int(number) else number
        case "Boolean", _:
            return BOOLEANS[str(value).lower()]
        case "Date", _:
            return _date(value)
        case "ObjectId", _ if not re.fullmatch("[0-9a-f]{24}", value):
            raise ValueError(value)
    return value


class Schema:
    def __init__(self, name: str, described: Json, rules: Rules) -> None:
        self.name = name
        self.described = described
        self.rules = rules
        self.fields: dict[str, Json] = {f["name"]: f for f in described["fields"] if not f.get("computed")}
        self.types = IMPLICIT_TYPES | {name: field["type"] for name, field in self.fields.items()}
        self.features: Json = described["features"]
        self.relations = {k: v for k, v in described.get("relations", {}).items() if v.get("callable", True)}
        self.files = [name for name, kind in self.types.items() if kind == "File"]
        # The filter that narrows the rows of each role. The real backend does not describe it either.
        self.scopes: dict[str, Json] = {}

    def cast(self, name: str, value: Any) -> Any:
        try:
            return _cast(self.types[name], value)
        except ValueError, TypeError, KeyError, OverflowError:
            raise ApiError("INVALID_ID", f"Invalid {name}") from None

    def included(self, names: list[str]) -> list[str]:
        if unknown := [name for name in names if name not in self.relations]:
            raise ApiError("VALIDATION", f"Unknown __include relation(s): {', '.join(unknown)}")
        return names

    def is_list(self, name: str) -> bool:
        return self.types[name] == "Array" or self.types[name].startswith("[")

    def allows(self, action: str, name: str, roles: Iterable[str]) -> bool:
        allowed = self.fields.get(name, {}).get("acl", {}).get(action)
        return not allowed or not set(allowed).isdisjoint(roles)

    def crosses_tenants(self, action: str, roles: Iterable[str]) -> bool:
        return not set(self.described.get("acl", {}).get(action, ())).isdisjoint(roles)

    def next_states(self, name: str, state: str) -> list[str]:
        return self.rules.states[name].get(state, "").split()

    def initial_states(self) -> Json:
        return {name: next(iter(states)) for name, states in self.rules.states.items()}

    def defaults(self) -> Json:
        values: Json = {}
        for name, field in self.fields.items():
            if "default" in field:
                values[name] = timestamp() if field["default"] == "[fn]" else field["default"]
            elif self.is_list(name):
                values[name] = []
            elif name in self.files:
                values[name] = None
        return values | self.initial_states() | ({"deletedAt": None} if self.features["softDelete"] else {})

    def check_new(self, record: Json) -> None:
        problems = []
        for name, field in reversed(self.fields.items()):
            value = record.get(name)
            if field.get("required") and value in (None, ""):
                problems.append(f"Path `{name}` is required.")
            elif value is not None and value not in field.get("enum", [value]):
                problems.append(f"`{value}` is not a valid enum value for path `{name}`.")
        if problems:
            raise ApiError("VALIDATION", "; ".join(problems))

    def check_transitions(self, record: Json, changes: Json) -> None:
        for name in self.rules.states.keys() & changes.keys():
            old, new = record[name], changes[name]
            allowed = self.next_states(name, old)
            if new != old and new not in allowed:
                choices = ", ".join(allowed) or "(none — terminal state)"
                message = f"Cannot transition {name} '{old}' → '{new}'. Allowed: {choices}"
                details = {"field": name, "current": old, "attempted": new, "allowed": allowed}
                raise ApiError("INVALID_TRANSITION", message, details=details | {"reason": "invalid_transition"})
