"""What one turn may use of the store and of the clock. Code that runs for a turn finds it in `current_budget`."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from ..callers import Caller
from ..errors import ToolError

MB = 1_000_000
VISITOR_RESULT_BYTES = MB
AHEAD_SECONDS = 600
# Leases, progress and other bookkeeping are this small, and refusing them would only lose track of work.
BOOKKEEPING_BYTES = 16_000
# What a store needs for a key, beyond its name and value.
KEY_OVERHEAD_BYTES = 100


class StorageLimit(ToolError):
    """The turn has stored all that it may. Nothing was written."""


class TurnBudget:
    def __init__(self, room: int, seconds: float, on_deadline: Callable[[], object]) -> None:
        # Bytes that the turn may still store.
        self.room = self._limit = room
        # Bytes that it has sent to the store, its transcript included.
        self.written = 0
        # Tasks that a turn started may outlive it, and are then no longer its own.
        self.closed = False
        self._on_deadline, self._loop, self._pauses = on_deadline, asyncio.get_running_loop(), 0
        self._set_deadline(seconds)

    @property
    def seconds_left(self) -> float:
        return self._banked if self._pauses else self._deadline - self._loop.time()

    def take(self, size: int) -> None:
        """Claim room, or raise `StorageLimit`."""
        if size > self.room:
            raise StorageLimit(
                f"That is too much data: one answer may keep {self._limit / MB:g} MB. Use fewer rows or columns."
            )
        self.room -= size

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._banked = self.seconds_left
        self._pauses += 1
        self._timer.cancel()
        try:
            yield
        finally:
            self._pauses -= 1
            if not (self._pauses or self.closed):
                self._set_deadline(self._banked)

    def close(self) -> None:
        self.closed = True
        self._timer.cancel()
        self._on_deadline = lambda: None

    def _set_deadline(self, seconds: float) -> None:
        self._banked, self._deadline = seconds, self._loop.time() + seconds
        self._timer = self._loop.call_later(seconds, self._on_deadline)


current_budget: ContextVar[TurnBudget | None] = ContextVar("current_budget", default=None)


def running_budget() -> TurnBudget | None:
    """The budget of the turn that this task works for, if that turn is still running."""
    budget = current_budget.get()
    return None if budget is None or budget.closed else budget


def charge(key: str, size: int, fenced: bool = False) -> None:
    """Every store calls this before it writes. A fenced write records what has happened, so it is never refused."""
    if budget := running_budget():
        size += len(key) + KEY_OVERHEAD_BYTES
        if not fenced and size > BOOKKEEPING_BYTES:
            budget.take(size)
        elif not fenced:
            budget.room -= size
        budget.written += size


@contextlib.contextmanager
def ahead_of_a_turn() -> Iterator[None]:
    """For reads that a turn cannot start without. They are retried as its own would be."""
    token = current_budget.set(budget := TurnBudget(MB, AHEAD_SECONDS, lambda: None))
    try:
        yield
    finally:
        budget.close()
        current_budget.reset(token)


def deadline_paused() -> contextlib.AbstractContextManager[None]:
    """For a wait that has a limit of its own, such as that for a person's decision."""
    budget = running_budget()
    return budget.paused() if budget else contextlib.nullcontext()


def largest_result(caller: Caller, usual: int) -> int:
    """How many bytes of rows one tool call may bring into the daemon for this caller."""
    return min(usual, VISITOR_RESULT_BYTES) if caller.kind == "visitor" else usual
