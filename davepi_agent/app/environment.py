"""The only reader of the environment and `.env`."""

import copy
import difflib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from pydantic import (
    SecretStr,
    ValidationError,
)

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.settings import S, read_text
from davepi_agent.core.validation import Problem, problems

# How alike two names must be for one to count as a misspelling of the other.
NEAR_MISS = 0.88
OWN_PREFIXES = ("agent", "davepi", "llm")


class Environment:
    """Keyword overrides, over the process environment, over `.env`. An empty value counts as unset."""

    def __init__(self, overrides: Mapping[str, Any] | None = None, env_file: Path | None = Path(".env")) -> None:
        overrides = _flatten(overrides or {})
        self._override_names = {name.lower() for name in overrides}
        self._values: dict[str, Any] = {}
        from_file = _read_env_file(env_file)
        self._file_names = {name.lower() for name in from_file}
        for source in (from_file, os.environ, overrides):
            for name, value in source.items():
                value = value.strip() if isinstance(value, str) else value
                if value != "":
                    self._values[name.lower()] = value
        # The secrets among the settings read so far, for the log to mask.
        self.secrets: set[str] = set()
        # Likely misspellings in the process environment, which other programs share. One in `.env` is an error.
        self.doubts: dict[str, str] = {}

    def only(self, prefixes: tuple[str, ...], overrides: Mapping[str, Any]) -> "Environment":
        """These overrides, and of the rest only the settings with one of the prefixes."""
        narrowed = copy.copy(self)
        narrowed._values = {name: value for name, value in self._values.items() if name.startswith(prefixes)}
        narrowed._values.update(overrides)
        return narrowed

    def mentions(self, prefix: str) -> bool:
        return any(name.startswith(prefix) and value is not None for name, value in self._values.items())

    def read(self, shape: type[S]) -> S:
        given = {name: value for name in shape.model_fields if (value := self._values.get(name)) is not None}
        self._notice_misspellings(set(shape.model_fields), shape.model_fields.keys() - given.keys())
        try:
            settings = shape.model_validate(given)
        except ValidationError as error:
            raise ConfigError("\n".join(map(_with_its_variable, problems(error)))) from None
        self.secrets.update(value.get_secret_value() for _, value in settings if isinstance(value, SecretStr))
        return settings

    def _notice_misspellings(self, known: set[str], unset: set[str]) -> None:
        """Otherwise AGENT_WRITE=deny would leave the default in force without a word.

        Only near misses count, since a name that is unknown here may be a channel's or another program's.
        """
        prefixes = tuple({name.partition("_")[0] for name in unset})
        for name in self._values.keys() - known:
            if name in self._override_names:
                unprefixed = sorted(known.intersection(f"{prefix}_{name}" for prefix in OWN_PREFIXES))
                if meant := unprefixed or difflib.get_close_matches(name, known, 1, NEAR_MISS):
                    raise ConfigError(f"There is no setting {name!r}. Did you mean {meant[0]!r}?")
            elif name.startswith(prefixes) and (meant := difflib.get_close_matches(name, unset, 1, NEAR_MISS)):
                doubt = f"{name.upper()} is not a setting. Did you mean {meant[0].upper()}? Rename or remove it."
                if name in self._file_names:
                    raise ConfigError(f".env: {doubt}")
                self.doubts[name] = doubt


def _with_its_variable(problem: Problem) -> str:
    return f"{str(problem.place[0]).upper()}: {problem.message}" if problem.place else problem.message


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"llm": {"model": …}}` is another spelling of `llm_model`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        nested = isinstance(value, Mapping) and f"{prefix}{name}".lower() != "llm_model_config"
        flat |= _flatten(value, f"{prefix}{name}_") if nested else {f"{prefix}{name}": value}
    return flat


def _read_env_file(path: Path | None) -> dict[str, str]:
    if path is None or not path.is_file():
        return {}
    lines = list(parse_stream(io.StringIO(read_text(path))))
    for line in lines:
        # A skipped line would silently leave a default in force.
        if line.error or (line.key and line.value is None):
            text = line.original.string
            number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise ConfigError(f"{path}, line {number}: expected NAME=value, with any quotes closed.")
    return {line.key: line.value for line in lines if line.key and line.value}
