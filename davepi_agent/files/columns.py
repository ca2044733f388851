"""Settles each column's type from all its values. What the file leaves open stays text, with the reason."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any, Literal

from davepi_agent.core.storage.codec import Json, compact
from davepi_agent.core.visuals import Column

from .dates import read_date
from .grids import Cell, as_text
from .numbers import EXACT_DIGITS, read_number

# In a column of numbers or dates, these stand for an empty cell.
_BLANK = re.compile(r"[-–—?]+|n/?a|n\.a\.|null|none|nan|#[A-Z/0]+[!?]?", re.IGNORECASE)
_POSTCODE = r"zip|zipcode|post ?code|postal|plz|postleitzahl|cp|cap|cep"
# Digits under these headings are names, not amounts.
_CODE = re.compile(rf"\b({_POSTCODE}|phone|tel|telefon|telephone|mobile|fax|sku|ean|upc|gtin|isbn|iban)( \w{{2,6}})?$")
_AMOUNT = re.compile(r"\b(count|sales|price|cost|total|qty|amount|bill|market)\b")
_PLAIN = re.compile(r"\b(id|year|jahr|no|nr|number|code)$")
_DATE, _EVENT = re.compile(r"\bdate$|^date\b|datum$|^fecha\b"), re.compile(r"(\b(at|on|due|day|since|until)|ed)$")
# A date that has lost its format is a count of days. These are the years 1970 to 2049.
_DAY_ZERO, _DAY_NUMBERS = date(1899, 12, 30), range(25_569, 54_789)
_TRUTHS = {"true": True, "false": False, "wahr": True, "falsch": False, "vrai": True, "faux": False}
# A column with fewer odd values than this share was meant as numbers or dates.
ODD_SHARE = 0.34
Kind = Literal["number", "date"]
_READERS: dict[Kind, Callable[[str], Any]] = {"number": read_number, "date": read_date}
_DOUBTS = {
    "number": "its mark could separate thousands or decimals",
    "date": "it could have the day or the month first",
}


@dataclass(slots=True)
class ColumnDraft:
    """A column whose texts have been read in both ways, before the file as a whole has chosen one."""

    column: Column
    cells: Sequence[Cell]
    kind: Kind | None = None
    readings: dict[Any, Any] = field(default_factory=dict)
    # Which of the two ways fit every text. Both are left out where they give the same values.
    ways: tuple[int, ...] = ()
    warnings: list[str] = field(default_factory=list)


def draft(column: Column, cells: Sequence[Cell], row_numbers: Sequence[int]) -> ColumnDraft:
    found, distinct = ColumnDraft(column, cells), dict.fromkeys(cells)
    texts = [cell for cell in distinct if isinstance(cell, str) and not _BLANK.fullmatch(cell)]
    native = {type(cell) for cell in cells} - {str, type(None)}
    if _CODE.search(words := _words(column.key)) and not _AMOUNT.search(words):
        if (
            float in native
            and re.search(_POSTCODE, words)
            and len({len(as_text(cell)) for cell in distinct if cell}) > 1
        ):
            found.warnings.append(f"{compact(column.key)} was saved as numbers, so leading zeros may be missing.")
    elif (native or texts) and native <= {bool} and all(text.lower() in _TRUTHS for text in texts):
        found.column = replace(column, kind="boolean")
    elif native or texts:
        for kind in _READERS:
            fits = all(each is float if kind == "number" else issubclass(each, date) for each in native)
            if fits and _read_as(found, kind, texts, row_numbers):
                break
    return found


def settled(drafts: Sequence[ColumnDraft]) -> dict[Kind, int]:
    """The way of writing numbers, and dates, on which all the columns that show one agree."""
    shown = {kind: {each.ways[0] for each in drafts if each.kind == kind and len(each.ways) == 1} for kind in _READERS}
    return {kind: ways.pop() for kind, ways in shown.items() if len(ways) == 1}


def finish(found: ColumnDraft, file_ways: dict[Kind, int], taken: set[str]) -> list[tuple[Column, list[Json]]]:
    """The column with its values; and, where its amounts are in several currencies, a column of those.

    `taken` has the sheet's headings, in lower case.
    """
    column, kind, name = found.column, found.kind, compact(found.column.key)
    if column.kind == "boolean":
        return [(column, [_TRUTHS.get(cell.lower()) if isinstance(cell, str) else cell for cell in found.cells])]
    if kind and len(found.ways) == 2 and kind not in file_ways:
        example = next(text for text, read in found.readings.items() if read[0] != read[1])
        found.warnings.append(f"{name} is left as text: in {compact(example)}, {_DOUBTS[kind]}. Ask the person which.")
        kind = None
    if kind is None:
        return [(column, [cell if cell is None or type(cell) is str else as_text(cell) for cell in found.cells])]
    way = file_ways[kind] if len(found.ways) == 2 else (*found.ways, 0)[0]
    blanks = [cell for cell in dict.fromkeys(found.cells) if isinstance(cell, str) and cell not in found.readings]
    if blanks:
        found.warnings.append(f"In {name}, {compact(blanks[:5])} are read as empty.")
    values = [found.readings[cell][way] if cell in found.readings else _native(cell) for cell in found.cells]
    if kind == "date":
        return [(replace(column, kind="date"), values)]
    words = _words(column.key)
    if (_DATE.search(words) or _EVENT.search(words)) and (days := _as_days(values)):
        if _DATE.search(words) and not _AMOUNT.search(words) and not words.endswith("to date"):
            found.warnings.append(f"{name} held a spreadsheet's day numbers, which are read as dates.")
            return [(replace(column, kind="date"), days)]
        found.warnings.append(f"{name} may hold dates, as days since {_DAY_ZERO}. Ask the person if it matters.")
    return _with_units(found, [value if value is None else _whole(value) for value in values], taken)


def _read_as(found: ColumnDraft, kind: Kind, texts: list[str], row_numbers: Sequence[int]) -> bool:
    readings, odd, name = {}, list[str](), compact(found.column.key)
    for text in texts:
        if reading := _READERS[kind](text):
            readings[text] = reading
        elif len(odd := [*odd[:100], text]) > 100 or text.isdigit():
            # Digits that make no number have a leading zero or are too many: the column holds codes.
            return False
    if odd:
        strays = set(odd)
        if sum(cell in strays for cell in found.cells) < ODD_SHARE * sum(cell is not None for cell in found.cells):
            where = f"row {row_numbers[found.cells.index(odd[0])]} holds {compact(odd[0][:40])}"
            found.warnings.append(f"{name} is left as text, since {where}, which is not a {kind}.")
        return False
    ways = tuple(way for way in (0, 1) if all(reading[way] is not None for reading in readings.values()))
    if not ways:
        both = [next(text for text, reading in readings.items() if reading[way] is None) for way in (0, 1)]
        found.warnings.append(f"{name} is left as text: it mixes ways of writing a {kind}, as in {compact(both)}.")
        return False
    alike = all(reading[0] == reading[1] for reading in readings.values())
    found.kind, found.readings, found.ways = kind, readings, () if alike else ways
    return True


def _with_units(found: ColumnDraft, values: list[Json], taken: set[str]) -> list[tuple[Column, list[Json]]]:
    column, name = found.column, compact(found.column.key)
    units = {reading.unit for reading in found.readings.values()} - {""}
    if "%" in units:
        found.warnings.append(f"In {name}, percentages are fractions: 15% is 0.15.")
    if not (units := units - {"%"}):
        return [(replace(column, kind="number", plain=bool(_PLAIN.search(_words(column.key)))), values)]
    if len(units) > 1:
        key = f"{column.key} currency"
        while key.lower() in taken:
            key += "_"
        beside = Column(key, f"{column.label} currency")
        codes = [(found.readings[cell].unit or None) if cell in found.readings else None for cell in found.cells]
        return [(replace(column, kind="money", currency_key=beside.key), values), (beside, codes)]
    if not re.fullmatch("[A-Z]{3}", unit := units.pop()):
        found.warnings.append(f"{name} is written with {unit}, which several currencies use.")
        unit = ""
    return [(replace(column, kind="money", currency=unit), values)]


def _as_days(values: list[Json]) -> list[Json]:
    if not all(value is None or (value.is_integer() and int(value) in _DAY_NUMBERS) for value in values):
        return []
    return [value and (_DAY_ZERO + timedelta(value)).isoformat() for value in values]


def _native(cell: Cell) -> Json:
    return cell.isoformat() if isinstance(cell, date) else None if isinstance(cell, str) else cell


def _whole(number: float) -> float:
    """Also drops the noise in a formula's result, as the spreadsheet does when it shows it."""
    return int(number) if number.is_integer() and abs(number) < 10**EXACT_DIGITS else float(f"{number:.15g}")


def _words(key: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key))).lower()
