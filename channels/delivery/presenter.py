"""One turn's events as chat messages, with previews and a status in between."""

import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from aiolimiter import AsyncLimiter

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import at_most
from davepi_agent.core.errors import LeaseLost, Unavailable
from davepi_agent.core.events import (
    ApprovalRequested,
    ApprovalSettled,
    ChangeSetShown,
    Done,
    Event,
    Failed,
    Rendered,
    Status,
    Token,
    ToolCalled,
)
from davepi_agent.core.feeds import Feed
from davepi_agent.core.visuals import Chart, Table
from davepi_agent.render.evidence import footer
from davepi_agent.render.markdown import finished_part
from davepi_agent.render.splitting import cut_markdown
from davepi_agent.render.tables import clip

from .errors import PlatformError, Refused, Throttled
from .incoming import Incoming
from .questions import Questions, TurnCards
from .sender import MessageSender

log = logging.getLogger(__name__)

THINKING = "Thinking…"
SOURCES_HINT = 'send "sources" for more'
STATUS_WIDTH = 50
STATUS_CHANGE_SECONDS = 1.0


@dataclass
class Presenter:
    out: MessageSender
    questions: Questions
    caller: Caller
    # Those whose messages wait while an approval is open.
    lanes: Collection[str] = ()
    preview_seconds: float | None = None
    # The message that is being answered, as if it had been sent where the answer goes.
    asked: Incoming | None = None
    # Whether the reader has been sent anything.
    answered: bool = False
    # The text of the next message, how much of it a preview was last tried on, and what that showed.
    _text: str = ""
    _tried: int = 0
    _previewed: str = ""
    _turn_id: str = ""
    _status: str = THINKING
    _status_shown: str = THINKING
    _preview_at: float = 0
    _status_at: float = 0
    _quiet_until: float = 0
    _open: set[str] = field(default_factory=set)
    _asking: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)

    def __post_init__(self) -> None:
        self._cards = TurnCards(self.questions, self.out, self.caller, self.asked)

    async def react(self) -> None:
        """The first sign that the message has arrived."""
        self._status_at = time.monotonic() + self.out.limits.status_seconds
        await self._attempt(partial(self.out.reply.working, THINKING))

    async def follow(self, feed: Feed, budget: AsyncLimiter) -> None:
        """Show a running turn. Previews and changes of status draw on `budget`, which all turns share."""
        count, self._turn_id = 0, feed.turn_id
        async with self._asking, contextlib.AsyncExitStack() as leaving:
            leaving.push_async_callback(self._cards.close)
            while not feed.finished or count < len(feed.events):
                async with at_most(self._next_progress()):
                    await feed.after(count)
                while count < len(feed.events):
                    await self.take(feed.events[count])
                    count += 1
                if not feed.finished:
                    await self._show_progress(budget)

    async def take(self, event: Event) -> None:
        match event:
            case Token():
                # Any tool that the status named has finished.
                self._text, self._status = event.added_to(self._text), THINKING
            case Failed(code=Unavailable.code | LeaseLost.code):
                # An answer that could not be saved is not shown, or the next turn would know nothing of it.
                self._text = ""
                await self._send(event)
                self.answered = True
            case ToolCalled():
                self._set_status(f"Working: {event.name.replace('_', ' ')}…")
            case Status():
                self._set_status(event.text)
            case Rendered() | ApprovalRequested() | ApprovalSettled() | Failed():
                await self._flush()
                await self._send(event)
                self.answered = True
            case ChangeSetShown(card):
                if card.state == "done":
                    await self._flush()
                await self._cards.show(card)
            case Done():
                self._text += footer(event.evidence, self._text, SOURCES_HINT if self.asked else "")
                await self._flush(turn_id=self._turn_id)

    async def _send(self, event: Rendered | ApprovalRequested | ApprovalSettled | Failed) -> None:
        out = self.out
        match event:
            case Rendered(Table() as table):
                await out.table(table, self.caller)
            case Rendered(Chart() as chart):
                await out.chart(chart, self.caller)
            case ApprovalRequested():
                for lane in self.lanes:
                    await self._asking.enter_async_context(self.questions.hold_up(lane))
                self._open.add(event.approval_id)
                if event.card:
                    await self._cards.ask(event.card)
            case ApprovalSettled():
                self._open.discard(event.approval_id)
                await self._cards.settle(event.approval_id, event.outcome)
                if not self._open:
                    await self._asking.aclose()
                self._set_status(THINKING)
            case Failed():
                await out.text(event.message)

    async def _flush(self, keep: str = "", turn_id: str = "") -> None:
        text, self._text, self._tried, self._previewed = self._text, keep, 0, ""
        self.answered |= bool(text.strip())
        await self.out.markdown(text, turn_id)

    def _set_status(self, text: str) -> None:
        self._status = clip(text, STATUS_WIDTH)
        self._status_at = min(self._status_at, time.monotonic() + STATUS_CHANGE_SECONDS)

    def _due(self) -> tuple[float, float]:
        """When a preview and the status are next to be shown."""
        unseen = self.preview_seconds is not None and len(self._text) > self._tried
        preview_at, status_at = self._preview_at if unseen else math.inf, math.inf if self._open else self._status_at
        return max(preview_at, self._quiet_until), max(status_at, self._quiet_until)

    def _next_progress(self) -> float | None:
        due = min(self._due())
        return None if due == math.inf else due - time.monotonic()

    async def _show_progress(self, budget: AsyncLimiter) -> None:
        (preview_at, status_at), now = self._due(), time.monotonic()
        if now < min(preview_at, status_at):
            return
        if not budget.has_capacity():
            self._quiet_until = now + STATUS_CHANGE_SECONDS
            return
        if now < preview_at:
            show, self._status_shown = partial(self.out.reply.working, self._status), self._status
        elif text := await self._next_preview():
            show = partial(self._preview, text)
        else:
            return
        # Waits only if others used up the budget while a full message was being sent.
        await budget.acquire()
        await self._attempt(show)
        if self._status == self._status_shown:
            self._status_at = time.monotonic() + self.out.limits.status_seconds

    async def _next_preview(self) -> str:
        """Send what already fills a message, and return the text to preview, if there is more of it."""
        while (pieces := cut_markdown(self._text, self.out.limits.text))[1]:
            self._text = pieces[0]
            await self._flush(keep=pieces[1])
        self._tried = len(self._text)
        text = finished_part(self._text.lstrip("\n"))
        return text if text != self._previewed and text.startswith(self._previewed) else ""

    async def _preview(self, text: str) -> None:
        self._preview_at = time.monotonic() + (self.preview_seconds or 0)
        try:
            await self.out.reply.preview(text)
        except Refused:
            self.preview_seconds = None
            raise
        self._previewed = text

    async def _attempt(self, show: Callable[[], Awaitable[None]]) -> None:
        try:
            await show()
        except PlatformError as error:
            log.debug("A preview or status was dropped: %s", error)
            if isinstance(error, Throttled):
                self._quiet_until = time.monotonic() + error.seconds
