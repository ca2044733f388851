"""Finds the table in a sheet: below any title, and without empty rows, totals or footnotes."""

import math
import re
from dataclasses import dataclass

from davepi_agent.core.storage.codec import compact

from .grids import Cell, Grid, as_text, require_room
from .numbers import read_number

TITLE_ROWS, SAMPLE_ROWS = 30, 200
HEADER_SHARE = 0.75
NAME_LENGTH = 80
_TOTAL = (
    r"(?:grand |sub-? ?)?totals?|sum|(?:gesamt|zwischen)?summe|(?:ins)?gesamt|totaa?le?|somme|suma|summa|razem"
    r"|итого|合计|合計"
)
_IS_TOTAL, _HAS_TOTAL = re.compile(rf"({_TOTAL})\W*", re.IGNORECASE), re.compile(rf"\b({_TOTAL})\b", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")
_UNIT = re.compile(r"[\[(](?:in )?[^\d\s]{1,8}[\])]|[-–$€£¥%]|EUR|USD|GBP|CHF|[km]?g|[kcm]?m|m?l|h|min|pcs|Stk\.?")
_REMARK = re.compile(r"^[#*(]|: |\d[-./]\d+[-./]\d|\d (rows|records)\b|^Page \d")
Numbered = tuple[int, list[Cell]]


@dataclass(frozen=True, slots=True)
class Layout:
    names: list[str]
    # The cells of each column, and the number of each row as the spreadsheet shows it.
    columns: list[tuple[Cell, ...]]
    row_numbers: list[int]


def find_table(grid: Grid) -> Layout | None:
    """None for an empty sheet. All that is left out is named in the grid's warnings."""
    rows = [(number, row) for number, row in enumerate(grid.rows, 1) if _filled(row)]
    if not rows:
        return None
    require_room(len(rows), width := max(len(row) for _, row in rows))
    for _, row in rows:
        row.extend([None] * (width - len(row)))
    start, has_header = _start(rows)
    header = rows[start][1] if has_header else [None] * width
    body = [each for each in rows[start + has_header :] if each[1] != header]
    units = body[:1] if has_header and len(body) > 1 and _holds_units(body[0][1], body[1][1]) else []
    footnotes = _footnotes(body := body[len(units) :], _filled(rows[start][1]))
    totals = _totals(body := body[: len(body) - len(footnotes)])
    others = {"Above the header": rows[:start], "Units": units, "Totals": totals, "Below the table": footnotes}
    for what, left_out in others.items():
        if left_out:
            grid.warnings.append(f"{what}, and not among the rows: {_listed(left_out)}")
    dropped = {number for number, _ in totals}
    body = [each for each in body if each[0] not in dropped]
    columns = list(zip(*(row for _, row in body), strict=True)) or [()] * width
    kept = [at for at in range(width) if header[at] is not None or columns[at].count(None) < len(body)]
    names = _names([header[at] for at in kept])
    if not has_header:
        grid.warnings.append("It seems to have no header, so the first row is data.")
    elif unnamed := [(name, at) for name, at in zip(names, kept, strict=True) if header[at] is None]:
        first = next(number for number, row in body if row[unnamed[-1][1]] is not None)
        grid.warnings.append(f"{unnamed[-1][0]} has no heading. Check whether row {first} has slipped a column.")
    return Layout(names, [columns[at] for at in kept], [number for number, _ in body])


def _start(rows: list[Numbered]) -> tuple[int, bool]:
    """Where the table begins, and whether with a header."""
    counts = sorted(_filled(row) for _, row in rows[:SAMPLE_ROWS])
    # The second widest, since one row may have a stray cell.
    enough = counts[-2 if len(counts) > 4 else -1] * HEADER_SHARE
    wide = [at for at, (_, row) in enumerate(rows[:TITLE_ROWS]) if _filled(row) >= enough]
    start = next((at for at in wide if not _is_title(rows, at)), (*wide, 0)[0])
    if not _is_data(rows, start):
        return start, True
    # A header may leave some columns unnamed.
    above = start > 0 and rows[start - 1][0] == rows[start][0] - 1 and _filled(rows[start - 1][1]) * 2 >= enough + 1
    return (start - 1, True) if above else (start, False)


def _is_title(rows: list[Numbered], at: int) -> bool:
    """Such a row can be as wide as a narrow table."""
    (number, row), below = rows[at], rows[at + 1 : at + 3]
    if len(below) < 2 or _filled(row) > 2:
        return False
    first = as_text(next(cell for cell in row if cell is not None))
    if first.endswith(":") or first.startswith("#") or (_filled(row) == 1 and ": " in first):
        return not all(as_text(cell).endswith(":") for cell in row if cell) or _filled(row) == 1
    spaced = next((n for n in range(at + 1, min(at + 5, len(rows) - 1)) if rows[n][0] > number + n - at), None)
    # A gap, and then a row of headings over rows of data.
    return spaced is not None and not _is_data(rows, spaced) and _is_data(rows, spaced + 1)


def _is_data(rows: list[Numbered], at: int) -> bool:
    """A heading is not spelled like the number, date, code or address below it."""
    neighbour = rows[at + 1 if at + 1 < len(rows) else at - 1][1]
    return len(rows) > 1 and any(
        not _YEAR.fullmatch(as_text(cell)) and re.search("[9@]", shape := _shape(cell)) and shape == _shape(other)
        for cell, other in zip(rows[at][1], neighbour, strict=True)
    )


def _shape(cell: Cell) -> str:
    if "@" in (text := as_text(cell)):
        return "@"
    return "9" if isinstance(cell, float) or read_number(text) else re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text))


