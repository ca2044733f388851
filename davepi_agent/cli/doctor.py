"""Runs the checks of each configured part, and prints what they find."""

import click

from davepi_agent.app.application import NO_BACKEND
from davepi_agent.app.environment import Environment
from davepi_agent.core.channel import Check, Checker
from davepi_agent.core.errors import AgentError, ConfigError
from davepi_agent.core.network import why_unreachable
from davepi_agent.demo.tour import Tour
from davepi_agent.providers import create_model
from davepi_agent.providers.failures import SEE_THE_LOG
from davepi_agent.providers.settings import ModelSettings

from .running import opened


async def doctor() -> int:
    environment, checks, stand_in = Environment(), list[Check](), None
    try:
        create_model(environment.read(ModelSettings))
    except ConfigError as error:
        # So that the other parts can still be checked.
        stand_in = Tour()
        checks += _show([Check("Model", False, str(error))])
    async with opened(environment, quiet=True, model=stand_in) as app:
        if not app.davepi:
            checks += _show([Check("dAvePi", app.servers is not None, NO_BACKEND)])
        for subject, checker in app.checks().items():
            checks += _show(await _attempt(subject, checker))
        try:
            app.refuse_unknown_settings()
        except ConfigError as error:
            checks += _show([Check("Settings", False, str(error))])
    checks += _show([Check("Settings", False, doubt) for doubt in environment.doubts.values()])
    failures = sum(not check.ok for check in checks)
    click.echo(f"\n{failures} to fix." if failures else "\nAll good.")
    return 1 if failures else 0


async def _attempt(subject: str, checker: Checker) -> list[Check]:
    try:
        return await checker()
    except AgentError as error:
        # An error's message may reach a visitor. Its notes are for the operator.
        causes = getattr(error, "__notes__", None) or filter(None, [why_unreachable(error)])
        detail = str(error).removesuffix(SEE_THE_LOG).strip() + "".join(f" Cause: {cause}" for cause in causes)
        return [Check(subject, False, detail)]


def _show(checks: list[Check]) -> list[Check]:
    for check in checks:
        mark = click.style("ok  ", fg="green") if check.ok else click.style("FAIL", fg="red")
        click.echo(f"{mark} {check.subject}: {check.detail}")
    return checks
