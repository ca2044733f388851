"""A change set's card in a chat: asking, taking the decision, and showing the outcome, also after the turn is over."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.leases import Lease, holding
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError, LeaseLost, NotFound, Unavailable
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import key
from davepi_agent.core.writes import NOT_APPROVED, Card, Outcome
from davepi_agent.render.splitting import utf16_length

from .errors import PlatformError
from .incoming import Incoming
from .outbox import Outbox
from .platform import Platform
from .reply import Question, Report
from .sender import MessageSender

# How long the buttons of a card work.
KEEP_SECONDS = 7 * 86_400
PROGRESS_SECONDS = 5
NOT_YOURS = "Only the person who asked can decide this."
NOT_WAITING = "This request is no longer waiting."


@dataclass(frozen=True, slots=True)
class _Posted:
    caller: Caller
    # What the card answers, without its words.
    asked: Incoming
    # Whether the changes were put to the person here, and the platform's id for that message if it can be edited.
    questioned: bool = False
    message: str | None = None
    status: str = ""
    shown_at: float = 0
    version: int = 1


class Questions:
    def __init__(self, platform: Platform, outbox: Outbox, receive: Callable[[Incoming], Awaitable[None]]) -> None:
        self._platform, self._outbox, self._receive = platform, outbox, receive
        self.host, self._store = platform.host, platform.host.store
        # The cards that do not show their final state yet.
        self._unfinished = key("cards", platform.name)

    def hold_up(self, lane: str) -> contextlib.AbstractAsyncContextManager[None]:
        """Mark a lane as waiting for a decision. A subscription, so that the mark dies with the daemon."""
        return self._store.subscribe(key("asking", self._platform.name, lane), lambda _: None)

    async def holding_up(self, lane: str) -> bool:
        return await self._store.publish(key("asking", self._platform.name, lane), b"") > 0

    async def was_asked(self, code: str) -> bool:
        posted = await self.load(code)
        return bool(posted and posted.questioned)

    async def decide(self, user_id: str, set_id: str, approved: bool) -> str | None:
        """Returns why the decision does not count, if it does not."""
        return await self._as_owner(
            user_id, set_id, lambda posted: self.host.agent.decide(posted.caller, set_id, approved)
        )

    async def undo(self, user_id: str, set_id: str, press_id: str) -> str | None:
        """The button says "undo CODE" for the person, so that it is admitted and answered like any message."""

        def say(posted: _Posted) -> Awaitable[None]:
            return self._receive(replace(posted.asked, id=f"undo {press_id}", text=f"undo {set_id}"))

        why_not = await self._as_owner(user_id, set_id, say)
        return f'This button is too old. Send "undo {set_id}".' if why_not == NOT_WAITING else why_not

    async def sweep(self, every: float, tasks: Tasks) -> None:
        """Keep up, for ever, the cards that no turn is showing any more."""
        while True:
            await asyncio.sleep(every)
            with contextlib.suppress(Unavailable):
                for set_id, _ in await self._store.ranked(self._unfinished):
                    tasks.spawn(self._catch_up(set_id))

    async def load(self, set_id: str) -> _Posted | None:
        stored = await self._store.get(self.name_of(set_id))
        return None if stored is None else decode(_Posted, stored)

    async def keep(self, set_id: str, posted: _Posted) -> None:
        await self._store.put(self.name_of(set_id), encode(posted), KEEP_SECONDS)
        await self._store.index(self._unfinished, set_id, time.time(), KEEP_SECONDS)

    async def finish(self, set_id: str) -> None:
        await self._store.unindex(self._unfinished, set_id)

    def name_of(self, set_id: str) -> str:
        return key("card", self._platform.name, set_id)

    async def _as_owner(self, user_id: str, set_id: str, act: Callable[[_Posted], Awaitable[None]]) -> str | None:
        try:
            if (posted := await self.load(set_id)) is None:
                return NOT_WAITING
            if posted.caller.user_id != user_id:
                return NOT_YOURS
            await act(posted)
        except NotFound:
            return NOT_WAITING
        except Unavailable as error:
            return str(error)
        return None

    async def _catch_up(self, set_id: str) -> None:
        with contextlib.suppress(Unavailable, LeaseLost):
            async with holding(self._store, self.name_of(set_id), wait=0):
                if set_id in dict(await self._store.ranked(self._unfinished)) and not await self._refresh(set_id):
                    await self.finish(set_id)

    async def _refresh(self, set_id: str) -> bool:
        """Returns whether there is more to come."""
        if (posted := await self.load(set_id)) is None:
            return False
        try:
            card = await self.host.agent.changes.card(posted.caller, set_id)
        except NotFound:
            return False
        due = posted.message and card.status != posted.status and time.time() - posted.shown_at > PROGRESS_SECONDS
        if card.state == "proposed" or (card.open and not due):
            return True
        try:
            async with self._outbox.open(posted.asked.origin, None) as out:
                if await _report(out, card, posted) and card.state == "done":
                    # An edit notifies nobody, and the card may be far up the chat by now.
                    await out.text(f"{card.summary}: {card.status}")
        except PlatformError as error:
            self._outbox.lost(error)
        if card.open:
            await self.keep(set_id, replace(posted, status=card.status, shown_at=time.time()))
        return card.open


@dataclass
class TurnCards:
    """The cards of one running turn. While it shows them, no sweep does."""

    questions: Questions
    out: MessageSender
    caller: Caller
    # None for a scheduled post.
    asked: Incoming | None
    _posted: dict[str, _Posted] = field(default_factory=dict)
    _buttons: dict[str, Question] = field(default_factory=dict)
    _leases: list[Lease] = field(default_factory=list)

    async def ask(self, card: Card) -> None:
        await self._take_up(card, questioned=True)
        try:
            await self._put_question(card)
        except PlatformError:
            # Nobody can decide on what they were not shown.
            await self.questions.finish(card.id)
            await self.questions.host.agent.changes.halt(self.caller, card.id)
            raise

    async def _put_question(self, card: Card) -> None:
        out, text = self.out, f"This needs your approval:\n\n{card.text()}"
        question = Question(card.id, f"{text}\n\n{card.status}")
        if card.sampled:
            await _attach(out, card)
        if utf16_length(question.text) > out.limits.question:
            await out.text(text)
            question = Question(card.id, f"Do you approve all of the above? {card.status}")

        async def with_buttons() -> None:
            self._posted[card.id] = replace(self._posted[card.id], message=await out.reply.ask(question))

        if await out.offer(with_buttons):
            self._buttons[card.id] = replace(question, text=question.text.removesuffix(card.status).rstrip())
            await self.questions.keep(card.id, self._posted[card.id])
        else:
            await out.text(f'{question.text}\n\nReply "approve {card.id}" or "reject {card.id}".')

    async def settle(self, set_id: str, outcome: Outcome) -> None:
        words, question = "Approved." if outcome == "approved" else NOT_APPROVED[outcome], self._buttons.get(set_id)
        if not question or not await self.out.offer(partial(self.out.reply.settle, question, words)):
            await self.out.text(words)
        if outcome != "approved":
            await self.questions.finish(set_id)

    async def show(self, card: Card) -> None:
        if self.asked is None:
            await self.out.text("\n".join([card.status, *card.problems()]) if card.problems() else "")
        elif card.state == "applying" and card.id not in self._posted:
            await self._take_up(card, questioned=False)
        elif card.state == "done":
            posted = self._posted.get(card.id) or _Posted(self.caller, self.asked)
            if posted.message or card.undoable or card.problems():
                await _report(self.out, card, posted)
            await self.questions.finish(card.id)

    async def close(self) -> None:
        for lease in self._leases:
            await lease.release()

    async def _take_up(self, card: Card, questioned: bool) -> None:
        assert self.asked
        if lease := await Lease.acquire(self.questions.host.store, self.questions.name_of(card.id), wait=1):
            self._leases.append(lease)
        # The Undo button sends this again with words of its own, as a whole new message.
        asked = replace(self.asked.without_words(), reply_to="", edited=False, unfinished=False, attachment=False)
        self._posted[card.id] = _Posted(self.caller, asked, questioned)
        await self.questions.keep(card.id, self._posted[card.id])


async def _report(out: MessageSender, card: Card, posted: _Posted) -> bool:
    """Show how a set stands. Returns whether its card was edited in place."""
    problems = "\n".join(card.problems())
    seen = posted.message is None and card.deadline is not None
    choices = (problems,) if seen else (card.text(), problems)
    text = next(
        (each for each in choices if each and utf16_length(each + card.status) < out.limits.question), card.summary
    )
    report = Report(card.id, text, card.status, posted.message, undo=card.undoable and not card.open)
    if card.state == "done" and card.sampled and problems:
        await _attach(out, card)
    shown = bool(out.limits.question) and await out.offer(partial(out.reply.report, report))
    if not card.open and (not shown or (problems and text == card.summary)):
        await out.text(f"{card.status}\n{problems}")
    return shown and posted.message is not None


async def _attach(out: MessageSender, card: Card) -> None:
    with contextlib.suppress(AgentError):
        csv = await out.host.agent.changes.csv(card.who, card.id)
        if await out.offer(partial(out.reply.file, f"changes-{card.id}.csv", csv)):
            return
    await out.text(f"The list of all {card.total:,} changes could not be sent as a file.")
