"""What `doctor` asks of the definitions in agent.toml."""

import contextlib

from davepi_agent.core.agent import AgentService, reading_as
from davepi_agent.core.callers import AT_THE_TERMINAL, Access
from davepi_agent.core.channel import Check
from davepi_agent.core.errors import Unlinked
from davepi_agent.tools.definitions import Definitions


async def check_definitions(definitions: Definitions, agent: AgentService, access: Access) -> list[Check]:
    context = None
    with contextlib.suppress(Unlinked):
        context = await reading_as(agent, await access.admit(AT_THE_TERMINAL))
    return await definitions.check(context)
