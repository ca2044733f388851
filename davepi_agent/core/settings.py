"""The base of every group of settings, a channel's own included. A field `foo_bar` is the variable FOO_BAR."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, HttpUrl, SecretStr, field_validator

from .errors import ConfigError
from .storage.codec import adapter


class EnvSettings(BaseModel):
    """Give secrets the type `SecretStr`: their values are then kept out of the log."""

    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)

    @field_validator("*")
    @classmethod
    def _fits_in_a_header(cls, value: object) -> object:
        if isinstance(value, SecretStr) and not value.get_secret_value().isprintable():
            raise ValueError("holds a line break or an invisible character. Paste it again.")
        return value


def _split(value: object) -> object:
    return [part.strip() for part in re.split(r"[,;\n]", value) if part.strip()] if isinstance(value, str) else value


def _patterns(items: tuple[str, ...]) -> tuple[str, ...]:
    """No tool has a space in its name. A pattern that can match no name would deny nothing."""
    patterns = tuple(word for item in items for word in item.replace(",", " ").split())
    if not all(re.fullmatch(r"([\w*?.-]|\[!?[\w-]+\])+", pattern) for pattern in patterns):
        raise ValueError("should be tool names or patterns separated by commas, as in delete_*,*_quote")
    return patterns


def _base_url(value: str) -> str:
    if not value.lower().startswith(("http://", "https://")):
        raise ValueError("must be a URL that starts with http:// or https://")
    return str(adapter(HttpUrl).validate_python(value)).rstrip("/")


CommaList = Annotated[tuple[str, ...], BeforeValidator(_split)]
ToolPatterns = Annotated[CommaList, AfterValidator(_patterns)]
# Never ends in a slash.
BaseUrl = Annotated[str, AfterValidator(_base_url)]
Seconds = Annotated[float, Field(ge=0)]
Port = Annotated[int, Field(ge=0, le=65535)]
Lowercase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
NETWORK_VARIABLES = re.compile(r"(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS", re.IGNORECASE)


# What a Python process of our own needs in order to start.
WORKER_VARIABLES = re.compile(r"PYTHON\w*|PATH|LD_LIBRARY_PATH|SYSTEMROOT")


def inherited(names: re.Pattern[str]) -> dict[str, str]:
    """The environment for a child process: only these names, so that no secret goes along."""
    return {name: value for name, value in os.environ.items() if names.fullmatch(name)}


def read_text(path: Path) -> str:
    """A settings file, with or without the mark that Windows editors put first."""
    try:
        return path.expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


NonEmpty = Annotated[str, Field(min_length=1)]


class FileEntry(BaseModel):
    """A table of agent.toml."""

    # A Telegram chat id is a number to most people.
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True, str_strip_whitespace=True
    )
