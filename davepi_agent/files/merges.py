"""A workbook keeps a merged cell's value in its first cell only, though people read it in all of them."""

from collections.abc import Sequence

from .grids import Cell, as_text
from .layout import TITLE_ROWS

# The first and the last cell, each as its row and column.
Merge = tuple[tuple[int, int], tuple[int, int]]


def unmerge(rows: list[list[Cell]], merges: Sequence[Merge]) -> None:
    inside = [each for each in merges if each[0][0] < len(rows) and each[0][1] < len(rows[0])]
    headers = set()
    for (top, left), (bottom, right) in inside:
        value = rows[top][left]
        if top == bottom and top < TITLE_ROWS and _heads_a_group(rows[top : top + 3], slice(left, right + 1)):
            rows[top + 1][left : right + 1] = [f"{as_text(value)} {name}" for name in rows[top + 1][left : right + 1]]
            headers.add(top)
        # An amount would be counted once for each row.
        elif left == right and not isinstance(value, float):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = value
    for top in headers:
        rows[top + 1] = [below or above for above, below in zip(rows[top], rows[top + 1], strict=True)]
        rows[top] = []


def _heads_a_group(rows: list[list[Cell]], span: slice) -> bool:
    """As "Q1" does, over the headings "Sales" and "Cost". A title is alone in its row."""
    if len(rows) < 3 or rows[0][span.start] is None or (not span.start and not any(rows[0][1:])):
        return False
    return all(isinstance(cell, str) for cell in rows[1][span]) and any(type(cell) is float for cell in rows[2][span])
