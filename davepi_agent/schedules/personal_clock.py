"""The clock of a task or a watch. These only read, so a tick stays owed until it has been run to its end."""

import asyncio
import contextlib
import logging
import math
import time
from dataclasses import replace

from davepi_agent.core.channel import Channel, Host
from davepi_agent.core.concurrency.leases import Lease
from davepi_agent.core.errors import AgentError, BackendError, LeaseLost, NotAllowed, Overloaded, Unavailable, Unlinked
from davepi_agent.core.parts import escaped
from davepi_agent.core.schedules import JobRun, Postponed

from .clock import Claim, Clock
from .history import RunHistory
from .registry import PersonalSchedule, Registry
from .runs import PersonalRun, read_progress
from .timetables import Timetable
from .watches import Watches

log = logging.getLogger(__name__)

# The wait after each failure of its own, unless its next tick comes sooner. One more failure pauses it.
FAILURE_SECONDS = (300, 1800)
# The wait after a failure that is not its own, and how long those may go on before it is paused.
WAIT_SECONDS, GIVE_UP_SECONDS = 30, 86_400
WATCH_WAIT_SECONDS = 300
NOT_ITS_OWN = (BackendError, Overloaded, NotAllowed, Unlinked)


class PersonalClock(Clock):
    patience = 0

    def __init__(
        self,
        host: Host,
        schedule: PersonalSchedule,
        timetable: Timetable,
        channel: Channel,
        watches: Watches | None,
        slots: asyncio.Semaphore,
    ) -> None:
        """`slots` bounds the runs of one kind that hold a lease at once."""
        super().__init__(host, schedule.clock_name, timetable)
        self.schedule, self._channel, self._watches, self._slots = schedule, channel, watches, slots
        self._registry, self._history = Registry(host.store), RunHistory(host.store, self.name)

    async def catch_up(self, now: float, waited: float = 0) -> Claim:
        asked = time.monotonic()
        async with self._slots:
            return await super().catch_up(now + time.monotonic() - asked, waited)

    def _first_claim(self, now: float) -> Claim:
        return Claim(0)

    def _due_at(self, claim: Claim) -> float:
        # A wait from before it was resumed or changed no longer holds, nor one set by a clock that was ahead.
        stale = claim.retry_for != self.schedule.changed_at or claim.retry_at > time.time() + max(FAILURE_SECONDS)
        return super()._due_at(replace(claim, retry_at=0) if stale else claim)

    async def _tick(self, claim: Claim, now: float, waited: float, lease: Lease) -> Claim:
        tick = self.timetable.after(claim.through)
        if tick < math.inf and self._due_at(claim) > now:
            return claim
        if await self._registry.find(self.schedule.id) != self.schedule:
            raise Unavailable("It has changed, and gets another clock.")
        if tick < math.inf:
            claim = await self._to_its_end(self._run(claim, tick, now, lease))
        if self.timetable.after(claim.through) == math.inf:
            self.retired.set()
            if await self._registry.find(self.schedule.id) == self.schedule:
                await self._registry.delete(self.schedule)
        return claim

    async def _run(self, claim: Claim, tick: float, now: float, lease: Lease) -> Claim:
        progress = await read_progress(self.host.store, self.schedule)
        run = PersonalRun(self.host, self._channel, self._watches, self.schedule, progress, lease)
        try:
            posted = await run(tick)
        except Unavailable, LeaseLost:
            raise
        except Exception as error:
            wait = await self._failed(run, error, now)
            retry_at = min(now + wait, self.timetable.after(now))
            return await self._save(replace(claim, retry_at=retry_at, retry_for=self.schedule.changed_at), lease)
        await run.save(replace(run.progress, failures=0, failing_since=None))
        await self._history.record(JobRun(now, "posted" if posted else "empty"), lease.fence, folding=not posted)
        return await self._save(Claim(now), lease)

    async def _failed(self, run: PersonalRun, error: Exception, now: float) -> float:
        """Returns how long to wait."""
        if not isinstance(error, AgentError):
            log.error("Schedule %s crashed", self.name, exc_info=error)
            error = AgentError("Something went wrong on our side.")
        before, waits = run.progress, isinstance(error, (Postponed, *NOT_ITS_OWN))
        outcome = JobRun(now, "waiting" if waits else "failed", str(error))
        past = (await self._history.read()).runs
        news = all((last.outcome, last.text) != (outcome.outcome, outcome.text) for last in past[:1])
        if news:
            log.warning("Schedule %s did not run", self.name, extra={"code": error.code})
        await self._history.record(outcome, run.lease.fence, folding=waits)
        wait = WAIT_SECONDS if self.schedule.kind == "task" else WATCH_WAIT_SECONDS
        if isinstance(error, Postponed):
            return max(wait, error.seconds)
        since, failures = before.failing_since or now, before.failures + (not waits)
        await run.save(replace(before, failures=failures, failing_since=since))
        with contextlib.suppress(Postponed):
            if now - since > GIVE_UP_SECONDS if waits else failures > len(FAILURE_SECONDS):
                await self._pause(run, error, since)
            elif news and isinstance(error, Unlinked):
                await self._say(run, "cannot run, because your dAvePi account is not linked. Link it again.", now)
        return wait if waits else FAILURE_SECONDS[min(failures, len(FAILURE_SECONDS)) - 1]

    async def _pause(self, run: PersonalRun, error: AgentError, since: float) -> None:
        """Raises `Postponed` until the owner can be told."""
        if not isinstance(error, (NotAllowed, Unlinked)):
            words = f"keeps failing, so it is paused. {escaped(str(error))} Ask me to change or resume it."
            await self._say(run, words, since)
        await self._registry.swap(self.schedule, replace(self.schedule, state="paused", reason=str(error)))
        await run.save(replace(run.progress, failures=0, failing_since=None))

    async def _say(self, run: PersonalRun, text: str, occasion: float) -> None:
        try:
            await run.announce(f"The {self.schedule.kind} “{escaped(self.schedule.name)}” {text}", occasion)
        except Postponed, Unavailable:
            raise
        except AgentError as error:
            log.error("The notice for schedule %s was not delivered: %s", self.name, error)
