"""The `schedule` commands."""

from collections.abc import Iterator
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING

import click

from .running import opened, run

if TYPE_CHECKING:
    from davepi_agent.core.schedules import ScheduleState, ScheduleView

SHOWN_RUNS = 5


@click.group()
def schedule() -> None:
    """See the schedules of agent.toml, and people's tasks and watches."""


@schedule.command("list")
def list_schedules() -> None:
    """Show each schedule's next and past runs."""
    run(_list())


@schedule.command("run")
@click.argument("name")
@click.option("--dry-run", is_flag=True, help="Print the answer here. Nothing is posted, written or recorded.")
def run_schedule(name: str, dry_run: bool) -> None:
    """Run the schedule NAME now."""
    run(_run(name, dry_run))


@schedule.command("stop")
@click.argument("schedule_id", metavar="ID")
def stop_schedule(schedule_id: str) -> None:
    """Stop a person's task or watch. Its owner cannot resume it."""
    run(_set_state(schedule_id, "stopped"))


@schedule.command("resume")
@click.argument("schedule_id", metavar="ID")
def resume_schedule(schedule_id: str) -> None:
    """Let a task or watch that was stopped or paused run again."""
    run(_set_state(schedule_id, "active"))


async def _list() -> None:
    from davepi_agent.app.environment import Environment

    async with opened(Environment(), quiet=True) as app:
        clocks, views = app.clocks(), await app.schedules.views(None)
        if not (clocks or views):
            click.echo("There are no [[schedule]] entries in agent.toml, and nobody has a task or a watch.")
        for name, clock in clocks.items():
            zone = clock.skill.zone
            click.echo(f'{name}: "{clock.skill.job.skill}" at {clock.cron} ({zone})')
            click.echo(f"  {_when(await clock.next_run(), zone)}  next")
            for past in (await clock.skill.history())[:SHOWN_RUNS]:
                click.echo(f"  {_when(past.started_at, zone)}  {past.outcome} {past.text}".rstrip())
        for view in views:
            # In per-user mode the operator has no rights to anyone's questions or records.
            for line in _lines(view, app.settings.agent_timezone, whole=app.linking is None):
                click.echo("".join(each if each.isprintable() else " " for each in line).rstrip())


def _lines(view: ScheduleView, zone: tzinfo, whole: bool) -> Iterator[str]:
    ref, fields = view.conversation, view.fields
    owner = f"{ref.caller.channel}:{ref.caller.account or ref.caller.user_id}"
    yield f'{view.id}: {view.kind} "{fields.name}" of {owner}, {view.state}. {view.reason * whole}'
    yield f"  {view.when}, to {ref.caller.channel} {ref.chat or ref.id}"
    if whole:
        yield f"  {fields.prompt or fields.sql}"
    if view.next_run:
        yield f"  {_when(view.next_run, zone)}  next"
    for past in view.runs[:SHOWN_RUNS]:
        yield f"  {_when(past.started_at, zone)}  {past.outcome} {past.text * whole}"


async def _set_state(schedule_id: str, state: ScheduleState) -> None:
    from davepi_agent.app.environment import Environment

    async with opened(Environment(), quiet=True) as app:
        changed = await app.schedules.set_state(schedule_id, state)
    click.echo(f"The {changed.kind} {changed.id} is {state}.")


async def _run(name: str, dry_run: bool) -> int:
    from davepi_agent.app.environment import Environment
    from davepi_agent.core.errors import ConfigError

    async with opened(Environment(), quiet=True) as app:
        clocks = app.clocks()
        if name not in clocks:
            raise ConfigError(f"There is no schedule {name!r}. Known: {', '.join(clocks) or 'none'}.")
        async with clocks[name].exclusively(wait=0):
            result = await clocks[name].skill(dry_run=dry_run)
    printable = "".join(character for character in result.text if character.isprintable() or character == "\n")
    click.echo(f"{result.outcome}\n{printable}".rstrip())
    return 1 if result.outcome == "failed" else 0


def _when(moment: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(moment, zone):%a %Y-%m-%d %H:%M}"
