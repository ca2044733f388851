"""The exchanges that people have rated. Each is a copy, so the operator never reads a conversation."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.conversations import COMMENT_LENGTH, Feedback, Rating
from davepi_agent.core.errors import InvalidRequest, NotFound
from davepi_agent.core.messages import DialogueLine
from davepi_agent.core.parts import Evidence, File, Part, Text
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Store, key
from davepi_agent.core.visuals import Visual

SHARED_LENGTH = 8000
SHORTEST_ID = 6
# Its members are the keys of the exchanges, which lie under their conversations' keys.
_ALL = key("feedback", "1")


@dataclass(frozen=True)
class StoredFeedback:
    store: Store
    retention_seconds: float
    read: Callable[[ConversationRef], Awaitable[list[DialogueLine]]]

    async def give(self, ref: ConversationRef, turn_id: str, rating: Rating, comment: str | None = None) -> Feedback:
        if len(comment or "") > COMMENT_LENGTH:
            raise InvalidRequest(f"A comment has at most {COMMENT_LENGTH:,} characters.")
        earlier = await self.given(ref, turn_id) or await self._exchange(ref, turn_id)
        comment = earlier.comment if comment is None else comment.strip()
        feedback, name = replace(earlier, rating=rating, comment=comment, at=time.time()), _key(ref, turn_id)
        # The indexes come first, so that a deletion finds whatever was stored.
        for index in (f"{ref.key}:feedback", _ALL):
            await self.store.index(index, name, feedback.at, self.retention_seconds)
        await self.store.put(name, encode(feedback), self.retention_seconds)
        return feedback

    async def withdraw(self, ref: ConversationRef, turn_id: str) -> None:
        await self.store.delete(name := _key(ref, turn_id))
        for index in (f"{ref.key}:feedback", _ALL):
            await self.store.unindex(index, name)

    async def erase(self, ref: ConversationRef) -> None:
        for name, _ in await self.store.ranked(f"{ref.key}:feedback"):
            await self.store.delete(name)
            await self.store.unindex(_ALL, name)
        await self.store.delete(f"{ref.key}:feedback")

    async def given(self, ref: ConversationRef, turn_id: str) -> Feedback | None:
        return await self._load(_key(ref, turn_id))

    async def given_in(self, ref: ConversationRef) -> list[Feedback]:
        found = await together(self._load(name) for name, _ in await self.store.ranked(f"{ref.key}:feedback"))
        return [each for each in found if each and each.person == _person(ref)]

    async def latest(self, before: float | None, limit: int, rating: Rating | None = None) -> list[Feedback]:
        found: list[Feedback] = []
        while len(found) < limit and (ranked := await self.store.ranked(_ALL, before, max(limit, 50))):
            for (name, at), each in zip(ranked, await together(self._load(name) for name, _ in ranked), strict=True):
                if each and rating in (None, each.rating):
                    found.append(each)
                elif each is None and at < time.time() - self.retention_seconds:
                    await self.store.unindex(_ALL, name)
            before = ranked[-1][1]
        return found[:limit]

    async def find(self, feedback_id: str) -> Feedback:
        ranked = await self.store.ranked(_ALL) if len(feedback_id) >= SHORTEST_ID else []
        names = [name for name, _ in ranked if name.rpartition(":")[2].startswith(feedback_id)]
        if len(names) != 1 or (found := await self._load(names[0])) is None:
            raise NotFound(f"No rated exchange has the id {feedback_id!r}.")
        return found

    async def _load(self, name: str) -> Feedback | None:
        stored = await self.store.get(name)
        return None if stored is None else decode(Feedback, stored)

    async def _exchange(self, ref: ConversationRef, turn_id: str) -> Feedback:
        lines = [line for line in await self.read(ref) if line.turn_id == turn_id] if turn_id else []
        if len(lines) < 2:
            raise NotFound("No such answer.")
        evidence = lines[-1].evidence or Evidence()
        evidence = replace(evidence, sources=tuple(replace(source, sample=None) for source in evidence.sources))
        return Feedback(
            turn_id, "up", "", 0, _person(ref), ref.caller.name, _shared(lines[0]), _shared(lines[-1]), evidence
        )


def _key(ref: ConversationRef, turn_id: str) -> str:
    return f"{ref.key}:{key('feedback', turn_id)}"


def _person(ref: ConversationRef) -> str:
    """The id of a linked browser is a secret."""
    caller = ref.caller
    return f"{caller.channel}:{'visitor' if caller.kind == 'visitor' else caller.account or caller.user_id}"


def _shared(line: DialogueLine) -> str:
    return "\n\n".join(filter(None, map(_words, line.parts)))[:SHARED_LENGTH]


def _words(part: Part) -> str:
    """Quoted messages are other people's, and files and rows are more than the person meant to share."""
    if isinstance(part, File):
        return f"[File: {part.name}]"
    if isinstance(part, Visual):
        return f"[{part.type.capitalize()}: {part.title or 'untitled'}]"
    return part.text if isinstance(part, Text) else ""
