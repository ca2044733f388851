"""Spreads writes over the backend's rate limit, which every request to /api from one address shares."""

import math
import time

from .http import HttpResponse

# The share of the limit that a long job leaves to visitors' reads and to short jobs. Those leave half as much.
RESERVE = 1 / 5
# Writes go in bursts, so that one read of the records serves them all.
BURST = 10


class Pacer:
    """Knows only what the latest reply's `RateLimit` headers said. With no such headers, nothing waits."""

    def __init__(self) -> None:
        self._limit = self._remaining = self._in_burst = 0
        self._resets_at = self._next_burst_at = -math.inf

    def pause(self, left: int) -> float:
        """The seconds to wait before the next write of a job that has `left` to go."""
        now = time.monotonic()
        if now >= self._resets_at:
            return 0
        spare = self._spare(RESERVE if left > BURST else RESERVE / 2)
        if spare <= 0:
            return self._resets_at - now
        return 0 if left <= spare else max(self._next_burst_at - now, 0)

    def sending(self) -> None:
        self._remaining -= 1

    def note(self, reply: HttpResponse) -> None:
        said = [reply.headers.get(f"RateLimit-{name}", "") for name in ("Limit", "Remaining", "Reset")]
        if not all(each.isdecimal() for each in said):
            return
        self._limit, self._remaining, seconds = map(int, said)
        now = time.monotonic()
        self._resets_at, self._in_burst = now + seconds, (self._in_burst + 1) % BURST
        if not self._in_burst:
            self._next_burst_at = now + seconds * BURST / (max(self._spare(RESERVE), 0) + BURST)

    def _spare(self, reserve: float) -> int:
        return self._remaining - int(self._limit * reserve)
