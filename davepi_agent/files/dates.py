"""Dates as people write them: 2026-03-31, 31.03.2026, 3/31/26 2:05 PM and 31 March 2026."""

import re
from datetime import date, datetime, time
from functools import cache
from typing import NamedTuple

from .grids import AS_ASCII

LANGUAGES = ("en", "de", "fr", "es", "it", "nl", "pt", "sv", "da", "nb", "pl")
# As spreadsheets read a year of two digits.
LAST_SHORT_YEAR = 49
_TIME = r"(?:(?:,? +|T)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))? *(?P<half>[ap]m)?)?"
_MONTH, _NTH, _YEAR = r"(?P<month>[^\W\d]{3,12})\.?", r"(?:st|nd|rd|th|er|\.)?", r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        # With dots, the day comes first in every country that writes them. 1.2.10 is a version.
        r"(?=\d\d\.\d\d\.|.*\d{4})(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?" + _YEAR,
        r"(?P<day>\d\d?)(?P<either>[-/])(?P<month>\d\d?)(?P=either)" + _YEAR,
        rf"(?:[^\W\d]+,? )?(?P<day>\d\d?){_NTH}(?:[- /]| de ){_MONTH},?(?:[- /]| de ){_YEAR}",
        rf"(?:[^\W\d]+,? )?{_MONTH} (?P<day>\d\d?){_NTH},? {_YEAR}",
    )
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?")
_LONGEST = 50


class WrittenDate(NamedTuple):
    # In ISO form if the day comes first, and if the month does. None where it cannot.
    day_first: str | None
    month_first: str | None


def read_date(text: str) -> WrittenDate | None:
    if len(text) > _LONGEST:
        return None
    text = " ".join(text.translate(AS_ASCII).split())
    if _ISO.fullmatch(text):
        try:
            moment = datetime.fromisoformat(re.sub(r" (?=[Z+-])", "", text.replace("UTC", "Z"))).isoformat()
        except ValueError:
            return None
        return WrittenDate(moment, moment)
    if not (found := next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)):
        return None
    month = int(found["month"]) if found["month"].isdigit() else _months().get(found["month"].lower(), 0)
    first = _iso(found, month, int(found["day"]))
    second = _iso(found, int(found["day"]), month) if "either" in found.re.groupindex else first
    return WrittenDate(first, second) if first or second else None


def _iso(found: re.Match[str], month: int, day: int) -> str | None:
    year = int(found["year"])
    if len(found["year"]) == 2:
        year += 2000 if year <= LAST_SHORT_YEAR else 1900
    try:
        if not found["hour"]:
            return date(year, month, day).isoformat()
        hour, half = int(found["hour"]), (found["half"] or "").lower()
        clock = time(hour % 12 + 12 * (half == "pm") if half else hour, int(found["minute"]), int(found["second"] or 0))
        return datetime.combine(date(year, month, day), clock).isoformat()
    except ValueError:
        return None


@cache
def _months() -> dict[str, int]:
    from babel.dates import get_month_names

    spellings = (get_month_names(width, locale=code) for code in LANGUAGES for width in ("wide", "abbreviated"))
    return {"mrz": 3} | {name.lower().rstrip("."): number for names in spellings for number, name in names.items()}
