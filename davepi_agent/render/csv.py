"""Rows as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from davepi_agent.core.storage.codec import Json, JsonObject, compact
from davepi_agent.core.visuals import Column

from .cells import read_date

# A spreadsheet that splits on semicolons or tabs ignores our quotes, and may start a cell in the middle of a value.
_FORMULA = re.compile(r"""^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[\s"]{0,99}[-=+@＝＋－＠])""")


def to_csv(columns: Sequence[Column], rows: Iterable[JsonObject]) -> bytes:
    """Numbers are left raw, so that sums work. The byte order mark makes Excel read the file as UTF-8."""
    text = io.TextIOWrapper(encoded := io.BytesIO(), "utf-8-sig", newline="")
    writer = csv.writer(text)
    writer.writerow(_inert(column.label) for column in columns)
    for row in rows:
        writer.writerow([_inert(csv_value(row.get(column.key), column)) for column in columns])
    text.flush()
    return encoded.getvalue()


def csv_value(value: Json, column: Column) -> Json:
    """A date is the day or local time that the table shows, in a form that spreadsheets read as a date."""
    if column.kind != "date":
        return value
    if isinstance(value, list):
        return [csv_value(each, column) for each in value]
    moment = read_date(value, column)
    if isinstance(moment, datetime):
        return moment.isoformat(" ", "seconds")[:19]
    return moment.isoformat() if moment else value


def _inert(value: Json) -> Json:
    if isinstance(value, (bool, list, dict)):
        value = compact(value)
    return _FORMULA.sub("'", value) if isinstance(value, str) else value
