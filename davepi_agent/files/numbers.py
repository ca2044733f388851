"""Numbers as people write them: 1,234.50, 1.234,50, (12), 15% and €5."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

from .grids import AS_ASCII

# Beyond this a float changes digits, so a longer whole number is an identifier.
EXACT_DIGITS = 15
SYMBOLS = {"€": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW", "US$": "USD", "R$": "BRL", "zł": "PLN"}
_UNIT = r"[A-Z]{0,2}\$|[€£¥₹₩]|zł|kr\.?|USD|EUR|GBP|CHF|JPY|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|INR|CNY|BRL|MXN|ZAR|SGD"
_WRITTEN = re.compile(
    rf"(?P<sign>[-+(]?)\s*(?P<before>{_UNIT})?\s*(?P<inner>[-(]?)(?P<digits>[.,]?\d[\d.,'’\s]*?)"
    rf"(?P<power>[eE][-+]\d{{1,3}})?\s*(?P<after>%|{_UNIT})?(?P<end>[-)]?)",
)
_SPACE = r"'’\s"
# The groups of two are India's.
_POINT = re.compile(
    rf"(0|[1-9]\d*|[1-9]\d{{0,2}}([,{_SPACE}])(?:\d\d,)*\d{{3}}(?:\2\d{{3}})*)?(?:\.(\d+))?", re.UNICODE
)
_COMMA = re.compile(rf"(0|[1-9]\d*|[1-9]\d{{0,2}}([.{_SPACE}])\d{{3}}(?:\2\d{{3}})*)?(?:,(\d+))?")
_LONGEST = 50


class Written(NamedTuple):
    # The value if the decimal mark is a point, and if it is a comma. None where it cannot be.
    point: float | None
    comma: float | None
    # A currency or %.
    unit: str


def read_number(text: str) -> Written | None:
    found = _WRITTEN.fullmatch(text.translate(AS_ASCII)) if len(text) < _LONGEST else None
    if found is None or (found["before"] and found["after"]):
        return None
    signs, digits, power = found["sign"] + found["inner"] + found["end"], found["digits"], found["power"] or ""
    unit = found["before"] or found["after"] or ""
    is_phone = signs == "+" and not unit and len(digits) > 7 and not re.search("[.,]", digits)
    if signs not in ("", "+", "-", "()") or is_phone:
        return None
    scale = Decimal(-1 if signs in ("-", "()") else 1) / (100 if unit == "%" else 1)
    point, comma = (_value(form.fullmatch(digits), power, scale) for form in (_POINT, _COMMA))
    # Nobody writes dollars or pounds with three digits after a decimal comma.
    if point is not None and found["before"] in ("$", "US$", "£") and "," in digits:
        comma = None
    return None if point is None and comma is None else Written(point, comma, SYMBOLS.get(unit, unit))


def _value(found: re.Match[str] | None, power: str, scale: Decimal) -> float | None:
    if found is None:
        return None
    whole = (found[1] or "0").replace(found[2] or " ", "")
    value = float(Decimal(f"{whole}.{found[3] or 0}{power}") * scale)
    return value if len(whole) <= EXACT_DIGITS and math.isfinite(value) else None
