"""Change sets in the store: a small head, a list of steps that never changes, and a journal of results."""

import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import NotFound
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Fence, Store, key
from davepi_agent.core.writes import CODE_ALPHABETS, Outcome

from .sets import ChangeSet, Step, StepResult

log = logging.getLogger(__name__)

PAGE = 500
EVERYONE, APPLYING = "change-sets", "change-sets-applying"
# However short the retention period, a set outlasts its own deadline and job.
OPEN_SECONDS = 7 * 86_400
LOGGED_STEPS = 20


def set_key(set_id: str) -> str:
    """Also the name of the job's lease, and the topic on which each change of state is announced."""
    return key("change-set", set_id)


@dataclass(frozen=True)
class StoredSets:
    store: Store
    retention_seconds: float

    async def add(self, draft: ChangeSet, steps: Sequence[Step]) -> ChangeSet:
        """Give the set an id, and store it as proposed."""
        for attempt in range(100):
            code = "".join(map(secrets.choice, CODE_ALPHABETS * min(3 + attempt // 5, 5)))
            made = replace(draft, card=replace(draft.card, id=code))
            if await self.store.swap(set_key(code), None, encode(made), self._open_seconds):
                break
        name = set_key(made.id)
        await self.store.delete(f"{name}:steps", f"{name}:results", f"{name}:halt")
        for start in range(0, len(steps), PAGE):
            await self.store.append(f"{name}:steps", list(map(encode, steps[start : start + PAGE])), self._open_seconds)
        for index in (EVERYONE, key(EVERYONE, made.caller.identity)):
            await self.store.index(index, made.id, made.card.created_at, self._open_seconds)
            # An index that is in use never expires, so each new set clears out a few that have.
            for expired, _ in await self.store.ranked(index, time.time() - self._open_seconds, 4):
                await self.store.unindex(index, expired)
        return made

    async def find(self, set_id: str) -> ChangeSet | None:
        """A request whose deadline has passed is settled by whoever looks at it first."""
        stored = await self.store.get(set_key(set_id))
        found = None if stored is None else decode(ChangeSet, stored)
        if found and found.card.state == "proposed" and time.time() > (found.card.deadline or _never_started(found)):
            return await self.settle(set_id, "timeout") or await self.find(set_id)
        return found

    async def get(self, owner: Caller | None, set_id: str) -> ChangeSet:
        found = await self.find(set_id.upper())
        if found is None or (owner and found.caller.identity != owner.identity):
            raise NotFound("No such change set.")
        return found

    async def latest(self, owner: Caller | None, before: float | None, limit: int) -> list[ChangeSet]:
        index = key(EVERYONE, owner.identity) if owner else EVERYONE
        found: list[ChangeSet] = []
        while len(found) < limit and (ranked := await self.store.ranked(index, before, limit - len(found))):
            sets = await together(self.find(set_id) for set_id, _ in ranked)
            # The id of a set that has expired may since have been given to another.
            found += [each for each, (_, at) in zip(sets, ranked, strict=True) if each and each.card.created_at == at]
            before = ranked[-1][1]
        return found

    async def settle(self, set_id: str, outcome: Outcome) -> ChangeSet | None:
        """Decide a proposed set. None if it was decided already."""
        name = set_key(set_id)
        stored = await self.store.get(name)
        if stored is None or (found := decode(ChangeSet, stored)).card.state != "proposed":
            return None
        if outcome == "approved":
            # First, so that no approved set is ever missing from the index by which it is resumed.
            await self.store.index(APPLYING, set_id, time.time(), None)
            card = replace(found.card, state="applying")
        else:
            card = replace(found.card, state=outcome, finished_at=time.time())
        settled = replace(found, card=card)
        if not await self.store.swap(name, stored, encode(settled), self._lifetime(settled)):
            return None
        if card.deadline is not None:
            # Field values stay out, since the log is not guarded as the data is.
            what = [f"{call.name} {call.args.get('id', '')}".strip() for call in found.calls[:LOGGED_STEPS]]
            details = {"who": found.caller.key, "what": what, "outcome": outcome, "changeSet": set_id}
            log.info("Approval settled", extra=details)
        await self._announce(settled)
        return settled

    async def update(self, changed: ChangeSet, fence: Fence) -> None:
        await self.store.put(set_key(changed.id), encode(changed), self._lifetime(changed), fence)
        await self._announce(changed)

    async def steps(self, set_id: str) -> list[Step]:
        return await self._items(f"{set_key(set_id)}:steps", Step)

    async def results(self, set_id: str) -> dict[int, StepResult]:
        """The latest word on each step that has one."""
        return {each.position: each for each in await self._items(f"{set_key(set_id)}:results", StepResult)}

    async def record(self, set_id: str, results: Sequence[StepResult], fence: Fence) -> None:
        await self.store.append(f"{set_key(set_id)}:results", list(map(encode, results)), self._open_seconds, fence)

    async def halt(self, set_id: str) -> None:
        await self.store.put(f"{set_key(set_id)}:halt", b"1", self._open_seconds)
        await self.store.publish(f"{set_key(set_id)}:halt", b"")

    async def is_halted(self, set_id: str) -> bool:
        return await self.store.get(f"{set_key(set_id)}:halt") is not None

    async def apply_retention(self, seconds: float) -> None:
        """Make a changed retention period hold for the sets that have ended."""
        indexes = {EVERYONE}
        for set_id, _ in await self.store.ranked(EVERYONE):
            if (found := await self.find(set_id)) and found.card.finished_at:
                await self._expire(set_key(set_id), found.card.finished_at + seconds - time.time())
                indexes.add(key(EVERYONE, found.caller.identity))
        for index in indexes:
            await self.store.expire(index, self._open_seconds)

    async def _expire(self, name: str, seconds: float) -> None:
        for part in ("", ":steps", ":results", ":halt"):
            await self.store.expire(name + part, seconds)

    @property
    def _open_seconds(self) -> float:
        return max(self.retention_seconds, OPEN_SECONDS)

    def _lifetime(self, changed: ChangeSet) -> float:
        return self._open_seconds if changed.card.open else self.retention_seconds

    async def _announce(self, changed: ChangeSet) -> None:
        name = set_key(changed.id)
        if not changed.card.open:
            await self._expire(name, self.retention_seconds)
        await self.store.publish(name, b"")

    async def _items[T](self, name: str, shape: type[T]) -> list[T]:
        items: list[T] = []
        # A page at a time, so that decoding a large set lets other turns run.
        while True:
            page = await self.store.read(name, len(items), PAGE)
            items.extend(decode(shape, item) for item in page)
            if len(page) < PAGE:
                return items


def _never_started(found: ChangeSet) -> float:
    """A set that needs no approval is started at once, unless its daemon dies first."""
    return found.card.created_at + 60
