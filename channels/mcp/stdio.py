"""MCP over this process's standard input and output, for the person who started it."""

from mcp.server.stdio import stdio_server

from davepi_agent.core.callers import AT_THE_TERMINAL, Caller
from davepi_agent.core.channel import Channel, Health, Host
from davepi_agent.core.errors import NotAllowed, Unlinked

from .server import Context, build_server


class StdioChannel(Channel):
    def __init__(self, host: Host) -> None:
        self._host = host

    async def start(self) -> None:
        """It runs only through `serve`."""

    async def stop(self) -> None:
        """The client ends it, by closing the input."""

    def health(self) -> Health:
        return Health("up")

    async def serve(self) -> None:
        server = build_server(self._host, self._caller)
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    async def _caller(self, _: Context) -> Caller:
        try:
            return await self._host.access.admit(AT_THE_TERMINAL)
        except Unlinked as error:
            assert self._host.linking
            raise NotAllowed(f"{error} {await self._host.linking.invite(AT_THE_TERMINAL)}") from None
