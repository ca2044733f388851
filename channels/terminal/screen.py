"""A turn's events, drawn as they arrive."""

import re

from rich.console import Console
from rich.live import Live
from rich.panel import Panel
from rich.table import Table as Grid
from rich.text import Text

from davepi_agent.core.events import (
    ApprovalRequested,
    ApprovalSettled,
    ChangeSetShown,
    Done,
    Event,
    Failed,
    Rendered,
    Status,
    Token,
    ToolCalled,
)
from davepi_agent.core.parts import Evidence
from davepi_agent.core.visuals import Chart, Table
from davepi_agent.render import evidence
from davepi_agent.render.cells import format_cell, is_numeric
from davepi_agent.render.markdown import open_fence, styled
from davepi_agent.render.tables import chart_as_table

BAR_WIDTH = 24
STYLES = {
    "bold": "bold",
    "italic": "italic",
    "strike": "strike",
    "code": "cyan",
    "block": "none",
    "quote": "dim",
    "link": "underline",
}
# A blank line before text that is not indented, and so does not belong to a list item above.
_BREAK = re.compile(r"\n\n(?=\S)")
# A terminal obeys these, and text from a record or the model must stay text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


class Screen:
    """The answer goes to standard output, and all else to standard error, so that it can be piped."""

    def __init__(self) -> None:
        self._out, self._aside = Console(), Console(stderr=True)
        # What has streamed and is not yet printed for good.
        self._text = ""
        self._live: Live | None = None

    def show(self, event: Event) -> None:
        if isinstance(event, Token):
            self._write(harmless(event.text))
            return
        self.settle()
        match event:
            case ToolCalled(name=text) | Status(text=text) | ApprovalSettled(outcome=text):
                self.note(f"· {text}")
            case Rendered(visual=visual):
                self._out.print(_chart(visual) if isinstance(visual, Chart) else _grid(visual))
            case ApprovalRequested(card=card) if card:
                rest = f" `davepi-agent changes {card.id} --csv` lists them all." * card.sampled
                body = Text(harmless(f"{card.text()}\n\n{card.status}{rest}"))
                self._aside.print(Panel(body, title="Approval needed", border_style="yellow"))
            case ChangeSetShown(card) if card.state == "done":
                undo = f' "undo {card.id}" reverses it.' * card.undoable
                self.note("\n".join([card.status + undo, *card.problems()]), "red" if card.problems() else "green")
            case Done(evidence=found):
                for text, style in ((evidence.warning(found), "yellow"), (evidence.summary(found), "dim")):
                    if text:
                        self.note(text, style)
            case Failed(code=code, message=message):
                self.note(message, "red")
                if code.startswith("BACKEND_"):
                    self.note("`davepi-agent doctor` checks DAVEPI_URL and the credential.")

    def sources(self, found: Evidence) -> None:
        for source in found.sources:
            self._out.print(self._drawn(harmless(evidence.in_full(source))))
            if source.sample:
                self._out.print(_grid(source.sample))
        if not found.sources:
            self.note("The last answer did not read any data.")

    def note(self, text: str, style: str = "dim") -> None:
        self._aside.print(Text(harmless(text), style), soft_wrap=True)

    def settle(self) -> None:
        """End the passage of text that is streaming, if any."""
        if self._live:
            self._live.stop()
        elif self._text:
            print(file=self._out.file, flush=True)
        self._text, self._live = "", None

    def _write(self, text: str) -> None:
        seen = max(len(self._text) - 2, 0)
        self._text += text
        if not self._out.is_terminal:
            self._out.file.write(text)
            self._out.file.flush()
            return
        if self._live is None:
            self._live = Live(console=self._out, refresh_per_second=8, get_renderable=lambda: self._drawn(self._text))
            self._live.start()
        # Only the last paragraph is redrawn, so a long answer scrolls as it comes.
        if (found := _BREAK.search(self._text, seen)) and not open_fence(done := self._text[: found.start()]):
            self._text = self._text[found.end() :]
            self._live.refresh()
            self._out.print(self._drawn(done), end="\n\n")

    def _drawn(self, markdown: str) -> Text:
        # Not rich's own Markdown, which drops whatever looks like HTML.
        content = styled(markdown, self._out.width)
        text = Text(_CONTROLS.sub("\ufffd", content.text))
        for span in content.spans:
            text.stylize(STYLES[span.style], span.start, span.end)
        for span in reversed(content.spans):
            if span.url and content.text[span.start : span.end] != span.url:
                text = text[: span.end] + f" ({span.url})" + text[span.end :]
        return text


def _grid(table: Table, bars: list[str] | None = None) -> Grid:
    left_out = table.total_rows - len(table.rows)
    caption = " ".join(filter(None, (f"{left_out:,} more rows are not shown." if left_out else "", table.note)))
    grid = Grid(title=Text(harmless(table.title or "")), caption=Text(harmless(caption)), caption_justify="left")
    for column in table.columns:
        grid.add_column(
            Text(harmless(column.label)), justify="right" if is_numeric(column) else "left", overflow="fold"
        )
    for position, row in enumerate(table.rows):
        cells = [Text(harmless(format_cell(row.get(column.key), column, row))) for column in table.columns]
        grid.add_row(*cells, *([Text(bars[position], "cyan")] if bars else []))
    return grid


def _chart(chart: Chart) -> Grid:
    """The figures, with a bar beside each where there is one series and no value is negative."""
    values = [value or 0 for value in chart.series[0].values] if len(chart.series) == 1 else []
    most = max(values, default=0)
    bars = ["█" * round(BAR_WIDTH * value / most) for value in values] if most > 0 and min(values) >= 0 else None
    return _grid(chart_as_table(chart), bars)
