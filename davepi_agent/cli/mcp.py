"""The agent as an MCP server that a desktop assistant or an IDE starts."""

from davepi_agent.app.environment import Environment
from davepi_agent.core.channel import Foreground

from .running import opened


async def mcp() -> None:
    async with opened(Environment({"agent_channels": "stdio", "agent_shutdown_seconds": 0}), quiet=True) as app:
        channel = app.load_channel("stdio")
        assert isinstance(channel, Foreground)
        app.warm_up()
        await channel.serve()
