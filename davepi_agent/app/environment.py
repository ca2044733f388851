"""The only reader of the environment and `.env`."""

import copy
import difflib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import (
    SecretStr,
    ValidationError,
)

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.problems import Problem, problems
from davepi_agent.core.settings import EnvSettings

from .env_file import export_for_libraries, read_env_file

# How alike two names must be for one to count as a misspelling of the other.
NEAR_MISS = 0.88
OWN_PREFIXES = ("agent", "davepi", "llm")


class Environment:
    """Keyword overrides, over the process environment, over `.env`. An empty value counts as unset."""

    def __init__(self, overrides: Mapping[str, Any] | None = None, env_file: Path | None = Path(".env")) -> None:
        overrides = _flatten(overrides or {})
        self._override_names = {name.lower() for name in overrides}
        self._values: dict[str, Any] = {}
        self._file = read_env_file(env_file)
        export_for_libraries(self._file)
        for source in (self._file.values, os.environ, overrides):
            for name, value in source.items():
                value = value.strip() if isinstance(value, str) else value
                if value != "":
                    self._values[name.lower()] = value
        # The secrets among the settings read so far, for the log to mask.
        self.secrets: set[str] = {
            spelling
            for name, value in self._values.items()
            if name.endswith("_proxy") and (login := re.search(r":([^:/]+)@", str(value)))
            for spelling in (login[1], unquote(login[1]))
        }
        # What is likely a mistake but does not stop the start, such as a misspelling in the process environment,
        # which other programs share.
        self.doubts = dict(self._file.doubts)

    def only(self, prefixes: tuple[str, ...], overrides: Mapping[str, Any]) -> Environment:
        """These overrides, and of the rest only the settings with one of the prefixes."""
        narrowed = copy.copy(self)
        narrowed._values = {name: value for name, value in self._values.items() if name.startswith(prefixes)}
        narrowed._values.update(overrides)
        return narrowed

    def mentions(self, prefix: str) -> bool:
        return any(name.startswith(prefix) and value is not None for name, value in self._values.items())

    def read[S: EnvSettings](self, shape: type[S]) -> S:
        given = {name: value for name in shape.model_fields if (value := self._values.get(name)) is not None}
        self._notice_misspellings(set(shape.model_fields), shape.model_fields.keys() - given.keys())
        if twice := [self._file.errors[name] for name in shape.model_fields if name in self._file.errors]:
            raise ConfigError("\n".join(twice))
        try:
            settings = shape.model_validate(given)
        except ValidationError as error:
            raise ConfigError("\n".join(map(_with_its_variable, problems(error)))) from None
        self.secrets.update(value.get_secret_value() for _, value in settings if isinstance(value, SecretStr))
        return settings

    def unknown_names(self) -> list[str]:
        """The names in `.env` that are in the agent's own range, and in no group of settings that is imported."""
        known = _names_in(EnvSettings)
        ours = (name for name in self._file.values if name.startswith(("agent_", "llm_")) and name in self._values)
        return [name for name in ours if name not in known]

    def refuse_unknown_names(self) -> None:
        """AGENT_READ_ONLY=true is near no setting, and would leave writes on."""
        for name in self.unknown_names():
            nearest = difflib.get_close_matches(name, _names_in(EnvSettings), 1, 0.75)
            hint = f"Did you mean {nearest[0].upper()}?" if nearest else "All are listed in .env.example."
            raise ConfigError(f".env: {name.upper()} is not a setting. {hint} Rename or remove it.")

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
            elif (name in self._file.values or name.startswith(prefixes)) and (meant := _meant(name, unset)):
                doubt = f"{name.upper()} is not a setting. Did you mean {meant[0].upper()}? Rename or remove it."
                if name in self._file.values:
                    raise ConfigError(f".env: {doubt}")
                # These hold the guards, and a container gets them all from its environment.
                if name.startswith(("agent_", "davepi_agent_")):
                    raise ConfigError(doubt)
                self.doubts[name] = doubt


def _meant(name: str, names: Collection[str]) -> list[str]:
    """The names that differ from this one by a slip, by the order of their words, or by the package's name."""
    words = sorted(name.replace("davepi_agent_", "agent_").split("_"))
    reordered = [each for each in names if sorted(each.split("_")) == words]
    return reordered or difflib.get_close_matches(name, names, 1, NEAR_MISS)


def _names_in(shape: type[EnvSettings]) -> set[str]:
    return set(shape.model_fields).union(*map(_names_in, shape.__subclasses__()))


def _with_its_variable(problem: Problem) -> str:
    return f"{str(problem.place[0]).upper()}: {problem.message}" if problem.place else problem.message


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"llm": {"model": …}}` is another spelling of `llm_model`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        nested = isinstance(value, Mapping) and f"{prefix}{name}".lower() != "llm_model_config"
        flat |= _flatten(value, f"{prefix}{name}_") if nested else {f"{prefix}{name}": value}
    return flat
