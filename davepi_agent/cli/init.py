"""Writes a first .env."""

import contextlib
import os
import secrets
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from zoneinfo import available_timezones

import click
from pydantic import ValidationError

from davepi_agent.core.errors import InvalidRequest
from davepi_agent.core.problems import problems
from davepi_agent.core.settings import BaseUrl
from davepi_agent.core.storage.codec import adapter
from davepi_agent.core.storage.personal_tokens import person_id
from davepi_agent.davepi.settings import BackendUrl

from .running import run
from .tokens import add_token

ENV = Path(".env")
KEYS = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY", "openrouter": "OPENROUTER_API_KEY"}
KEY_QUESTION = "AGENT_KEY, a name such as `assistant` that turns on persona, memory and skills (Enter for none)"
PEOPLE_QUESTION = (
    "For a team on the web chat: who gets a personal link? Names with commas, yours first, as the operator "
    "(Enter if only you use it, on this machine)"
)
EXISTS = ".env is already here, and was left as it is. Edit it, or move it away and run init again."


def init() -> None:
    if ENV.exists():
        raise click.ClickException(EXISTS)
    if not os.access(ENV.parent, os.W_OK):
        raise click.ClickException("This folder cannot be written to. Run init in one that can.")
    values = {
        "DAVEPI_URL": click.prompt("dAvePi URL", default="http://localhost:5050", value_proc=partial(_url, BackendUrl)),
        "DAVEPI_BEARER": _secret("dAvePi API key (dpk_..., from its POST /api/auth/api-keys)"),
        **_model(),
        **_chats(),
        "AGENT_KEY": click.prompt(KEY_QUESTION, default="", show_default=False),
        "AGENT_TIMEZONE": click.prompt("Time zone, such as Europe/Berlin", default="UTC", value_proc=_zone),
    }
    try:
        with open(ENV, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.writelines(f"{name}={_quoted(value)}\n" for name, value in values.items() if value)
    except OSError as error:
        raise click.ClickException(f".env cannot be written: {error.strerror}.") from None
    click.echo("Wrote .env. Check it with `davepi-agent doctor`, then start with `davepi-agent`.")
    # The settings are whole without this, so leaving here loses nothing.
    with contextlib.suppress(click.Abort):
        if names := click.prompt(PEOPLE_QUESTION, default="", show_default=False, value_proc=_names):
            # Without it, anyone on this machine would get in with no token at all.
            with ENV.open("a", encoding="utf-8") as file:
                file.write(f"AGENT_HTTP_TOKEN={secrets.token_urlsafe(32)}\n")
            run(_add_people(names))


def _names(answer: str) -> list[str]:
    try:
        return list({person_id(name): name.strip() for name in answer.split(",") if name.strip()}.values())
    except InvalidRequest as error:
        raise click.BadParameter(str(error)) from None


async def _add_people(names: list[str]) -> None:
    for name in names:
        click.echo(f"\n{name}")
        await add_token(name, operator=name == names[0])


def _model() -> dict[str, str]:
    choices = click.Choice([*KEYS, "ollama", "openai-compatible"], case_sensitive=False)
    values = {"LLM_PROVIDER": (provider := click.prompt("Model provider", default="anthropic", type=choices))}
    if provider in KEYS:
        return values | {KEYS[provider]: _secret(f"{provider} API key")}
    if provider == "openai-compatible":
        values["LLM_BASE_URL"] = click.prompt("Its base URL, usually ending in /v1", value_proc=partial(_url, BaseUrl))
        values["LLM_API_KEY"] = _secret("Its API key")
    return values | {"LLM_MODEL": click.prompt("Model name")}


def _chats() -> dict[str, str]:
    values = {}
    if click.confirm("Add Slack?"):
        values["SLACK_BOT_TOKEN"] = _secret("Bot token (xoxb-...)")
        values["SLACK_APP_TOKEN"] = _secret("App-level token for socket mode (xapp-...)")
        values["SLACK_SOCKET_MODE"] = "true"
    if click.confirm("Add Telegram?"):
        values["TELEGRAM_BOT_TOKEN"] = _secret("Bot token from @BotFather")
        question = "Ids of the people who may use it, with commas (the bot tells each stranger theirs)"
        values["TELEGRAM_ALLOWED_USERS"] = click.prompt(question, default="", show_default=False)
    return values


def _secret(question: str) -> str:
    return str(click.prompt(question, hide_input=True))


def _url(kind: object, answer: str) -> str:
    try:
        return str(adapter(kind).validate_python(answer.strip()))
    except ValidationError as error:
        raise click.BadParameter(f"It {problems(error)[0].message}") from None


def _zone(answer: str) -> str:
    zones = {zone.lower(): zone for zone in available_timezones()}
    wanted = answer.strip().lower().replace(" ", "_")
    if wanted in zones:
        return zones[wanted]
    nearest = [zone for zone in zones if zone.endswith(f"/{wanted}")] or get_close_matches(wanted, zones, 1)
    raise click.BadParameter("There is no such zone." + (f" Did you mean {zones[nearest[0]]}?" if nearest else ""))


def _quoted(value: str) -> str:
    escaped = value.strip().replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'" if any(character in escaped for character in " #$'\"\\") else escaped
