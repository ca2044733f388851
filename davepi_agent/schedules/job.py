"""One run of a skill: an ordinary turn that nobody attends, posted through a channel."""

import asyncio
import logging
import string
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Literal

from davepi_agent.core.callers import Caller, Sender
from davepi_agent.core.channel import Channel, Check, Destination, Host
from davepi_agent.core.codec import decode, encode
from davepi_agent.core.concurrency.budgets import ahead_of_a_turn
from davepi_agent.core.errors import AgentError, BackendError, BackendUnauthorized, NotFound
from davepi_agent.core.events import Done, Event, Failed, Rendered, Token, ToolCalled
from davepi_agent.core.requests import TurnRequest
from davepi_agent.core.store import key

from .entries import Job

log = logging.getLogger(__name__)

KEPT_RUNS = 20
# Models seldom manage to say nothing at all.
NOTHING = "NOTHING_TO_REPORT"
PREAMBLE = (
    "This is a scheduled run, and nobody is here to answer questions. Follow the runbook below, with live data from "
    "tools. All that you write is posted to a chat, so write only the report."
)


@dataclass(frozen=True, slots=True)
class JobRun:
    started_at: float
    outcome: Literal["posted", "empty", "failed", "missed", "dry run"]
    # The answer, or what went wrong. Only the latter is stored.
    text: str = ""


@dataclass(frozen=True, slots=True)
class _History:
    runs: tuple[JobRun, ...] = ()
    last_success: float | None = None
    version: int = 1


@dataclass(frozen=True)
class ScheduledSkill:
    """Await a call of it for each tick. Cancelling that, or setting `abort`, stops the run and posts nothing."""

    job: Job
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
        return (await self._history()).runs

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
        history = await self._history()
        succeeded = run.outcome in ("posted", "empty")
        runs = (JobRun(run.started_at, run.outcome) if succeeded else run, *history.runs)[:KEPT_RUNS]
        updated = _History(runs, run.started_at if succeeded else history.last_success)
        await self.host.store.put(key("schedule-runs", self.job.name), encode(updated), None)
        return run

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
            if _is_empty(events):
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
        last = (await self._history()).last_success
        since = (
            f"The last run was at {datetime.fromtimestamp(last, self.zone):%Y-%m-%dT%H:%M:%S%z}."
            if last and last <= time.time()
            else "This is the first run."
        )
        text = (
            f"{self.job.prompt or PREAMBLE} If there is nothing to report, answer only {NOTHING}. {since}\n\n"
            f"# {self.job.skill}\n{body}"
        )
        request = TurnRequest(caller, text, approvals="unattended", unattended_writes=writes, resumable=False)
        async with self.host.agent.turn(request) as feed:
            return [event async for event in feed]

    def _sender(self) -> Sender:
        if self.job.user:
            channel, _, user_id = self.job.user.partition(":")
            return Sender(channel, user_id, standing="admitted")
        return Sender("cron", self.job.name, standing="operator")

    async def _post(self, caller: Caller, events: list[Event]) -> None:
        chat = self.job.slack_channel or self.job.telegram_chat or ""
        await self.channel.post(Destination(chat, self.job.thread), caller, events)

    async def _history(self) -> _History:
        stored = await self.host.store.get(key("schedule-runs", self.job.name))
        return decode(_History, stored) if stored else _History()


def _is_empty(events: list[Event]) -> bool:
    """The last step must say only NOTHING, in any markup: a report may use the word for one of its parts."""
    said = ""
    for event in events:
        if isinstance(event, ToolCalled):
            said = ""
        elif isinstance(event, Token):
            said = event.added_to(said)
    shown = any(isinstance(event, Rendered) or (isinstance(event, Token) and event.text.strip()) for event in events)
    return not shown or said.strip(string.punctuation + string.whitespace) == NOTHING
