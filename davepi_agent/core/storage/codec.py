"""JSON for the model and for the store."""

from functools import cache
from typing import Any

import orjson
from pydantic import TypeAdapter

Json = Any
JsonObject = dict[str, Any]


def compact(value: Json) -> str:
    return orjson.dumps(value).decode()


def encode(value: object) -> bytes:
    """A dataclass, or any JSON value, as bytes that `decode` reads back."""
    return orjson.dumps(value)


@cache
def adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def decode[T](shape: type[T], data: bytes) -> T:
    value: T = adapter(shape).validate_json(data)  # type: ignore[arg-type]
    return value
