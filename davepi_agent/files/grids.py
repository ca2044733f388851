"""A sheet's cells, before anything is known of their meaning."""

from dataclasses import dataclass, field
from datetime import date

from .contents import Unreadable

MAX_ROWS, MAX_COLUMNS = 500_000, 500
# Text has no spaces around it, and an empty cell is None. A datetime is a date too.
Cell = str | float | bool | date | None


@dataclass(slots=True)
class Grid:
    name: str
    rows: list[list[Cell]]
    warnings: list[str] = field(default_factory=list)


def require_room(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise Unreadable(f"A sheet may have {MAX_ROWS:,} rows and {MAX_COLUMNS} columns, and this has more.")


def as_text(cell: Cell) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    return "" if cell is None else str(cell)
