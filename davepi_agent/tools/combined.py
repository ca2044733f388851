"""Several toolsets as one. Where names clash, the earlier toolset keeps the name."""

from collections.abc import Sequence
from functools import lru_cache

from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.storage.codec import Json
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.core.writes import Change


class Combined(Toolset):
    def __init__(self, toolsets: Sequence[Toolset]) -> None:
        self._toolsets = toolsets

    async def offer(self, caller: Caller) -> Offer:
        return (await self._merged(caller))[0]

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        return await (await self._owner(call, context)).call(call, context)

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        return await (await self._owner(call, context)).preview(call, context)

    async def _merged(self, caller: Caller) -> tuple[Offer, dict[str, int]]:
        return _merge(tuple([await toolset.offer(caller) for toolset in self._toolsets]))

    async def _owner(self, call: ToolCall, context: TurnContext) -> Toolset:
        _, owners = await self._merged(context.caller)
        if call.name not in owners:
            raise ToolError(f"{call.name} is no longer available.")
        return self._toolsets[owners[call.name]]


@lru_cache(maxsize=64)
def _merge(offers: tuple[Offer, ...]) -> tuple[Offer, dict[str, int]]:
    tools: list[Tool] = []
    owners: dict[str, int] = {}
    for position, offer in enumerate(offers):
        for tool in offer.tools:
            if tool.name not in owners:
                owners[tool.name] = position
                tools.append(tool)
    guides = tuple(guide for offer in offers for guide in offer.guides)
    return Offer(tuple(tools), guides, tuple(group for offer in offers for group in offer.groups)), owners
