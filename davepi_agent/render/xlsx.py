"""Rows as a workbook, in which numbers and dates have their types and text is never a formula."""

import io
import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime

from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.core.visuals import Column

from .cells import format_cell, is_number, read_date

XLSX_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
# Excel's first day is in 1900, and it keeps 15 digits.
FIRST_YEAR, LARGEST = 1900, 10**15
CELL_LENGTH = 32_767
# XML cannot hold these characters, so a workbook spells them _x001B_.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def to_xlsx(columns: Sequence[Column], rows: Iterable[JsonObject]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    def cell(value: Json | date) -> object:
        if not isinstance(value, str):
            return value
        text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
        made = WriteOnlyCell(sheet, text if len(text) <= CELL_LENGTH else f"{text[: CELL_LENGTH - 1]}…")
        made.data_type = "s"
        return made

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Table")
    sheet.freeze_panes = "A2"
    for position, column in enumerate(columns, 1):
        # A date or a number that does not fit is shown as ####.
        sheet.column_dimensions[get_column_letter(position)].width = max(20, min(len(column.label) + 2, 40))
    sheet.append([cell(column.label) for column in columns])
    for row in rows:
        sheet.append([cell(_value(column, row)) for column in columns])
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def _value(column: Column, row: JsonObject) -> Json | date:
    value = row.get(column.key)
    if column.kind == "date" and (moment := read_date(value, column)) and moment.year >= FIRST_YEAR:
        return moment.replace(tzinfo=None) if isinstance(moment, datetime) else moment
    if is_number(value):
        return str(value) if isinstance(value, int) and abs(value) >= LARGEST else value
    return value if value is None or isinstance(value, bool) else format_cell(value, column, row)
