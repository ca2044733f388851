"""The cells of each sheet of an XLSX, XLS or ODS file."""

import io
import re
import zipfile
from collections.abc import Sequence
from datetime import date

from python_calamine import CalamineError, CalamineWorkbook, CellError, PasswordError, SheetTypeEnum, SheetVisibleEnum

from .contents import Unreadable
from .grids import Cell, Grid
from .merges import Merge, unmerge

MAX_UNPACKED_BYTES = 300 * 2**20
MAX_SHEETS, MAX_CELLS = 30, 20_000_000
TOO_WIDE = f"A sheet spans more than {MAX_CELLS:,} cells. Delete any stray cell far from its table."
FORMAT_ROWS = 100
# A number format such as 00000 shows the postcode 1067 as 01067.
_PADDED = re.compile(r"0{2,}(?:\\?[- ]0+)*")
_PADDED_STYLE = re.compile(rb'formatCode="00[-0 \\]*"')


def grids(data: bytes) -> list[Grid]:
    padded, merged = _inspect_archive(data)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise Unreadable("It is protected by a password. Send a copy without one.") from None
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(shown) > MAX_SHEETS:
        raise Unreadable(f"It has {len(shown)} sheets, and I can read {MAX_SHEETS}. Send those that matter.")
    found, merges = [], list[Sequence[Merge]]()
    for name in shown:
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=merged)
        except CalamineError as error:
            if "Cell limit" in str(error):
                raise Unreadable(TOO_WIDE) from None
            raise
        # Only rows that hold something count towards the limit on rows.
        if sheet.height * sheet.width > MAX_CELLS:
            raise Unreadable(TOO_WIDE)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        found.append(Grid(name, [[cell if type(cell) is float else _cell(cell) for cell in row] for row in rows]))
        merges.append((merged and sheet.merged_cell_ranges) or ())
    if padded:
        _pad(found, data)
    for grid, ranges in zip(found, merges, strict=True):
        unmerge(grid.rows, ranges)
    if found and len(shown) < len(sheets):
        found[0].warnings.append(f"{len(sheets) - len(shown)} hidden sheets were not read.")
    return found


def _inspect_archive(data: bytes) -> tuple[bool, bool]:
    """Refuses one that unpacks to a huge size. Says whether cells may be padded or merged, which is slow to read."""
    if not data.startswith(b"PK"):
        return False, True
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Unreadable(f"It unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB, which is too large.")
        names = archive.namelist()
        padded = "xl/styles.xml" in names and _PADDED_STYLE.search(archive.read("xl/styles.xml")) is not None
        return padded, any(b"mergeCell " in archive.read(name) for name in names if name.startswith("xl/worksheets/"))


def _cell(value: object) -> Cell:
    if isinstance(value, str):
        return value.replace("\xa0", " ").strip() or None
    if value is None or isinstance(value, bool | date):
        return value
    if isinstance(value, int):
        return float(value)
    return value.value if isinstance(value, CellError) else str(value)


def _pad(found: list[Grid], data: bytes) -> None:
    """The fast reader gives no formats, so they are taken from the first rows."""
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True)
    for grid in found:
        cells = (cell for row in book[grid.name].iter_rows(max_row=FORMAT_ROWS) for cell in row if cell.value)
        forms = {cell.column - 1: cell.number_format for cell in cells if _PADDED.fullmatch(cell.number_format)}
        for position, form in forms.items():
            for row in grid.rows:
                if isinstance(number := row[position], float) and number.is_integer() and number >= 0:
                    row[position] = _padded(int(number), form.replace("\\", ""))


def _padded(number: int, form: str) -> str:
    digits = list(str(number).zfill(form.count("0")))
    shown = [digits.pop() if mark == "0" else mark for mark in reversed(form)]
    return "".join([*digits, *reversed(shown)])
