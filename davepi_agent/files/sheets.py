"""Turns the cells of a file's sheets into typed tables."""

import orjson

from davepi_agent.core.visuals import Column

from .columns import draft, finish, settled
from .contents import Contents, Sheet, Unreadable
from .grids import Grid
from .layout import find_table

MAX_BYTES = 100_000_000
FIRST_ROWS = 5


def tables(grids: list[Grid]) -> tuple[Contents, list[bytes]]:
    drafted = []
    for grid in grids:
        if layout := find_table(grid):
            named = zip(layout.names, layout.columns, strict=True)
            drafted.append((grid, [draft(Column(name, name), cells, layout.row_numbers) for name, cells in named]))
        grid.rows.clear()
    if not drafted:
        raise Unreadable("It has no rows.")
    ways = settled([each for _, drafts in drafted for each in drafts])
    sheets, blobs, room = [], [], MAX_BYTES
    for grid, drafts in drafted:
        taken = {each.column.key.lower() for each in drafts}
        finished = [column for each in drafts for column in finish(each, ways, taken)]
        columns, values = zip(*finished, strict=True)
        keys, lines = [column.key for column in columns], bytearray()
        for row in zip(*values, strict=True):
            lines += orjson.dumps(dict(zip(keys, row, strict=True)), option=orjson.OPT_APPEND_NEWLINE)
            if len(lines) > room:
                raise Unreadable(f"Its rows take more than {MAX_BYTES // 10**6} MB. Send fewer rows or columns.")
        room -= len(lines)
        first = tuple(map(orjson.loads, lines.split(b"\n", FIRST_ROWS)[:-1]))
        warnings = (*grid.warnings, *(warning for each in drafts for warning in each.warnings))
        sheets.append(Sheet(grid.name, columns, len(values[0]), first, warnings))
        blobs.append(bytes(lines))
    return Contents("sheet", sheets=tuple(sheets)), blobs
