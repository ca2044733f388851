"""Tool schemas in the subset that every provider takes. The tool itself still checks its arguments in full.

One schema that a provider refuses fails every request, so a keyword with a value that is not valid is dropped.
"""

import re
from collections.abc import Callable
from contextlib import suppress

import orjson

from davepi_agent.core.storage.codec import Json, JsonObject

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
# llama.cpp compiles schemas to a grammar. A large bound breaks that, and so do many patterns.
_MAX_BOUND = 500
_CHOICES = ("anyOf", "oneOf", "allOf")
_KEPT_AT_TOP = ("description", "additionalProperties", "$defs", "definitions")
_GEMINI_WORDS = {
    "object": ("properties", "required"),
    "array": ("items", "minItems", "maxItems"),
    **dict.fromkeys(("number", "integer"), ("minimum", "maximum")),
}
# References are written out, and one may lead back to itself.
_GEMINI_DEPTH, _GEMINI_REFERENCE_DEPTH = 12, 5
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


def schema_for(schema: JsonObject, style: str) -> JsonObject:
    """Gemini refuses an object with no properties, and any gateway may have Gemini behind it.

    So "untyped" leaves the type of such an object to its description. "gemini" asks for it as JSON text, and keeps to
    the OpenAPI subset that Gemini documents. `restored` undoes both.
    """
    portable = portable_schema(schema)
    if style == "full":
        return portable
    if style == "gemini":
        return _for_gemini(portable, portable, 0) if portable["properties"] else {}
    return _with_children(portable, _untyped)


def restored(value: Json, schema: Json) -> Json:
    """The value, with JSON text parsed wherever the schema wants an object."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, str) and schema.get("type") in ("object", ["object", "null"]):
        with suppress(orjson.JSONDecodeError):
            return parsed if isinstance(parsed := orjson.loads(value), dict) else value
    if isinstance(value, dict) and isinstance(known := schema.get("properties"), dict):
        return {name: restored(child, known.get(name)) for name, child in value.items()}
    return [restored(item, schema.get("items")) for item in value] if isinstance(value, list) else value


def _is_open_object(schema: JsonObject) -> bool:
    return "object" in schema.get("type", ()) and not schema.get("properties")


def _described(schema: JsonObject, addition: str) -> JsonObject:
    return {"description": f"{schema.get('description', '')} {addition}".strip()}


def _with_children(schema: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions"):
            changed[keyword] = {name: change(child) for name, child in value.items()}
        elif keyword in _CHOICES:
            changed[keyword] = [change(child) for child in value]
        elif keyword == "items":
            changed[keyword] = change(value)
    return changed


def _untyped(schema: JsonObject) -> JsonObject:
    return _described(schema, "A JSON object.") if _is_open_object(schema) else _with_children(schema, _untyped)


def _for_gemini(schema: JsonObject, root: JsonObject, depth: int) -> JsonObject:
    target = _target(schema.get("$ref"), root) or next(iter(schema.get("allOf", ())), {})
    if depth > _GEMINI_DEPTH or (target and depth > _GEMINI_REFERENCE_DEPTH):
        return {"type": "string", **_described(schema, "A JSON object, as text.")}
    if target:
        own = {word: value for word, value in schema.items() if word not in ("$ref", "allOf")}
        return _for_gemini(target | own, root, depth + 1)
    choices = [each for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ())) if each.get("type") != "null"]
    if choices:
        # Nothing may stand beside anyOf.
        about = {"description": schema["description"]} if "description" in schema else {}
        converted = [_for_gemini(about | choice, root, depth + 1) for choice in choices]
        return {"anyOf": converted} if converted[1:] else converted[0]
    kinds = schema.get("type", "object" if "properties" in schema else "string")
    kind = next((each for each in ([kinds] if isinstance(kinds, str) else kinds) if each != "null"), "string")
    if kind == "object" and not schema.get("properties"):
        return {"type": "string", **_described(schema, "A JSON object, as text.")}
    kept = {word: schema[word] for word in ("description", *_GEMINI_WORDS.get(kind, ())) if word in schema}
    if "required" in kept:
        kept["required"] = [name for name in kept["required"] if name in kept["properties"]]
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        as_text = kind == "string" and all(value and isinstance(value, str) for value in values)
        kept |= {"enum": values} if as_text else _described(kept, f"One of {orjson.dumps(values).decode()}.")
    return _with_children({"type": kind, **kept}, lambda child: _for_gemini(child, root, depth + 1))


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
