"""The `schedule` commands."""

from datetime import datetime, tzinfo

import click

from .running import opened, run

SHOWN_RUNS = 5


@click.group()
def schedule() -> None:
    """See and run the schedules of agent.toml."""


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


async def _list() -> None:
    from davepi_agent.app.environment import Environment

    async with opened(Environment(), quiet=True) as app:
        clocks = app.clocks()
        if not clocks:
            click.echo("There are no [[schedule]] entries in agent.toml.")
        for name, clock in clocks.items():
            zone = clock.skill.zone
            click.echo(f'{name}: "{clock.skill.job.skill}" at {clock.cron} ({zone})')
            click.echo(f"  {_when(await clock.next_run(), zone)}  next")
            for past in (await clock.skill.history())[:SHOWN_RUNS]:
                click.echo(f"  {_when(past.started_at, zone)}  {past.outcome} {past.text}".rstrip())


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
