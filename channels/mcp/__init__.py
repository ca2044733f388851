"""The agent as an MCP server: at /mcp, and over stdio for `davepi-agent mcp`."""

from davepi_agent.core.channel import Channel, Host
from davepi_agent.core.settings import CommaList, EnvSettings


class _McpSettings(EnvSettings):
    agent_channels: CommaList = ()


def create(host: Host) -> Channel | None:
    if "stdio" not in host.read_settings(_McpSettings).agent_channels:
        return None
    from .stdio import StdioChannel

    return StdioChannel(host)
