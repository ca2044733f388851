"""Stored conversations: a small header, and an append-only list of messages."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from cachetools import LRUCache

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.leases import Lease, holding
from davepi_agent.core.concurrency.tasks import result_of, together
from davepi_agent.core.conversations import PREVIEW_LENGTH, RunningTurn, Summary, export_key
from davepi_agent.core.errors import NotFound, TurnActive
from davepi_agent.core.messages import AssistantMessage, DialogueLine, Message, ToolResults, dialogue
from davepi_agent.core.parts import text_of
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.schedules import RECEIPT_SECONDS, Post
from davepi_agent.core.storage.codec import encode
from davepi_agent.core.storage.store import Fence, Store, key
from davepi_agent.core.visuals import Table

from .approvals import open_cards, with_open_cards
from .feedback import StoredFeedback
from .file_store import FileStore, sent_elsewhere
from .posts import is_among, messages_of
from .running_turns import running_turn
from .stored_format import Header, decode_header, decode_message, encode_message
from .transcript import Transcript, latest_turns

CACHE_BYTES = 32_000_000
READ_PAGE = 500
RECENT_BYTES = 64_000
KEPT_HANDLES = 30
POST_WAIT_SECONDS = 5


class Mirror(Protocol):
    """A copy of the dialogue that outlives the store."""

    async def changed(self, ref: ConversationRef) -> None:
        """Note durably that there is more to copy. The copying happens later."""

    async def restore(self, ref: ConversationRef) -> list[DialogueLine]: ...

    def erasing(self, ref: ConversationRef) -> contextlib.AbstractAsyncContextManager[None]:
        """Put around a deletion. The copy is never restored again, and is blanked as soon as it can be reached."""

    async def summaries(self, caller: Caller, optional: bool) -> list[Summary]:
        """The caller's mirrored conversations on their own channel. If `optional`, an outage gives none."""


@dataclass(slots=True)
class Conversation:
    """A conversation as the turn that holds its lease has it."""

    ref: ConversationRef
    header: Header
    transcript: Transcript
    # An append that failed or was not waited for, and may be stored all the same.
    in_doubt: asyncio.Task[int] | None = None


