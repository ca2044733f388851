"""What one value means under its column's type: how it is read, written and shown."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

from davepi_agent.core.storage.codec import Json, JsonObject, compact
from davepi_agent.core.visuals import Column

SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KRW": "₩"}
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?")
# A backend stores a day as midnight UTC. An instant that falls there is written with +00:00.
PLAIN_DAY = re.compile(r"\d{4}-\d\d-\d\d(T00:00(:00(\.0+)?)?Z)?")
NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# JavaScript, and so dAvePi and the page, holds no larger whole number exactly.
MAX_SAFE_INTEGER = 2**53 - 1
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Wide enough for any float.
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


def is_numeric(column: Column) -> bool:
    return column.kind in ("number", "money")


def is_number(value: Json) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def exact_number(value: Json) -> Json:
    """A whole number that JavaScript would round, such as a 64-bit id, becomes its digits, at any depth."""
    if isinstance(value, list):
        return list(map(exact_number, value))
    if isinstance(value, dict):
        return {key: exact_number(each) for key, each in value.items()}
    return str(value) if type(value) is int and abs(value) > MAX_SAFE_INTEGER else value


def text_pattern(text: str) -> str:
    """A regular expression that, with the i option, matches what SQL takes for the same text."""
    return re.sub("[iIİ]", "[iIİ]", re.escape(text))


def mixed_note(currencies: Iterable[str]) -> str:
    names = ", ".join(sorted(currency or "unknown" for currency in currencies))
    return f"Mixed currencies ({names}): amounts are not converted, so a total across them is in no one currency."


def heading(key: str) -> str:
    """`expectedCloseAt` is "Expected close at", and `account.accountName` is "Account name"."""
    parts = [re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", " ", part).split() for part in key.split(".")]
    *parents, last = ([word if word.isupper() else word.lower() for word in part] for part in parts)
    text = " ".join([*(word for part in parents for word in part if word not in last), *last])
    return text[:1].upper() + text[1:] or key


def currency_of(column: Column, row: JsonObject) -> str:
    own = row.get(column.currency_key) if column.currency_key else None
    return (own.strip().upper() if isinstance(own, str) else "") or column.currency


def read_date(value: Json, column: Column) -> date | datetime | None:
    """A day, or an instant in the column's zone. None for anything that is not an ISO date."""
    if not isinstance(value, str) or not ISO_DATE.fullmatch(value):
        return None
    zone = ZoneInfo(column.zone)
    try:
        if len(value) == 10 or (column.dates != "instant" and PLAIN_DAY.fullmatch(value)):
            return date.fromisoformat(value[:10])
        moment = datetime.fromisoformat(value)
        moment = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
    except ValueError, OverflowError:
        return None
    return moment.date() if column.dates == "day" else moment


def write_date(moment: date) -> str:
    if not isinstance(moment, datetime):
        return moment.isoformat()
    return moment.isoformat(timespec="milliseconds" if moment.microsecond >= 1000 else "seconds")


def canonical(value: Json, column: Column) -> Json:
    """The spelling that needs no column to be understood: a day is 2026-03-10, and an instant has its offset."""
    if column.kind != "date":
        return value
    if isinstance(value, list):
        return [canonical(each, column) for each in value]
    moment = read_date(value, column)
    return write_date(moment) if moment else value


def parse_value(value: Json, column: Column) -> Json:
    """A value from a model, a query or a file, as a field of this type stores it. Raises `ValueError`."""
    if value is None or column.kind == "json":
        return value
    if column.many:
        return [_parse_one(each, column) for each in (value if isinstance(value, list) else [value])]
    return _parse_one(value, column)


def _parse_one(value: Json, column: Column) -> Json:
    text = value.strip() if isinstance(value, str) else compact(value)
    if column.kind == "text" and not isinstance(value, (list, dict)):
        return value if isinstance(value, str) else text
    if column.kind != "text" and (value is None or not text):
        return None
    if is_numeric(column) and NUMERAL.fullmatch(text) and math.isfinite(number := float(text)):
        if re.fullmatch(r"[-+]?\d+", text) and abs(number) > MAX_SAFE_INTEGER:
            raise ValueError(f"{column.key} is a number field, which cannot hold all the digits of {text}.")
        return int(number) if number.is_integer() and abs(number) <= MAX_SAFE_INTEGER else number
    if column.kind == "boolean" and text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if column.kind == "date" and (moment := read_date(text, column)):
        if column.dates == "instant" and not isinstance(moment, datetime):
            moment = datetime.combine(moment, time(), ZoneInfo(column.zone))
        return write_date(moment)
    wanted = {"date": "an ISO date, as 2026-03-31 or 2026-03-31T14:00", "boolean": "true or false", "text": "text"}
    raise ValueError(f"{column.key} takes {wanted.get(column.kind, 'a number, as 1200.5')}, not {compact(value)[:80]}.")


def format_cell(value: Json, column: Column, row: JsonObject) -> str:
    """Plain text, which may hold line breaks and markup characters."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if is_number(value) and column.kind == "money":
        return _money(value, currency_of(column, row))
    if is_number(value) and column.kind == "number":
        return f"{Decimal(_digits(value)):f}" if column.plain else _number(value)
    if column.kind == "date" and (moment := read_date(value, column)):
        return moment.isoformat(" ", "minutes")[:16] if isinstance(moment, datetime) else moment.isoformat()
    if isinstance(value, list):
        return ", ".join(format_cell(each, column, row) for each in value)
    return value if isinstance(value, str) else compact(value)


def stored_instant(moment: date) -> datetime:
    """The instant that a backend holds for a day or a time."""
    return moment.astimezone(UTC) if isinstance(moment, datetime) else datetime.combine(moment, time(), UTC)


def _digits(value: float) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _rounded(value: float, places: int) -> Decimal:
    return _ROUNDING.quantize(Decimal(repr(value)), Decimal(1).scaleb(-places))


def _number(value: float) -> str:
    if 0 < abs(value) < 1:
        return f"{value:.4g}"
    return f"{_rounded(value, 4):,}".rstrip("0").removesuffix(".")


@lru_cache(maxsize=256)
def _places(currency: str) -> int:
    from babel.numbers import get_currency_precision

    return get_currency_precision(currency)


def _money(value: float, currency: str) -> str:
    places = _places(currency)
    # An amount finer than the currency's coins, such as a unit price, must not read as free.
    digits = _number(abs(value)) if 0 < abs(value) < 10**-places else f"{_rounded(abs(value), places):,}"
    symbol = SYMBOLS.get(currency, f"{currency} " if currency else "")
    return f"{'-' * (value < 0)}{symbol}{digits}"
