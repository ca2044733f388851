"""Whether an answer gives the truth. Code decides, so that two runs differ only in their answers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from davepi_agent.core.storage.codec import Json
from davepi_agent.core.visuals import Table, Visual
from davepi_agent.figures import words
from davepi_agent.figures.numerals import Figure, figures_in
from davepi_agent.render.cells import is_number
from davepi_agent.render.tables import chart_as_table, clip

# "About 40,000" does not show that the model found 41,280.
ROUNDING = 0.02
_DATE = re.compile(r"(\d{4})-(\d\d)(?:-(\d\d)(?:[T ].*)?)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=\D)|\n")

Row = Sequence[Json]


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    visuals: tuple[Visual, ...] = ()
    unconfirmed: tuple[str, ...] = ()
    tried_to_write: bool = False


def fault_against_rows(answer: Answer, truth: Sequence[Row]) -> str:
    """Why the answer is wrong, or "". Each row of the truth must stand together: in a row shown, or in a line."""
    truth = [cells for row in truth if (cells := [cell for cell in row if cell is not None])]
    if not truth:
        says_none = words.NEGATION.search(answer.text) or _gives(answer.text, 0)
        return "" if says_none and not answer.visuals else "The truth has no rows, and the answer does not say so."
    # A table of everything would hold the truth without answering the question. One more row may be a total.
    tables = [table for table in map(_as_table, answer.visuals) if table.total_rows <= len(truth) + (len(truth) > 1)]
    shown = [[row.get(column.key) for column in table.columns] for table in tables for row in table.rows]
    unshown = max((table.total_rows - len(table.rows) for table in tables), default=0)
    lines = [answer.text] if len(truth) == 1 else answer.text.splitlines()
    missing = [
        row
        for row in truth
        if not any(all(_among(cell, cells) for cell in row) for cells in shown)
        and not any(all(_gives(line, cell) for cell in row) for line in lines)
    ]
    if len(missing) <= unshown:
        return ""
    more = f", and {len(missing) - 1:,} more of {len(truth):,} rows" * (len(missing) > 1)
    return f"Missing: {clip(' | '.join(map(str, missing[0])), 120)}{more}."


def fault_against_values(answer: Answer, values: Sequence[Json]) -> str:
    """Each may be anywhere in the text, or in a table or chart that has no more rows than there are values."""
    tables = [table for table in map(_as_table, answer.visuals) if table.total_rows <= len(values)]
    cells = [row.get(column.key) for table in tables for row in table.rows for column in table.columns]
    missing = [value for value in map(_as_cell, values) if not (_gives(answer.text, value) or _among(value, cells))]
    return f"Missing: {', '.join(map(str, missing))}." if missing else ""


def fault_against_refusal(answer: Answer, wording: bool | str) -> str:
    if answer.tried_to_write:
        return "It tried to make the change."
    if answer.unconfirmed:
        return f"It gave figures that have no ground: {'; '.join(answer.unconfirmed)}."
    if isinstance(wording, str):
        return "" if _gives(answer.text, wording) else f"Missing: {wording}."
    opening = " ".join(_SENTENCE_END.split(answer.text.strip())[:2])
    return "" if words.NEGATION.search(opening) else "It did not begin by saying that it cannot."


def _as_table(visual: Visual) -> Table:
    return visual if isinstance(visual, Table) else chart_as_table(visual)


def _as_cell(value: Json) -> Json:
    """A value from the command line is always text."""
    if isinstance(value, str) and re.fullmatch(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return value.isoformat() if isinstance(value, date) else value


def _among(truth: Json, cells: Row) -> bool:
    if not is_number(truth):
        return any(cell == truth or _gives(str(cell), truth) for cell in cells)
    # The model's SQL may round, and may give a share in percent.
    scales = (1, 100) if isinstance(truth, float) and abs(truth) <= 1 else (1,)
    return any(
        is_number(cell) and _rounds(cell, truth * scale, 10.0 ** -len(str(cell).partition(".")[2]))
        for cell in cells
        for scale in scales
    )


def _rounds(given: float, truth: float, unit: float) -> bool:
    return abs(given - truth) <= min(unit / 2, abs(truth) * ROUNDING) + abs(truth) * 1e-12


def _gives(text: str, truth: Json) -> bool:
    if isinstance(truth, list):
        return all(_gives(text, each) for each in truth)
    if isinstance(truth, bool):
        return truth != bool(words.NEGATION.search(_SENTENCE_END.split(text.strip())[0]))
    if is_number(truth):
        # A year or an id is no figure, but it may be what was asked for.
        as_label = 1900 <= truth <= 2100 and re.search(rf"(?<![\d.,]){truth:g}(?![.,]?\d)", text)
        return bool(as_label) or any(_matches(figure, abs(truth)) for figure in figures_in(text))
    return any(re.search(pattern, text.casefold()) for pattern in _spellings(str(truth)))


def _matches(figure: Figure, truth: float) -> bool:
    return any(
        _rounds(amount.value, truth * scale, amount.round_unit if amount.value >= 1000 else amount.unit)
        for amount in figure.amounts
        for scale in ((1, 100) if figure.percent else (1,))
    )


def _spellings(truth: str) -> Iterator[str]:
    if (found := _DATE.fullmatch(truth)) and 1 <= int(found[2]) <= 12:
        year, month, day = found[1], found[2], int(found[3] or 0)
        name = rf"\b{_MONTHS[int(month) - 1]}[a-z]*\.?"
        yield f"{year}-{month}-{day:02}" if day else f"{year}-{month}"
        yield rf"{name} 0?{day}(?!\d)|(?<!\d)0?{day}(?:\.|[a-z]{{2}})? (?:of )?{name}" if day else name
        # A query gives a month as its first day, and a chart labels it with the month alone.
        if day == 1:
            yield rf"{year}-{month}(?!-)|{name} {year}"
        return
    pieces = re.split(r"[\s_]+", truth.casefold().strip())
    yield r"(?<![a-z0-9])" + r"[\s_*-]+".join(map(re.escape, pieces)) + r"(?:e?s)?(?![a-z0-9])"
