"""What every command that runs the agent shares."""

import contextlib
import sys
from collections.abc import AsyncIterator, Coroutine
from typing import TYPE_CHECKING, Any, NoReturn

import click

if TYPE_CHECKING:
    from davepi_agent.app.application import App
    from davepi_agent.app.environment import Environment


def run(command: Coroutine[Any, Any, int | None]) -> NoReturn:
    """Exit with the command's code. Our own errors are shown as a sentence, never as a traceback."""
    from davepi_agent.core.errors import AgentError, ConfigError

    from . import lazy_packages

    lazy_packages.install()
    if sys.platform == "win32":
        from asyncio import run as run_loop
    else:
        from uvloop import run as run_loop

    try:
        sys.exit(run_loop(command))
    except AgentError as error:
        click.echo(f"davepi-agent: {error}", err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)


@contextlib.asynccontextmanager
async def opened(environment: Environment, quiet: bool = False, **options: Any) -> AsyncIterator[App]:
    """The app with its log set up. A `quiet` command logs only errors, unless LOG_LEVEL is set."""
    from davepi_agent.app import logs
    from davepi_agent.app.application import App
    from davepi_agent.app.settings import Settings

    settings = environment.read(Settings)
    by_default = "log_level" not in settings.model_fields_set
    logs.configure("error" if quiet and by_default else settings.log_level, environment.secrets)
    app = await App.create(environment, **options)
    try:
        yield app
    finally:
        await app.close()


def printable(text: str) -> str:
    """A terminal obeys control characters, and other people's text must stay text."""
    return "".join(each if each.isprintable() else " " if each.isspace() else "\ufffd" for each in text)