def _holds_units(row: list[Cell], below: list[Cell]) -> bool:
    filled = [(as_text(cell), other) for cell, other in zip(row, below, strict=True) if cell is not None]
    return all(_UNIT.fullmatch(text) for text, _ in filled) and any(_shape(other) == "9" for _, other in filled)


def _footnotes(body: list[Numbered], width: int) -> list[Numbered]:
    """Lone sentences at the end, set apart from the rows by a gap or a total."""
    start = len(body)
    while start > 1 and width > 1 and _is_sentence(body[start - 1][1]):
        start -= 1
    for at in range(start, len(body)):
        (number, row), (before, above) = body[at], body[at - 1]
        if number > before + 1 or _label(above) or _REMARK.search(_first_text(row)):
            return body[at:]
    return []


def _is_sentence(row: list[Cell]) -> bool:
    return _filled(row) == 1 and len((text := _first_text(row)).split()) > 1 and not read_number(text)


def _totals(body: list[Numbered]) -> list[Numbered]:
    """A customer can be called Total, so above the last row the label is not enough: a sum must fit too."""
    found: list[Numbered] = []
    suspects = [at for at, (_, row) in enumerate(body) if _label(row) or at == len(body) - 1]
    whole, part, done = _Sums(), _Sums(), 0
    for at in suspects:
        row, last = body[at][1], at == len(body) - 1
        words = [cell for cell in row if isinstance(cell, str) and not read_number(cell)]
        unlabelled = not words and at > 1 and _filled(row) < min(_filled(body[at - 1][1]), _filled(body[0][1]))
        if not at or not (unlabelled or (_label(row) and len(words) <= 2)):
            continue
        for _, earlier in body[done:at]:
            whole.add(earlier)
            part.add(earlier)
        exact, done = len(words) == 1 and _IS_TOTAL.fullmatch(words[0]), at
        if (exact and (last or _filled(row) == 1)) or whole.matches(row) or part.matches(row):
            found.append(body[at])
            part, done = _Sums(), at + 1
    return found


class _Sums:
    """Of each column, for each of the two ways to read a number."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, int], float] = {}

    def add(self, row: list[Cell]) -> None:
        for place, value in _numbers(row).items():
            self._sums[place] = self._sums.get(place, 0) + value

    def matches(self, row: list[Cell]) -> bool:
        numbers = _numbers(row).items()
        return any(value and math.isclose(value, self._sums.get(place, 0), abs_tol=0.011) for place, value in numbers)


def _numbers(row: list[Cell]) -> dict[tuple[int, int], float]:
    found: dict[tuple[int, int], float] = {}
    for at, cell in enumerate(row):
        read = (cell, cell) if isinstance(cell, float) else read_number(cell) if isinstance(cell, str) else None
        found |= {(at, way): value for way, value in enumerate(read[:2] if read else ()) if value is not None}
    return found


def _label(row: list[Cell]) -> bool:
    return _HAS_TOTAL.search(_first_text(row)) is not None


def _first_text(row: list[Cell]) -> str:
    return next((cell for cell in row if isinstance(cell, str)), "")


def _filled(row: list[Cell]) -> int:
    return len(row) - row.count(None)


def _names(header: list[Cell]) -> list[str]:
    """SQL ignores case, and a dot or a colon in a name means something else to the tables."""
    names: dict[str, str] = {}
    for position, cell in enumerate(header, 1):
        stem = " ".join(re.sub(r'[.:"\x00-\x1f]', " ", as_text(cell)).split())[:NAME_LENGTH] or f"column_{position}"
        name, copy = stem, 1
        while name.lower() in names:
            name = f"{stem}_{(copy := copy + 1)}"
        names[name.lower()] = name
    return list(names.values())


def _listed(rows: list[Numbered]) -> str:
    shown = (f"row {number} {compact(' | '.join(filter(None, map(as_text, row)))[:120])}" for number, row in rows[:5])
    return "; ".join(shown) + (f"; and {len(rows) - 5} more." if len(rows) > 5 else ".")
