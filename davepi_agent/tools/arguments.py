"""Checks a call against its tool's schema, in words that let the model correct it."""

import contextlib
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import orjson

from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.storage.codec import Json, encode
from davepi_agent.core.tools import Tool

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_NOT_TEXT = ("object", "array", "integer", "number", "boolean")


def checked(call: ToolCall, tool: Tool) -> ToolCall:
    """The call without the nulls that models send for arguments they mean to leave out, and with JSON text parsed."""
    schema = tool.parameters
    if schema.get("additionalProperties") is not False:
        return call
    args = {name: value for name, value in call.args.items() if value is not None}
    known = schema.get("properties", {})
    if unknown := [name for name in args if name not in known]:
        raise ToolError(f"{tool.name} has no argument {unknown[0]!r}. Valid: {', '.join(known) or 'none'}.")
    args = {name: parsed(value, known[name]) for name, value in args.items()}
    for problem in _validator(encode(schema)).iter_errors(args):
        where = ".".join(map(str, problem.absolute_path)) or "arguments"
        raise ToolError(f"{tool.name}, {where}: {problem.message[-300:]}")
    return replace(call, args=args)


def parsed(value: Json, shape: Json) -> Json:
    """Small models send an object, array, number or boolean as text."""
    if isinstance(value, str) and isinstance(shape, dict) and shape.get("type") in _NOT_TEXT:
        with contextlib.suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return value


@lru_cache(maxsize=512)
def _validator(schema: bytes) -> Validator:
    from jsonschema import Draft7Validator
    from referencing import Registry

    # An empty registry, so that a `$ref` is never fetched.
    return Draft7Validator(orjson.loads(schema), registry=Registry())
