"""The `eval` command."""

import contextlib
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .running import opened, printable, run

if TYPE_CHECKING:
    from davepi_agent.app.application import App
    from davepi_agent.evals.cases import Case
    from davepi_agent.evals.results import Attempt, Outcome

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
ANSWER_WIDTH = 300


@dataclass(frozen=True, slots=True)
class _Options:
    file: Path | None
    demo: bool
    repeat: int
    threshold: float
    save: Path | None
    compare: Path | None
    person: str | None


@click.command("eval")
@click.argument("file", required=False, type=_FILE)
@click.option("--demo", is_flag=True, help="Use the sample business, and its questions unless FILE is given.")
@click.option("--repeat", default=1, type=click.IntRange(1, 100), help="Ask each question this many times.")
@click.option(
    "--threshold",
    default=90.0,
    type=click.FloatRange(0, 100),
    show_default=True,
    help="The percentage that must be right.",
)
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Keep the run in this .json file.")
@click.option("--compare", type=_FILE, help="Show what has changed since this saved run.")
@click.option(
    "--as", "person", metavar="WHO", help="In per-user mode, the linked person to ask as, such as slack:U123."
)
def evaluate(**options: Any) -> None:
    """Ask the questions in FILE, and mark each answer against its truth. Changes no data.

    FILE may also be a saved run, to see it again or compare it. Exit codes: 0 passed, 1 below the threshold, 2 bad
    settings or file.
    """
    chosen = _Options(**options)
    if not (chosen.file or chosen.demo):
        raise click.UsageError("Give a FILE of questions, or --demo.")
    if chosen.save and chosen.save.suffix != ".json":
        raise click.UsageError("--save needs a name that ends in .json.")
    run(_evaluate(chosen))


async def _evaluate(options: _Options) -> int:
    from davepi_agent.evals.results import Outcome

    earlier = Outcome.read(options.compare) if options.compare else None
    if options.file and options.file.suffix == ".json":
        outcome = Outcome.read(options.file)
        for number, attempt in enumerate(outcome.attempts, 1):
            _show(f"{number}/{len(outcome.attempts)}", attempt)
    else:
        outcome = await _ask_all(options)
    for line in ("", *outcome.summary(), *(("", *outcome.compared_with(earlier)) if earlier else ())):
        click.echo(printable(line))
    if outcome.percent_right < options.threshold:
        click.echo(f"That is below the threshold of {options.threshold:g}%.", err=True)
        return 1
    return 0


async def _ask_all(options: _Options) -> Outcome:
    from davepi_agent.core.callers import AT_THE_TERMINAL, Sender
    from davepi_agent.demo.business import QUESTIONS_FILE
    from davepi_agent.evals.cases import read_cases
    from davepi_agent.evals.results import Outcome
    from davepi_agent.evals.runner import Runner

    outcome, sender = Outcome([]), AT_THE_TERMINAL
    if options.person:
        channel, _, user_id = options.person.partition(":")
        sender = Sender(channel, user_id, standing="listed")
    async with _app(options, read_cases(options.file or QUESTIONS_FILE)) as (app, cases):
        runner = Runner(app, await app.access.admit(sender))
        await runner.check(cases)
        asked = [case for _ in range(options.repeat) for case in cases]
        for number, case in enumerate(asked, 1):
            position = f"{number}/{len(asked)}"
            if sys.stdout.isatty():
                click.echo(f"{position:>7}  asking…\r", nl=False)
            outcome.attempts.append(attempt := await runner.attempt(case))
            _show(position, attempt)
            # After each, so that a run that is interrupted keeps what it has paid for.
            if options.save:
                outcome.save(options.save)
    return outcome


@contextlib.asynccontextmanager
async def _app(options: _Options, cases: tuple[Case, ...]) -> AsyncIterator[tuple[App, tuple[Case, ...]]]:
    from davepi_agent.app.environment import Environment
    from davepi_agent.app.settings import Settings
    from davepi_agent.core.errors import ConfigError

    if options.demo:
        from davepi_agent.demo import tour

        from .demo import demo_app

        async with demo_app() as (app, scripted):
            if scripted and not options.file:
                click.echo("No model is set, so only the questions that the demo's script knows are asked.", err=True)
                cases = tuple(case for case in cases if tour.knows(case.name))
            yield app, cases
        return
    per_user = Environment().read(Settings).agent_auth_mode == "per-user"
    if per_user != bool(options.person):
        raise ConfigError("--as names the linked person to ask as. It is needed in per-user mode, and only there.")
    # Links are kept in the store. Without them, a run needs nothing from it and leaves nothing in it.
    apart = {} if per_user else {"store_url": "memory:", "agent_tokens_per_person_per_day": 0}
    async with opened(Environment(apart), quiet=True) as app:
        yield app, cases


def _show(position: str, attempt: Attempt) -> None:
    from davepi_agent.render.tables import clip

    mark = click.style("WRONG", "red") if attempt.fault else click.style("right", "green")
    cost = f"{attempt.model_calls:>2} calls {attempt.tokens:>7,} tokens {attempt.seconds:>5.1f} s"
    click.echo(f"{position:>7}  {mark}  {cost}  {printable(attempt.question)}")
    details = (
        attempt.fault,
        attempt.fault and attempt.answer and f"Answer: {clip(attempt.answer, ANSWER_WIDTH)}",
        attempt.unconfirmed and f"Not confirmed: {'; '.join(attempt.unconfirmed)}",
    )
    for line in filter(None, details):
        click.echo(f"{'':>16}{printable(str(line))}")
