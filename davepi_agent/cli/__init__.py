"""The command line. Each command imports what it needs when it runs, so that --help answers at once."""

import gc
import io
import sys
from pathlib import Path

import click

from .evaluate import evaluate
from .feedback import feedback, usage
from .links import links
from .running import run
from .schedule import schedule
from .tokens import tokens


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="davepi-agent", prog_name="davepi-agent")
@click.pass_context
def main(context: click.Context) -> None:
    """An LLM agent in front of a dAvePi backend. With no command, it serves.

    Settings come from the environment and .env.
    """
    # A collection pauses every stream, so young ones stay small and full ones rare. Turns make few cycles.
    gc.set_threshold(4000, 0, 250)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Redirected output on Windows would be in a code page that lacks most of the world's letters.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    if context.invoked_subcommand is None:
        context.invoke(serve)


@main.command()
def serve() -> None:
    """Serve every configured channel and schedule."""
    # Imports make little garbage, and looking for it takes a twelfth of the start. `serve.start` ends this.
    gc.disable()
    from .serve import serve

    run(serve())


@main.command()
@click.option(
    "--open/--no-open", "open_browser", default=None, help="Open the chat in a browser. [default: on a terminal]"
)
def demo(open_browser: bool | None) -> None:
    """Try the agent on a sample business. Needs no account."""
    from .demo import demo

    run(demo(open_browser))


@main.command()
@click.argument("question", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the answer as one JSON object.")
@click.option(
    "--file", "files", multiple=True, type=click.Path(True, dir_okay=False, path_type=Path), help="Send a file too."
)
def chat(question: tuple[str, ...], as_json: bool, files: tuple[Path, ...]) -> None:
    """Talk to the agent here, or ask one QUESTION.

    Exit codes: 0 answered, 1 failed, 2 bad settings, 3 waiting for approval.
    """
    from .chat import chat

    if as_json and not question:
        raise click.UsageError("--json needs a question.")
    run(chat(" ".join(question) or None, as_json, files))


@main.command()
def mcp() -> None:
    """Serve MCP over stdio, for an assistant or an IDE."""
    from .mcp import mcp

    run(mcp())


@main.command()
def init() -> None:
    """Answer a few questions, and get a .env."""
    from .init import init

    init()


@main.command()
def doctor() -> None:
    """Try each configured part, and say how to fix what fails."""
    from .doctor import doctor

    run(doctor())


@main.command()
@click.argument("set_id", metavar="[ID]", required=False)
@click.option("--csv", "as_csv", is_flag=True, help="Print every change of the set ID as CSV.")
@click.option("--limit", default=20, type=click.IntRange(1), show_default=True, help="How many sets to list.")
def changes(set_id: str | None, as_csv: bool, limit: int) -> None:
    """List the latest change sets, or show the one with this ID."""
    from .changes import changes

    if as_csv and not set_id:
        raise click.UsageError("--csv needs the ID of a change set.")
    run(changes(set_id, as_csv, limit))


main.add_command(evaluate)
main.add_command(feedback)
main.add_command(usage)
main.add_command(links)
main.add_command(schedule)
main.add_command(tokens)
