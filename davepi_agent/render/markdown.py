"""The model's Markdown as plain text with styled spans, which any platform's markup can be built from."""

import re
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Literal

from davepi_agent.core.visuals import Column, Table

from .tables import MAX_CELL_WIDTH, monospace

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

Style = Literal["bold", "italic", "strike", "code", "block", "quote", "link"]
_STYLES: dict[str, Style] = {
    "strong": "bold",
    "heading": "bold",
    "em": "italic",
    "s": "strike",
    "blockquote": "quote",
    "link": "link",
}
# Brackets are slow to parse, and more so the deeper they may nest. Past either limit, text is left unformatted.
MAX_NESTING, MAX_BRACKETS = 12, 700
# The parser pads each row of a table to its header's width, so a short text can make a great many cells.
MAX_CELLS = 3000
# CommonMark sees no bold in `**注意：**内容`, for want of a space. A stand-in letter after the colon makes it.
_UNSPACED_BOLD = re.compile(r"(?<=[^\w\s*])(?=\*\*[\u3040-\ud7a3])|(?<=[\u3040-\ud7a3]\*\*)(?=[^\w\s*])")
_STAND_IN = "\ufdd0"
_WEB_LINK = re.compile(r"https?://[^/?#]", re.IGNORECASE)
_FENCE = re.compile(r"^[ \t>]*(`{3,}(?=[^`\n]*$)|~{3,}).*$", re.MULTILINE)
# The last word, unless it is in a script without spaces; and a link or tag that has begun and not ended.
_LAST_WORD = re.compile(r"(?<![!-\u0dff])[!-\u0dff]+\Z")
_OPEN_LINK = re.compile(r"!?\[[^\[\]\n]{0,200}(?:\](?:\([^()\s]*)?)?\Z|<[^\s<>][^<>\n]{0,200}\Z")


@dataclass(frozen=True, slots=True)
class Span:
    style: Style
    # Positions in the text, in code points. Spans nest and never cross.
    start: int
    end: int
    # A link's address, always http or https.
    url: str = ""


@dataclass(slots=True)
class Styled:
    text: str = ""
    spans: list[Span] = field(default_factory=list)


def styled(markdown: str, table_width: int = 60) -> Styled:
    """HTML stays text, an image becomes a link, and a table becomes an aligned block."""
    if markdown.count("[") > MAX_BRACKETS or _most_cells(markdown) > MAX_CELLS:
        return Styled(markdown)
    writer, tokens = _Writer(table_width), _parser().parse(_UNSPACED_BOLD.sub(_STAND_IN, markdown))
    for token in tokens:
        writer.take(token)
    # The parser drops what lies deeper than its limit.
    whole = writer.out.text.strip() and all(token.level < MAX_NESTING - 1 for token in tokens)
    return writer.out if whole else Styled(markdown)


def _most_cells(markdown: str) -> int:
    passages = (passage.splitlines() or [""] for passage in markdown.split("\n\n"))
    return sum(len(lines) * max(line.count("|") for line in lines) for lines in passages)


def plain(markdown: str) -> str:
    """Without markup. A link's address follows its label."""
    return _with_addresses(styled(markdown))


def _with_addresses(content: Styled) -> str:
    pieces, done = [], 0
    for span in content.spans:
        if span.url and content.text[span.start : span.end] != span.url:
            pieces += [content.text[done : span.end], f" ({span.url})"]
            done = span.end
    return "".join([*pieces, content.text[done:]])


def open_fence(markdown: str) -> re.Match[str] | None:
    """The line that opened the code block in which the text ends, if it ends in one."""
    opened = None
    for line in _FENCE.finditer(markdown):
        if opened is None:
            opened = line
        elif line[1].startswith(opened[1]) and not line[0].strip(" \t\r>" + line[1][0]):
            opened = None
    return opened


def open_table(markdown: str) -> str:
    """The two heading lines of the table in which the text ends, if it ends in one."""
    rows = list(takewhile(lambda line: line.startswith("|"), reversed(markdown.splitlines(keepends=True))))
    return rows[-1] + rows[-2] if len(rows) > 2 and not rows[-2].strip("|-: \r\n") else ""


def finished_part(markdown: str) -> str:
    """The start of a text that is still being written, up to any half-written word, link, tag or emphasis."""
    start = markdown.rfind("\n") + 1
    line = markdown[start:]
    if open_fence(markdown[:start]) or line.lstrip().startswith(("|", "```", "~~~")):
        return markdown[:start].rstrip()
    return before_open_markup(markdown[:start] + _LAST_WORD.sub("", line)).rstrip()


