"""Has the watches that look at one moment read at the same instant, so that the backend gets them in one request."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from davepi_agent.core.context import TurnContext
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.data.datasets import Dataset
from davepi_agent.data.resources import Progress, RemoteTable, Resources
from davepi_agent.data.sql.messages import Shape

GATHER_SECONDS = 0.5


class GatheredResources:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        # How many looks are under way, and how many of those wait to read.
        self.looks = self._waiting = 0
        self._go = asyncio.Event()

    async def names(self, context: TurnContext) -> list[str]:
        return await self._resources.names(context)

    async def table(self, name: str, context: TurnContext) -> RemoteTable | None:
        found = await self._resources.table(name, context)
        return found and _GatheredTable(found, self)

    async def matches(self, call: ToolCall, context: TurnContext) -> RemoteTable:
        return await self._resources.matches(call, context)

    async def gather(self) -> None:
        """Wait, briefly, until every look that is under way is ready to read."""
        go, loop = self._go, asyncio.get_running_loop()
        self._waiting += 1
        if self._waiting >= self.looks:
            loop.call_soon(self._release, go)
        elif self._waiting == 1:
            loop.call_later(GATHER_SECONDS, self._release, go)
        await go.wait()

    def _release(self, go: asyncio.Event) -> None:
        if go is self._go:
            self._go, self._waiting = asyncio.Event(), 0
            go.set()


@dataclass(frozen=True)
class _GatheredTable:
    table: RemoteTable
    resources: GatheredResources

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def shape(self) -> Shape:
        return self.table.shape

    async def read(
        self, keys: Collection[str], conditions: Sequence[JsonObject], progress: Progress
    ) -> tuple[Dataset, bool]:
        await self.resources.gather()
        return await self.table.read(keys, conditions, progress)

    async def other_values(self, key: str, named: Collection[str]) -> list[str]:
        """They only advise a model, so they are not worth a request."""
        return []
