"""The tasks and watches that people have made, as they are stored."""

import hashlib
import secrets
import time
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import NotFound
from davepi_agent.core.parts import Scheduled, ScheduleKind
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.schedules import ScheduleState
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Store, key

from .clock import claim_key, lease_name
from .history import RunHistory
from .timetables import Cron, Every, Once, Timetable

# Both an index of every id, by when it last changed, and the topic that announces a change.
ALL = "schedules"
MOMENTS = 30
MISSING = "There is no such task or watch."


@dataclass(frozen=True, slots=True)
class PersonalSchedule:
    id: str
    kind: ScheduleKind
    name: str
    # Where it posts. Its caller is the owner, whose rights are looked up again for each run.
    conversation: ConversationRef
    zone: str
    # A task has a prompt, and a cron or else a time. A watch has SQL.
    prompt: str = ""
    cron: str = ""
    at: float | None = None
    sql: str = ""
    state: ScheduleState = "active"
    reason: str = ""
    # When it was made, resumed or given other times. No earlier tick is owed.
    since: float = 0
    changed_at: float = 0
    version: int = 1

    @property
    def owner(self) -> Caller:
        return self.conversation.caller

    @property
    def clock_name(self) -> str:
        return f"{self.kind}-{self.id}"

    @property
    def progress_key(self) -> str:
        return key("schedule-progress", self.id)

    @property
    def source(self) -> Scheduled:
        return Scheduled(self.id, self.kind, self.name)

    @property
    def phase(self) -> float:
        """Watches with the same rights share a few moments, since one request to the backend can serve them all."""
        return (int(_fraction(self.id) * MOMENTS) + _fraction(self.owner.rights)) / MOMENTS

    def timetable(self, watch_seconds: float) -> Timetable:
        # A machine's clock may have been ahead when it was made.
        zone, since = ZoneInfo(self.zone), min(self.since, time.time())
        if self.kind == "watch":
            return Every(watch_seconds, self.phase, since)
        return Cron(self.cron, zone, since) if self.at is None else Once(self.at, zone)


def _fraction(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) / 2**32


def new_id() -> str:
    return secrets.token_hex(5)


@dataclass(frozen=True)
class Registry:
    store: Store

    async def find(self, schedule_id: str) -> PersonalSchedule | None:
        stored = await self.store.get(_key(schedule_id))
        return decode(PersonalSchedule, stored) if stored else None

    async def get(self, owner: Caller | None, schedule_id: str) -> PersonalSchedule:
        found = await self.find(schedule_id)
        if found is None or (owner and owner.identity != found.owner.identity):
            raise NotFound(MISSING)
        return found

    async def of(self, owner: Caller | None) -> list[PersonalSchedule]:
        """By name. None gives everyone's."""
        ranked = await self.store.ranked(owner_key(owner) if owner else ALL)
        found = await together(self.find(schedule_id) for schedule_id, _ in ranked)
        return sorted(filter(None, found), key=lambda each: each.name.casefold())

    async def swap(self, before: PersonalSchedule | None, after: PersonalSchedule) -> PersonalSchedule | None:
        """Store `after` and return it, unless what is stored is no longer `before`."""
        stored = await self.store.get(_key(after.id))
        if (stored and decode(PersonalSchedule, stored)) != before:
            return None
        after = replace(after, changed_at=time.time())
        # The indexes come first, so that a crash cannot leave one that nobody runs or sees.
        for index in (owner_key(after.owner), ALL):
            await self.store.index(index, after.id, after.changed_at, None)
        if not await self.store.swap(_key(after.id), stored, encode(after)):
            return None
        await self.store.publish(ALL, b"")
        return after

    async def delete(self, schedule: PersonalSchedule) -> None:
        name = schedule.clock_name
        # Without its lease, a run that is under way can store nothing more.
        held = f"lease:{lease_name(name)}", claim_key(name), RunHistory(self.store, name).key, schedule.progress_key
        await self.store.delete(_key(schedule.id), *held)
        for index in (owner_key(schedule.owner), ALL):
            await self.store.unindex(index, schedule.id)
        await self.store.publish(ALL, b"")


def owner_key(owner: Caller) -> str:
    return key(ALL, owner.identity)


def _key(schedule_id: str) -> str:
    return key("personal-schedule", schedule_id)
