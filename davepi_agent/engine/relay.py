"""Following a turn from another replica: its events are copied through the store."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from dataclasses import replace

from davepi_agent.core.errors import NotFound, Unavailable
from davepi_agent.core.events import Event, Failed
from davepi_agent.core.feeds import Feed
from davepi_agent.core.requests import TurnRequest
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Store

from .stored_format import decode_event
from .turn import Turn

RESUME_SECONDS = 300
# A reader on another replica gets tokens in batches this far apart, and says this often that it is still there.
RELAY_SECONDS = 0.2
PRESENCE_SECONDS = 3.0
# How long a reader waits for a store that is out of reach.
OUTAGE_SECONDS = 15
RUNNING_SECONDS = 3600
INTERRUPTED = "The agent restarted before it finished. If you had asked for a change, check whether it was made."


class _Copy(Feed):
    """One reader's copy. That reader may have seen more, from the turn's own replica, than was ever copied."""

    _untold: tuple[Event, ...] = ()

    def break_off(self, code: str, message: str) -> None:
        if not self.finished:
            self._untold = (failure := Failed(code, message),)
            self.emit(failure)

    async def after(self, count: int) -> list[Event]:
        batch = await super().after(count)
        untold, self._untold = self._untold, ()
        return batch or list(untold)


async def announce(store: Store, topic: str, request: TurnRequest | None = None) -> None:
    """Store the request as a first batch, so that the turn is known even if its replica dies before any event."""
    if request and request.message_id:  # The same message may have begun a turn that was never saved.
        await store.delete(f"{topic}:events")
    await store.append(f"{topic}:events", [b"0 " + encode(request and replace(request, files=()))], RUNNING_SECONDS)


async def copy_out(store: Store, topic: str, feed: Feed) -> None:
    count = items = 0
    clock = asyncio.get_running_loop()
    give_up = math.inf
    while clock.time() < give_up and (batch := await feed.after(count)):
        if feed.finished:
            give_up = min(give_up, clock.time() + RESUME_SECONDS)
        # After an outage the same events are sent again. Each carries its number, so readers skip repeats.
        with contextlib.suppress(Unavailable):
            item = b"%d\n%b" % (count, b"\n".join(map(encode, batch)))
            length = await store.append(f"{topic}:events", [item], RESUME_SECONDS if feed.finished else RUNNING_SECONDS)
            # A list that has not grown has lost items in a restart of the store: begin again.
            count, items = (count + len(batch) if length > items else 0), length
            if feed.finished and count == len(feed.events):
                return
        await asyncio.sleep(RELAY_SECONDS)


async def count_as_listener(turn: Turn) -> None:
    with turn.listening():
        await asyncio.sleep(PRESENCE_SECONDS)


@contextlib.asynccontextmanager
async def following(store: Store, topic: str, turn_id: str) -> AsyncIterator[Feed]:
    if not (first := await store.read(f"{topic}:events", 0, 1)):
        raise NotFound("No such turn.")
    request = first[0].removeprefix(b"0 ") if first[0].startswith(b"0 {") else None
    feed = _Copy(turn_id, decode(TurnRequest, request) if request else None)
    copying = asyncio.create_task(_copy_in(store, topic, feed))
    # No reader is left waiting on an event that cannot be read, such as one from a newer replica.
    copying.add_done_callback(lambda _: feed.break_off("INTERRUPTED", INTERRUPTED))
    try:
        yield feed
    finally:
        copying.cancel()


async def _copy_in(store: Store, topic: str, feed: _Copy) -> None:
    position, last, clock = 0, [b""], asyncio.get_running_loop()
    heard_at = reached_at = clock.time()
    while not feed.finished:
        try:
            running = await store.publish(topic, b"listening")
            reached_at = clock.time()
            heard_at = reached_at if running else heard_at
            items = await store.read(f"{topic}:events", position)
            # The last item seen is read again. If it has gone, the list was lost in a restart of the store.
            if position and items[:1] != last:
                position, items = 0, await store.read(f"{topic}:events")
            position, last = position + len(items[1:]), items[-1:]
            for item in items:
                first, *events = item.split(b"\n")
                if (known := len(feed.events) - int(first.partition(b" ")[0])) >= 0:
                    for event in events[known:]:
                        feed.emit(decode_event(event))
        except Unavailable as error:
            # An outage says nothing about the turn.
            heard_at = clock.time()
            if heard_at - reached_at > OUTAGE_SECONDS:
                feed.break_off(error.code, str(error))
        if reached_at - heard_at > PRESENCE_SECONDS:
            feed.break_off("INTERRUPTED", INTERRUPTED)
        await asyncio.sleep(RELAY_SECONDS)
