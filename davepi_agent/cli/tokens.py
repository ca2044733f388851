"""The `tokens` commands."""

import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from .running import run

if TYPE_CHECKING:
    from davepi_agent.core.storage.personal_tokens import PersonalTokens


@click.group()
def tokens() -> None:
    """Give each person a token of their own for the web chat and the HTTP API."""


@tokens.command()
@click.argument("name")
@click.option("--operator", is_flag=True, help="Also admit NAME to the operator's pages and /metrics.")
def add(name: str, operator: bool) -> None:
    """Make a token for NAME, and a link that signs a browser in."""
    run(add_token(name, operator))


@tokens.command("list")
def list_tokens() -> None:
    """Show who has a token."""
    run(_list())


@tokens.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End NAME's token at once. Their conversations stay, for a new token of the same name."""
    run(_revoke(name))


@contextlib.asynccontextmanager
async def _stored() -> AsyncIterator[PersonalTokens]:
    """Opens the store alone, so that this works beside a running agent and before a model is set up."""
    from davepi_agent.app.environment import Environment
    from davepi_agent.app.settings import Settings
    from davepi_agent.core.errors import ConfigError
    from davepi_agent.core.storage.personal_tokens import PersonalTokens
    from davepi_agent.stores import open_store

    url = Environment().read(Settings).store_url.get_secret_value()
    if url.startswith("memory:"):
        raise ConfigError("With STORE_URL=memory: the agent would never see the token. Use a SQLite file or Redis.")
    store = await open_store(url)
    try:
        yield PersonalTokens(store)
    finally:
        await store.close()


async def add_token(name: str, operator: bool) -> None:
    from davepi_agent.app.environment import Environment
    from davepi_agent.core.errors import ConfigError

    from .chat_address import ChatAddress

    chat = Environment().read(ChatAddress)
    if chat.agent_auth_mode == "per-user" and not operator:
        raise ConfigError("With AGENT_AUTH_MODE=per-user, people sign in to dAvePi. Only --operator tokens have a use.")
    async with _stored() as stored:
        token = await stored.add(name, operator)
    click.echo(f"Token: {token}\nLink:  {chat.url}/#token={token}")
    click.echo(f"Give either one to {name.strip()} alone. It is not shown again.", err=True)
    if not (chat.agent_http_token or chat.agent_http_public or chat.agent_auth_mode == "per-user"):
        click.echo("Until AGENT_HTTP_TOKEN is set, anyone on this machine gets in without a token.", err=True)


async def _list() -> None:
    async with _stored() as stored:
        found = await stored.all()
    for token in found:
        made = datetime.fromtimestamp(token.created_at, UTC)
        click.echo(f"{token.name}\t{'operator' if token.operator else 'member'}\t{made:%Y-%m-%d}")
    if not found:
        click.echo("Nobody has a token.", err=True)


async def _revoke(name: str) -> None:
    from davepi_agent.core.errors import NotFound

    async with _stored() as stored:
        if not await stored.revoke(name):
            raise NotFound(f"{name!r} has no token. See `davepi-agent tokens list`.")
    click.echo(f"Revoked the token of {name.strip()}.")
