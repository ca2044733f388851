"""The agent on the sample backend."""

import asyncio
import contextlib
import secrets
import sys
import webbrowser
from collections.abc import AsyncIterator
from dataclasses import replace

import click

from davepi_agent.app.agent_file import AgentFile
from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.demo import business, data, tour
from davepi_agent.demo.backend import SampleBackend
from davepi_agent.providers import is_configured
from davepi_agent.providers.settings import ModelSettings

from .running import opened
from .serve import start

# The rest of the user's settings are for their real backend, bots and store, which the demo must not touch.
KEPT = (
    *ModelSettings.model_fields,
    "agent_http_port",
    "agent_http_host",
    "agent_http_token",
    "agent_timezone",
    "agent_tokens_per_person_per_day",
    "log_level",
)


@contextlib.asynccontextmanager
async def demo_app() -> AsyncIterator[tuple[App, bool]]:
    """The agent, and whether a script stands in for its model."""
    backend = SampleBackend()
    await backend.start()
    try:
        owner = backend.add_user("owner@example.com", secrets.token_hex())
        data.seed(backend, owner, untidy=True)
        sample = {
            "davepi_url": backend.url,
            "davepi_bearer": backend.api_key(owner),
            "agent_key": data.AGENT_KEY,
            "agent_name": "Kestrel Coffee",
            "store_url": "memory:",
            "agent_watch_seconds": tour.WATCH_SECONDS,
        }
        environment = Environment().only(KEPT, sample)
        offline = not is_configured(environment.read(ModelSettings))
        file = AgentFile.model_validate(business.AGENT_FILE)
        async with opened(environment, quiet=True, model=tour.Tour() if offline else None, file=file) as app:
            yield app, offline
    finally:
        await backend.stop()


async def demo(open_browser: bool | None) -> None:
    async with demo_app() as (app, offline):
        app.branding = replace(app.branding, suggestions=tour.QUESTIONS, notice=tour.NOTICE if offline else "")
        http = app.load_channel("http")
        stopping = await start(app)
        url = getattr(http, "url")  # noqa: B009
        click.echo(f"The demo is at {url} (Ctrl-C stops it). Its data is a sample, and is gone when it stops.")
        if offline:
            click.echo(tour.NOTICE)
        click.echo("To mark its answers against their truths, run: davepi-agent eval --demo")
        if sys.stdout.isatty() if open_browser is None else open_browser:
            await asyncio.to_thread(webbrowser.open, url)
        await stopping.wait()
