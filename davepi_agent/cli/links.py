"""The `links` commands."""

import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from .running import opened, printable, run

if TYPE_CHECKING:
    from davepi_agent.davepi.identity.linking import Linker


@click.group()
def links() -> None:
    """See and end the links between chat users and dAvePi accounts."""


@links.command("list")
def list_links() -> None:
    """Show who is linked to which account."""
    run(_list())


@links.command()
@click.argument("who")
def revoke(who: str) -> None:
    """End the link of WHO: a sender such as slack:U123, or every link to a dAvePi email or user id."""
    run(_revoke(who))


@contextlib.asynccontextmanager
async def _linker() -> AsyncIterator[Linker]:
    from davepi_agent.app.environment import Environment
    from davepi_agent.core.errors import ConfigError

    async with opened(Environment(), quiet=True) as app:
        if not (app.davepi and app.davepi.linking):
            raise ConfigError("There are links only with AGENT_AUTH_MODE=per-user.")
        yield app.davepi.linking


async def _list() -> None:
    async with _linker() as linker:
        found = await linker.links.all()
    for link in found:
        when = f"{datetime.fromtimestamp(link.linked_at, UTC):%Y-%m-%d}"
        fields = (
            link.sender,
            link.email or "-",
            link.account,
            "api-key" if link.grant.key_id else "refresh-token",
            when,
        )
        click.echo("\t".join(map(printable, fields)))
    if not found:
        click.echo("Nobody is linked.", err=True)


async def _revoke(who: str) -> None:
    from davepi_agent.core.errors import NotFound

    async with _linker() as linker:
        every = await linker.links.all()
        # An imported link has no email, so it is found through its account.
        accounts = {who, *(link.account for link in every if link.email and link.email.lower() == who.lower())}
        found = [link for link in every if link.sender == who or link.account in accounts]
        if not found:
            raise NotFound(f"No link matches {who!r}. See `davepi-agent links list`.")
        for link in found:
            confirmed = await linker.revoke(link.sender) is not False
            doubt = "" if confirmed else ", but the backend did not confirm that its credential is revoked"
            click.echo(f"Unlinked {link.sender}{doubt}.")
