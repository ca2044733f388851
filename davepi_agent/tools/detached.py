"""Runs an approved call for a change set's job, which has no turn."""

from collections.abc import Sequence
from dataclasses import dataclass

from davepi_agent.changes.sets import Call, ChangeSet
from davepi_agent.core.codec import Json
from davepi_agent.core.context import TurnContext
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.requests import TurnRequest
from davepi_agent.core.tools import Toolset
from davepi_agent.core.writes import Change, ProposedWrite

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
        return TurnContext(changes.id, request, lambda _: None, _Nobody(), changes.agent_key, offered=frozenset(tools))


class _Nobody:
    """The `Consent` of a job: there is nobody to ask, so it can start no further write."""

    listening = halted = False

    def granted(self, writes: Sequence[ProposedWrite]) -> bool:
        return False

    async def follow(self, set_id: str) -> None: ...

    def unfollow(self, set_id: str) -> None: ...

    async def begin_write(self, title: str) -> bool:
        return False
