"""agent.toml: the team, the schedules, the business's terms, and what the schema cannot say of a field."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.problems import Problem, problems
from davepi_agent.core.settings import FileEntry, Lowercase, NonEmpty, ToolPatterns, read_text
from davepi_agent.davepi.records.columns import FieldEntry
from davepi_agent.providers.settings import Provider
from davepi_agent.schedules.entries import Schedule
from davepi_agent.tools.definitions import CalendarEntry, DefinitionEntry

DEFAULT_PATH = Path("agent.toml")


class SpecialistEntry(FileEntry):
    # Selects its persona, skills and memory, and is how the leader calls it.
    key: NonEmpty
    name: str | None = None
    description: str = ""
    provider: Annotated[Provider, Lowercase] | None = None
    model: str | None = None
    tools: ToolPatterns | None = None


class AgentFile(FileEntry):
    team: tuple[SpecialistEntry, ...] = ()
    schedule: tuple[Schedule, ...] = ()
    definition: tuple[DefinitionEntry, ...] = ()
    calendar: CalendarEntry = Field(default_factory=CalendarEntry)
    # By resource, then by field.
    fields: dict[str, dict[str, FieldEntry]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        for what, names in (
            ("team key", [s.key for s in self.team]),
            ("schedule name", [s.name for s in self.schedule]),
            ("definition name", [s.name.lower() for s in self.definition]),
        ):
            for name in names:
                if names.count(name) > 1:
                    raise ValueError(f"the {what} {name!r} is used twice")
        return self


def validate[E: FileEntry](shape: type[E], data: Mapping[str, Any], source: str) -> E:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        raise ConfigError("\n".join(_locate(source, data, problem) for problem in problems(error))) from None


def read_agent_file(path: Path | None, team: Sequence[Mapping[str, Any]] | None = None) -> AgentFile:
    """`team` replaces the file's roster."""
    data: dict[str, Any] = {}
    if path or DEFAULT_PATH.exists():
        path = path or DEFAULT_PATH
        try:
            data = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path} is not valid TOML: {error}") from None
    return validate(AgentFile, data if team is None else data | {"team": list(team)}, str(path or "create_agent"))


def _locate(source: str, data: Mapping[str, Any], problem: Problem) -> str:
    place, hint = [str(part) for part in problem.place], ""
    match problem.place:
        case (str(table), int(position), *_) if isinstance(entry := data[table][position], Mapping):
            name = entry.get("name") or entry.get("key")
            place[:2] = [f"[[{table}]] entry {position + 1}" + (f" ({name})" if name else "")]
        case (str(table),) if isinstance(data.get(table), Mapping) and table in (
            "team",
            "schedule",
            "definition",
            "case",
        ):
            hint = "; write a table's heading as [[name]]"
    return f"{', '.join([source, *place])}: {problem.message}{hint}"
