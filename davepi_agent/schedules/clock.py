"""Fires a skill on its cron ticks: at most once a tick, whichever replicas are up."""

import asyncio
import logging
import time
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from datetime import datetime

from cronsim import CronSim

from davepi_agent.core.codec import decode, encode
from davepi_agent.core.concurrency.leases import Lease, holding
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError, BackendError
from davepi_agent.core.store import key

from .job import JobRun, ScheduledSkill

log = logging.getLogger(__name__)

# Of the ticks that passed while no daemon ran, the latest is run if it is no older than this.
CATCH_UP_SECONDS = 3600
# Sleeping in short spans notices a suspended machine or a corrected clock.
LONGEST_SLEEP_SECONDS = 30
RETRY_SECONDS = 5
# A tick that finds dAvePi down waits this long for it, and then fails with a notice.
OUTAGE_SECONDS = 600
# A clock that goes back by less is waited for, so that no tick runs twice. By more, it had been wrong.
CORRECTION_SECONDS = 300
# How long a shutdown waits for a report, or a notice, to be posted.
POSTING_SECONDS = 10


@dataclass(frozen=True, slots=True)
class _Claim:
    """Every tick up to `through` is dealt with."""

    through: float
    running: bool = False
    version: int = 1


@dataclass(frozen=True)
class Clock:
    cron: str
    skill: ScheduledSkill

    def exclusively(self, wait: float | None = None) -> AbstractAsyncContextManager[Lease]:
        return holding(self.skill.host.store, key("schedule", self._name), wait)

    async def keep_time(self) -> None:
        down_since = None
        while self.skill.host.agent.accepting:
            try:
                waited = 0 if down_since is None else time.monotonic() - down_since
                through, down_since = await self.catch_up(time.time(), waited), None
            except Exception as error:
                if isinstance(error, BackendError):
                    down_since = down_since or time.monotonic()
                # Whatever went wrong, later ticks are still owed.
                log.warning("Schedule %s: %s", self._name, error, exc_info=not isinstance(error, AgentError))
                await asyncio.sleep(RETRY_SECONDS)
                continue
            wake_at = self.next_tick(through)
            while through - CORRECTION_SECONDS <= (now := time.time()) < wake_at:  # noqa: ASYNC110
                await asyncio.sleep(min(wake_at - now, LONGEST_SLEEP_SECONDS))

    async def next_run(self) -> float:
        now = time.time()
        through = (await self._claim(now)).through
        return self.next_tick(through if now < through <= now + CORRECTION_SECONDS else now)

    async def catch_up(self, now: float, waited: float = 0) -> float:
        """Deal with every tick up to `now`. Each replica queues here, so one of them sees if the runner died.

        Raises `BackendError`, and leaves the tick owed, until it has `waited` long enough for dAvePi.
        """
        began = time.monotonic()
        async with self.exclusively() as lease:
            # During a shutdown, the tick is left to another replica or the next start.
            if not self.skill.host.agent.accepting:
                return now
            claim = await self._claim(now)
            # Another replica may have run later ticks while this one waited for the lease.
            if (ahead := claim.through - now - (time.monotonic() - began)) > CORRECTION_SECONDS:
                log.warning("Schedule %s: the clock went back %.0f s, so it goes on from now", self._name, ahead)
                claim = replace(claim, through=now)
            elif ahead > LONGEST_SLEEP_SECONDS:
                log.warning("Schedule %s: the clock went back %.0f s, so it waits that long", self._name, ahead)
            now = max(now, claim.through)
            missed = self.next_tick(claim.through)
            due = self.next_tick(max(claim.through, now - waited - CATCH_UP_SECONDS)) <= now
            if due and waited < OUTAGE_SECONDS:
                await self.skill.require_backend()
            await self._save(_Claim(now, running=due), lease)
            if claim.running:
                await self.skill.fail(claim.through, "The agent stopped during the run, which was not repeated.")
            if due:
                run = Tasks()
                try:
                    await asyncio.shield(run.spawn(self._run(now, lease)))
                finally:
                    await run.close(0 if self.skill.host.agent.accepting else POSTING_SECONDS)
            elif missed <= now:
                await self.skill.record(JobRun(missed, "missed"))
        return now

    def next_tick(self, moment: float) -> float:
        # In the hour that repeats when clocks go back, the next wall-clock match may already have passed.
        ticks = CronSim(self.cron, datetime.fromtimestamp(moment, self.skill.zone))
        return next(tick.timestamp() for tick in ticks if tick.timestamp() > moment)

    async def _run(self, now: float, lease: Lease) -> None:
        await self.skill()
        await self._save(_Claim(now), lease)

    async def _claim(self, now: float) -> _Claim:
        stored = await self.skill.host.store.get(self._claim_key)
        return decode(_Claim, stored) if stored else _Claim(now)

    async def _save(self, claim: _Claim, lease: Lease) -> None:
        await self.skill.host.store.put(self._claim_key, encode(claim), None, lease.fence)

    @property
    def _name(self) -> str:
        return self.skill.job.name

    @property
    def _claim_key(self) -> str:
        return key("schedule-claim", self._name)
