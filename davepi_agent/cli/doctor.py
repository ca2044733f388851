"""Tries each configured part for real."""

import uuid
from collections.abc import Awaitable

import click

from davepi_agent.app.application import NO_BACKEND, App
from davepi_agent.app.environment import Environment
from davepi_agent.core.channel import Check
from davepi_agent.core.errors import AgentError, ConfigError
from davepi_agent.core.messages import UserMessage
from davepi_agent.core.model import Model, ModelRequest, ToolDefinition
from davepi_agent.davepi.doctor import check_backend
from davepi_agent.demo.tour import Tour
from davepi_agent.providers import create_model
from davepi_agent.providers.settings import ModelSettings

from .running import opened

PING = ToolDefinition("ping", "Tests the connection.", {"type": "object", "properties": {}})


async def doctor() -> int:
    environment, checks = Environment(), list[Check]()
    try:
        model: Model = create_model(environment.read(ModelSettings))
    except ConfigError as error:
        # A stand-in, so that the other parts can still be checked.
        model = Tour()
        checks += _show([Check("Model", False, str(error))])
    async with opened(environment, quiet=True, model=model) as app:
        if not checks:
            checks += await _attempt("Model", _check_model(model))
        checks += await _attempt("Store", _check_store(app))
        if app.davepi:
            checks += await _attempt("dAvePi", check_backend(app.davepi.backend, app.settings))
        else:
            checks += _show([Check("dAvePi", app.servers is not None, NO_BACKEND)])
        if app.servers:
            checks += await _attempt("MCP servers", app.servers.check())
        for name in app.configured_channels():
            checks += await _attempt(name.capitalize(), _check_channel(app, name))
    checks += _show([Check("Settings", False, doubt) for doubt in environment.doubts.values()])
    failures = sum(not check.ok for check in checks)
    click.echo(f"\n{failures} to fix." if failures else "\nAll good.")
    return 1 if failures else 0


async def _attempt(subject: str, checking: Awaitable[list[Check]]) -> list[Check]:
    try:
        return _show(await checking)
    except AgentError as error:
        return _show([Check(subject, False, str(error))])


def _show(checks: list[Check]) -> list[Check]:
    for check in checks:
        mark = click.style("ok  ", fg="green") if check.ok else click.style("FAIL", fg="red")
        click.echo(f"{mark} {check.subject}: {check.detail}")
    return checks


async def _check_model(model: Model) -> list[Check]:
    request = ModelRequest("You are testing a connection.", (PING,), [UserMessage.of("Call the ping tool now.")])
    try:
        reply = await model.respond(request, lambda _: None)
    finally:
        await model.close()
    if any(call.name == PING.name for call in reply.message.calls):
        return [Check("Model", True, "answers, and calls tools")]
    return [Check("Model", False, "answers, but did not call a tool when told to. Set LLM_MODEL to one that can.")]


async def _check_store(app: App) -> list[Check]:
    await app.store.put(name := f"doctor:{uuid.uuid4()}", b"ok", 60)
    if await app.store.take(name) == b"ok":
        return [Check("Store", True, "writes and reads")]
    return [Check("Store", False, "lost what was just written. Check STORE_URL.")]


async def _check_channel(app: App, name: str) -> list[Check]:
    channel = app.load_channel(name)
    return await channel.check() if channel else []
