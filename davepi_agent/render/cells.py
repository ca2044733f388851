"""One value as a person reads it."""

import re
from datetime import datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import TypeGuard
from zoneinfo import ZoneInfo

from davepi_agent.core.codec import Json, JsonObject, compact
from davepi_agent.core.visuals import Column

SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KRW": "₩"}
_WITHOUT_CENTS = frozenset({"JPY", "KRW", "VND", "CLP", "ISK"})
_WITH_MILLS = frozenset({"BHD", "JOD", "KWD", "OMR", "TND"})
_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")
# A date without a time is stored as midnight UTC, and is the same day in every zone.
_MIDNIGHT = re.compile(r"T00:00:00(\.0+)?Z")
# Wide enough for any float.
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


def is_numeric(column: Column) -> bool:
    return column.kind in ("number", "money")


def is_number(value: Json) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def is_instant(value: Json) -> TypeGuard[str]:
    return isinstance(value, str) and _INSTANT.fullmatch(value) is not None


def is_plain_date(instant: str) -> bool:
    return _MIDNIGHT.fullmatch(instant, 10) is not None


def currency_of(column: Column, row: JsonObject) -> str:
    own = row.get(column.currency_key) if column.currency_key else None
    return own.upper() if isinstance(own, str) and own else column.currency


def format_cell(value: Json, column: Column, row: JsonObject) -> str:
    """Plain text, which may hold line breaks and markup characters."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if is_number(value) and is_numeric(column):
        return _money(value, currency_of(column, row)) if column.kind == "money" else _number(value)
    if column.kind == "date" and is_instant(value):
        return local_time(value, column.zone)
    if isinstance(value, list):
        return ", ".join(format_cell(each, column, row) for each in value)
    return value if isinstance(value, str) else compact(value)


def local_time(instant: str, zone: str) -> str:
    """`2026-03-01 14:05`, or only the day for a plain date."""
    if is_plain_date(instant):
        return instant[:10]
    try:
        return f"{datetime.fromisoformat(instant).astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError):
        return instant


def _rounded(value: float, places: int) -> Decimal:
    return _ROUNDING.quantize(Decimal(repr(value)), Decimal(1).scaleb(-places))


def _number(value: float) -> str:
    if 0 < abs(value) < 1:
        return f"{value:.4g}"
    return f"{_rounded(value, 4):,}".rstrip("0").removesuffix(".")


def _money(value: float, currency: str) -> str:
    places = 0 if currency in _WITHOUT_CENTS else 3 if currency in _WITH_MILLS else 2
    # A unit price below one cent must not read as free.
    digits = _number(abs(value)) if 0 < abs(value) < 10**-places else f"{_rounded(abs(value), places):,}"
    symbol = SYMBOLS.get(currency, f"{currency} " if currency else "")
    return f"{'-' * (value < 0)}{symbol}{digits}"
