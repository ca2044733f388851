"""The servers that AGENT_MCP_URL and AGENT_MCP_SERVERS name. No message here quotes a value from the file."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    PositiveFloat,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.problems import Problem, problems
from davepi_agent.core.storage.codec import Json, JsonObject

URL_SERVER = "mcp"


def _literal(value: object) -> object:
    if re.search(r"\$\{[\w:.-]+\}", str(value)):
        raise ValueError("${…} is not expanded here. Write the value itself")
    return value


def _header(value: str) -> str:
    if not (value.isascii() and value.strip().isprintable()):
        raise ValueError("should be one line of ASCII text")
    return value.strip()


def _header_names(headers: dict[str, str]) -> dict[str, str]:
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in headers):
        raise ValueError("a name has a space, a colon or another sign that no header name has")
    return headers


Text = Annotated[str, BeforeValidator(_literal)]
Header = Annotated[Text, AfterValidator(_header)]


class ServerEntry(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )

    type: Literal["stdio", "http", "streamable-http", "streamableHttp"] | None = None
    url: Annotated[HttpUrl, BeforeValidator(_literal)] | None = None
    headers: Annotated[dict[str, Header], AfterValidator(_header_names)] = Field({}, repr=False)
    command: Annotated[Text, AfterValidator(str.strip)] = ""
    args: list[Text] = []
    env: dict[str, Text] = Field({}, repr=False)
    cwd: Text | None = None
    description: str = ""
    disabled: bool = False
    share_with: list[Literal["linked", "visitor"]] = []
    timeout_seconds: PositiveFloat = 120

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError('needs either "url" or "command"')
        for key in ("args", "env", "cwd") if self.url else ("headers",):
            if getattr(self, key):
                raise ValueError(f'"{key}" does not go with "{"url" if self.url else "command"}"')
        return self


def prefix_of(name: str) -> str:
    """Has no underscore, so the first `__` of a tool's name always ends its server's prefix."""
    prefix = "-".join(re.findall("[A-Za-z0-9]+", name))[:24]
    return prefix if prefix[:1].isalpha() else f"mcp{prefix}"


def read_entries(url: HttpUrl | None, path: Path | None) -> dict[str, ServerEntry]:
    """Disabled entries are included, so that switching one off renames no tool."""
    entries = {URL_SERVER: ServerEntry.model_validate({"url": str(url)})} if url else {}
    for name, given in (_read(path) if path else {}).items():
        where = f'AGENT_MCP_SERVERS: {path}, server "{name}"'
        if alike := [other for other in entries if prefix_of(other) == prefix_of(name)]:
            raise ConfigError(f'{where}: its tools would be named like those of "{alike[0]}". Rename it.')
        try:
            entries[name] = ServerEntry.model_validate(given)
        except ValidationError as error:
            valid = {"extra_forbidden": f"unknown key. Valid: {', '.join(map(to_camel, ServerEntry.model_fields))}"}
            raise ConfigError("\n".join(_locate(where, problem) for problem in problems(error, valid))) from None
    return entries


def _read(path: Path) -> JsonObject:
    where = f"AGENT_MCP_SERVERS: {path}"

    def without_repeats(pairs: list[tuple[str, Json]]) -> JsonObject:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise ConfigError(f'{where} has the key "{repeated[0]}" twice. Keep one.')
        return {key: value for key, value in pairs if value is not None}

    try:
        document = json.loads(path.expanduser().read_bytes(), object_pairs_hook=without_repeats)
    except OSError as error:
        raise ConfigError(f"{where} cannot be read: {error.strerror}. It should name a JSON file.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{where} is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{where}, line {error.lineno}, column {error.colno}: {error.msg}. "
            "It should be plain JSON, with no comments or trailing commas."
        ) from None
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise ConfigError(f'{where} should have the form {{"mcpServers": {{"NAME": {{…}}}}}}.')
    return servers


def _locate(where: str, problem: Problem) -> str:
    return f'{where}, key "{problem.path}": {problem.message}.' if problem.place else f"{where}: {problem.message}."
