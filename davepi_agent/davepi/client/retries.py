"""Carries a turn's reads over a short outage."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Awaitable, Callable

from davepi_agent.core.concurrency.budgets import running_budget
from davepi_agent.core.errors import BackendError, BackendUnauthorized

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 2


class Retries:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # The first and the latest failure since a read last worked.
        self._down_since = self._failed_at = -math.inf

    async def __call__[T](self, read: Callable[[], Awaitable[T]]) -> T:
        """Once an outage has outlasted the patience, reads fail at once. Work outside a turn has its own retries."""
        give_up = math.inf
        for attempt in itertools.count():
            try:
                value = await read()
                break
            except BackendUnauthorized:
                raise
            except BackendError:
                now = time.monotonic()
                if now - self._failed_at > self._seconds + LONGEST_PAUSE_SECONDS:
                    self._down_since = now
                self._failed_at, give_up = now, min(give_up, self._down_since + self._seconds)
                pause = min(FIRST_PAUSE_SECONDS * 2**attempt, LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
                budget = running_budget()
                if budget is None or now >= give_up or pause >= budget.seconds_left:
                    raise
                await asyncio.sleep(pause)
        self._failed_at = -math.inf
        return value
