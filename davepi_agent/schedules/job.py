"""One run of a skill: an ordinary turn that nobody attends, posted through a channel."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import tzinfo

from davepi_agent.core.callers import Caller, Sender
from davepi_agent.core.channel import Channel, Check, Destination, Host
from davepi_agent.core.concurrency.budgets import ahead_of_a_turn
from davepi_agent.core.errors import AgentError, BackendError, BackendUnauthorized, NotFound
from davepi_agent.core.events import Done, Event, Failed, Rendered
from davepi_agent.core.requests import TurnRequest
from davepi_agent.core.schedules import JobRun

from .entries import SkillJob
from .history import RunHistory
from .reports import briefing, events_of, is_empty

log = logging.getLogger(__name__)

PREAMBLE = (
    "This is a scheduled run, and nobody is here to answer questions. Follow the runbook below, with live data from "
    "tools. All that you write is posted to a chat, so write only the report."
)


@dataclass(frozen=True)
class ScheduledSkill:
    """Await a call of it for each tick. Cancelling that, or setting `abort`, stops the run and posts nothing."""

    job: SkillJob
    host: Host
    channel: Channel
    # The body of an approved skill, or None.
    load_skill: Callable[[Caller, str], Awaitable[str | None]]
    zone: tzinfo

    async def __call__(self, abort: asyncio.Event | None = None, *, dry_run: bool = False) -> JobRun:
        if abort is None:
            return await self._run(dry_run)
        if not abort.is_set():
            run, aborted = asyncio.create_task(self._run(dry_run)), asyncio.create_task(abort.wait())
            try:
                await asyncio.wait([run, aborted], return_when=asyncio.FIRST_COMPLETED)
                if run.done():
                    return run.result()
            finally:
                run.cancel()
                aborted.cancel()
        return JobRun(time.time(), "failed", "Aborted.")

    async def check(self) -> Check:
        subject, skill = f"Schedule {self.job.name}", self.job.skill
        if await self.load_skill(await self.host.access.admit(self._sender()), skill) is None:
            fix = 'Create it under AGENT_KEY, and set its status to "approved".'
            return Check(subject, False, f'there is no approved skill named "{skill}". {fix}')
        return Check(subject, True, f'runs the skill "{skill}"')

    async def history(self) -> tuple[JobRun, ...]:
        return (await self._history.read()).runs

    async def require_backend(self) -> None:
        """Raises `BackendError` if a run would meet an outage. Any other fault is left for the run to report."""
        try:
            await self.load_skill(await self.host.access.admit(self._sender()), self.job.skill)
        except AgentError as error:
            if isinstance(error, BackendError) and not isinstance(error, BackendUnauthorized):
                raise

    async def fail(self, started_at: float, reason: str) -> JobRun:
        """Post a notice, so that a failure is not taken for a quiet day."""
        log.error("Schedule %s failed: %s", self.job.name, reason)
        notice = Failed("SCHEDULE_FAILED", f'The scheduled run "{self.job.name}" failed. {reason}')
        try:
            await self._post(Caller("visitor", "cron", self.job.name), [notice])
        except AgentError as error:
            log.error("The notice for schedule %s was not delivered: %s", self.job.name, error)
        return await self.record(JobRun(started_at, "failed", reason))

    async def record(self, run: JobRun) -> JobRun:
        return await self._history.record(run)

    async def _run(self, dry_run: bool) -> JobRun:
        started_at = time.time()
        try:
            caller = await self.host.access.admit(self._sender())
            events = await self._turn(caller, () if dry_run else self.job.writes)
            ending = events[-1]
            if not isinstance(ending, Done):
                raise AgentError(ending.message if isinstance(ending, Failed) else "")
            if dry_run:
                shown = [
                    f"[{e.visual.type}: {e.visual.title or 'untitled'}]" for e in events if isinstance(e, Rendered)
                ]
                return JobRun(started_at, "dry run", "\n".join([ending.text, *shown]))
            if is_empty(events):
                return await self.record(JobRun(started_at, "empty"))
            await self._post(caller, events)
        except AgentError as error:
            return JobRun(started_at, "failed", str(error)) if dry_run else await self.fail(started_at, str(error))
        return await self.record(JobRun(started_at, "posted", ending.text))

    async def _turn(self, caller: Caller, writes: tuple[str, ...]) -> list[Event]:
        with ahead_of_a_turn():
            body = await self.load_skill(caller, self.job.skill)
        if body is None:
            raise NotFound(f'There is no approved skill named "{self.job.skill}".')
        opening = briefing(self.job.prompt or PREAMBLE, (await self._history.read()).last_success, self.zone)
        text = f"{opening}\n\n# {self.job.skill}\n{body}"
        request = TurnRequest(caller, text, approvals="unattended", unattended_writes=writes, resumable=False)
        return await events_of(self.host.agent, request)

    def _sender(self) -> Sender:
        if self.job.user:
            channel, _, user_id = self.job.user.partition(":")
            return Sender(channel, user_id, standing="admitted")
        return Sender("cron", self.job.name, standing="operator")

    async def _post(self, caller: Caller, events: list[Event]) -> None:
        chat = self.job.slack_channel or self.job.telegram_chat or ""
        await self.channel.post(Destination(chat, self.job.thread), caller, events)

    @property
    def _history(self) -> RunHistory:
        return RunHistory(self.host.store, self.job.name)
