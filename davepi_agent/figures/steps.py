"""The arithmetic that could lie behind a figure, the likeliest first.

Among the differences of a dozen counts, any small number can be found. So a step counts only where the sentence points
to it, by a word such as "more" or by naming its rows, or where it would seldom hit that figure by chance.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, product

from . import words
from .arithmetic import Arithmetic, Pair, changes, differences, products, ratios, shares, sums
from .claims import ALWAYS, FAR_FETCHED, LIKELY, PLAUSIBLE, FigureClaim, Step
from .grounds import Grounds, Row
from .numerals import counts_first_rows, is_duration, is_multiple

NEARBY = 8
SENTENCE_LENGTH = 600
_SENTENCE_END = re.compile(r"\n|[.!?](?=\**\s+\D)|[。！？]")
_LIST_ITEM = re.compile(r"^ *(?:[-*•]|\d+[.)]) ", re.MULTILINE)


@dataclass
class _Sentence:
    """What stands around a figure."""

    text: str
    # The rows whose labels it uses.
    rows: list[Row]
    # The confirmed figures in it, and those of the two sentences before it as well.
    near: list[FigureClaim]
    wider: list[FigureClaim]

    @cached_property
    def values(self) -> list[float]:
        return _values(self.near)

    @cached_property
    def rates(self) -> list[float]:
        return [each.value or 0 for each in self.wider if each.figure.percent]

    @cached_property
    def pairs(self) -> list[Pair]:
        return list(combinations(self.values, 2))

    @cached_property
    def down(self) -> list[Pair]:
        """The named rows' pairs in one column."""
        return [
            (a.numbers[k], b.numbers[k]) for a, b in combinations(self.rows, 2) for k in a.numbers.keys() & b.numbers
        ]

    @cached_property
    def across(self) -> list[Pair]:
        return [pair for row in self.rows for pair in combinations(list(row.numbers.values())[:NEARBY], 2)]

    @cached_property
    def sums(self) -> list[float]:
        """Of the named rows, in each column."""
        keys = {key for row in self.rows for key in row.numbers}
        return [abs(sum(row.numbers.get(key, 0) for row in self.rows)) for key in keys]


