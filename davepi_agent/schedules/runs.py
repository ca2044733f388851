"""One run of a task or a watch. What it finds is stored before it is posted, so a failure on the way loses nothing."""

import asyncio
import hashlib
from dataclasses import dataclass, field, replace
from zoneinfo import ZoneInfo

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Channel, Host
from davepi_agent.core.concurrency.leases import Lease, through_outage
from davepi_agent.core.errors import (
    AgentError,
    BackendError,
    BackendTimeout,
    BackendUnauthorized,
    BackendUnreachable,
    BudgetExceeded,
    NotAllowed,
    ToolError,
    Unavailable,
    Unlinked,
)
from davepi_agent.core.events import Done, Failed, Rendered
from davepi_agent.core.requests import TurnRequest
from davepi_agent.core.schedules import Post, Poster, Postponed
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Store

from .history import RunHistory
from .registry import PersonalSchedule, Registry
from .reports import briefing, events_of, is_empty, with_rows
from .watches import Watched, Watches, advanced, baseline

PREAMBLE = (
    "The person scheduled the request below, and it is due now. Nobody is here to answer questions, and you can only "
    "read. Carry it out with live data from tools, or if it is a reminder, remind them. All that you write is posted "
    "to their chat."
)
SPENT_SECONDS = 900
NO_LONGER = "Its owner may no longer use the agent."
_PASSING = (BackendError, BackendTimeout, BackendUnauthorized, BackendUnreachable, Unavailable, Unlinked)


@dataclass(frozen=True, slots=True)
class Progress:
    watched: Watched = field(default_factory=Watched)
    # The last tick that a task has an answer for, and that answer until it is posted.
    answered: float = 0
    post: Post | None = None
    # Failures of its own in a row, and when any kind of failure began.
    failures: int = 0
    failing_since: float | None = None
    version: int = 1


async def read_progress(store: Store, schedule: PersonalSchedule) -> Progress:
    stored = await store.get(schedule.progress_key)
    return decode(Progress, stored) if stored else Progress()


async def current_rights(host: Host, channel: Channel, owner: Caller) -> Caller:
    """Raises `NotAllowed` or `Unlinked`."""
    if (sender := await channel.look_up(owner.user_id)) is None:
        raise NotAllowed(NO_LONGER)
    try:
        caller = await host.access.admit(replace(sender, name=sender.name or owner.name))
    except NotAllowed:
        raise NotAllowed(NO_LONGER) from None
    if caller.kind == "visitor":
        raise NotAllowed(NO_LONGER)
    if caller.identity != owner.identity:
        raise NotAllowed("Its owner now has another account than the one that it was made with.")
    return caller


@dataclass
class PersonalRun:
    host: Host
    channel: Channel
    watches: Watches | None
    schedule: PersonalSchedule
    progress: Progress
    lease: Lease

    async def __call__(self, tick: float) -> bool:
        """Returns whether it posted."""
        caller = await current_rights(self.host, self.channel, self.schedule.owner)
        return await (self._watch(caller) if self.schedule.kind == "watch" else self._task(caller, tick))

    async def save(self, progress: Progress) -> None:
        if progress != self.progress:
            key, stored = self.schedule.progress_key, encode(progress)
            await through_outage(lambda: self.host.store.put(key, stored, None, self.lease.fence))
            self.progress = progress

    async def announce(self, text: str, occasion: float) -> None:
        """Tell the owner about the schedule itself. `text` is Markdown."""
        await self._poster.require_reachable(self.schedule.conversation)
        await self._poster.deliver(
            self.schedule.conversation, Post(self._post_id(-occasion), self.schedule.source, text, kind="notice")
        )

    async def _task(self, caller: Caller, tick: float) -> bool:
        if self.progress.answered != tick:
            # Rather than pay for an answer that would grow stale while it waits.
            await self._poster.require_reachable(self.schedule.conversation)
            await self.save(replace(self.progress, answered=tick, post=await self._answer(caller, tick)))
        if (post := self.progress.post) is None:
            return False
        await self._poster.require_reachable(self.schedule.conversation)
        await self._deliver(post)
        await self.save(replace(self.progress, post=None))
        return True

    async def _answer(self, caller: Caller, tick: float) -> Post | None:
        schedule, agent = self.schedule, self.host.agent
        if all(tool.name != "schedule_task" for tool in (await agent.offer(caller)).tools):
            raise ToolError("The agent's settings no longer allow schedule_task.")
        if self.watches:
            await self.watches.require_backend(caller)
        past = await RunHistory(self.host.store, schedule.clock_name).read()
        text = f"{briefing(PREAMBLE, past.last_success, ZoneInfo(schedule.zone))}\n\n{schedule.prompt}"
        request = TurnRequest(caller, text, approvals="unattended", resumable=False, public=schedule.conversation.room)
        events = await events_of(agent, request)
        if isinstance(ending := events[-1], Failed):
            if ending.code == BudgetExceeded.code:
                raise Postponed("Its owner has reached today's limit, so it waits until tomorrow.", SPENT_SECONDS)
            kind = next((each for each in _PASSING if each.code == ending.code), AgentError)
            raise (kind if agent.accepting else Unavailable)(ending.message)
        assert isinstance(ending, Done)
        visuals = tuple(event.visual for event in events if isinstance(event, Rendered))
        return (
            None
            if is_empty(events)
            else Post(self._post_id(tick), schedule.source, ending.text, visuals, ending.evidence)
        )

    async def _watch(self, caller: Caller) -> bool:
        posted, undelivered = False, None
        # What waits goes first and as it is, so that a channel can tell if a crash hid its delivery.
        try:
            posted = await self._tell_news(caller)
        except AgentError as error:
            if isinstance(error, Unavailable):
                raise
            undelivered = error
        await self._look(caller)
        if undelivered:
            raise undelivered
        return await self._tell_news(caller) or posted

    async def _look(self, caller: Caller) -> None:
        if self.watches is None:
            raise ToolError("No dAvePi is connected.")
        sql, watched = self.schedule.sql, self.progress.watched
        found = await self.watches.look(self.host, caller, sql)
        if watched.sql == sql:
            watched = await asyncio.to_thread(advanced, watched, found)
        else:
            watched = await asyncio.to_thread(baseline, sql, found, watched)
        await self.save(replace(self.progress, watched=watched))

    async def _tell_news(self, caller: Caller) -> bool:
        if not (self.watches and (news := self.progress.watched.news)):
            return False
        await self._poster.require_reachable(self.schedule.conversation)
        await self._deliver(await self.watches.post(self.schedule, caller, news))
        await self.save(replace(self.progress, watched=replace(self.progress.watched, news=None)))
        return True

    async def _deliver(self, post: Post) -> None:
        # A run can take minutes, in which its owner may have paused it or lost their rights.
        now = await Registry(self.host.store).find(self.schedule.id)
        if now is None or now.state != "active":
            raise Unavailable("It was paused or deleted during the run.")
        caller = await current_rights(self.host, self.channel, now.owner)
        await self.lease.confirm()
        await self._poster.deliver(replace(now.conversation, caller=caller), with_rows(post))

    def _post_id(self, moment: float) -> str:
        return hashlib.sha256(f"{self.schedule.id} {moment}".encode()).hexdigest()[:32]

    @property
    def _poster(self) -> Poster:
        assert isinstance(self.channel, Poster)
        return self.channel
