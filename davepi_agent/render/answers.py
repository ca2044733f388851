"""A whole answer as Markdown, for a program that shows it with a renderer of its own."""

import re
from collections.abc import Awaitable, Callable, Iterable

from davepi_agent.core.events import ChangeSetShown, Done, Event, Failed, Rendered, Token
from davepi_agent.core.visuals import Table, Visual
from davepi_agent.core.writes import Card, fenced

from .cells import format_cell, is_numeric
from .evidence import footer
from .tables import markdown_line

MAX_ROWS = 100
# A renderer fetches these unasked, so a record that talks the model into writing one could send data anywhere.
_TAGS = "audio|embed|iframe|image|img|link|object|script|source|style|svg|video"
_FETCHED = re.compile(rf"!(?=\[)|<(?=(?:{_TAGS})[\s/>])", re.IGNORECASE)
_UNDECIDED = re.compile(r"(?:!|<[a-z]{0,6})\Z", re.IGNORECASE)
# Invisible, in a code block too, where a backslash would show.
WORD_JOINER = "\u2060"


class MarkdownAnswer:
    """Turns a turn's events into pieces of text that join to one document."""

    def __init__(self, show: Callable[[Visual], Awaitable[str]]) -> None:
        self._show = show
        self._held = ""
        self._begun = self._after_block = False

    async def write(self, events: Iterable[Event]) -> str:
        pieces = []
        for event in events:
            if isinstance(event, Token):
                pieces.append(self._words(event.text))
            elif isinstance(event, Done):
                pieces.append(self._held + footer(event.evidence, event.text))
            elif isinstance(event, Failed):
                pieces.append(self._held)
            elif isinstance(event, Rendered):
                pieces.append(self._block(await self._show(event.visual)))
            elif isinstance(event, ChangeSetShown) and event.card.state == "done":
                pieces.append(self._block(outcome(event.card)))
        return "".join(pieces)

    def _words(self, text: str) -> str:
        if self._after_block:
            text = "\n\n" + text.lstrip("\n")
        self._begun, self._after_block = True, False
        text = _FETCHED.sub(rf"\g<0>{WORD_JOINER}", self._held + text)
        self._held = found[0] if (found := _UNDECIDED.search(text)) else ""
        return text.removesuffix(self._held)

    def _block(self, markdown: str) -> str:
        before, self._held = self._held + "\n\n" * self._begun, ""
        self._begun = self._after_block = True
        return before + markdown


def markdown_table(table: Table, csv_url: str = "") -> str:
    rows = table.rows[:MAX_ROWS]
    lines = [
        [markdown_line(column.label) for column in table.columns],
        ["---:" if is_numeric(column) else "---" for column in table.columns],
        *([markdown_line(format_cell(row.get(column.key), column, row)) for column in table.columns] for row in rows),
    ]
    grid = "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else "(no rows)"
    rest = f"The first {len(rows):,} of {table.total_rows:,} rows." if len(rows) < table.total_rows else ""
    link = f" [Download them all]({csv_url})" if rest and csv_url else ""
    return captioned(table, grid, rest + link)


def captioned(visual: Visual, *blocks: str) -> str:
    title = markdown_line(visual.title or "")
    return "\n\n".join(filter(None, [title and f"**{title}**", *blocks, markdown_line(visual.note)]))


def outcome(card: Card) -> str:
    """What was saved, in the log's words and not the model's."""
    # Whoever approved it has seen the changes already.
    details = card.text() if card.deadline is None else "\n".join(card.problems())
    return "\n\n".join(filter(None, [f"**{markdown_line(card.summary)}.** {card.status}", details and fenced(details)]))
