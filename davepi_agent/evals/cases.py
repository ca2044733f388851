"""The file of questions, each with its truth."""

import tomllib
from collections import Counter
from datetime import date
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from davepi_agent.app.agent_file import validate
from davepi_agent.core.errors import ConfigError
from davepi_agent.core.settings import FileEntry, NonEmpty, read_text

_Listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Case(FileEntry):
    question: NonEmpty
    # Asked first, in the same conversation, and not marked.
    after: Annotated[tuple[NonEmpty, ...], _Listed] = ()
    sql: NonEmpty | None = None
    value: Annotated[tuple[int | float | date | NonEmpty, ...], _Listed] = ()
    # True, or words that the refusal must contain.
    refusal: bool | NonEmpty = False

    @model_validator(mode="after")
    def _has_one_truth(self) -> Self:
        if sum(map(bool, (self.sql, self.value, self.refusal))) != 1:
            raise ValueError(f"give the truth of {self.question[:60]!r} as exactly one of sql, value and refusal")
        return self

    @property
    def name(self) -> str:
        """What tells it from the others, in two runs that are compared."""
        return " → ".join((*self.after, self.question))


class CaseFile(FileEntry):
    case: Annotated[tuple[Case, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _questions_differ(self) -> Self:
        for name, count in Counter(case.name for case in self.case).items():
            if count > 1:
                raise ValueError(f"the question {name[:60]!r} is there twice")
        return self


def read_cases(path: Path) -> tuple[Case, ...]:
    return _parse(read_text(path), path)


def add_case(path: Path, case: str) -> int:
    """Append a case in TOML, unless the file would then be invalid. Returns its number."""
    before = read_text(path) if path.exists() else ""
    added = f"\n{case}" if before.endswith("\n") else f"\n\n{case}" if before else case
    count = len(_parse(before + added, path))
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(added)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
    return count


def _parse(text: str, path: Path) -> tuple[Case, ...]:
    try:
        return validate(CaseFile, tomllib.loads(text), str(path)).case
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
