"""Keeps a key's life a duration, whatever is done to the machine's clock."""

import logging
import sqlite3
import sys
import time

log = logging.getLogger(__name__)

# A smaller step is well inside every lease.
STEP_SECONDS = 2


class ExpiryClock:
    """Expiry is stored as wall time, which other processes and later starts can read. When the wall clock is set,
    every expiry moves along with it. Used only from the store's thread."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db, self.now = database, time.time()
        self._offset = self.now - _elapsed()
        # With it, only the first of several processes on one file makes each move.
        database.execute("INSERT OR REPLACE INTO keys (key, value) VALUES ('clock', ?)", (self._offset,))

    def tick(self) -> float:
        """Read the clock. Called before each transaction, never within one."""
        before, now, after = _elapsed(), time.time(), _elapsed()
        # Two bounds, since the process may be suspended between any two readings.
        if not now - after - STEP_SECONDS < self._offset < now - before + STEP_SECONDS:
            self._move(now - after)
        self.now = now
        return now

    def _move(self, offset: float) -> None:
        step = offset - self._offset
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            claim = "UPDATE keys SET value = ? WHERE key = 'clock' AND abs(value - ?) < ?"
            if self._db.execute(claim, (offset, self._offset, STEP_SECONDS)).rowcount:
                self._db.execute("UPDATE keys SET expires = expires + ? WHERE expires IS NOT NULL", (step,))
        self._offset = offset
        log.warning("The machine's clock was moved by %+.0f seconds", step)


def _elapsed() -> float:
    """A monotonic clock that, unlike Python's own on Linux and macOS, goes on while the machine sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    elif sys.platform == "darwin":  # noqa: RET505
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    else:
        return time.monotonic()
