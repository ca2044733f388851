"""Reads `.env`, and hands on the variables in it that libraries read for themselves."""

import io
import os
import re
import ssl
import sys
from dataclasses import dataclass, field
from pathlib import Path

from dotenv.parser import parse_stream

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.network import add_authorities
from davepi_agent.core.settings import NETWORK_VARIABLES, read_text

# Sentences, in which a # is as likely to be a part of the text as the start of a comment.
PROSE = ("llm_system_prompt", "agent_name", "openrouter_app_name")
SDK_VARIABLES = ("anthropic_custom_headers", "openai_org_id", "openai_project_id")


@dataclass(slots=True)
class EnvFile:
    """Every name is in lower case."""

    values: dict[str, str] = field(default_factory=dict)
    # What is wrong with a name. It stops the start only if the name is ours, since other programs share the file.
    errors: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)


def read_env_file(path: Path | None) -> EnvFile:
    file, numbers = EnvFile(), dict[str, int]()
    if path is None or not path.is_file():
        return file
    for line in parse_stream(io.StringIO(read_text(path))):
        text = line.original.string
        number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        # A skipped line would silently leave a default in force.
        if line.error or (line.key and line.value is None):
            raise ConfigError(f"{path}, line {number}: expected NAME=value, with any quotes closed.")
        if not line.key:
            continue
        name, value, written = line.key.lower(), line.value, text.partition("=")[2].strip()
        if name in PROSE and not written.startswith(("'", '"')):
            # "#1" is text. "# why" is a comment, as on any other line.
            value = re.split(r"(?:^|\s)#(?:\s|$)", written)[0].strip()
            if value and value != written:
                file.doubts[name] = (
                    f"{path}, line {number}: {name.upper()} ends at the #, which starts a comment. "
                    "Put the text in quotes."
                )
        if not value:
            continue
        if file.values.get(name, value) != value:
            file.errors[name] = f"{path} sets {name.upper()} twice, on lines {numbers[name]} and {number}. Keep one."
        file.values[name], numbers[name] = value, number
    return file


def export_for_libraries(file: EnvFile) -> None:
    """HTTP libraries, SDKs and child processes look for proxies and authorities in the process environment only."""
    taken = {name.lower() for name, value in os.environ.items() if value}
    for name, value in file.values.items():
        if (NETWORK_VARIABLES.fullmatch(name) or name in SDK_VARIABLES) and name not in taken:
            if name in file.errors:
                raise ConfigError(file.errors[name])
            # An empty one in lower case would win over ours.
            os.environ.pop(name, None)
            os.environ[name.upper()] = os.path.expanduser(value)
    _trust_authorities()


def _trust_authorities() -> None:
    """OpenSSL passes over a file that it cannot read, and aiohttp reads the variables only as it is imported."""
    file = os.environ.get("SSL_CERT_FILE")
    connector = sys.modules.get("aiohttp.connector")
    context = connector._SSL_CONTEXT_VERIFIED if connector else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        add_authorities(context)
    except ssl.SSLError:
        raise ConfigError(f"SSL_CERT_FILE: {file} holds no certificate in PEM form.") from None
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE: {file} cannot be read: {error.strerror}.") from None
