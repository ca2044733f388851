"""Keeps a schedule's time, so that each tick is dealt with by one replica, whichever are up."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import Any

from davepi_agent.core.channel import Host
from davepi_agent.core.concurrency.leases import Lease, holding
from davepi_agent.core.concurrency.tasks import Tasks, at_most, result_of
from davepi_agent.core.errors import AgentError, BackendError, Unavailable
from davepi_agent.core.schedules import JobRun
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import key

from .job import ScheduledSkill
from .timetables import Cron, Timetable

log = logging.getLogger(__name__)

# Of a skill's ticks that passed while no daemon ran, the latest is run if it is no older than this.
CATCH_UP_SECONDS = 3600
# Sleeping in short spans notices a suspended machine or a corrected clock.
LONGEST_SLEEP_SECONDS = 30
RETRY_SECONDS = 5
# A skill's tick that finds dAvePi down waits this long for it, and then fails with a notice.
OUTAGE_SECONDS = 600
# A clock that goes back by less is waited for, so that no tick runs twice. By more, it had been wrong.
CORRECTION_SECONDS = 300
# How long a shutdown waits for a report, or a notice, to be posted.
POSTING_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Claim:
    """Every tick up to `through` is dealt with."""

    through: float
    running: bool = False
    # A tick that is still owed is not tried again before this, unless the schedule has changed since `retry_for`.
    retry_at: float = 0
    retry_for: float = 0
    version: int = 1


def lease_name(name: str) -> str:
    return key("schedule", name)


def claim_key(name: str) -> str:
    return key("schedule-claim", name)


class Clock(ABC):
    # How long a replica queues for the lease while another has it. None: for ever.
    patience: float | None = None

    def __init__(self, host: Host, name: str, timetable: Timetable) -> None:
        self.host, self.name, self.timetable = host, name, timetable
        # Once this is set, `keep_time` ends after any run that is under way.
        self.retired = asyncio.Event()

    def exclusively(self, wait: float | None = None) -> AbstractAsyncContextManager[Lease]:
        return holding(self.host.store, lease_name(self._name), wait)

    async def keep_time(self) -> None:
        down_since = None
        while self.host.agent.accepting and not self.retired.is_set():
            try:
                waited = 0 if down_since is None else time.monotonic() - down_since
                claim, down_since = await self.catch_up(time.time(), waited), None
            except Exception as error:
                if isinstance(error, BackendError):
                    down_since = down_since or time.monotonic()
                # Whatever went wrong, later ticks are still owed. The store logs its own outages.
                level = logging.DEBUG if isinstance(error, Unavailable) else logging.WARNING
                log.log(level, "Schedule %s: %s", self._name, error, exc_info=not isinstance(error, AgentError))
                await asyncio.sleep(RETRY_SECONDS)
                continue
            wake_at = self._due_at(claim)
            while claim.through - CORRECTION_SECONDS <= (now := time.time()) < wake_at and not self.retired.is_set():
                async with at_most(min(wake_at - now, LONGEST_SLEEP_SECONDS)):
                    await self.retired.wait()

    async def next_run(self) -> float:
        now = time.time()
        through = (await self._claim(now)).through
        return self.timetable.after(through if now < through <= now + CORRECTION_SECONDS else now)

    async def catch_up(self, now: float, waited: float = 0) -> Claim:
        """Deal with every tick up to `now`. Each replica comes here, so one of them sees if the runner died."""
        began = time.monotonic()
        async with self.exclusively(self.patience) as lease:
            # During a shutdown, the tick is left to another replica or the next start.
            if not self.host.agent.accepting:
                return Claim(0)
            claim = await self._claim(now)
            # Another replica may have run later ticks while this one waited for the lease.
            if (ahead := claim.through - now - (time.monotonic() - began)) > CORRECTION_SECONDS:
                log.warning("Schedule %s: the clock went back %.0f s, so it goes on from now", self._name, ahead)
                claim = await self._save(replace(claim, through=now, retry_at=0), lease)
            elif ahead > LONGEST_SLEEP_SECONDS:
                log.warning("Schedule %s: the clock went back %.0f s, so it waits that long", self._name, ahead)
            return await self._tick(claim, max(now, claim.through), waited, lease)

    @abstractmethod
    async def _tick(self, claim: Claim, now: float, waited: float, lease: Lease) -> Claim:
        """Run what is due, and return the claim as it is then stored."""

    def _due_at(self, claim: Claim) -> float:
        return max(self.timetable.after(claim.through), claim.retry_at)

    async def _to_its_end(self, run: Coroutine[Any, Any, Claim]) -> Claim:
        running = Tasks()
        try:
            return await result_of(running.spawn(run))
        finally:
            await running.close(0 if self.host.agent.accepting else POSTING_SECONDS)

    def _first_claim(self, now: float) -> Claim:
        return Claim(now)

    async def _claim(self, now: float) -> Claim:
        stored = await self.host.store.get(claim_key(self._name))
        return decode(Claim, stored) if stored else self._first_claim(now)

    async def _save(self, claim: Claim, lease: Lease) -> Claim:
        await self.host.store.put(claim_key(self._name), encode(claim), None, lease.fence)
        return claim

    @property
    def _name(self) -> str:
        return self.name


class SkillClock(Clock):
    """For agent.toml. A skill may write, so each tick runs at most once."""

    def __init__(self, cron: str, skill: ScheduledSkill) -> None:
        super().__init__(skill.host, skill.job.name, Cron(cron, skill.zone))
        self.cron, self.skill = cron, skill

    async def _tick(self, claim: Claim, now: float, waited: float, lease: Lease) -> Claim:
        """Raises `BackendError`, and leaves the tick owed, until it has `waited` long enough for dAvePi."""
        missed = self.timetable.after(claim.through)
        due = self.timetable.after(max(claim.through, now - waited - CATCH_UP_SECONDS)) <= now
        if due and waited < OUTAGE_SECONDS:
            await self.skill.require_backend()
        await self._save(Claim(now, running=due), lease)
        if claim.running:
            await self.skill.fail(claim.through, "The agent stopped during the run, which was not repeated.")
        if due:
            return await self._to_its_end(self._run(now, lease))
        if missed <= now:
            await self.skill.record(JobRun(missed, "missed"))
        return Claim(now)

    async def _run(self, now: float, lease: Lease) -> Claim:
        await self.skill()
        return await self._save(Claim(now), lease)