def before_open_markup(markdown: str) -> str:
    """The text up to any link, tag, emphasis or code span that its last line opens and does not close."""
    above, newline, line = markdown.rpartition("\n")
    for _ in range(MAX_NESTING):
        if (end := _first_unclosed(line)) is None:
            break
        line = line[:end]
    return above + newline + line


def _first_unclosed(line: str) -> int | None:
    for mark in ("`", "**", "~~"):
        if line.count(mark) % 2:
            return line.rfind(mark)
    link = _OPEN_LINK.search(line)
    return link.start() if link else None


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # Link definitions are off because they show nothing: a line that looks like one would be lost.
    return MarkdownIt("js-default", {"maxNesting": MAX_NESTING}).disable("reference")


class _Writer:
    def __init__(self, table_width: int) -> None:
        self.out = Styled()
        self._table_width = table_width
        # Line breaks owed before the next text.
        self._gap = 0
        self._open: list[tuple[Style, int, str]] = []
        self._lists = 0
        self._rows: list[list[str]] | None = None

    def take(self, token: Token) -> None:
        kind = token.type.removesuffix("_open").removesuffix("_close")
        if self._rows is not None or kind == "table":
            self._table(token)
        elif kind in _STYLES:
            self._style(_STYLES[kind], token)
        elif kind in ("bullet_list", "ordered_list"):
            self._lists += token.nesting
        elif token.type == "list_item_open":
            self._gap = max(self._gap, 1)
            self._write("  " * (self._lists - 1) + (f"{token.info}. " if token.info else "• "))
        elif kind == "inline":
            self._inline(token.children or [])
        else:
            self._leaf(token)
        if token.block and token.nesting < 1 and kind != "inline":
            self._gap = max(self._gap, 1 if self._lists else 2)

    def _inline(self, tokens: list[Token]) -> None:
        products = set[int]()
        for token in tokens:
            # Markdown reads 2*3*4 as 234 with an italic 3.
            if token.markup in ("*", "**") and token.nesting > 0 and not self._gap and self.out.text[-1:].isdigit():
                products.add(token.level)
                self._write(token.markup)
            elif token.nesting < 0 and token.level in products:
                products.remove(token.level)
                self._write(token.markup)
            else:
                self.take(token)

    def _leaf(self, token: Token) -> None:
        if token.type in ("fence", "code_block"):
            self._write(token.content.rstrip("\n"), "block")
        elif token.type == "image":
            self._open.append(("link", self._position(), str(token.attrs["src"])))
            self._write(token.content)
            self._close()
        else:
            text = {"softbreak": "\n", "hardbreak": "\n", "hr": "———"}.get(token.type, token.content)
            self._write(text, "code" if token.type == "code_inline" else None)

    def _style(self, style: Style, token: Token) -> None:
        if token.nesting > 0:
            self._open.append((style, self._position(), str(token.attrs.get("href", ""))))
        else:
            self._close()

    def _close(self) -> None:
        style, start, url = self._open.pop()
        if url and start >= len(self.out.text):
            self._write(url)
        # Other schemes can mention a person or open an app.
        if start < len(self.out.text) and (style != "link" or _WEB_LINK.match(url)):
            self.out.spans.append(Span(style, start, len(self.out.text), url))

    def _table(self, token: Token) -> None:
        if self._rows is None:
            self._rows = []
        elif token.type == "tr_open":
            self._rows.append([])
        elif token.type == "inline":
            cell = _Writer(self._table_width)
            cell.take(token)
            self._rows[-1].append(_with_addresses(cell.out))
        elif token.type == "table_close":
            self._write(_aligned(self._rows, self._table_width), "block")
            self._rows = None

    def _position(self) -> int:
        """Where the next text will start."""
        return len(self.out.text) + (self._gap if self.out.text else 0)

    def _write(self, text: str, style: Style | None = None) -> None:
        if text := text.replace(_STAND_IN, ""):
            start = self._position()
            self.out.text = self.out.text.ljust(start, "\n") + text
            self._gap = 0
            if style:
                self.out.spans.append(Span(style, start, len(self.out.text)))


def _aligned(rows: list[list[str]], width: int) -> str:
    # `monospace` would shorten a very long cell, and an answer is never shortened.
    if len(rows) == 1 or any(len(cell) > MAX_CELL_WIDTH // 2 for row in rows for cell in row):
        return "\n".join(" | ".join(row) for row in rows)
    columns = tuple(Column(str(n), label) for n, label in enumerate(rows[0]))
    records = tuple({str(n): cell for n, cell in enumerate(row)} for row in rows[1:])
    return monospace(Table(None, columns, records, len(records)), width, len(records))
