"""Tokens and turns by day, person and channel. Counted in memory, and added to the store every few seconds."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from datetime import date, datetime, tzinfo

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import Unavailable
from davepi_agent.core.model import Usage, UsageRow
from davepi_agent.core.requests import TurnRequest
from davepi_agent.core.storage.codec import compact, decode
from davepi_agent.core.storage.store import Store, key

FLUSH_SECONDS = 2
KEPT_SECONDS = 400 * 86_400
# Anyone can be any number of visitors, so they share one row.
VISITORS = "visitors"


def person_of(caller: Caller) -> str:
    """A linked account is one person on every channel."""
    return f"user:{caller.account}" if caller.account else caller.key


class UsageLog:
    def __init__(self, store: Store, zone: tzinfo) -> None:
        self.zone = zone
        self._store = store
        self._unsaved: defaultdict[date, Counter[tuple[str, str, str]]] = defaultdict(Counter)
        self._tasks = Tasks()
        self._flushing: asyncio.Task[None] | None = None

    def today(self) -> date:
        return datetime.now(self.zone).date()

    def record(self, request: TurnRequest, usage: Usage) -> None:
        """Count one turn."""
        caller, counts = request.caller, self._unsaved[self.today()]
        person = VISITORS if caller.kind == "visitor" else person_of(caller)
        channel = "schedule" if request.approvals == "unattended" else caller.channel
        counts[person, channel, "turns"] += 1
        counts[person, channel, "input_tokens"] += usage.input_tokens
        counts[person, channel, "output_tokens"] += usage.output_tokens
        if self._flushing is None or self._flushing.done():
            self._flushing = self._tasks.spawn(self._keep_flushing())

    async def of(self, day: date) -> list[UsageRow]:
        await self._flush()
        found: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for member, count in await self._store.ranked(_day_key(day)):
            person, channel, name = decode(tuple[str, str, str], member.encode())
            found[person, channel][name] = int(count)
        return [UsageRow(day, person, channel, **counts) for (person, channel), counts in sorted(found.items())]

    async def close(self) -> None:
        await self._tasks.close()
        with contextlib.suppress(Unavailable):
            await self._flush()

    async def _keep_flushing(self) -> None:
        while self._unsaved:
            await asyncio.sleep(FLUSH_SECONDS)
            with contextlib.suppress(Unavailable):
                await self._flush()

    async def _flush(self) -> None:
        while self._unsaved:
            day, counts = self._unsaved.popitem()
            try:
                await self._store.tally(_day_key(day), {compact(name): n for name, n in counts.items()}, KEPT_SECONDS)
            except Unavailable:
                self._unsaved[day].update(counts)
                raise


def _day_key(day: date) -> str:
    return key("usage", "1", day.isoformat())
