"""SQL that runs outside any turn: the definitions for `doctor`, and the truths of `eval`."""

import contextlib

from davepi_agent.core.agent import AgentService
from davepi_agent.core.callers import Access, Caller, Sender
from davepi_agent.core.channel import Check
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import Unlinked
from davepi_agent.core.requests import TurnRequest
from davepi_agent.tools.definitions import Definitions
from davepi_agent.tools.detached import _Nobody


async def reading_as(agent: AgentService, caller: Caller) -> TurnContext:
    """With the tools that policy leaves this caller."""
    offered = frozenset(tool.name for tool in (await agent.offer(caller)).tools)
    return TurnContext("", TurnRequest(caller, ""), lambda _: None, _Nobody(), offered=offered)


async def check_definitions(definitions: Definitions, agent: AgentService, access: Access) -> list[Check]:
    context = None
    with contextlib.suppress(Unlinked):
        context = await reading_as(agent, await access.admit(Sender("terminal", "local", standing="operator")))
    return await definitions.check(context)
