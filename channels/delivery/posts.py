"""Delivers what a schedule has to say. A task or a watch follows the rules for an answer in its conversation."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Destination
from davepi_agent.core.errors import AgentError, Unavailable
from davepi_agent.core.events import Done, Event, Rendered, Token
from davepi_agent.core.model import Usage
from davepi_agent.core.parts import escaped
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.schedules import RECEIPT_SECONDS, Place, Post, Postponed
from davepi_agent.core.storage.store import key

from .errors import PlatformError, Throttled, Unreachable
from .incoming import Incoming
from .outbox import Outbox
from .platform import Platform
from .presenter import Presenter
from .questions import Questions
from .sender import MessageSender
from .surroundings import Surroundings

# A schedule tries again by itself, and others wait for its slot.
PATIENCE_SECONDS = 20


@contextlib.contextmanager
def sorted_failures(channel: str) -> Iterator[None]:
    try:
        yield
    except (Throttled, Unreachable) as error:
        raise Postponed(f"{channel.capitalize()} cannot be reached: {error}") from None
    except PlatformError as error:
        raise AgentError(f"The post to {channel.capitalize()} failed: {error}") from None


@dataclass(frozen=True)
class Posts:
    platform: Platform
    outbox: Outbox
    questions: Questions
    surroundings: Surroundings
    # Whether a message in a room is answered in its sender's private chat.
    answered_aside: Callable[[Incoming, Caller], bool]

    async def post(self, to: Destination, caller: Caller, events: Sequence[Event]) -> None:
        """For a schedule of agent.toml, whose place the operator has chosen."""
        try:
            async with self._open(to) as out:
                await self._show(out, caller, events)
        except PlatformError as error:
            raise AgentError(f"The post to {self.platform.name} chat {to.chat} failed: {error}") from None
        await self._note(to, events)

    async def place_of(self, ref: ConversationRef) -> Place:
        name = self.platform.name.capitalize()
        if not ref.room or self.answered_aside(_as_asked(ref), ref.caller):
            return Place(f"Your private chat on {name}")
        return Place(f"The {name} {'thread' if ref.thread else 'group'} where it was made, for all there to read")

    async def deliver(self, ref: ConversationRef, post: Post) -> None:
        platform, to, room, events = self.platform, Destination(ref.chat, ref.thread), ref.room, _events(post)
        again = not await platform.host.store.swap(key("post", post.id), None, b"1", RECEIPT_SECONDS)
        with sorted_failures(platform.name):
            if room:
                # The room, or the operator's settings, may have changed since.
                asked = replace(_as_asked(ref), outsiders=await platform.has_outsiders(ref.chat))
                if self.answered_aside(asked, ref.caller):
                    to, room = await platform.private_chat(asked), False
            async with self._open(to) as out:
                out.reply.begin_post(post.id, again)
                out.limits = replace(out.limits, patience_seconds=PATIENCE_SECONDS)
                await self._show(out, ref.caller, events)
        # A private chat is one conversation, whatever its threads.
        await self._note(to if room else Destination(to.chat), events)

    @contextlib.asynccontextmanager
    async def _open(self, to: Destination) -> AsyncIterator[MessageSender]:
        try:
            async with self.outbox.open(to, None) as out:
                yield out
        except PlatformError as error:
            self.outbox.lost(error)
            raise

    async def _show(self, out: MessageSender, caller: Caller, events: Sequence[Event]) -> None:
        presenter, streamed = Presenter(out, self.questions, caller), any(isinstance(each, Token) for each in events)
        for event in events:
            if isinstance(event, Done) and not streamed:
                await presenter.take(Token(event.text))
            await presenter.take(event)

    async def _note(self, to: Destination, events: Sequence[Event]) -> None:
        with contextlib.suppress(Unavailable):
            await self.surroundings.posted(to.chat, to.thread, events)


def _as_asked(ref: ConversationRef) -> Incoming:
    return Incoming("", ref.caller.user_id, ref.chat, "", thread=ref.thread, room=ref.room)


def _events(post: Post) -> list[Event]:
    text = post.text if post.kind == "notice" else f"**{escaped(post.source.name)}**\n\n{post.text}"
    return [*map(Rendered, post.visuals), Done("" if post.kind == "rows" else text, Usage(), evidence=post.evidence)]
