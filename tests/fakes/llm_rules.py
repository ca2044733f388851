"""What every model API refuses."""

import functools
import json
import re

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

METASCHEMA = Draft202012Validator(Draft202012Validator.META_SCHEMA)
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
KEYWORDS = set(
    "type properties required items additionalProperties description enum const default format title pattern anyOf "  # noqa: SIM905
    "oneOf allOf $ref $defs definitions $schema minimum maximum exclusiveMinimum exclusiveMaximum multipleOf "
    "minLength maxLength minItems maxItems".split()
)


class Refused(Exception):
    def __init__(self, message, status=400, kind="invalid_request_error"):
        self.message, self.status, self.kind = message, status, kind


def require(condition, message):
    if not condition:
        raise Refused(message)


def check_tools(named_schemas):
    names = [name for name, _ in named_schemas]
    require(len(names) == len(set(names)), "Tool names must be unique.")
    for name, schema in named_schemas:
        require(NAME.fullmatch(name), f"Invalid tool name {name!r}.")
        require(schema.get("type") == "object" and "properties" in schema, f"{name}: the schema must be an object.")
        require(not {"oneOf", "anyOf", "allOf"} & set(schema), f"{name}: no oneOf, anyOf or allOf at the top level.")
        require(all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema["properties"]), "Bad property key.")
        require(not {"enum", "const", "$ref"} & set(schema), f"{name}: no enum, const or $ref at the top level.")
        check_draft(json.dumps(schema))
        check_schema(schema, schema)


@functools.cache
def check_draft(text):
    problem = next(METASCHEMA.iter_errors(json.loads(text)), None)
    require(problem is None, f"JSON schema is invalid. It must match draft 2020-12: {problem}")


def check_schema(schema, root):
    require(isinstance(schema, dict) and set(schema) <= KEYWORDS, f"Nonstandard schema: {schema}")
    require(schema.get("type") != "array" or "items" in schema, "Array schema missing items.")
    require(re.fullmatch(r"\^.*\$", schema.get("pattern", "^$")), "Pattern must start with '^' and end with '$'.")
    require(schema.get("maxLength", 0) < 2000, "Failed to parse grammar.")
    if "$ref" in schema:
        try:
            Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(schema["$ref"])
        except Unresolvable:
            raise Refused(f"Reference {schema['$ref']} is not defined.") from None
    children = [child for word in ("properties", "$defs", "definitions") for child in schema.get(word, {}).values()]
    children += [child for word in ("anyOf", "oneOf", "allOf") for child in schema.get(word, ())]
    for child in children + ([schema["items"]] if "items" in schema else []):
        check_schema(child, root)


def check_pairs(lines):
    """`lines` are (role, id, text). Each call is answered once, before anything else is said."""
    waiting, seen, answering = [], set(), False
    for role, call_id, _ in lines:
        if role == "call":
            require(re.fullmatch(r"[a-zA-Z0-9_-]{1,40}", call_id), f"Invalid call id {call_id!r}.")
            require(call_id not in seen, "Call ids must be unique.")
            require(not (answering and waiting), f"No result for {waiting}.")
            seen.add(call_id)
            waiting.append(call_id)
        elif role == "tool":
            require(call_id in waiting, f"The result {call_id} has no call.")
            waiting.remove(call_id)
        elif role == "user" or answering:
            require(not waiting, f"No result for {waiting}.")
        answering = role == "tool"
    require(not waiting, f"No result for {waiting}.")
    require(lines and lines[-1][0] in ("user", "tool"), "The conversation must end with a user message.")
