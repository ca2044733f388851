"""When a schedule ticks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Protocol

from cronsim import CronSim, CronSimError


class Timetable(Protocol):
    def after(self, moment: float) -> float:
        """The first tick after `moment`, or infinity."""

    @property
    def words(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Cron:
    expression: str
    zone: tzinfo
    # No tick before this counts.
    since: float = 0

    def after(self, moment: float) -> float:
        moment = max(moment, self.since)
        # In the hour that repeats when clocks go back, the next wall-clock match may already have passed.
        ticks = CronSim(self.expression, datetime.fromtimestamp(moment, self.zone))
        return next((tick.timestamp() for tick in ticks if tick.timestamp() > moment), math.inf)

    @property
    def words(self) -> str:
        return f"{CronSim(self.expression, datetime.now(UTC)).explain()} ({self.zone})"


@dataclass(frozen=True, slots=True)
class Once:
    at: float
    zone: tzinfo

    def after(self, moment: float) -> float:
        return self.at if moment < self.at else math.inf

    @property
    def words(self) -> str:
        return f"Once, on {in_words(self.at, self.zone)} ({self.zone})"


@dataclass(frozen=True, slots=True)
class Every:
    seconds: float
    # From 0 to 1: where in each period it ticks, so that many spread over all of it.
    phase: float
    since: float

    def after(self, moment: float) -> float:
        moment = max(moment, self.since)
        tick = (math.floor(moment / self.seconds - self.phase) + 1 + self.phase) * self.seconds
        return tick if tick > moment else tick + self.seconds

    @property
    def words(self) -> str:
        return f"Every {duration(self.seconds).removeprefix('1 ')}"


def valid_cron(expression: str) -> str:
    try:
        next(CronSim(expression, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(f'{str(error) or "never fires"}; expected five fields, such as "0 9 * * 1-5"') from None
    return expression


def ticks(timetable: Timetable, moment: float) -> Iterator[float]:
    while (moment := timetable.after(moment)) < math.inf:
        yield moment


def in_words(moment: float, zone: tzinfo) -> str:
    local = datetime.fromtimestamp(moment, zone)
    return f"{local:%A} {local.day} {local:%B %Y at %H:%M}" + (f":{local:%S}" if local.second else "")


def duration(seconds: float) -> str:
    """In the largest unit that says it exactly."""
    units = {"day": 86_400, "hour": 3600, "minute": 60}
    unit, size = next((each for each in units.items() if seconds % each[1] == 0), ("second", 1))
    return f"{seconds / size:g} {unit}{'s' * (seconds != size)}"
