"""Tables as fixed-width text."""

import re

from davepi_agent.core.parts import escaped
from davepi_agent.core.visuals import Chart, Column, Table

from .cells import format_cell, is_numeric

GAP = "  "
MAX_CELL_WIDTH = 200
MARKDOWN_WIDTH = 1000
# Control characters would break the layout, and direction overrides would reorder the cells beside them.
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def monospace(table: Table, max_width: int, max_rows: int) -> str:
    """The first `max_rows` rows as a grid, or as a block for each record if the grid is wider than `max_width`.

    The title, the note and any word on rows left out are the caller's to add. The text is not escaped.
    """
    labels = [clip(column.label, MAX_CELL_WIDTH) for column in table.columns]
    rows = [
        [clip(format_cell(row.get(column.key), column, row), MAX_CELL_WIDTH) for column in table.columns]
        for row in table.rows[:max_rows]
    ]
    if not rows:
        return "(no rows)"
    widths = [max(map(_width, cells)) for cells in zip(labels, *rows, strict=True)]
    if sum(widths) + len(GAP) * (len(widths) - 1) > max_width:
        return "\n\n".join(
            "\n".join(f"{label}: {cell}" for label, cell in zip(labels, row, strict=True) if cell) or "(empty)"
            for row in rows
        )
    lines = [labels, ["-" * width for width in widths], *rows]
    return "\n".join(GAP.join(map(_padded, line, widths, table.columns, strict=True)).rstrip() for line in lines)


def clip(text: str, width: int) -> str:
    """`text` on one line of at most `width` cells, with an ellipsis where it was cut."""
    line = _BLANKS.sub(" ", text).strip()
    if len(line) <= width * 4 and _width(line) <= width:
        return line
    from wcwidth import iter_graphemes

    kept = ""
    for grapheme in iter_graphemes(line[: width * 4]):
        if (width := width - _width(grapheme)) < 1:
            break
        kept += grapheme
    return f"{kept}…"


def _width(line: str) -> int:
    """In cells, of a line that has no control characters."""
    if line.isascii():
        return len(line)
    from wcwidth import wcswidth

    return wcswidth(line)


def _padded(cell: str, width: int, column: Column) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if is_numeric(column) else cell + padding


def chart_as_table(chart: Chart) -> Table:
    """Every plotted figure, for a reader who cannot be shown the picture. It has no `export_id`."""
    figures = [
        Column(f"y{n}", series.name, "money" if chart.currency else "number", chart.currency)
        for n, series in enumerate(chart.series)
    ]
    rows = tuple(
        {"x": label} | {f"y{n}": series.values[position] for n, series in enumerate(chart.series)}
        for position, label in enumerate(chart.labels)
    )
    return Table(chart.title, (Column("x", chart.x_title), *figures), rows, len(rows), note=chart.note)


def markdown_line(text: str) -> str:
    """`text` as a cell or a caption in Markdown, in which it stays text."""
    return escaped(clip(text, MARKDOWN_WIDTH))
