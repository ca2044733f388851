"""The cells of a CSV or TSV file."""

import csv
import io
import re

import clevercsv

from .contents import Unreadable
from .grids import Cell, Grid

DELIMITERS = [",", ";", "\t", "|"]
SAMPLE_LENGTH = 8000
# Excel's way of naming the separator.
_SEPARATOR = re.compile(r'"?sep=(.)"?\r?\n?', re.IGNORECASE)
# The ways in which an export keeps a spreadsheet from reading text as a number or a formula.
_GUARDED = re.compile(r"""="(.*)"|'([-=+@\d].*)(?<!')""", re.DOTALL)


def grid(text: str) -> Grid:
    text = text.rstrip("\x1a").replace("\0", "").replace("\xa0", " ")
    if named := _SEPARATOR.match(text):
        delimiter, text = named[1], text[named.end() :]
    else:
        sample = text if len(text) < SAMPLE_LENGTH else text[:SAMPLE_LENGTH].rpartition("\n")[0]
        dialect = clevercsv.Detector().detect(sample, DELIMITERS)
        delimiter = dialect.delimiter if dialect else ","
    csv.field_size_limit(len(text) + 1)
    # With one column, no character separates anything.
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter or "\x1f", skipinitialspace=True)
    rows = [list(map(_cell, row)) for row in reader]
    if text.count('"') % 2 and any("\n" in str(cell) for cell in rows[-1]):
        raise Unreadable(f"A quotation mark in row {len(rows):,} is never closed, so the rows after it run together.")
    return Grid("", rows)


def _cell(text: str) -> Cell:
    text = text.strip()
    if text[:1] in "='" and (guarded := _GUARDED.fullmatch(text)):
        return guarded[1] or guarded[2]
    return text or None
