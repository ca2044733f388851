"""A running turn's ties to the outside: who is listening, and how it is stopped."""

import asyncio
import contextlib
from collections.abc import Iterator

from davepi_agent.core.concurrency.leases import RETRY_SECONDS
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError, Cancelled, Unavailable
from davepi_agent.core.feeds import Feed
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.core.storage.store import Store, key

UNHEARD_SECONDS = 15.0


def turn_topic(identity: str, turn_id: str) -> str:
    return key("turn", identity, turn_id)


def stop_topic(ref: ConversationRef) -> str:
    return key("stop", ref.key, ref.caller.identity)


def unheard_topic(ref: ConversationRef) -> str:
    return key("unheard", ref.key)


class Turn:
    def __init__(self, request: TurnRequest, turn_id: str, store: Store, tasks: Tasks) -> None:
        self.request = request
        self.feed = Feed(turn_id, request)
        self.listeners = 0
        # Only the person's own Stop halts a change set.
        self.halted = False
        self.store = store
        self._tasks = tasks
        self._stopped_by: AgentError | None = None
        self._work: asyncio.Task[object] | None = None
        self._unheard: asyncio.Task[None] | None = None

    def stop(self, reason: AgentError | None = None) -> None:
        if self._stopped_by is None:
            self._stopped_by, self.halted = reason or Cancelled("Stopped."), reason is None
            if self._work:
                self._work.cancel()

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[None]:
        """`stop` interrupts this block and no other, so a turn that is being saved is never torn."""
        if self._stopped_by:
            raise self._stopped_by
        self._work = task = asyncio.current_task()
        try:
            yield
        except asyncio.CancelledError:
            if self._stopped_by is None or task is None:
                raise
            task.uncancel()
            raise self._stopped_by from None
        finally:
            self._work = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[Feed]:
        self.listeners += 1
        self.unwatch()
        try:
            yield self.feed
        finally:
            self.listeners -= 1
            if not self.listeners and not self.feed.finished:
                if self.request.resumable:
                    self._unheard = self._tasks.spawn(self._watch_unheard())
                else:
                    self.stop(Cancelled("Stopped."))

    def unwatch(self) -> None:
        if self._unheard:
            self._unheard.cancel()
            self._unheard = None

    async def _watch_unheard(self) -> None:
        if self.request.conversation is None:
            await asyncio.sleep(UNHEARD_SECONDS)
            self.stop(Cancelled("Stopped, because nobody was listening."))
            return
        # A stored turn runs to its end, unless the next message wants its place.
        replaced = Cancelled("Stopped by the next message.")
        topic = unheard_topic(self.request.conversation)
        while True:
            with contextlib.suppress(Unavailable):
                async with self.store.subscribe(topic, lambda _: self.stop(replaced)):
                    await asyncio.Event().wait()
            await asyncio.sleep(RETRY_SECONDS)