class StoredConversations:
    def __init__(self, store: Store, retention_seconds: float, visitor_files: bool = False) -> None:
        self.store, self.files = store, FileStore(store, visitor_files)
        self.feedback = StoredFeedback(store, retention_seconds, self.read)
        self.mirror: Mirror | None = None
        # Each deletes what another part keeps for a conversation.
        self.erasers: list[Callable[[ConversationRef], Awaitable[None]]] = []
        self._retention_seconds = retention_seconds
        self._windows: LRUCache[str, Transcript] = LRUCache(CACHE_BYTES, getsizeof=_bytes_held)

    def lifetime(self, ref: ConversationRef) -> float:
        return ref.session_seconds or self._retention_seconds

    async def header(self, ref: ConversationRef) -> Header | None:
        stored = await self.store.get(ref.key)
        return None if stored is None else decode_header(stored)

    async def exists(self, ref: ConversationRef) -> bool:
        return await self.store.get(ref.key) is not None

    async def running(self, ref: ConversationRef) -> RunningTurn | None:
        return await running_turn(self.store, ref)

    async def list_first(self, ref: ConversationRef) -> None:
        await self.store.index(key("conversations", ref.owner), ref.id, time.time(), self.lifetime(ref))
        if title := await self.store.get(f"{ref.key}:title"):
            await self.store.swap(f"{ref.key}:title", title, title, self.lifetime(ref))

    async def revision(self, ref: ConversationRef, settled: bool = False) -> str:
        async with holding(self.store, ref.key) if settled else contextlib.nullcontext():
            header = await self.header(ref)
        return f"{header.epoch} {header.last_turn_at}" if header else ""

    async def is_unfinished(self, ref: ConversationRef) -> bool:
        header = await self.header(ref)
        window = await self.messages(ref, header.start) if header else []
        # A turn is also saved before each approval and write, where its last message still calls tools.
        return any(not isinstance(last, AssistantMessage) or last.calls for last in window[-1:])

    async def messages(self, ref: ConversationRef, start: int = 0) -> list[Message]:
        messages: list[Message] = []
        # A page at a time, so that decoding a long conversation lets other turns run.
        while True:
            page = await self.store.read(f"{ref.key}:messages", start + len(messages), READ_PAGE)
            messages.extend(map(decode_message, page))
            if len(page) < READ_PAGE:
                return messages

    async def open(
        self, ref: ConversationRef, header: Header | None, fence: Fence, history: tuple[DialogueLine, ...] = ()
    ) -> Conversation:
        if header is None:
            return await self._begin(ref, fence, history)
        transcript = self._windows.pop(header.epoch, None)
        if transcript is None or (transcript.start, transcript.native_from) != (header.start, header.native_from):
            transcript = Transcript(start=header.start, digest=header.digest, native_from=header.native_from)
        # Another replica may have added to it.
        for message in await self.messages(ref, transcript.end):
            transcript.load(message)
        return Conversation(ref, header, transcript)

    async def save(self, conversation: Conversation, fence: Fence) -> None:
        ref, header, transcript = conversation.ref, conversation.header, conversation.transcript
        header.start, header.digest, header.native_from = transcript.start, transcript.digest, transcript.native_from
        header.preview = (
            header.preview or next((line.content for line in dialogue(transcript.unsaved)), "")[:PREVIEW_LENGTH]
        )
        ttl = self.lifetime(ref)
        # A header without the messages it counts as restored would hide the mirror's copy after a crash.
        if len(transcript.unsaved) == transcript.end:
            await self._append(conversation, fence)
            await self.store.put(ref.key, encode(header), ttl, fence)
        else:
            await self.store.put(ref.key, encode(header), ttl, fence)
            await self._append(conversation, fence)
        if ref.session_seconds is None:
            await self.store.index(key("conversations", ref.owner), ref.id, header.last_turn_at, ttl)

    async def close(self, conversation: Conversation, fence: Fence, writing: tuple[str, ...] = ()) -> None:
        """Save the end of a turn."""
        conversation.header.writing = writing
        conversation.header.last_turn_at = time.time()
        await self.save(conversation, fence)
        # While the model can see a handle, its number must not be given again.
        if any(isinstance(message, ToolResults) for message in conversation.transcript.window):
            await self.store.append(f"{conversation.ref.key}:handles", [], self.lifetime(conversation.ref))
        if conversation.header.has_files:
            await self.files.renew(conversation.ref, self.lifetime(conversation.ref))
        if self.mirror and conversation.ref.session_seconds is None:
            await self.mirror.changed(conversation.ref)
        if _bytes_held(conversation.transcript) < CACHE_BYTES // 2:
            self._windows[conversation.header.epoch] = conversation.transcript

    async def next_handle(self, ref: ConversationRef) -> int:
        # A list and not a counter, because only a list's life can be renewed.
        return await self.store.append(f"{ref.key}:handles", [b""], self.lifetime(ref))

    def handle_key(self, ref: ConversationRef, number: int) -> str:
        """A newer handle takes the place of an old one."""
        return f"{ref.key}:handle:{number % KEPT_HANDLES}"

    async def create(self, ref: ConversationRef) -> None:
        await self.store.put(ref.key, encode(Header()), self.lifetime(ref))

    async def title(self, ref: ConversationRef) -> str:
        return (await self.store.get(f"{ref.key}:title") or b"").decode()

    async def rename(self, ref: ConversationRef, title: str) -> None:
        await self._require(ref)
        # Apart from the header, which a running turn would write back.
        await self.store.put(f"{ref.key}:title", title.encode(), self.lifetime(ref))

    async def delete(self, ref: ConversationRef, patience: float = 0) -> tuple[str, ...]:
        """Returns the ids of its latest turns."""
        await self._require(ref)
        lease = await Lease.acquire(self.store, ref.key, patience)
        if lease is None:
            raise TurnActive("The conversation is still answering.")
        try:
            header = await self.header(ref) or Header()
            async with (
                self.mirror.erasing(ref) if self.mirror and not ref.session_seconds else contextlib.nullcontext()
            ):
                await self._delete_stored(ref)
            self._windows.pop(header.epoch, None)
            return header.turn_ids
        finally:
            await lease.release()

    async def reset(self, ref: ConversationRef) -> None:
        async with holding(self.store, ref.key) as lease:
            conversation = await self.open(ref, await self.header(ref), lease.fence)
            transcript = conversation.transcript
            transcript.window, transcript.start, transcript.digest, transcript.size = [], transcript.end, "", 0
            conversation.header.frozen_at = None
            await self.close(conversation, lease.fence)

    async def add(self, ref: ConversationRef, lines: Sequence[DialogueLine]) -> None:
        async with holding(self.store, ref.key) as lease:
            conversation = await self.open(ref, await self.header(ref), lease.fence)
            conversation.transcript.answer_all("The turn was interrupted before this call finished.")
            for line in lines:
                conversation.transcript.add(replace(line, parts=tuple(map(sent_elsewhere, line.parts))).as_message())
            await self.close(conversation, lease.fence)

    async def post(self, ref: ConversationRef, post: Post) -> None:
        # An earlier attempt noted where it would put it, and a crash may have come before or after that.
        position = await self.store.get(key("post", post.id))
        there = await self.store.read(f"{ref.key}:messages", int(position), 1) if position else []
        if not is_among(post, list(map(decode_message, there))):
            await self._add_post(ref, post)
        await self.store.index(key("unread", ref.owner), ref.id, time.time(), self.lifetime(ref))

    async def unread(self, caller: Caller) -> dict[str, float]:
        oldest = time.time() - self._retention_seconds
        return {name: at for name, at in await self.store.ranked(key("unread", caller.identity)) if at > oldest}

    async def mark_read(self, ref: ConversationRef) -> None:
        if ref.id in await self.unread(ref.caller):
            await self.store.unindex(key("unread", ref.owner), ref.id)

    async def note(self, name: str, value: bytes | None) -> None:
        if value is None:
            await self.store.delete(key("said", name))
        else:
            await self.store.put(key("said", name), value, self._retention_seconds)

    async def noted(self, name: str) -> bytes | None:
        return await self.store.get(key("said", name))

    async def read(self, ref: ConversationRef) -> list[DialogueLine]:
        header = await self.header(ref)
        said = dialogue(with_open_cards(await self.messages(ref), header)) if header else await self._restore(ref)
        if not said:
            raise NotFound("No such conversation.")
        return said

    async def recent(self, ref: ConversationRef) -> list[DialogueLine]:
        header = await self.header(ref)
        if header is None:
            raise NotFound("No such conversation.")
        kept = self._windows.get(header.epoch)
        window = kept.window if kept else await self.messages(ref, header.start)
        return dialogue(window[latest_turns(window, RECENT_BYTES)[0] :])

    async def summaries(self, caller: Caller, before: float | None, limit: int) -> list[Summary]:
        found = await self._stored_summaries(caller, before, limit)
        mirrored = await self.mirror.summaries(caller, optional=bool(found)) if self.mirror else []
        earlier = (summary for summary in mirrored if before is None or summary.last_turn_at < before)
        for summary in sorted(earlier, key=_latest_first):
            if sum(each.last_turn_at > summary.last_turn_at for each in found.values()) >= limit:
                break
            if summary.id not in found and not await self.header(ConversationRef(caller, summary.id)):
                found[summary.id] = summary
        latest = sorted(found.values(), key=_latest_first)[:limit]
        titles = await together(self.title(ConversationRef(caller, summary.id)) for summary in latest)
        return [replace(summary, title=title) for summary, title in zip(latest, titles, strict=True)]

    async def _add_post(self, ref: ConversationRef, post: Post) -> None:
        if (lease := await Lease.acquire(self.store, ref.key, POST_WAIT_SECONDS)) is None:
            raise TurnActive("The conversation is still answering.")
        try:
            conversation = await self.open(ref, await self.header(ref), lease.fence)
            header, transcript = conversation.header, conversation.transcript
            # The next turn still hears of any write that a crash cut off.
            transcript.answer_all("The turn was interrupted before this call finished.", open_cards(header))
            await self.store.put(key("post", post.id), b"%d" % transcript.end, RECEIPT_SECONDS, lease.fence)
            for message in messages_of(post):
                transcript.add(message)
            await self.close(conversation, lease.fence, header.writing)
        finally:
            await lease.release()

    async def _require(self, ref: ConversationRef) -> None:
        if not (await self.running(ref) or await self.exists(ref) or await self._restore(ref)):
            raise NotFound("No such conversation.")

    async def _delete_stored(self, ref: ConversationRef) -> None:
        for erase in self.erasers:
            await erase(ref)
        await self.mark_read(ref)
        await self.files.erase(ref)
        await self.feedback.erase(ref)
        shown = (visual for line in dialogue(await self.messages(ref)) for visual in line.visuals)
        exports = [export_key(ref.caller, visual.export_id) for visual in shown if isinstance(visual, Table)]
        handles = (self.handle_key(ref, number) for number in range(KEPT_HANDLES))
        await self.store.delete(ref.key, f"{ref.key}:messages", f"{ref.key}:title", *exports, *handles)
        await self.store.unindex(key("conversations", ref.owner), ref.id)

    async def _stored_summaries(self, caller: Caller, before: float | None, limit: int) -> dict[str, Summary]:
        found: dict[str, Summary] = {}
        # The index also names conversations that have expired, or whose first turn was never saved.
        while ranked := await self.store.ranked(key("conversations", caller.identity), before, limit):
            previews = await together(self._preview(ConversationRef(caller, name)) for name, _ in ranked)
            for (name, at), preview in zip(ranked, previews, strict=True):
                if preview is not None:
                    found[name] = Summary(name, preview, at)
            if len(found) >= limit or len(ranked) < limit:
                break
            before = ranked[-1][1]
        return found

    async def _preview(self, ref: ConversationRef) -> str | None:
        if header := await self.header(ref):
            return header.preview
        turn = await self.running(ref)
        return text_of(turn.question)[:PREVIEW_LENGTH] if turn else None

    async def _append(self, conversation: Conversation, fence: Fence) -> None:
        ref, transcript = conversation.ref, conversation.transcript
        if conversation.in_doubt:
            await asyncio.wait([conversation.in_doubt])
            del transcript.unsaved[: len(await self.messages(ref, transcript.end - len(transcript.unsaved)))]
            conversation.in_doubt = None
        unsaved, transcript.unsaved = transcript.unsaved, []
        items = list(map(encode_message, unsaved))
        appending = asyncio.create_task(self.store.append(f"{ref.key}:messages", items, self.lifetime(ref), fence))
        try:
            await result_of(appending)
        except BaseException:
            # The next append finds out from the store what became of it, so its error needs no other reader.
            transcript.unsaved[:0] = unsaved
            conversation.in_doubt = appending
            raise

    async def _begin(self, ref: ConversationRef, fence: Fence, history: tuple[DialogueLine, ...]) -> Conversation:
        restored = await self._restore(ref)
        await self.store.delete(f"{ref.key}:messages", fence=fence)
        # An index that is in use never expires, so each new conversation clears out a few that have.
        index = key("conversations", ref.owner)
        for expired, _ in await self.store.ranked(index, time.time() - self._retention_seconds, 4):
            if not await self.exists(replace(ref, id=expired)):
                await self.store.unindex(index, expired)
        transcript = Transcript()
        for line in restored or history:
            transcript.add(line.as_message())
        return Conversation(ref, Header(restored=len(restored)), transcript)

    async def _restore(self, ref: ConversationRef) -> list[DialogueLine]:
        return await self.mirror.restore(ref) if self.mirror and ref.session_seconds is None else []


def _bytes_held(transcript: Transcript) -> int:
    return transcript.size + transcript.native_size + 1000


def _latest_first(summary: Summary) -> float:
    return -summary.last_turn_at
