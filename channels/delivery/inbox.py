"""Messages from their acknowledgement to their answer, kept in the store so that a crash loses none.

Messages wait in lanes. Whichever daemon holds a lane's lease handles its messages, one at a time and oldest first.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from davepi_agent.core.concurrency.leases import holding, through_outage
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import LeaseLost, Unavailable
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Store, key

from .commands import stands_alone
from .incoming import Incoming
from .reply import Limits

log = logging.getLogger(__name__)

# WhatsApp repeats an event for up to 7 days.
REMEMBER_SECONDS = 8 * 86_400
MAX_WAITING = 20
# Someone who never pauses is answered all the same.
LONGEST_GATHER_SECONDS = 5
LOOK_SECONDS = 0.4
# All that is kept of a message once it is dealt with.
DONE = b"done"
TAKEN_OVER = "Another instance of the agent took over this message."


@dataclass(frozen=True, slots=True)
class Revision:
    conversation: ConversationRef
    value: str


@dataclass(frozen=True, slots=True)
class InboxEntry:
    message: Incoming
    received: float
    # Its turn was started, and may have written something, so it is not started again.
    begun: bool = False
    # Unless its conversation is still as it was before. None from the second start on: it may be what kills daemons.
    before: Revision | None = None


# Marks a message as begun, and returns it joined with those that its sender has added since.
Begin = Callable[[Limits, Revision], Awaitable[Incoming]]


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
        # Later than the last, unless the clock has been put back.
        now = time.time()
        self._latest = received = self._latest + 1e-6 if now <= self._latest < now + 1 else now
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

    async def amend(self, message: Incoming) -> bool | None:
        """Put an edit in the place of a message that still waits. False if it is too late, None if there is none."""
        name = self._entry_key(message.id)
        if (stored := await self._store.get(name)) is None:
            return None
        if (entry := _entry(stored)) is None or entry.begun or stands_alone(entry.message.text):
            return False
        return await self._store.swap(name, stored, encode(replace(entry, message=message)), REMEMBER_SECONDS)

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
        if entry := _entry(await self._store.get(name)):
            begin = partial(self._begin_again, entry) if entry.begun else partial(self._begin, lane, message_id)
            await self._handle(entry, begin)
            # Left as begun, a message that has been answered would be reported as interrupted.
            await through_outage(lambda: self._store.put(name, DONE, REMEMBER_SECONDS))
        await self._unqueue(lane, message_id)

    async def _begin_again(self, entry: InboxEntry, *_: object) -> Incoming:
        name, last_try = self._entry_key(entry.message.id), encode(replace(entry, before=None))
        stored = await self._store.get(name)
        if _entry(stored) != entry or not await self._store.swap(name, stored, last_try, REMEMBER_SECONDS):
            raise LeaseLost(TAKEN_OVER)
        return entry.message

    async def _begin(self, lane: str, message_id: str, limits: Limits, before: Revision) -> Incoming:
        name, give_up = self._entry_key(message_id), time.monotonic() + LONGEST_GATHER_SECONDS
        while True:
            stored = await self._store.get(name)
            if (first := _entry(stored)) is None or first.begun:
                raise LeaseLost(TAKEN_OVER)
            message, later, closed = await self._gather(lane, first.message)
            pause = limits.unfinished_seconds if message.unfinished else limits.gather_seconds
            quiet_at = (later[-1] if later else first).received + pause
            if not closed and (wait := min(quiet_at - time.time(), give_up - time.monotonic())) > 0:
                await asyncio.sleep(min(wait, LOOK_SECONDS))
            # This fails after an edit too, which the next round then reads.
            elif await self._store.swap(
                name, stored, encode(InboxEntry(message, first.received, True, before)), REMEMBER_SECONDS
            ):
                break
        for entry in later:
            await through_outage(partial(self._store.put, self._entry_key(entry.message.id), DONE, REMEMBER_SECONDS))
            await through_outage(partial(self._unqueue, lane, entry.message.id))
        return message

    async def _gather(self, lane: str, message: Incoming) -> tuple[Incoming, list[InboxEntry], bool]:
        """The message with those that can join it, their entries, and whether no more can."""
        later: list[InboxEntry] = []
        if stands_alone(message.text):
            return message, later, True
        for message_id, _ in reversed(await self._store.ranked(self._lane_key(lane))):
            if message_id == message.id or not (entry := _entry(await self._store.get(self._entry_key(message_id)))):
                continue
            if stands_alone(entry.message.text):
                return message, later, True
            if entry.message.user_id == message.user_id:
                if entry.message.origin != message.origin or not (joined := message.joined(entry.message)):
                    return message, later, True
                message = joined
                later.append(entry)
        return message, later, False

    async def _unqueue(self, lane: str, message_id: str) -> None:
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
