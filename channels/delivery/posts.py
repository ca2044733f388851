"""Delivers what a task or a watch has to say, under the rules that an answer in its conversation would follow."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Destination
from davepi_agent.core.errors import AgentError
from davepi_agent.core.events import Done, Event, Rendered
from davepi_agent.core.model import Usage
from davepi_agent.core.parts import escaped
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.schedules import RECEIPT_SECONDS, Place, Post, Postponed
from davepi_agent.core.store import key

from .errors import PlatformError, Throttled, Unreachable
from .incoming import Incoming
from .platform import Platform
from .sender import MessageSender

# A schedule tries again by itself, and others wait for its slot.
PATIENCE_SECONDS = 20
Adjust = Callable[[MessageSender], MessageSender]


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
    # Whether a message in a room is answered in its sender's private chat.
    answered_aside: Callable[[Incoming, Caller], bool]
    send: Callable[[Destination, Caller, Sequence[Event], Adjust], Awaitable[None]]

    async def place_of(self, ref: ConversationRef) -> Place:
        name = self.platform.name.capitalize()
        if not ref.room or self.answered_aside(_as_asked(ref), ref.caller):
            return Place(f"Your private chat on {name}")
        return Place(f"The {name} {'thread' if ref.thread else 'group'} where it was made, for all there to read")

    async def deliver(self, ref: ConversationRef, post: Post) -> None:
        platform, to = self.platform, Destination(ref.chat, ref.thread)
        again = not await platform.host.store.swap(key("post", post.id), None, b"1", RECEIPT_SECONDS)

        def adjust(out: MessageSender) -> MessageSender:
            out.reply.begin_post(post.id, again)
            return replace(out, limits=replace(out.limits, patience_seconds=PATIENCE_SECONDS))

        with sorted_failures(platform.name):
            if ref.room:
                # The room, or the operator's settings, may have changed since.
                asked = replace(_as_asked(ref), outsiders=await platform.has_outsiders(ref.chat))
                to = await platform.private_chat(asked) if self.answered_aside(asked, ref.caller) else to
            await self.send(to, ref.caller, _events(post), adjust)


def _as_asked(ref: ConversationRef) -> Incoming:
    return Incoming("", ref.caller.user_id, ref.chat, "", thread=ref.thread, room=ref.room)


def _events(post: Post) -> list[Event]:
    text = post.text if post.kind == "notice" else f"**{escaped(post.source.name)}**\n\n{post.text}"
    return [*map(Rendered, post.visuals), Done("" if post.kind == "rows" else text, Usage(), evidence=post.evidence)]
