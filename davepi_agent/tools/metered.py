"""Charges the turn for what its tools put in the transcript: their results, and what they show."""

from dataclasses import dataclass, replace

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.budgets import StorageLimit, running_budget
from davepi_agent.core.context import TurnContext
from davepi_agent.core.events import Event, Rendered
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.storage.codec import Json, encode
from davepi_agent.core.tools import Offer, Toolset
from davepi_agent.core.writes import Change


@dataclass(frozen=True)
class Metered(Toolset):
    toolset: Toolset

    async def offer(self, caller: Caller) -> Offer:
        return await self.toolset.offer(caller)

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        if (budget := running_budget()) is None:
            return await self.toolset.call(call, context)

        def emit(event: Event) -> None:
            if isinstance(event, Rendered):
                budget.take(len(encode(event)))
            context.emit(event)

        budget.take(0)
        value = await self.toolset.call(call, replace(context, emit=emit))
        try:
            budget.take(len(encode(value)))
        except StorageLimit as error:
            # No error, since the call may have been a write, and an error says that nothing was done.
            return f"The call ran, and its result is left out. {error}"
        return value

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        return await self.toolset.preview(call, context)
