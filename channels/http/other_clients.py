"""The routes for OpenAI and MCP clients. What serves them is imported at their first request."""

from typing import TYPE_CHECKING

from aiohttp import web

from davepi_agent.core.channel import Host
from davepi_agent.core.concurrency.tasks import import_late
from davepi_agent.core.errors import NotAllowed

from .auth import Auth
from .settings import HttpSettings

if TYPE_CHECKING:
    from ..mcp.transport import McpEndpoint
    from .openai.completions import Completions


class OtherClientRoutes:
    def __init__(self, host: Host, auth: Auth, settings: HttpSettings) -> None:
        self._host, self._auth, self._settings = host, auth, settings
        self._completions: Completions | None = None
        self._endpoint: McpEndpoint | None = None

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/chat/completions", self._complete),
            web.get("/v1/models", self._models),
            web.get("/v1/models/{model}", self._models),
            web.get(r"/v1/links/{token}/{name:chart\.png|table\.csv}", self._download),
            web.post("/mcp", self._mcp),
            web.get("/mcp", self._mcp, allow_head=False),
            web.delete("/mcp", self._mcp),
        ]

    async def close(self, _: web.Application) -> None:
        if self._endpoint:
            await self._endpoint.close()

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        return await (await self._openai()).complete(request)

    async def _models(self, request: web.Request) -> web.Response:
        return await (await self._openai()).models(request)

    async def _download(self, request: web.Request) -> web.Response:
        return await (await self._openai()).download(request)

    async def _openai(self) -> Completions:
        if self._completions is None:
            module = await import_late(".openai.completions", __package__)
            self._completions = module.Completions(self._host, self._auth, self._settings.agent_link_base_url)
        return self._completions

    async def _mcp(self, request: web.Request) -> web.StreamResponse:
        caller = await self._auth.caller(request)
        if caller.kind == "visitor":
            raise NotAllowed("/mcp is not for visitors. Send your access token as `Authorization: Bearer TOKEN`.")
        if self._endpoint is None:
            module = await import_late("..mcp.transport", __package__)
            # Another request may have made it meanwhile, and its session must not be lost.
            self._endpoint = self._endpoint or module.McpEndpoint(self._host)
        return await self._endpoint.handle(request, caller)
