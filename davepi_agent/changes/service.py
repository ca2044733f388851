"""The way in to stored change sets: decide, watch and halt them, and keep their jobs running."""

import asyncio
import contextlib
import contextvars
import logging

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.leases import holding
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import LeaseLost, NotFound, Unavailable
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.writes import Card

from .cards import as_csv
from .job import Job, OtherTools
from .records import Records
from .sets import ChangeSet
from .storage import APPLYING, StoredSets, set_key

log = logging.getLogger(__name__)

SWEEP_SECONDS = 2.0
# For the write that is on its way when the daemon stops.
CLOSE_SECONDS = 5
NOT_WAITING = "That request is not yours to decide, or is no longer waiting."


class ChangeService:
    def __init__(self, sets: StoredSets, records: Records | None, tools: OtherTools) -> None:
        self.sets, self.records, self._tools = sets, records, tools
        # Whether this process stays up to finish a set that its turn no longer waits for.
        self.serving = False
        self._running: dict[str, asyncio.Task[None]] = {}
        # The running sets that were approved in this process.
        self._own: set[str] = set()
        self._jobs, self._chores = Tasks(), Tasks()
        self._leaving = asyncio.Event()

    def sweep(self) -> None:
        """From now on, take up every approved set that no process is applying."""
        self._chores.spawn(self._sweep())

    async def close(self) -> None:
        await self._chores.close()
        try:
            # A daemon will be back. After a script or a command, nobody may come to finish its set.
            if not self.serving and (own := [self._running[set_id] for set_id in self._own]):
                await asyncio.wait(own)
        finally:
            self._leaving.set()
            await self._jobs.close(CLOSE_SECONDS)

    async def card(self, owner: Caller | None, set_id: str) -> Card:
        return (await self.sets.get(owner, set_id)).card

    async def cards(self, owner: Caller | None, before: float | None, limit: int) -> list[Card]:
        return [each.card for each in await self.sets.latest(owner, before, limit)]

    async def csv(self, owner: Caller | None, set_id: str) -> bytes:
        found = await self.sets.get(owner, set_id)
        return await asyncio.to_thread(as_csv, await self.sets.steps(found.id), await self.sets.results(found.id))

    async def decide(self, caller: Caller, set_id: str, approved: bool, within: ConversationRef | None = None) -> None:
        found = await self.sets.find(set_id)
        if not (
            found
            and found.card.deadline is not None
            and found.caller.identity == caller.identity
            and (within is None or _made_in(found, within))
            and (caller.may_write or not approved or all(call.always_asked for call in found.calls))
            and await self.sets.settle(set_id, "approved" if approved else "rejected")
        ):
            raise NotFound(NOT_WAITING)
        if approved:
            self.resume(set_id)

    async def halt(self, owner: Caller, set_id: str) -> None:
        found = await self.sets.get(owner, set_id)
        if found.card.open and not await self.sets.settle(found.id, "stopped"):
            await self.sets.halt(found.id)

    async def halt_in(self, ref: ConversationRef) -> bool:
        """Halt the caller's sets that are being applied in a conversation. False if there are none."""
        applying = [await self.sets.find(set_id) for set_id, _ in await self.sets.store.ranked(APPLYING)]
        own = [each for each in applying if each and each.card.open and each.caller.identity == ref.caller.identity]
        halted = [each.id for each in own if _made_in(each, ref)]
        for set_id in halted:
            await self.sets.halt(set_id)
        return bool(halted)

    def resume(self, set_id: str) -> None:
        """Apply an approved set here, unless that is being done somewhere."""
        if self._take_up(set_id):
            self._own.add(set_id)

    def _take_up(self, set_id: str) -> bool:
        if set_id not in self._running and not self._leaving.is_set():
            # In a context of its own, since it belongs to no turn.
            self._running[set_id] = contextvars.Context().run(self._jobs.spawn, self._apply(set_id))
        return set_id in self._running

    async def _apply(self, set_id: str) -> None:
        store = self.sets.store
        try:
            async with holding(store, set_key(set_id), wait=0) as lease:
                found = await self.sets.find(set_id)
                if found and found.card.state == "applying":
                    await Job(self.sets, self.records, self._tools, found, lease, self._leaving).run()
                    found = await self.sets.find(set_id)
                if not (found and found.card.open):
                    await store.unindex(APPLYING, set_id)
        except (Unavailable, LeaseLost) as error:
            log.debug("A change set is left to its holder, or to the next sweep: %s", error)
        finally:
            del self._running[set_id]
            self._own.discard(set_id)

    async def _sweep(self) -> None:
        while True:
            with contextlib.suppress(Unavailable):
                for set_id, _ in await self.sets.store.ranked(APPLYING):
                    self._take_up(set_id)
            await asyncio.sleep(SWEEP_SECONDS)


def _made_in(found: ChangeSet, ref: ConversationRef) -> bool:
    return found.conversation is not None and found.conversation.key == ref.key
