"""A sheet's cells, before anything is known of their meaning."""

from dataclasses import dataclass, field
from datetime import date

from .contents import Unreadable

MAX_ROWS, MAX_COLUMNS = 500_000, 500
# Full-width digits and marks, as an East Asian keyboard types them, and the dashes that stand for a minus.
AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | dict.fromkeys(map(ord, "−–"), ord("-"))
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
