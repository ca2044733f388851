"""Names for results (`r1`, `r2`, …), and what each name stands for."""

import contextlib
import re
from dataclasses import dataclass, field, replace

import orjson

from davepi_agent.core.concurrency.budgets import StorageLimit
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.sources import Source
from davepi_agent.core.storage.codec import adapter, encode
from davepi_agent.core.visuals import Column
from davepi_agent.engine.conversations import StoredConversations

from .datasets import Dataset, profile
from .rows import Rows

VERSION = 2
# A conversation keeps rows that cannot be read again, if they are not too large.
KEPT_BYTES = 1_000_000
NAME = re.compile(r"r([1-9][0-9]{0,8})")


@dataclass(frozen=True, slots=True)
class Handle:
    """It stands for a query, for all the matches of a list call, or else for the rows in `dataset`."""

    # For a query or a call: all its rows, while they are in hand and no write has come after them.
    dataset: Dataset | None = None
    sql: str = ""
    call: ToolCall | None = None
    # The rows that the model saw, which come first among ties.
    first_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _Stored:
    version: int
    name: str
    sql: str = ""
    call: ToolCall | None = None
    first_ids: tuple[str, ...] = ()
    lines: str = ""
    columns: tuple[Column, ...] = ()
    top_level: tuple[str, ...] = ()
    source: Source = field(default_factory=Source)
    preferred: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    partial: bool = False


class Handles:
    """One turn's view of its conversation's handles. Specialists share it."""

    def __init__(self, conversations: StoredConversations, zone: str, context: TurnContext) -> None:
        self._conversations, self._zone, self._ledger = conversations, zone, context.ledger
        self._ref = context.request.conversation
        # Each is held with the number of writes made before it, since a later write may have changed its rows.
        self._made: dict[str, tuple[int, Handle]] = {}

    @property
    def count(self) -> int:
        """How many this turn has made."""
        return len(self._made)

    async def add(self, handle: Handle, writes: int) -> str:
        ref = self._ref
        number = await self._conversations.next_handle(ref) if ref else self.count + 1
        self._made[name := f"r{number}"] = (writes, handle)
        if ref and (stored := _stored(name, handle)):
            with contextlib.suppress(StorageLimit):
                key, ttl = self._conversations.handle_key(ref, number), self._conversations.lifetime(ref)
                await self._conversations.store.put(key, encode(stored), ttl)
        return name

    async def get(self, name: str, among: int) -> Handle:
        """Of this turn's, only the first `among` count: a model that guessed a later name may have guessed wrong."""
        if name not in self._made:
            return await self._load(name)
        if list(self._made).index(name) >= among:
            raise no_such_handle(name)
        writes, handle = self._made[name]
        if writes == len(self._ledger.writes) or not handle.dataset:
            return handle
        if handle.sql or handle.call:
            return replace(handle, dataset=None)
        return Handle(handle.dataset.noting("These rows were read before the change just made."))

    async def _load(self, name: str) -> Handle:
        data = None
        if self._ref and (found := NAME.fullmatch(name)):
            data = await self._conversations.store.get(self._conversations.handle_key(self._ref, int(found[1])))
        value = orjson.loads(data) if data else None
        if not value or value["name"] != name:
            raise no_such_handle(name)
        stored: _Stored = adapter(_Stored).validate_python(value)
        if stored.version == 1:
            return self._from_version_1(value["handle"])
        if stored.sql or stored.call:
            return Handle(None, stored.sql, stored.call, stored.first_ids)
        columns = {column.key: column for column in stored.columns}
        rows = Rows(stored.lines.encode())
        return Handle(
            Dataset(rows, columns, stored.top_level, stored.source, stored.preferred, stored.tools, stored.partial)
        )

    def _from_version_1(self, old: dict[str, dict[str, object]]) -> Handle:
        records = list(Rows(str(old["rows"]["lines"]).encode()))
        if old["call"]:
            return Handle(call=adapter(ToolCall).validate_python(old["call"]), first_ids=ids_of(records))
        notes = adapter(tuple[str, ...]).validate_python(old["rows"]["notes"])
        dataset = profile(records, self._zone, Source(notes=notes))
        # Only money had a type that its values do not show.
        declared = adapter(list[Column]).validate_python(old["shape"]["columns"])
        money = {each.key: each for each in declared if each.kind == "money" and each.key in dataset.columns}
        return Handle(replace(dataset, columns=dataset.columns | money, partial=bool(notes)))


def ids_of(records: list[dict[str, object]]) -> tuple[str, ...]:
    return tuple(str(row["_id"]) for row in records if "_id" in row)


def _stored(name: str, handle: Handle) -> _Stored | None:
    if handle.sql or handle.call or not (dataset := handle.dataset):
        return _Stored(VERSION, name, handle.sql, handle.call, handle.first_ids)
    if dataset.rows.size > KEPT_BYTES:
        return None
    return _Stored(
        VERSION,
        name,
        lines=b"".join(dataset.rows.pieces()).decode(),
        columns=tuple(dataset.columns.values()),
        top_level=dataset.top_level,
        source=dataset.source,
        preferred=dataset.preferred,
        tools=dataset.tools,
        partial=dataset.partial,
    )


def no_such_handle(name: str) -> ToolError:
    return ToolError(
        f"No handle {name!r} existed when this call began. Use one that a result has given you, or else list again."
    )
