"""Tool schemas in the subset that every provider takes. The tool itself still checks its arguments in full.

One schema that a provider refuses fails every request, so a keyword with a value that is not valid is dropped.
"""

import re
from collections.abc import Callable
from contextlib import suppress

from davepi_agent.core.codec import Json, JsonObject

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
# llama.cpp compiles schemas to a grammar. A large bound breaks that, and so do many patterns.
_MAX_BOUND = 500
_CHOICES = ("anyOf", "oneOf", "allOf")
_KEPT_AT_TOP = ("description", "additionalProperties", "$defs", "definitions")
_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def _is_number(value: Json) -> bool:
    return type(value) in (int, float)


def _is_bound(value: Json) -> bool:
    return type(value) is int and 0 <= value <= _MAX_BOUND


def _is_names(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value) and len(set(value)) == len(value)


_PLAIN: dict[str, Callable[[Json], object]] = {
    "type": lambda value: value in _TYPES or (value and _is_names(value) and set(value) <= set(_TYPES)),
    "enum": lambda value: isinstance(value, list) and value,
    "required": _is_names,
    "multipleOf": lambda value: _is_number(value) and value > 0,
    **dict.fromkeys(("const", "default"), lambda _: True),
    **dict.fromkeys(("description", "format"), lambda value: isinstance(value, str)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_bound),
}


def portable_schema(schema: JsonObject) -> JsonObject:
    """The top level must be a plain object, so references and alternatives there are merged into one."""
    top = _clean(schema, schema)
    binding = _with_targets([top, *top.get("allOf", ())], top)
    properties: JsonObject = {}
    for part in binding + _with_targets([*top.get("anyOf", ()), *top.get("oneOf", ())], top):
        properties = part.get("properties", {}) | properties
    required = [name for part in binding for name in part.get("required", ())]
    flat = {word: value for word, value in top.items() if word in _KEPT_AT_TOP}
    allowed = {name: value for name, value in properties.items() if _PROPERTY_NAME.fullmatch(name)}
    if refused := [name for name in properties if name not in allowed]:
        flat.pop("additionalProperties", None)
        flat["description"] = f"{flat.get('description', '')} Also takes: {', '.join(refused)}.".strip()
    if required := [name for name in dict.fromkeys(required) if name in allowed]:
        flat["required"] = required
    flat |= {"type": "object", "properties": allowed}
    # Again, for references to what has just been dropped.
    return _clean(flat, flat)


def _with_targets(parts: list[JsonObject], root: JsonObject) -> list[JsonObject]:
    return parts + [_clean(_target(part.get("$ref"), root), root) for part in parts]


def _clean(schema: Json, root: JsonObject) -> JsonObject:
    if not isinstance(schema, dict):
        return {}
    clean: JsonObject = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            clean[keyword] = {name: _clean(child, root) for name, child in value.items()}
        elif keyword in _CHOICES and isinstance(value, list) and value:
            clean[keyword] = [_clean(child, root) for child in value]
        elif keyword == "additionalProperties" and isinstance(value, bool):
            clean[keyword] = value
        elif keyword in ("items", "additionalProperties"):
            clean[keyword] = _clean(value, root)
        elif (keyword in _PLAIN and _PLAIN[keyword](value)) or (keyword == "$ref" and _target(value, root)):
            clean[keyword] = value
    if "pattern" in schema:
        clean["description"] = f"{clean.get('description', '')} Pattern: {schema['pattern']}".strip()
    if "array" in clean.get("type", ()):
        clean.setdefault("items", {})
    return clean


def _target(reference: Json, root: JsonObject) -> JsonObject | None:
    """What a `$ref` names, if that is a part of this same schema."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    found: Json = root
    with suppress(LookupError, TypeError, ValueError):
        for step in reference.split("/")[1:]:
            found = found[int(step) if isinstance(found, list) else step]
        return found if isinstance(found, dict) else None
    return None
