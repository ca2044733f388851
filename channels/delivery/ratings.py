"""What a person can do with an answer in a chat: rate it, comment on it, and see its sources."""

import contextlib
import re
import time
from dataclasses import dataclass

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.conversations import Rating
from davepi_agent.core.errors import AgentError, NotFound, Unavailable
from davepi_agent.core.messages import DialogueLine
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import key
from davepi_agent.render import evidence

from .sender import MessageSender

SHOWN_SOURCES, RECENT_TURNS = 5, 20
# A comment that comes later than this is more likely about another answer.
COMMENT_SECONDS = 900
# Each is short enough for a Telegram alert.
SHARED = (
    'Thanks. This question and its answer are now shared with the operator. Send "feedback: …" to add a comment, or '
    '"feedback: remove" to take it back.'
)
COMMENTED = "Thanks. Your comment, this question and its answer are shared with the operator."
WITHDRAWN = "Your rating is removed, and this exchange is no longer shared."
NOT_YOURS = "Only the person who asked can rate this answer."
GONE = "That answer is no longer stored, so it cannot be rated."
HOW_TO_RATE = (
    'Send "feedback: 👍" or "feedback: 👎", and a comment if you like. That shares your last question and its answer '
    "with the operator."
)
NO_SOURCES = "My last answer here did not read any data."
_THUMB = re.compile(r"(?:(👍|:\+1:|:thumbsup:)|👎|:-1:|:thumbsdown:)(?:[🏻-🏿\ufe0f]|:skin-tone-\d:)*")


def thumb_in(text: str) -> tuple[Rating | None, str]:
    """The rating that a text starts with, and the rest of it."""
    found = _THUMB.match(text)
    return (("up" if found[1] else "down"), text[found.end() :]) if found else (None, text)


@dataclass(frozen=True, slots=True)
class _Asked:
    ref: ConversationRef
    version: int = 1


@dataclass(frozen=True)
class Ratings:
    host: Host
    platform: str

    async def note(self, turn_id: str, ref: ConversationRef) -> None:
        """A button carries only the turn's id, and in a room anyone can press it."""
        with contextlib.suppress(Unavailable):
            await self.host.agent.conversations.note(self._name(turn_id), encode(_Asked(ref)))

    async def rate(self, user_id: str, turn_id: str, rating: Rating | None, comment: str | None = None) -> str:
        """No `rating` takes one back. Returns what to tell the person."""
        log = self.host.agent.feedback
        try:
            if (ref := await self._conversation(turn_id)) is None:
                return GONE
            if ref.caller.user_id != user_id:
                return NOT_YOURS
            if rating:
                await log.give(ref, turn_id, rating, comment)
                return COMMENTED if comment else SHARED
            was_given = await log.given(ref, turn_id)
            await log.withdraw(ref, turn_id)
            return WITHDRAWN if was_given else ""
        except NotFound:
            return GONE
        except AgentError as error:
            return str(error)

    async def typed(self, caller: Caller, said: list[DialogueLine], text: str) -> str:
        """A thumb is for the person's last answer here. A comment alone is for the one that they rated last."""
        rating, comment = thumb_in(text)
        own = [
            (turn_id, ref)
            for turn_id in list(dict.fromkeys(line.turn_id for line in reversed(said) if line.turn_id))[:RECENT_TURNS]
            if (ref := await self._conversation(turn_id)) and ref.caller.user_id == caller.user_id
        ]
        if rating and own:
            return await self.rate(caller.user_id, own[0][0], rating, comment.strip() or None)
        given = [found for turn_id, ref in own if (found := await self.host.agent.feedback.given(ref, turn_id))]
        last = max(given, key=lambda each: each.at, default=None)
        if last and text.lower().strip(' ."') == "remove":
            return await self.rate(caller.user_id, last.id, None)
        if last and text and time.time() - last.at < COMMENT_SECONDS:
            return await self.rate(caller.user_id, last.id, last.rating, text)
        return HOW_TO_RATE

    async def _conversation(self, turn_id: str) -> ConversationRef | None:
        stored = await self.host.agent.conversations.noted(self._name(turn_id))
        return decode(_Asked, stored).ref if stored else None

    def _name(self, turn_id: str) -> str:
        return key("asked", self.platform, turn_id)


async def show_sources(out: MessageSender, caller: Caller, said: list[DialogueLine]) -> None:
    last = said[-1].evidence if said else None
    if not (last and last.sources):
        return await out.text(NO_SOURCES)
    for source in last.sources[-SHOWN_SOURCES:]:
        await out.markdown(evidence.in_full(source))
        if source.sample:
            await out.table(source.sample, caller)
    if (earlier := len(last.sources) - SHOWN_SOURCES) > 0:
        await out.text(f"{earlier} earlier {'query is' if earlier == 1 else 'queries are'} not shown.")
    return None
