"""The `feedback` and `usage` commands."""

import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .running import opened, printable, run

if TYPE_CHECKING:
    from davepi_agent.core.conversations import Feedback, Rating

ID_LENGTH = 8


@click.group()
def feedback() -> None:
    """See the answers that people have rated, and turn them into eval cases."""


@feedback.command("list")
@click.option("--rating", type=click.Choice(["up", "down"]), help="List only these.")
@click.option("--limit", default=20, type=click.IntRange(1), show_default=True, help="How many to list.")
def list_feedback(rating: Rating | None, limit: int) -> None:
    """List the latest rated exchanges."""
    run(_list(rating, limit))


@feedback.command()
@click.argument("feedback_id", metavar="ID")
def show(feedback_id: str) -> None:
    """Show one exchange, with its sources."""
    run(_show(feedback_id))


@feedback.command()
@click.argument("feedback_id", metavar="ID")
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--sql", help="The query whose result is the right answer. [default: a good answer's own]")
@click.option("--value", multiple=True, help="A number or text that the right answer gives. May be repeated.")
@click.option("--refusal", is_flag=True, help="The right answer is that it cannot be answered.")
def case(feedback_id: str, file: Path | None, sql: str | None, value: tuple[str, ...], refusal: bool) -> None:
    """Print an exchange as an eval case, or add it to FILE."""
    truth: dict[str, object] = {
        name: each for name, each in (("sql", sql), ("value", value), ("refusal", refusal)) if each
    }
    if len(truth) > 1:
        raise click.UsageError("Give only one of --sql, --value and --refusal.")
    run(_case(feedback_id, file, truth))


@click.command()
@click.option("--days", default=30, type=click.IntRange(1, 400), show_default=True, help="Up to and including today.")
@click.option("--by", type=click.Choice(["person", "channel", "day"]), help="Show only these totals.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each day, person and channel.")
def usage(days: int, by: str | None, as_csv: bool) -> None:
    """Show turns and tokens by person, channel and day."""
    if by and as_csv:
        raise click.UsageError("--csv has every day, person and channel, so it takes no --by.")
    run(_usage(days, by, as_csv))


async def _list(rating: Rating | None, limit: int) -> None:
    from davepi_agent.app.environment import Environment
    from davepi_agent.render.tables import clip

    async with opened(Environment(), quiet=True) as app:
        found = await app.agent.feedback.latest(None, limit, rating)
    for each in found:
        when = f"{datetime.fromtimestamp(each.at, app.settings.agent_timezone):%Y-%m-%d %H:%M}"
        fields = (each.id[:ID_LENGTH], when, each.rating, each.person, clip(each.question, 60), clip(each.comment, 60))
        click.echo("\t".join(map(printable, fields)).rstrip())
    if not found:
        click.echo("No answer has been rated so." if rating else "No answer has been rated.", err=True)


async def _find(feedback_id: str) -> Feedback:
    from davepi_agent.app.environment import Environment

    async with opened(Environment(), quiet=True) as app:
        return await app.agent.feedback.find(feedback_id)


async def _show(feedback_id: str) -> None:
    from davepi_agent.render import evidence
    from davepi_agent.render.feedback import queries

    found = await _find(feedback_id)
    sections = (
        f"Thumbs {found.rating} from {found.name} ({found.person})"
        if found.name
        else f"Thumbs {found.rating} from {found.person}",
        found.comment and f"Comment: {found.comment}",
        f"Question: {found.question}",
        f"Answer: {found.answer}",
        evidence.warning(found.evidence),
        evidence.summary(found.evidence),
        *queries(found),
    )
    click.echo("\n".join(map(printable, "\n\n".join(filter(None, sections)).splitlines())))


async def _case(feedback_id: str, file: Path | None, truth: dict[str, object]) -> None:
    from davepi_agent.evals.cases import add_case
    from davepi_agent.render.feedback import eval_case

    case = eval_case(await _find(feedback_id), truth)
    if file:
        click.echo(f"Added to {file} as case {add_case(file, case)}.")
    else:
        click.echo(case, nl=False)


async def _usage(days: int, by: str | None, as_csv: bool) -> None:
    from davepi_agent.app.environment import Environment
    from davepi_agent.render import usage
    from davepi_agent.render.tables import monospace

    async with opened(Environment(), quiet=True) as app:
        report = await app.usage(days)
    if as_csv:
        sys.stdout.buffer.write(usage.as_csv(report))
        return
    turns, tokens = sum(row.turns for row in report.rows), sum(r.input_tokens + r.output_tokens for r in report.rows)
    click.echo(f"{report.days[0]} to {report.days[-1]}. Turns: {turns:,}. Tokens: {tokens:,}.")
    if report.daily_tokens:
        click.echo(f"Each person may use {report.daily_tokens:,} tokens a day.")
    for group in ([by] if by else usage.GROUPS) if report.rows else ():
        table = usage.totals(report, group)
        click.echo("\n".join(["", *map(printable, monospace(table, 100, table.total_rows).splitlines())]))
