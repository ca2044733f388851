"""Runs an approved call for a change set's job, which has no turn."""

from dataclasses import dataclass

from davepi_agent.changes.sets import Call, ChangeSet
from davepi_agent.core.context import Nobody, TurnContext
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.requests import TurnRequest
from davepi_agent.core.storage.codec import Json
from davepi_agent.core.tools import Toolset
from davepi_agent.core.writes import Change

from .policy import Policy


@dataclass(frozen=True)
class DetachedTools:
    toolset: Toolset
    policy: Policy

    def permits(self, name: str, always_asked: bool) -> bool:
        return self.policy.lists(name) and (always_asked or self.policy.writes != "deny")

    async def preview(self, changes: ChangeSet, call: Call) -> Change | None:
        return await self.toolset.preview(ToolCall(call.id, call.name, call.args), await self._context(changes))

    async def run(self, changes: ChangeSet, call: Call) -> Json:
        return await self.toolset.call(ToolCall(call.id, call.name, call.args), await self._context(changes))

    async def _context(self, changes: ChangeSet) -> TurnContext:
        _, tools = self.policy.narrow(await self.toolset.offer(changes.caller), changes.caller)
        request = TurnRequest(changes.caller, "", changes.conversation)
        return TurnContext(changes.id, request, lambda _: None, Nobody(), changes.agent_key, offered=frozenset(tools))
