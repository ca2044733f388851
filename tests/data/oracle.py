"""Untidy deals, and what plain Python says of them under the rules for dates, text and numbers."""

import operator
import random
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from tests.tools.asking import answers, chart, listing, value_of

# Each has a change of clocks, or a far or uneven offset, around its day. In Santiago that day has no midnight.
ZONES = {
    "UTC": date(2026, 3, 10),
    "America/New_York": date(2026, 3, 8),
    "America/Santiago": date(2026, 9, 6),
    "Asia/Kathmandu": date(2026, 1, 1),
    "Pacific/Auckland": date(2026, 4, 5),
}
OPERATORS = {"$eq": "=", "$ne": "<>", "$lt": "<", "$lte": "<=", "$gt": ">", "$gte": ">="}
TITLES = ["Müller", "MÜLLER", "müller", "Muller", "ΑΘΗΝΑ", "αθηνα", "Жук", "ЖУК", "a.c", "abc", "O'Neil"]
AMOUNTS = [0.1, 0.2, 0.3, 0.1 + 0.2, 1.005, 19.99, -19.99, 0, 100, 1234567.89]


class Oracle:
    def __init__(self, zone):
        self.zone, self._random = ZoneInfo(zone), random.Random(zone)
        days = [ZONES[zone] + timedelta(days=n) for n in (-1, 0, 1)]
        starts = [datetime.combine(day, time(), each).astimezone(UTC) for day in days for each in (UTC, self.zone)]
        offsets = [timedelta(0), timedelta(milliseconds=-1), timedelta(milliseconds=1), timedelta(hours=11)]
        self._moments = [start + offset for start in starts for offset in offsets]
        pick = self._random.choice
        self.deals = [
            {"title": pick(TITLES), "amount": pick(AMOUNTS), "currency": pick(["USD", "usd", "EUR"])}
            | {key: _stored(pick(self._moments)) for key in ("closedAt", "expectedCloseAt") if pick(range(9))}
            for _ in range(80)
        ]
        local = [each.astimezone(self.zone).isoformat(timespec="milliseconds") for each in self._moments]
        self._operands = {
            "closedAt": [*map(date.isoformat, days * 8), *map(_stored, self._moments), *local],
            "title": TITLES,
            "amount": [each for each in AMOUNTS if each != 0.1 + 0.2],
        }

    def conditions(self, count):
        for key in self._random.choices(list(self._operands), [4, 1, 1], k=count):
            name = self._random.choice(["$eq", "$ne"] if key == "title" else list(OPERATORS))
            yield key, name, self._random.choice(self._operands[key])

    def meaning(self, key, value):
        if key == "title":
            return value.lower()
        if key == "amount":
            return Decimal(f"{value:.15g}")
        if len(value) == 10 or value.endswith("T00:00:00.000Z"):
            return date.fromisoformat(value[:10])
        return datetime.fromisoformat(value)

    def day(self, moment):
        return moment.astimezone(self.zone).date() if isinstance(moment, datetime) else moment

    def holds(self, key, left, name, right):
        if left is None or right is None:
            return False
        pair = [self.meaning(key, left), self.meaning(key, right)]
        if any(type(each) is date for each in pair):
            pair = map(self.day, pair)
        return getattr(operator, name[1:].replace("te", "e"))(*pair)

    def count(self, key, name, operand):
        return sum(self.holds(key, deal.get(key), name, operand) for deal in self.deals)

    async def check(self, app, llm):
        """The app's tenant has `self.deals`, and no others."""
        conditions = list(self.conditions(60))
        expected = [self.count(*each) for each in conditions]
        written = [f"{key} {OPERATORS[name]} {_literal(operand)}" for key, name, operand in conditions]
        lists = (listing(filter={key: {name: operand}}, perPage=1) for key, name, operand in conditions)
        views = (await answers(app, llm, *lists)).results
        for (key, name, operand), view, count in zip(conditions, views, expected, strict=True):
            # A filter's $ne keeps the empty values that SQL's <> leaves out, with a warning.
            empty = sum(key not in deal for deal in self.deals) * (name == "$ne")
            assert view["totalResults"] == count + empty, (key, name, operand)

        written += [f"closedAt {sign} expectedCloseAt" for sign in OPERATORS.values()]
        expected += [
            sum(self.holds("closedAt", deal.get("closedAt"), name, deal.get("expectedCloseAt")) for deal in self.deals)
            for name in OPERATORS
        ]
        together = f"SELECT [{', '.join(f'count(*) FILTER ({each})' for each in written)}] AS n FROM deal"
        counts = value_of((await answers(app, llm, together)).last)
        assert list(zip(written, counts, strict=True)) == list(zip(written, expected, strict=True))
        # In a turn of its own, a condition is also put to the backend.
        for condition, count in list(zip(written, expected, strict=True))[:6]:
            alone = await answers(app, llm, f"SELECT count(*) FROM deal WHERE {condition}")
            assert value_of(alone.last) == count, condition

        plot = chart("deal", x="closedAt", y="amount", series="currency", aggregate="sum")
        [drawn] = (await answers(app, llm, plot)).visuals
        totals = Counter()
        for deal in self.deals:
            day = str(self.day(self.meaning("closedAt", deal["closedAt"]))) if "closedAt" in deal else "(none)"
            totals[deal["currency"].upper(), day] += self.meaning("amount", deal["amount"])
        shown = {
            (series.name.upper(), label): Decimal(str(value))
            for series in drawn.series
            for label, value in zip(drawn.labels, series.values, strict=True)
        }
        assert Counter(shown) == totals
        assert len(drawn.series) == 2


def _stored(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _literal(value):
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)
