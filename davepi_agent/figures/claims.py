"""A figure in its sentence, and whether a number is close enough to be what it says."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from . import words
from .grounds import Grounds
from .numerals import Amount, Figure, figures_in, is_duration

# The greatest chance of an accidental match at which a step of arithmetic still counts.
ALWAYS, LIKELY, PLAUSIBLE, FAR_FETCHED = float("inf"), 0.2, 0.08, 0.03
_GROUP_SPACE = re.compile(r"(?<=\d) (?=\d)")
# That chance, and the values that the step can give.
Step = tuple[float, Sequence[float]]


@dataclass
class FigureClaim:
    text: str
    figure: Figure
    # The exact number behind the figure, once one is found.
    value: float | None = None

    @cached_property
    def roughly(self) -> bool:
        start, end = self.figure.start, self.figure.end
        before = re.split(r"\d", self.text[max(start - 20, 0) : start])[-1]
        return self.text.startswith("+", end) or bool(words.ROUGHLY.search(before + self.text[end : end + 3]))

    @cached_property
    def compared(self) -> bool:
        start, end = self.figure.start, self.figure.end
        before, after = self.text[max(start - 48, 0) : start], self.text[end : end + 28]
        near = re.split(r"[\d\n|]|[.;] ", before)[-1] + " " + re.split(r"[\d\n|.,;]", after)[0]
        return before.endswith(("+", "−", "-")) or bool(words.COMPARED.search(near))

    def margin(self, amount: Amount) -> float:
        """How far from the exact number it may be. A count is exact, unless the sentence says that it is not."""
        if amount.round_unit > amount.unit and (self.roughly or amount.value >= 1000 * amount.unit):
            return max(amount.unit / 2, min(amount.round_unit / 2, amount.value * (0.1 if self.roughly else 0.02)))
        is_count = self.figure.bare and amount.value < 100 and not (self.roughly or is_duration(self.text, self.figure))
        return 0 if is_count else amount.unit / 2

    def look_up(self, grounds: Grounds) -> bool:
        figure = self.figure
        if self._find(grounds.known, 1) or (figure.percent and self._find(grounds.known, 100)):
            return True
        value = figure.amounts[0].value
        if figure.bare and (
            figure.written in grounds.codes or (value in grounds.periods and is_duration(self.text, figure))
        ):
            self.value = value
        return self.value is not None

    def match(self, steps: Iterable[Step]) -> bool:
        """Each step that is tried with no sure sign of it adds to the chance of an accident."""
        tried: set[float] = set()
        ranges = [(amount, self.margin(amount)) for amount in self.figure.amounts]
        for most_chance, candidates in steps:
            if most_chance != ALWAYS:
                tried.update(candidates)
            for amount, margin in ranges:
                value, reach = amount.value, margin * (1.999 if self.roughly else 1) + amount.value * 1e-12
                low, high = value - reach, value + reach
                if hits := [each for each in candidates if low <= each <= high]:
                    rivals = sum(value / 2 <= each <= value * 2 for each in tried)
                    if rivals * max(2 * margin, amount.unit) / (1.5 * value or 1) <= most_chance:
                        self.value = min(hits, key=lambda each: abs(each - value))
                        return True
        return False

    def is_two_numbers(self, read: Iterable[Grounds]) -> bool:
        """A space may part thousands, or two numbers: "12 500 ml bottles"."""
        pieces = _GROUP_SPACE.split(self.figure.written)
        if len(pieces) != 2:
            return False
        claims = [FigureClaim(piece, figure) for piece in pieces for figure in figures_in(piece)]
        return all(any(map(claim.look_up, read)) for claim in claims)

    def _find(self, known: list[float], factor: int) -> bool:
        for amount in self.figure.amounts:
            value = amount.value / factor
            low = bisect_left(known, value * (1 - 1e-12))
            if low < len(known) and known[low] <= value * (1 + 1e-12):
                self.value = known[low] * factor
                return True
            margin = self.margin(amount) / factor + value * 1e-12
            # Digits may also be cut off, as in "over 41k" for 41,800.
            cut = margin if self.roughly or amount.value >= 100 * amount.unit else 0
            if near := known[bisect_left(known, value - margin) : bisect_right(known, value + margin + cut * 0.999)]:
                self.value = min(near, key=lambda each: abs(each - value)) * factor
                return True
        return False
