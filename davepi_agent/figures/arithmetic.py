"""The values that one simple step of arithmetic makes of returned figures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, combinations, pairwise

from .grounds import Grounds, Row

Pair = tuple[float, float]
# In a longer column or row, only neighbours and the two ends are paired.
PAIRED_LENGTH = 16
MOST_ROWS = 200


def differences(pairs: Iterable[Pair]) -> list[float]:
    return [abs(a - b) for a, b in pairs]


def sums(pairs: Iterable[Pair]) -> list[float]:
    return [abs(a + b) for a, b in pairs]


def products(pairs: Iterable[Pair]) -> list[float]:
    return [abs(a * b) for a, b in pairs]


def ratios(pairs: Iterable[Pair]) -> list[float]:
    return [abs(each) for a, b in pairs if a and b for each in (a / b, b / a)]


def shares(pairs: Iterable[Pair]) -> list[float]:
    return [100 * ratio for ratio in ratios(pairs)]


def changes(pairs: Iterable[Pair]) -> list[float]:
    """In percent, from either to the other."""
    return [abs(100 * (a - b) / base) for a, b in pairs for base in (a, b) if base]


def pairs_in(values: Sequence[float]) -> Iterable[Pair]:
    return combinations(values, 2) if len(values) <= PAIRED_LENGTH else neighbours_in(values)


def neighbours_in(values: Sequence[float]) -> list[Pair]:
    return [*pairwise(values), (values[0], values[-1])]


class Arithmetic:
    """Over the latest results together, since an answer may compare one with another."""

    def __init__(self, grounds: Sequence[Grounds], said: Sequence[float]) -> None:
        self._said = said
        self.tables = [table[:MOST_ROWS] for each in grounds for table in each.tables][:MOST_ROWS]
        self.columns = [column[:MOST_ROWS] for each in grounds for column in each.columns][:MOST_ROWS]
        self.totals = [total for each in grounds for total in each.totals][:MOST_ROWS]
        # What a result gives once: a record's fields, a count of rows, the one row of a query.
        self._singles = [n for table in self.tables if len(table) == 1 for n in table[0].numbers.values()]

    @cached_property
    def means(self) -> list[float]:
        return [abs(total / len(column)) for column, total in zip(self.columns, self.totals, strict=True)]

    @cached_property
    def parts(self) -> list[Pair]:
        """Each value with its column's total."""
        return [(n, total) for column, total in zip(self.columns, self.totals, strict=True) for n in column]

    @cached_property
    def subtotals(self) -> list[Pair]:
        """Sums of the first, last or largest few of a column, or of rows that share a label, each with the total."""
        found = [
            (subtotal, total)
            for column, total in zip(self.columns, self.totals, strict=True)
            for order in (column, column[::-1], sorted(column, reverse=True))
            for subtotal in list(accumulate(order))[1:-1]
        ]
        for table in self.tables:
            groups: defaultdict[tuple[str, str, str], float] = defaultdict(float)
            totals: defaultdict[str, float] = defaultdict(float)
            shared = _shared_labels(table)
            for row in table if shared else ():
                for key, number in row.numbers.items():
                    totals[key] += number
                    for name, label in shared.keys() & row.labels.items():
                        groups[key, name, label] += number
            found += [(subtotal, totals[key]) for (key, _, _), subtotal in groups.items()]
        return found

    @cached_property
    def in_rows(self) -> list[Pair]:
        rows = [row for table in self.tables for row in table][:MOST_ROWS]
        return [pair for row in rows for pair in pairs_in(list(row.numbers.values()))]

    @cached_property
    def in_columns(self) -> list[Pair]:
        return [pair for column in self.columns for pair in pairs_in(column)]

    @cached_property
    def neighbours(self) -> list[Pair]:
        return [pair for column in self.columns for pair in neighbours_in(column)]

    @cached_property
    def ends(self) -> list[Pair]:
        """In each column: the first and the last, the last two, the two largest, and the largest and the smallest."""
        ranked = [(column, sorted(column)) for column in self.columns]
        return [pair for c, r in ranked for pair in ((c[0], c[-1]), (c[-2], c[-1]), (r[-1], r[-2]), (r[-1], r[0]))]

    @cached_property
    def leading_shares(self) -> list[float]:
        """What the largest two, three and five of each column make of its total."""
        ranked = [
            (sorted(column, reverse=True), total) for column, total in zip(self.columns, self.totals, strict=True)
        ]
        return [
            100 * abs(sum(column[:n]) / total)
            for column, total in ranked
            if total
            for n in (2, 3, 5)
            if n < len(column)
        ]

    def around(self, values: Sequence[float]) -> list[Pair]:
        """Each of these with its neighbours in its column."""
        return [(a, b) for a, b in self.neighbours if a in values or b in values]

    @cached_property
    def headlines(self) -> list[float]:
        lengths = (len(table) for table in self.tables if len(table) > 1)
        return list(dict.fromkeys([*self._said, *self.totals, *lengths, *self._singles]))[: 2 * PAIRED_LENGTH]

    @cached_property
    def in_headlines(self) -> list[Pair]:
        return list(combinations(self.headlines, 2))

    def rows_named(self, sentence: str) -> list[Row]:
        named = (row for label, rows in self._by_label.items() if label[2] in sentence for row in rows)
        return list({id(row): row for row in named}.values())[:PAIRED_LENGTH]

    def counts_named(self, sentence: str) -> list[float]:
        """How many rows have each label that the sentence uses, and how many have any of them."""
        named = {label: len(rows) for label, rows in self._by_label.items() if label[2] in sentence}
        in_column: Counter[tuple[int, str]] = Counter()
        for (table, key, _), count in named.items():
            in_column[table, key] += count
        return [count for count in (*named.values(), *in_column.values()) if count]

    @cached_property
    def _by_label(self) -> dict[tuple[int, str, str], list[Row]]:
        """By table, column and label."""
        found = defaultdict(list)
        for position, table in enumerate(self.tables):
            for row in table:
                for key, label in row.labels.items():
                    if len(label) > 1:
                        found[position, key, label].append(row)
        return found


def _shared_labels(table: list[Row]) -> dict[tuple[str, str], int]:
    return {label: n for label, n in Counter(label for row in table for label in row.labels.items()).items() if n > 1}
