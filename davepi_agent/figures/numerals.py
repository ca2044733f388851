"""Finds the figures in a text, in any locale's spelling. Dates, times, ids and list numbers are passed over."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from . import words

MOST_DIGITS = 18
_BEFORE, _AFTER = 24, 32
_NUMERAL = re.compile(r"\d{1,3}(?:[ \xa0\u202f\u2009]\d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,'’٫٬]\d+)*")
_PLAIN = str.maketrans({"٫": ".", "٬": None, "'": None, "’": None, **dict.fromkeys(" \xa0\u202f\u2009")})
_SPELLINGS = [
    (re.compile(rf"(\d+|(?!0)\d{{1,3}}(?:\{group}\d{{2,3}})*\{group}\d{{3}})(?:\{point}(\d+))?"), group)
    for group, point in (",.", ".,")
]
_NOT_PROSE = re.compile(
    r"```[a-z]+\n.*?(?:```|\Z)|\]\([^)\s\]]*+\)|https?://\S+|&#\d+;"
    # A word in which a digit follows a letter: a code, an address or an id.
    r"|(?<![A-Za-z0-9_])(?!(?:[A-Z]{3}|Rs)\d+[.,]\d|(?:USD|EUR|GBP|CHF|INR|JPY|Rs|x)\d)"
    r"\d*+[A-Za-z][A-Za-z_]*+(?:[-_/][A-Z]++){0,4}+[-_]?\d\w*+(?:[-_./@][A-Za-z0-9]++)*+"
    r"|(?<![\d.,])(?=[\d+(])(?:"
    # Dates, times, telephone numbers and versions.
    r"\d{4}-\d\d(?:-\d\d(?:T[\d:.]++(?:Z|[+-][\d:]++)?)?)?(?!\d)|\d{1,4}([./-])\d\d?\1\d{1,4}(?!,?\d)"
    r"|(?:19|20)\d\d[/–]\d\d(?!\d)|[0-3]?\d/[0-3]?\d(?!,?\d)|[0-3]\d\.[01]\d\.(?=\s*[^\sA-Z*-])|\d\d?:\d\d(?::\d\d)?"
    r"|\d\d?\.\d\d(?= (?:Uhr|uur|[ap]m)\b)|(?<=kl\. )\d\d?(?:\.\d\d)?"
    r"|\+\d{1,3}(?:[ -]\(?\d{1,4}\)?){2,}\d*+(?![,.]\d)(?<=[\d -]{9})|\(\d{3}\) ?\d{3}-\d{4}|\d++(?:-\d++){2,})",
    re.DOTALL | re.ASCII,
)
_SCALE = re.compile(
    r"\s?(?:" + "|".join(rf"({pattern})" for pattern in words.SCALES.values()) + r")(?![a-zà-ÿа-я])", re.IGNORECASE
)
_FACTORS = tuple(words.SCALES)
_PERCENT = re.compile(rf"\s?{words.PERCENT}", re.IGNORECASE)
_CURRENCY_BEFORE, _CURRENCY_AFTER = re.compile(rf"{words.CURRENCY}\s?$"), re.compile(rf"\.?\s?{words.CURRENCY}")
_RANGE_END = re.compile(rf" ?{words.UNTIL} ?\D?[\d.,]+", re.IGNORECASE)
_DAY_BEFORE_MONTH = re.compile(rf"\.?(?:,? ?{words.UNTIL}? ?\d\d?\.?)??[ -](?:de |of )?{words.MONTH}", re.IGNORECASE)
_DAY_AFTER_MONTH = re.compile(
    rf"(?:{words.MONTH}\.? ['’]?|[月월] ?)(?:\d\d?[日일]? ?(?:{words.UNTIL}|[~〜至]) ?)?$", re.IGNORECASE
)
_POSITION_AFTER = re.compile(words.POSITION_AFTER, re.IGNORECASE)
_POSITION_BEFORE = re.compile(rf"{words.POSITION_BEFORE} ?$", re.IGNORECASE)
_RECORD = re.compile(rf"{words.RECORD} \**$", re.IGNORECASE)
_LINE_START = re.compile(r"(?:^|\n)[ \t>#*_|-]*$")
_RATING_SCALE = re.compile(r"\d[.,]\d+\** ?(?:/|out of|of|von|sur|de|su|van|av|из) ?$")
_DURATION = re.compile(rf"\**[ -]?{words.DURATION}", re.IGNORECASE)
_MULTIPLE = re.compile(rf"\**[ -]?{words.TIMES}", re.IGNORECASE)
_FIRST = re.compile(rf"(?:{words.FIRST})[ -]?$", re.IGNORECASE)
_RECENT = re.compile(rf"(?:{words.RECENT}) ?\**$", re.IGNORECASE)
_BLANK = "\0"


@dataclass(frozen=True, slots=True)
class Amount:
    value: float
    # What its last digit is worth, and its last digit that is not a trailing zero.
    unit: float
    round_unit: float


@dataclass(frozen=True, slots=True)
class Figure:
    # As it stands in the text, with its currency symbol and its scale or percent sign.
    written: str
    start: int
    end: int
    # "1.250" can be read in two ways.
    amounts: tuple[Amount, ...]
    percent: bool
    # A whole number with no symbol, separator or scale.
    bare: bool


def figures_in(text: str) -> Iterator[Figure]:
    if not _NUMERAL.search(text):
        return
    text = _NOT_PROSE.sub(lambda found: _BLANK * len(found[0]), text)
    position, rank = 0, 1
    while found := _NUMERAL.search(text, position):
        numeral, (start, position) = found[0], found.span()
        before, after = text[max(start - _BEFORE, 0) : start], text[position : position + _AFTER]
        if numeral.isdecimal() and len(numeral) < 4 and _LINE_START.search(before):
            if after[:2] in (". ", ") ", ".*") or after[:1] == "、":
                continue
            if numeral == str(rank) and "|" in before[-4:] and after.lstrip("*. ").startswith("|"):
                rank += 1
                continue
        if figure := _figure(text, found, before, after):
            position = figure.end
            yield figure


def is_duration(text: str, figure: Figure) -> bool:
    return bool(_DURATION.match(text, figure.end))


def is_multiple(text: str, figure: Figure) -> bool:
    return bool(_MULTIPLE.match(text, figure.end))


def counts_first_rows(text: str, figure: Figure) -> bool:
    """As in "the top 5"."""
    return bool(_FIRST.search(text[max(figure.start - _BEFORE, 0) : figure.start]))


def _figure(text: str, found: re.Match[str], before: str, after: str) -> Figure | None:
    numeral, (start, end) = found[0], found.span()
    amounts = _amounts(numeral)
    if not amounts:
        return None
    symbol = _CURRENCY_BEFORE.search(before[-4:])
    if symbol and len(symbol[0]) == 1:
        start -= 1
    # The end of a range says how to read its start: 10–15%, $10–15k.
    range_end = _RANGE_END.match(after)
    rest = after[range_end.end() :] if range_end else ""
    if (percent := _PERCENT.match(after)) or before.endswith("%") or _PERCENT.match(rest):
        end += percent.end() if percent else 0
        return Figure(text[start:end], start, end, amounts, True, False)
    if scale := _SCALE.match(after):
        scaled, end = _scaled(text, amounts, scale, end)
        doubtful = scale[0].strip().lower() in words.DOUBTFUL_SCALES and not symbol
        return Figure(text[start:end], start, end, scaled + amounts if doubtful else scaled, False, False)
    if scale := _SCALE.match(rest):
        amounts += _times(amounts, scale)
    money = bool(symbol and (len(symbol[0].strip()) < 3 or len(numeral) != 4)) or bool(_CURRENCY_AFTER.match(after))
    bare = numeral.isdecimal() and not money
    if numeral.isdecimal() and not (symbol and len(symbol[0]) == 1) and _is_label(numeral, before, after, money):
        return None
    return Figure(text[start:end], start, end, amounts, False, bare)


def _is_label(numeral: str, before: str, after: str, money: bool) -> bool:
    """Whether a whole number names something, and does not measure it."""
    number = int(numeral)
    if _POSITION_AFTER.match(after) or (len(numeral) > 1 and int(numeral[0]) == 0):
        return True
    if 1900 <= number <= 2100 and not (money and not after.lstrip()[:1].isascii()):
        return True
    if number <= 31 and (_DAY_BEFORE_MONTH.match(after) or _DAY_AFTER_MONTH.search(before)):
        return True
    if _DURATION.match(after) and _RECENT.search(before):
        return True
    if number in (5, 10, 100) and _RATING_SCALE.search(before):
        return True
    return not money and bool(_POSITION_BEFORE.search(before[-12:]) or (number > 99 and _RECORD.search(before)))


def _amounts(numeral: str) -> tuple[Amount, ...]:
    if len(numeral) < 4 and numeral.isdecimal():
        number = int(numeral)
        return (Amount(number, 1, 100 if number and not number % 100 else 10 if number and not number % 10 else 1),)
    plain, amounts = numeral.translate(_PLAIN), []
    for spelling, group in _SPELLINGS:
        if len(plain) <= 2 * MOST_DIGITS and (found := spelling.fullmatch(plain)):
            whole, fraction = found[1].replace(group, ""), found[2] or ""
            digits = str(int(whole + fraction))
            if len(whole) <= MOST_DIGITS:
                unit = 10.0 ** -len(fraction)
                zeros = 0 if fraction or digits == "0" else len(digits) - len(digits.rstrip("0"))
                amounts.append(Amount(float(f"{whole}.{fraction or 0}"), unit, unit * 10**zeros))
    return tuple(dict.fromkeys(amounts))


def _times(amounts: tuple[Amount, ...], scale: re.Match[str]) -> tuple[Amount, ...]:
    factor = _FACTORS[(scale.lastindex or 1) - 1]
    return tuple(Amount(each.value * factor, each.unit * factor, each.round_unit * factor) for each in amounts)


def _scaled(text: str, amounts: tuple[Amount, ...], scale: re.Match[str], end: int) -> tuple[tuple[Amount, ...], int]:
    """Chinese, Japanese and Korean write one number in several pieces: 1億2,345万."""
    amounts, end = _times(amounts, scale), end + scale.end()
    while scale[0][-1] >= "\u4e00" and (piece := _NUMERAL.match(text, end + text.startswith(" ", end))):
        smaller = _SCALE.match(text[piece.end() : piece.end() + 2])
        rest = _times(_amounts(piece[0]), smaller) if smaller else _amounts(piece[0])
        if not rest or rest[0].value >= amounts[0].unit:
            break
        amounts = (Amount(amounts[0].value + rest[0].value, rest[0].unit, rest[0].round_unit),)
        end = piece.end() + (smaller.end() if smaller else 0)
    return amounts, end
