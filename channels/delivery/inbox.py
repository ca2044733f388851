"""Messages from their acknowledgement to their answer, kept in the store so that a crash loses none.

Messages wait in lanes. Whichever daemon holds a lane's lease handles its messages, one at a time and oldest first.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from davepi_agent.core.codec import decode, encode
from davepi_agent.core.concurrency.leases import holding, through_outage
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import LeaseLost, Unavailable
from davepi_agent.core.store import Store, key

from .incoming import Incoming

log = logging.getLogger(__name__)

# WhatsApp repeats an event for up to 7 days.
REMEMBER_SECONDS = 8 * 86_400
MAX_WAITING = 20
# All that is kept of a message once it is dealt with.
DONE = b"done"


@dataclass(frozen=True, slots=True)
class InboxEntry:
    message: Incoming
    received: float
    # Its turn was started, and may have written something, so it must never be started again.
    begun: bool = False


Begin = Callable[[], Awaitable[None]]


class Inbox:
    def __init__(self, store: Store, channel: str, handle: Callable[[InboxEntry, Begin], Awaitable[None]]) -> None:
        # Whether this daemon may take up a lane's next message.
        self.serves: Callable[[str], bool] = lambda _: True
        self._store, self._channel, self._handle = store, channel, handle
        self._pending = key("inbox", channel)
        # Each lane that is being worked on here, and whether a message has come since it was last read.
        self._working: dict[str, bool] = {}
        self._latest = 0.0
        self._tasks = Tasks()

    async def add(self, lane: str, message: Incoming) -> int | None:
        """Returns how many messages are ahead of a new one, or None for a copy. At `MAX_WAITING` it is dropped."""
        self._latest = received = max(time.time(), self._latest + 1e-6)
        name, entry = self._entry_key(message.id), InboxEntry(message, received)
        ahead = len(await self._store.ranked(self._lane_key(lane), limit=MAX_WAITING))
        full = ahead == MAX_WAITING
        if not await self._store.swap(name, None, DONE if full else encode(entry), REMEMBER_SECONDS):
            # The first copy may have died before it was queued, so it is queued again in its old place.
            if first := _entry(await self._store.get(name)):
                await self._queue(lane, message.id, first.received)
            return None
        if not full:
            await self._queue(lane, message.id, received)
        return ahead

    async def sweep(self, every: float) -> None:
        """Take up, for ever, what a stopped or dead daemon left."""
        while True:
            with contextlib.suppress(Unavailable):
                for member, received in reversed(await self._store.ranked(self._pending)):
                    lane, message_id = decode(tuple[str, str], member.encode())
                    if lane not in self._working:
                        await self._store.index(self._lane_key(lane), message_id, received, REMEMBER_SECONDS)
                        self._wake(lane)
            await asyncio.sleep(every)

    async def close(self, grace: float) -> None:
        await self._tasks.wait(grace)
        self.serves = lambda _: False
        await self._tasks.close()

    async def _queue(self, lane: str, message_id: str, received: float) -> None:
        await self._store.index(self._pending, _member(lane, message_id), received, REMEMBER_SECONDS)
        await self._store.index(self._lane_key(lane), message_id, received, REMEMBER_SECONDS)
        self._wake(lane)

    def _wake(self, lane: str) -> None:
        if lane in self._working:
            self._working[lane] = True
        elif self.serves(lane):
            self._working[lane] = False
            self._tasks.spawn(self._work(lane))

    async def _work(self, lane: str) -> None:
        name = self._lane_key(lane)
        try:
            while self.serves(lane):
                async with holding(self._store, name, wait=0):
                    while self.serves(lane) and (waiting := await self._store.ranked(name)):
                        await self._deal_with(lane, waiting[-1][0])
                # Another replica may have added a message while the lease kept it out.
                self._working[lane] = False
                if not await self._store.ranked(name, limit=1) and not self._working[lane]:
                    return
        except (Unavailable, LeaseLost) as error:
            log.debug("A lane is left to its holder, or to the next sweep: %s", error)
        finally:
            del self._working[lane]

    async def _deal_with(self, lane: str, message_id: str) -> None:
        name = self._entry_key(message_id)
        stored = await self._store.get(name)
        if entry := _entry(stored):

            async def begin() -> None:
                if not await self._store.swap(name, stored, encode(replace(entry, begun=True)), REMEMBER_SECONDS):
                    raise LeaseLost("Another instance of the agent took over this message.")

            await self._handle(entry, begin)
            # Left as begun, a message that has been answered would be reported as interrupted.
            await through_outage(lambda: self._store.put(name, DONE, REMEMBER_SECONDS))
        await self._store.unindex(self._lane_key(lane), message_id)
        await self._store.unindex(self._pending, _member(lane, message_id))

    def _entry_key(self, message_id: str) -> str:
        return key("message", self._channel, message_id)

    def _lane_key(self, lane: str) -> str:
        return key("lane", self._channel, lane)


def _member(lane: str, message_id: str) -> str:
    return encode((lane, message_id)).decode()


def _entry(stored: bytes | None) -> InboxEntry | None:
    return None if stored is None or stored == DONE else decode(InboxEntry, stored)
