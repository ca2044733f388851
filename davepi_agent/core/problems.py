"""Pydantic's complaints in plain words, for settings, files, requests and tool arguments alike."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ValidationError

_PLAIN = {
    "bool_parsing": "should be true or false",
    "extra_forbidden": "unknown key",
    "model_type": "should be an object",
    "tuple_type": "should be a list",
}


@dataclass(frozen=True, slots=True)
class Problem:
    # The keys and positions that lead to the value. Empty for the input as a whole.
    place: tuple[str | int, ...]
    # Never quotes the value, which may be a secret.
    message: str

    @property
    def path(self) -> str:
        return ".".join(map(str, self.place))


def problems(error: ValidationError, wordings: Mapping[str, str] | None = None) -> list[Problem]:
    """`wordings` replaces the message for some of Pydantic's error types."""
    plain = {**_PLAIN, **(wordings or {})}
    return [
        Problem(
            each["loc"], plain.get(each["type"]) or each["msg"].removeprefix("Value error, ").removeprefix("Input ")
        )
        for each in error.errors(include_input=False)
    ]
