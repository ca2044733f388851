"""Names for list results (`r1`, `r2`, …), and the rows behind each name."""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice

from davepi_agent.core.codec import JsonObject, adapter, decode
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.requests import ConversationRef
from davepi_agent.engine.conversations import StoredConversations

from .datasets import Dataset, Pager, Rows, Shape, profile
from .previews import SAMPLE_ROWS, list_view

VERSION = 1
# A conversation keeps the rows of the handles that are not too large.
KEPT_BYTES = 1_000_000
TURN_BYTES = 300_000_000
NAME = re.compile(r"r([1-9][0-9]{0,8})")


@dataclass(frozen=True, slots=True)
class Handle:
    rows: Rows
    shape: Shape
    # The call that gets every match again. None when `rows` is all there is to the handle.
    call: ToolCall | None = None
    # How many matches that call found.
    matches: int = 0


@dataclass(frozen=True, slots=True)
class _Stored:
    version: int
    name: str
    handle: Handle


class Handles:
    """One turn's view of its conversation's handles. Specialists share it."""

    def __init__(
        self, conversations: StoredConversations, pager: Pager | None, zone: str, context: TurnContext
    ) -> None:
        self.zone = zone
        self._conversations, self._pager, self._context = conversations, pager, context
        self._ref = context.request.conversation
        # Each is held with the number of writes made before it, since a later write may have changed its rows.
        self._handles: dict[str, tuple[int, Handle]] = {}
        self._datasets: dict[str, tuple[int, Dataset]] = {}
        self._loading: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._size = 0

    async def add(self, handle: Handle) -> str:
        self._hold(handle.rows)
        name = await self._save(handle, self._ref) if self._ref else f"r{len(self._handles) + 1}"
        self._handles[name] = (len(self._context.ledger.writes), handle)
        return name

    async def show(self, rows: Rows, shape: Shape) -> JsonObject:
        """Give a handle to rows that are all there is to it, and return what the model sees of them."""
        view = list_view(await self.add(Handle(rows, shape)), list(islice(rows, SAMPLE_ROWS)), rows.count)
        return view | {"notes": rows.notes} if rows.notes else view

    async def dataset(self, name: str) -> Dataset | None:
        """All the rows behind a name. A list is fetched afresh once in a turn, and again after a write."""
        async with self._loading[name]:
            writes = len(self._context.ledger.writes)
            if name in self._datasets and self._datasets[name][0] == writes:
                return self._datasets[name][1]
            made_after, handle = self._handles.get(name) or (-1, await self._load(name))
            if handle is None:
                return None
            rows = handle.rows
            if self._pager and handle.call and (rows.count < handle.matches or made_after != writes):
                rows = await self._pager.fetch_all(self._context.caller, handle.call, rows, handle.matches)
                self._hold(rows)
            dataset = await asyncio.to_thread(profile, rows, handle.shape, self.zone)
            self._datasets[name] = (writes, dataset)
            return dataset

    def _hold(self, rows: Rows) -> None:
        if self._size + len(rows.lines) > TURN_BYTES:
            raise ToolError("This turn already holds too much data. Use a narrower filter.")
        self._size += len(rows.lines)

    async def _save(self, handle: Handle, ref: ConversationRef) -> str:
        conversations = self._conversations
        number = await conversations.next_handle(ref)
        name, key = f"r{number}", conversations.handle_key(ref, number)
        if len(handle.rows.lines) > KEPT_BYTES and handle.call:
            handle = replace(handle, rows=replace(handle.rows, lines=b"", count=0))
        if len(handle.rows.lines) <= KEPT_BYTES:
            stored = adapter(_Stored).dump_json(_Stored(VERSION, name, handle))
            await conversations.store.put(key, stored, conversations.lifetime(ref))
        return name

    async def _load(self, name: str) -> Handle | None:
        if not (self._ref and (found := NAME.fullmatch(name))):
            return None
        data = await self._conversations.store.get(self._conversations.handle_key(self._ref, int(found[1])))
        stored = decode(_Stored, data) if data else None
        return stored.handle if stored and stored.name == name else None


def no_such_handle(name: str) -> ToolError:
    return ToolError(
        f"No handle {name!r} existed when this call began. Use one that a result has given you, or else list again."
    )
