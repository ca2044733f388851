"""Copies each conversation's dialogue to dAvePi, off the reply's path, and restores it into an empty store."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from cachetools import LRUCache

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.leases import Lease
from davepi_agent.core.concurrency.tasks import Tasks, at_most, together
from davepi_agent.core.conversations import PREVIEW_LENGTH, Summary
from davepi_agent.core.errors import AgentError, Unlinked
from davepi_agent.core.messages import DialogueLine, dialogue
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.storage.codec import Json, JsonObject, compact, decode, encode
from davepi_agent.core.storage.store import key
from davepi_agent.engine.conversations import StoredConversations
from davepi_agent.engine.stored_format import Header

from ..client.backend import Backend, ToolRefused
from .mirror_rows import RowNames, fitting, history, joined, last_turn_at, pieces, place

log = logging.getLogger(__name__)

# Turns that end within one interval are saved together. It is also the pause before a retry.
SWEEP_SECONDS = 15.0
# What the backend refuses, it will refuse again until someone changes a role or a schema.
REFUSED_SECONDS = 3600
FLUSH_SECONDS = 5.0
# How long a deletion waits for its rows to be blanked. After that it goes on in the background.
BLANK_SECONDS = 1.0
AT_ONCE = 8
ROWS_PER_PAGE = 50
MAX_LISTED_ROWS = 5000
LISTING_SECONDS = 3600
LISTING_PATIENCE_SECONDS = 3
REMEMBERED = 5000


@dataclass(slots=True)
class _Cursor:
    """How far the copy has got. Repeating the work from here writes the same text to the same rows."""

    epoch: str
    # Messages before this position are in the rows, as are `done` pieces of those after it.
    position: int
    part: int
    # While a copy is under way, the position that it will reach.
    goal: int | None = None
    done: int = 0
    # The row being filled.
    row_id: str = ""
    held: list[JsonObject] = field(default_factory=list)

    def next_row(self) -> None:
        self.part, self.row_id, self.held = self.part + 1, "", []


class DavepiMirror:
    def __init__(self, backend: Backend, conversations: StoredConversations, agent_key: str) -> None:
        self._backend, self._conversations, self._agent_key = backend, conversations, agent_key
        self._store = conversations.store
        self._queue = key("mirror-queue", agent_key)
        self._tasks = Tasks()
        self._sweeper: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self._failing = False
        # For each row that this process wrote, how many entries it then held.
        self._written: LRUCache[str, int] = LRUCache(REMEMBERED)
        # For each identity, its latest caller. A person who signs in again on the web is a new one.
        self._latest: LRUCache[str, Caller] = LRUCache(REMEMBERED)

    def start(self) -> None:
        if (self._sweeper is None or self._sweeper.done()) and not self._closing.is_set():
            self._sweeper = self._tasks.spawn(self._keep_sweeping())

    async def close(self) -> None:
        """What is not copied in time stays queued in the store."""
        self._closing.set()
        await self._tasks.close(FLUSH_SECONDS)

    async def changed(self, ref: ConversationRef) -> None:
        if self._backend.is_tenant(ref.caller):
            self._latest[ref.caller.identity] = ref.caller
            entry = compact(replace(ref, caller=replace(ref.caller, name=""), chat="", thread=None))
            await self._store.index(self._queue, entry, time.time(), None)
            self.start()

    async def flush(self, sender: str) -> None:
        """Copy what one sender has waiting, for at most a few seconds."""
        await asyncio.wait([self._tasks.spawn(self._sweep(sender))], timeout=FLUSH_SECONDS)

    async def restore(self, ref: ConversationRef) -> list[DialogueLine]:
        """An outage is raised: beginning afresh would leave the history behind for good."""
        # Side by side, so that the rows still share a request with the snapshot.
        reads: list[Coroutine[Any, Any, list[Any]]] = [self._erased(ref), self._own_rows(ref)]
        erased, rows = await together(reads)
        return [] if ref.id in erased else joined([entry for row in rows for entry in history(row)])

    @contextlib.asynccontextmanager
    async def erasing(self, ref: ConversationRef) -> AsyncIterator[None]:
        async def mark() -> None:
            if self._backend.is_tenant(ref.caller):
                await self._store.index(self._erased_key(ref), ref.id, time.time(), None)
                await self.changed(ref)

        # Before, in case the daemon dies in between; and after, in case a sweep copied it again meanwhile.
        await mark()
        yield
        await mark()
        # The cursor holds the last row's text, and the listing the first words.
        await self._store.delete(f"{ref.key}:mirror")
        if stored := await self._store.get(name := key("mirrored", self._agent_key, ref.caller.identity)):
            others = [summary for summary in decode(list[Summary], stored) if summary.id != ref.id]
            await self._store.put(name, encode(others), LISTING_SECONDS)
        await asyncio.wait([self._tasks.spawn(self._sweep(ref.caller.key))], timeout=BLANK_SECONDS)

    async def summaries(self, caller: Caller, optional: bool) -> list[Summary]:
        self._latest[caller.identity] = caller
        if not optional:
            return await self._summaries(caller)

        async def unless_down() -> list[Summary]:
            with contextlib.suppress(AgentError):
                return await self._summaries(caller)
            return []

        # A slow listing goes on, and is kept for the next request.
        done, _ = await asyncio.wait([self._tasks.spawn(unless_down())], timeout=LISTING_PATIENCE_SECONDS)
        return done.pop().result() if done else []

    async def _summaries(self, caller: Caller) -> list[Summary]:
        # Rows come with their whole text, and newer conversations are in the store anyway, so the list is kept.
        name = key("mirrored", self._agent_key, caller.identity)
        if stored := await self._store.get(name):
            return decode(list[Summary], stored)
        names, found = RowNames(ConversationRef(caller, "")), dict[str, Summary]()
        erased = await self._erased(names.ref)
        async for row in self._rows(caller, names.owner_filter(), "_id:desc", MAX_LISTED_ROWS):
            if names.owns(row) and (lines := history(row)):
                id = place(row)[0]
                latest = found[id].last_turn_at if id in found else last_turn_at(row)
                found[id] = Summary(id, lines[0]["content"][:PREVIEW_LENGTH], latest)
        erased += await self._erased(names.ref)
        listed = [summary for summary in found.values() if summary.id not in erased]
        await self._store.put(name, encode(listed), LISTING_SECONDS)
        return listed

    def _erased_key(self, ref: ConversationRef) -> str:
        return key("mirror-erased", self._agent_key, ref.owner)

    async def _erased(self, ref: ConversationRef) -> list[str]:
        """The owner's deleted conversations whose rows are not blank yet."""
        return [id for id, _ in await self._store.ranked(self._erased_key(ref))]

    async def _own_rows(self, ref: ConversationRef) -> list[JsonObject]:
        names = RowNames(ref)
        return [row async for row in self._rows(ref.caller, names.filter(), "conversationId:asc") if names.owns(row)]

    async def _blank(self, ref: ConversationRef) -> None:
        """Blanked and not deleted, since dAvePi keeps the text of a deleted row."""
        for row in await self._own_rows(ref):
            if history(row) or row.get("systemSnapshot"):
                record = {"history": "[]", "systemSnapshot": ""}
                await self._backend.call(ref.caller, "update_conversation", {"id": row["_id"], "record": record})
        await self._store.delete(f"{ref.key}:mirror")
        await self._store.unindex(self._erased_key(ref), ref.id)

    async def _rows(self, caller: Caller, where: JsonObject, sort: str, limit: int = 0) -> AsyncIterator[JsonObject]:
        if not self._backend.is_tenant(caller):
            return
        for page in itertools.count(1):
            rows = await self._find(caller, where, sort=sort, page=page, perPage=ROWS_PER_PAGE)
            for row in rows:
                yield row
            if len(rows) < ROWS_PER_PAGE or page * ROWS_PER_PAGE == limit:
                return

    async def _find(self, caller: Caller, where: JsonObject, **args: Json) -> list[JsonObject]:
        where = {"agentKey": self._agent_key, "channel": caller.channel, **where}
        return await self._backend.rows(caller, "conversation", where, **args)

    async def _keep_sweeping(self) -> None:
        while True:
            async with at_most(SWEEP_SECONDS):
                await self._closing.wait()
            last = self._closing.is_set()
            with contextlib.suppress(AgentError):  # the store is down
                await self._sweep(None)
            if last:
                return

    async def _sweep(self, sender: str | None) -> None:
        # An entry's score is when it is due. The extra minute allows for another replica's clock.
        # One that is further off than any pause was queued while the clock was ahead.
        soon, queued = time.time() + 60, reversed(await self._store.ranked(self._queue))
        entries = (entry for entry, due in queued if not soon <= due <= soon + REFUSED_SECONDS)
        failures: list[AgentError] = []

        async def work() -> None:
            for entry in entries:
                ref = decode(ConversationRef, entry.encode())
                try:
                    if sender in (None, ref.caller.key):
                        await self._settle_as_anyone(entry, ref)
                    else:
                        await asyncio.sleep(0)
                except Unlinked:
                    pass  # It waits until they link again, or the conversation expires.
                except AgentError as error:
                    failures.append(error)
                    if isinstance(error, ToolRefused) and error.no_such_tool:  # a backend without the schema
                        await self._store.unindex(self._queue, entry)
                    elif isinstance(error, ToolRefused) and not error.unexplained:
                        await self._store.index(self._queue, entry, time.time() + REFUSED_SECONDS, None)

        await together(work() for _ in range(AT_ONCE))
        if failures and not self._failing:
            log.warning("%d conversations could not be copied to dAvePi: %s", len(failures), failures[0])
        self._failing = bool(failures)

    async def _settle_as_anyone(self, entry: str, ref: ConversationRef) -> None:
        try:
            await self._settle(entry, ref)
        except Unlinked:
            if (latest := self._latest.get(ref.caller.identity, ref.caller)).key == ref.caller.key:
                raise
            await self._settle(entry, replace(ref, caller=latest))

    async def _settle(self, entry: str, ref: ConversationRef) -> None:
        lease = await Lease.acquire(self._store, f"{ref.key}:mirror", FLUSH_SECONDS)
        if lease is None:
            return
        try:
            if ref.id in await self._erased(ref):
                await self._blank(ref)
            header = await self._conversations.header(ref)
            reached = await self._copy(ref, header, lease) if header else 0
            # A turn may have ended during the copy. Its entry then stays, so that a crash here cannot drop it.
            if not await self._has_more(ref, reached):
                await self._store.unindex(self._queue, entry)
                if await self._has_more(ref, reached):
                    await self._store.index(self._queue, entry, time.time(), None)
        finally:
            await lease.release()

    async def _has_more(self, ref: ConversationRef, reached: int) -> bool:
        if ref.id in await self._erased(ref):
            return True
        return bool(await self._conversations.header(ref) and await self._conversations.messages(ref, reached))

    async def _copy(self, ref: ConversationRef, header: Header, lease: Lease) -> int:
        async def note(cursor: _Cursor) -> None:
            # It must outlast the conversation, or old messages would be copied again.
            ttl = self._conversations.lifetime(ref) * 2
            await self._store.put(f"{ref.key}:mirror", encode(cursor), ttl, lease.fence)

        cursor = await self._cursor(ref, header)
        while messages := await self._conversations.messages(ref, cursor.position):
            # A retry covers the same messages as the attempt before it, so that it cuts the same pieces.
            retry = cursor.goal is not None
            cursor.goal = cursor.goal or cursor.position + len(messages)
            waiting = list(pieces(dialogue(messages[: cursor.goal - cursor.position])))
            while cursor.done < len(waiting):
                await note(cursor)
                await self._write(ref, header, cursor, waiting)
            cursor.position, cursor.goal, cursor.done = cursor.goal, None, 0
            await note(cursor)
            if not retry:
                break
        return cursor.position

    async def _cursor(self, ref: ConversationRef, header: Header) -> _Cursor:
        stored = await self._store.get(f"{ref.key}:mirror")
        if stored and (cursor := decode(_Cursor, stored)).epoch == header.epoch:
            return cursor
        # Rows that are already there are never written again. A deleted one still holds its name.
        names = RowNames(ref)
        last = await self._find(ref.caller, names.filter(), sort="conversationId:desc", perPage=1, includeDeleted=True)
        return _Cursor(header.epoch, header.restored, place(last[0])[1] + 1 if last else names.first_part)

    async def _write(self, ref: ConversationRef, header: Header, cursor: _Cursor, waiting: list[JsonObject]) -> None:
        """Make one request's worth of progress."""
        count = fitting(cursor.held, itertools.islice(waiting, cursor.done, None))
        if not count:
            cursor.next_row()
            return
        held = cursor.held + waiting[cursor.done : cursor.done + count]
        record = {"history": compact(held), "lastTurnAt": datetime.fromtimestamp(header.last_turn_at, UTC).isoformat()}
        if row_id := await (self._update if cursor.row_id else self._create)(ref, cursor, record):
            cursor.row_id, cursor.held, cursor.done = row_id, held, cursor.done + count
            self._written[row_id] = len(held)
        else:
            cursor.next_row()

    async def _update(self, ref: ConversationRef, cursor: _Cursor, record: JsonObject) -> str | None:
        try:
            if self._written.get(cursor.row_id) != len(cursor.held):
                # A row is only ever extended. A store that was restored from a backup knows less than it holds.
                row = await self._backend.call(ref.caller, "get_conversation", {"id": cursor.row_id})
                if not record["history"].startswith((row.get("history") or "").removesuffix("]")):
                    return None
            await self._backend.call(ref.caller, "update_conversation", {"id": cursor.row_id, "record": record})
        except ToolRefused as refusal:
            if refusal.reason == "NOT_FOUND":  # someone deleted it
                return None
            raise
        return cursor.row_id

    async def _create(self, ref: ConversationRef, cursor: _Cursor, record: JsonObject) -> str | None:
        names = RowNames(ref)
        named = {"conversationId": names.name(cursor.part), "channelUserId": names.speaker}
        row = {"agentKey": self._agent_key, "channel": ref.caller.channel, **named, **record}
        try:
            return str((await self._backend.call(ref.caller, "create_conversation", {"record": row}))["_id"])
        except ToolRefused as refusal:
            if refusal.reason != "DUPLICATE":
                raise
        # Our own, if the reply to an earlier attempt was lost. Any other row is left alone.
        found = await self._find(ref.caller, named)
        return found[0]["_id"] if found and found[0].get("history") == record["history"] else None