class Steps:
    def __init__(self, answer: str, claims: list[FigureClaim], results: list[Grounds], said: list[Grounds]) -> None:
        self._answer, self._claims = answer, claims
        self._starts = [claim.figure.start for claim in claims]
        self._ends = [0, *(found.end() for found in _SENTENCE_END.finditer(answer)), len(answer) + 1]
        today = next((each.days for each in said if each.days), set())
        self._days = [*today, *sorted({day for each in results for day in each.days})][: 2 * NEARBY]
        self._said = [value for each in said for value in each.values][:NEARBY]
        self._over = Arithmetic(results, self._said)

    def explain(self, claim: FigureClaim) -> bool:
        at = claim.figure.start
        position = bisect_right(self._ends, at)
        start, end = (
            max(self._ends[position - 1], at - SENTENCE_LENGTH),
            min(self._ends[position], at + SENTENCE_LENGTH),
        )
        text = self._answer[start:end].lower()
        near, wider = (self._stated(at, begin, end) for begin in (start, self._ends[max(position - 3, 0)]))
        steps = self._percentages if claim.figure.percent else self._amounts
        return claim.match(steps(claim, _Sentence(text, self._over.rows_named(text), near, wider)))

    def _stated(self, at: int, start: int, end: int) -> list[FigureClaim]:
        first, own, last = (bisect_left(self._starts, each) for each in (start, at, end))
        found = [
            each for each in self._claims[max(first, own - NEARBY) : min(last, own + NEARBY)] if each.value is not None
        ]
        return sorted(found, key=lambda each: abs(each.figure.start - at))[:NEARBY]

    def _amounts(self, claim: FigureClaim, sentence: _Sentence) -> Iterator[Step]:
        over, values, pairs = self._over, sentence.values, sentence.pairs
        yield ALWAYS, [*differences(pairs), *sums(pairs), sum(values)] if pairs else []
        if claim.figure.bare:
            yield ALWAYS, self._counts(claim, sentence)
        earlier = _values(sentence.wider)
        if claim.compared:
            yield ALWAYS, differences([*sentence.down, *sentence.across, *combinations(earlier, 2), *over.ends])
            yield ALWAYS, differences([*over.in_headlines, *over.around(earlier), *product(values, over.headlines)])
            yield ALWAYS, [abs(total - sum(part)) for total in over.headlines for part in (values, earlier) if part]
            yield ALWAYS, differences(combinations(sentence.rates, 2))
            yield LIKELY, differences([*over.neighbours, *over.in_rows])
            yield LIKELY, differences([*over.in_columns, *over.parts])
        if is_multiple(self._answer, claim.figure):
            yield ALWAYS, ratios([*pairs, *sentence.down, *sentence.across, *over.ends, *over.in_headlines])
            yield LIKELY, ratios(over.in_columns)
        if words.COMBINED.search(sentence.text) or len(sentence.rows) > 1:
            yield ALWAYS, [*sentence.sums, *([sum(earlier)] if earlier else [])]
            yield LIKELY, sums(combinations(earlier, 2))
            yield LIKELY, [*over.means, *sums(over.in_headlines), *self._subtotals, *ratios(pairs)]
        # A small count could be made in too many ways to be believed without such a sign.
        if claim.figure.bare and claim.figure.amounts[0].value < 100:
            return
        yield LIKELY, [*differences(sentence.down), *sentence.sums, *over.means, *ratios(pairs), *products(pairs)]
        yield PLAUSIBLE, [*self._subtotals, *differences([*sentence.across, *product(values, over.headlines)])]
        yield PLAUSIBLE, differences([*combinations(earlier, 2), *over.in_headlines, *over.parts])
        yield PLAUSIBLE, [*sums(over.in_headlines), *ratios(over.in_headlines), *self._runs]
        yield PLAUSIBLE, [abs(sum(row.numbers.values())) for table in over.tables for row in table]
        yield PLAUSIBLE, differences([*over.in_rows, *over.in_columns])
        rates = [each.value or 0 for each in sentence.near if each.figure.percent] + self._said
        bases = {*values, *over.headlines}
        yield PLAUSIBLE, [abs(n * (whole + rate) / 100) for n in bases for rate in rates for whole in (0, 100, -100)]
        yield FAR_FETCHED, sums([*over.in_columns, *over.in_rows])
        yield FAR_FETCHED, [*ratios(over.in_rows), *products(over.in_rows), *ratios(over.in_columns)]

    def _percentages(self, claim: FigureClaim, sentence: _Sentence) -> Iterator[Step]:
        over, values, pairs = self._over, sentence.values, sentence.pairs
        yield ALWAYS, [abs(100 * part / total) for part, total in over.parts if total]
        yield ALWAYS, [*shares(pairs), *changes(pairs), *(100 * n / (a + b) for a, b in pairs if a + b for n in (a, b))]
        parts = [*values, sum(values), *sentence.sums]
        yield ALWAYS, [100 * part / abs(total) for part in parts for total in over.totals if total]
        earlier = list(combinations(_values(sentence.wider), 2))
        if claim.compared:
            yield ALWAYS, changes([*sentence.down, *sentence.across, *over.ends, *over.around(values)])
            yield LIKELY, changes([*over.neighbours, *over.in_headlines, *earlier])
            # Percentage points, between rates that a tool gave in percent or as fractions.
            gaps = differences([*sentence.down, *over.ends, *over.in_headlines])
            yield PLAUSIBLE, [gap if gap > 1 else 100 * gap for gap in gaps]
        rates = sentence.rates
        together = list(combinations(rates, 2))
        if claim.compared or words.COMBINED.search(sentence.text):
            yield ALWAYS, [*(100 - rate for rate in rates), 100 - sum(rates), *sums(together), *differences(together)]
            yield ALWAYS, over.leading_shares
        yield LIKELY, [*shares(sentence.across), *shares(product(values, over.headlines))]
        yield LIKELY, [*shares(over.in_headlines), *shares(earlier), *over.leading_shares]
        yield LIKELY, [100 * abs(part / total) for part, total in over.subtotals if total]
        yield PLAUSIBLE, [*changes([*sentence.down, *sentence.across, *over.neighbours]), *shares(over.in_rows)]
        yield PLAUSIBLE, [*(100 - rate for rate in rates), *sums(together), *differences(together)]
        yield PLAUSIBLE, [*changes([*over.in_headlines, *over.in_rows, *over.in_columns]), *shares(over.in_columns)]
        yield PLAUSIBLE, shares(product(self._runs, over.totals[:NEARBY]))

    @cached_property
    def _subtotals(self) -> list[float]:
        return [abs(subtotal) for subtotal, _ in self._over.subtotals]

    @cached_property
    def _runs(self) -> list[float]:
        """The sums of figures that the answer lists one after another, or in one column of a table."""
        stated = _values(self._claims)[: 3 * NEARBY]
        return [
            total for step in (1, 2, 3) for first in range(len(stated)) for total in accumulate(stated[first::step])
        ]

    @cached_property
    def _list_items(self) -> int:
        return len(_LIST_ITEM.findall(self._answer))

    def _counts(self, claim: FigureClaim, sentence: _Sentence) -> list[float]:
        """What the model may have counted: rows with a label, the items that it lists, or the days between dates."""
        counts = self._over.counts_named(sentence.text) + [self._list_items] * (self._list_items > 1)
        lengths = [len(table) for table in self._over.tables if len(table) > 1]
        if counts_first_rows(self._answer, claim.figure):
            counts += range(1, max(lengths, default=0) + 1)
        if claim.compared:
            counts += [length - max(len(sentence.rows), 1) for length in lengths]
        if is_duration(self._answer, claim.figure):
            counts += [abs((a - b).days) for a, b in combinations(self._days, 2)]
        # In Chinese, Japanese and Korean, "15 days" is also "the 15th".
        if self._answer.startswith(("日", "일"), claim.figure.end):
            counts += [day.day for day in self._days]
        return counts


def _values(claims: Iterable[FigureClaim]) -> list[float]:
    return [each.value for each in claims if each.value is not None and not each.figure.percent]
