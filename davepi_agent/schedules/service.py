"""The way in to people's tasks and watches: make, change and delete them, and keep a clock running for each."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Mapping
from dataclasses import replace

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Channel, Host
from davepi_agent.core.concurrency.leases import holding
from davepi_agent.core.concurrency.tasks import Tasks, at_most, together
from davepi_agent.core.errors import InvalidRequest, ToolError, Unavailable
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.schedules import Place, Poster, ScheduleEdit, ScheduleState, ScheduleView
from davepi_agent.core.storage.codec import compact, encode
from davepi_agent.core.storage.store import Store
from davepi_agent.data.datasets import Dataset

from .clock import lease_name
from .editing import ScheduleSettings, edited, local_time
from .history import RunHistory
from .personal_clock import PersonalClock
from .registry import ALL, PersonalSchedule, Registry, owner_key
from .runs import read_progress
from .timetables import Every, Timetable
from .watches import Watches, baseline

log = logging.getLogger(__name__)

# An announcement can be lost, and a command on the same SQLite file makes none.
SYNC_SECONDS = 5
RUNS_AT_ONCE = {"task": 4, "watch": 25}
# Watches that fell due while no daemon ran are spread over this long.
SPREAD_SECONDS = 300
EDIT_SECONDS = 30


class ScheduleService:
    # Set by `attach`, since the host is made from the agent whose tools use this.
    host: Host
    channels: Mapping[str, Channel] = {}

    def __init__(self, store: Store, settings: ScheduleSettings, watches: Watches | None) -> None:
        self.registry, self.settings, self.watches = Registry(store), settings, watches
        self._store = store
        self._slots = {kind: asyncio.Semaphore(count) for kind, count in RUNS_AT_ONCE.items()}
        self._known: dict[str, PersonalSchedule] = {}
        self._clocks: dict[str, PersonalClock] = {}

    def attach(self, host: Host, channels: Mapping[str, Channel]) -> None:
        self.host, self.channels = host, channels

    def offered_to(self, caller: Caller) -> bool:
        return bool(self.settings.agent_schedules_per_person and caller.kind != "visitor" and self._channel(caller))

    def timetable(self, schedule: PersonalSchedule) -> Timetable:
        return schedule.timetable(self.settings.agent_watch_seconds)

    async def place_of(self, ref: ConversationRef) -> Place:
        poster = self.channels.get(ref.caller.channel)
        return await poster.place_of(ref) if isinstance(poster, Poster) else Place(ref.caller.channel)

    async def views(self, owner: Caller | None) -> list[ScheduleView]:
        return await together(map(self.view, await self.registry.of(owner)))

    async def view(self, schedule: PersonalSchedule) -> ScheduleView:
        timetable, task = self.timetable(schedule), schedule.kind == "task"
        fields = ScheduleEdit(schedule.name, sql=schedule.sql or None, paused=schedule.state != "active")
        if task:
            cron, at = schedule.cron or None, local_time(schedule)
            fields = replace(fields, prompt=schedule.prompt, cron=cron, at=at, timezone=schedule.zone)
        coming = timetable.after(time.time() if schedule.at is None else 0) if schedule.state == "active" else math.inf
        return ScheduleView(
            schedule.id,
            schedule.kind,
            schedule.conversation,
            fields,
            schedule.state,
            schedule.reason,
            timetable.words,
            (await self.place_of(schedule.conversation)).words,
            coming if coming < math.inf else None,
            (await RunHistory(self._store, schedule.clock_name).read()).runs,
        )

    async def edit(self, owner: Caller, schedule_id: str, edit: ScheduleEdit) -> ScheduleView:
        before = await self.registry.get(owner, schedule_id)
        try:
            return await self.view(await self.save(owner, before, edited(before, edit, self.settings)))
        except ToolError as error:
            raise InvalidRequest(str(error)) from None

    async def require_room(self, schedule: PersonalSchedule) -> None:
        others = [each for each in await self.registry.of(schedule.owner) if each.id != schedule.id]
        if any(each.name.casefold() == schedule.name.casefold() for each in others):
            raise InvalidRequest(f"The name {compact(schedule.name)} is in use. Choose another.")
        if not schedule.changed_at and len(others) >= (limit := self.settings.agent_schedules_per_person):
            raise InvalidRequest(
                f"One person may have {limit} tasks and watches (AGENT_SCHEDULES_PER_PERSON). Delete one first."
            )

    async def look(self, caller: Caller, sql: str) -> Dataset:
        if self.watches is None:
            raise ToolError("No dAvePi is connected.")
        return await self.watches.look(self.host, caller, sql)

    async def save(self, owner: Caller, before: PersonalSchedule | None, after: PersonalSchedule) -> PersonalSchedule:
        """Raises `InvalidRequest`, or `ToolError` for a query that does not run."""
        after = replace(after, conversation=replace(after.conversation, caller=owner))
        found = await self.look(owner, after.sql) if after.sql != (before.sql if before else "") else None
        async with contextlib.AsyncExitStack() as held:
            await held.enter_async_context(holding(self._store, owner_key(owner), EDIT_SECONDS))
            await self.require_room(after)
            if found:
                lease = await held.enter_async_context(holding(self._store, lease_name(after.clock_name), EDIT_SECONDS))
                progress = await read_progress(self._store, after)
                watched = await asyncio.to_thread(baseline, after.sql, found, progress.watched)
                progress = replace(progress, watched=watched, failures=0, failing_since=None)
                await self._store.put(after.progress_key, encode(progress), None, lease.fence)
            if (saved := await self.registry.swap(before, after)) is None:
                raise InvalidRequest("It was changed in the meantime. Look at it again.")
        return saved

    async def delete(self, owner: Caller | None, schedule_id: str) -> None:
        await self.registry.delete(await self.registry.get(owner, schedule_id))

    async def erase(self, ref: ConversationRef) -> None:
        """Those that post to a conversation go with it."""
        for schedule in await self.registry.of(ref.caller):
            if schedule.conversation.key == ref.key:
                await self.registry.delete(schedule)

    async def set_state(self, schedule_id: str, state: ScheduleState) -> PersonalSchedule:
        """For the operator."""
        while True:
            before = await self.registry.get(None, schedule_id)
            after = replace(before, state=state, reason="", since=time.time())
            if saved := before if before.state == state else await self.registry.swap(before, after):
                return saved

    async def signed_in(self, owner: Caller) -> None:
        for schedule in await self.registry.of(owner):
            if schedule.owner.user_id != owner.user_id:
                moved = replace(schedule.conversation, caller=owner)
                await self.registry.swap(schedule, replace(schedule, conversation=moved))

    def clock(self, schedule: PersonalSchedule) -> PersonalClock | None:
        """None if it is not for this replica to run."""
        if schedule.state != "active" or (channel := self._channel(schedule.owner)) is None:
            return None
        slots = self._slots[schedule.kind]
        return PersonalClock(self.host, schedule, self.timetable(schedule), channel, self.watches, slots)

    async def keep_time(self, tasks: Tasks) -> None:
        changed, starting = asyncio.Event(), True
        while self.settings.agent_schedules_per_person and self.host.agent.accepting:
            with contextlib.suppress(Unavailable):
                async with self._store.subscribe(ALL, lambda _: changed.set()):
                    while self.host.agent.accepting:
                        changed.clear()
                        await self._sync(tasks, starting)
                        starting = False
                        async with at_most(SYNC_SECONDS):
                            await changed.wait()
            await asyncio.sleep(1)

    async def _sync(self, tasks: Tasks, starting: bool) -> None:
        listed = dict(await self._store.ranked(ALL))
        for schedule_id in listed.keys() | self._known.keys():
            known = self._known.get(schedule_id)
            if known and known.changed_at == listed.get(schedule_id):
                continue
            try:
                await self._reload(schedule_id, tasks, starting)
            except ValueError:
                log.exception("Schedule %s cannot be read", schedule_id)

    async def _reload(self, schedule_id: str, tasks: Tasks, starting: bool) -> None:
        if (found := await self.registry.find(schedule_id)) == self._known.get(schedule_id):
            return
        self._known.pop(schedule_id, None)
        if old := self._clocks.pop(schedule_id, None):
            old.retired.set()
        if found:
            self._known[schedule_id] = found
            if clock := self.clock(found):
                self._clocks[schedule_id] = clock
                tasks.spawn(self._run(clock, starting))

    async def _run(self, clock: PersonalClock, starting: bool) -> None:
        if starting and clock.schedule.kind == "watch":
            now, seconds = time.time(), min(self.settings.agent_watch_seconds, SPREAD_SECONDS)
            await asyncio.sleep(Every(seconds, clock.schedule.phase, 0).after(now) - now)
        await clock.keep_time()

    def _channel(self, caller: Caller) -> Channel | None:
        channel = self.channels.get(caller.channel)
        return channel if isinstance(channel, Poster) else None
