"""A Mongo filter as dAvePi's REST query string. What that cannot say is refused, since REST would ignore it."""

import re
from collections.abc import Iterator

from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import Json, JsonObject, compact

Query = list[tuple[str, str]]

_PREFIXES = {"$eq": "", "$in": "", "$ne": "!", "$nin": "!", "$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_FIELD = re.compile(r"(?!__)[A-Za-z0-9_.-]+")
# Text that REST would read as an operator, a number or a boolean, and so compare as something else.
_MISREAD = re.compile(r"(?is)|[!<>=^$~].*|true|false|\s*[+-]?(\d+\.?\d*(e[+-]?\d+)?|0[xob][\da-f]+)\s*")
_SURVIVES = re.compile(r"true|false|0|-?[1-9]\d{0,14}")
# Past this many repeats of a name, Express may parse them into an object, which the backend ignores.
MAX_VALUES = 20
_ADVICE = "Use SQL, which has no such limit."


def translate(query: JsonObject) -> Query:
    fields: dict[str, JsonObject] = {}
    for name, operator, operand in _conditions(query):
        known = fields.setdefault(name, {})
        if name == "_id" and operator == "$gt" and operator in known:  # paging, on top of the caller's own bound
            operand = max(str(operand), str(known[operator]))
        elif operator == "$nin" and isinstance(operand, list):
            operand = [*known.get(operator, ()), *operand]
        elif known.get(operator, operand) != operand:
            raise _refused(f"two {operator} conditions on {name}")
        known[operator] = operand
    return [(name, value) for name, condition in fields.items() for value in _values(name, condition)]


def _conditions(query: JsonObject) -> Iterator[tuple[str, str, Json]]:
    for name, value in query.items():
        if name == "$and":
            for part in value:
                yield from _conditions(part)
        elif not _FIELD.fullmatch(name) or value == {}:
            raise _refused(name)
        elif isinstance(value, dict):
            yield from ((name, operator, operand) for operator, operand in value.items())
        else:
            yield name, "$eq", value


def _values(name: str, condition: JsonObject) -> list[str]:
    if condition.keys() == {"$exists"}:
        return ["" if condition["$exists"] else "!"]
    if condition.keys() == {"$in"} and isinstance(condition["$in"], list) and len(condition["$in"]) == 1:
        condition = {"$eq": condition["$in"][0]}
    if condition.keys() == {"$eq"} and _misread(name, text := condition["$eq"]):
        return [f"~(?-i:^{re.escape(text)}$)"]
    if {"$eq", "$in"} <= condition.keys():
        raise _refused(f"both equality and $in on {name}")
    values = [_pattern(condition)] if "$regex" in condition else []
    for operator, operand in condition.items():
        if operator in ("$regex", "$options") and "$regex" in condition:
            continue
        operands = operand if operator in ("$in", "$nin") else [operand]
        if operator not in _PREFIXES or not isinstance(operands, list) or not operands:
            raise _refused(f"this {operator} on {name}")
        values += [_PREFIXES[operator] + _text(name, each) for each in operands]
    if len(values) > MAX_VALUES:
        raise _refused(f"more than {MAX_VALUES} values of {name}")
    return values


def _pattern(condition: JsonObject) -> str:
    """REST always ignores case, unless the pattern itself says otherwise."""
    options = condition.get("$options", "")
    if options not in ("", "i") or not isinstance(condition["$regex"], str):
        raise _refused("$options other than i")
    return f"~(?{'' if options else '-i'}:{condition['$regex']})"


def _misread(name: str, value: Json) -> bool:
    if not isinstance(value, str) or (name == "_id" and re.fullmatch("[0-9a-f]{24}", value)):
        return False
    return bool(_MISREAD.fullmatch(value)) and not _SURVIVES.fullmatch(value)


def _text(name: str, value: Json) -> str:
    if not isinstance(value, (str, int, float)) or _misread(name, value):
        raise _refused(f"{compact(value)} in this condition on {name}")
    return value if isinstance(value, str) else compact(value)


def _refused(what: str) -> ToolError:
    return ToolError(f"This backend cannot filter by {what}. {_ADVICE}")
