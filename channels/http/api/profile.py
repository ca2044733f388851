"""What is remembered about the caller."""

from aiohttp import web

from davepi_agent.core.channel import Host
from davepi_agent.core.errors import NotFound

from ..auth import Auth
from ..responses import Body, json_reply, read_body


class Note(Body):
    note: str


class ProfileRoutes:
    def __init__(self, host: Host, auth: Auth) -> None:
        self._profiles, self._auth = host.profiles, auth

    def routes(self) -> list[web.RouteDef]:
        # The note goes in a body, since addresses end up in a proxy's log.
        return [web.get("/memory", self._list), web.post("/memory/forget", self._forget)]

    async def _list(self, request: web.Request) -> web.Response:
        caller = await self._auth.caller(request)
        return json_reply({"notes": await self._profiles.notes(caller) if self._profiles else []})

    async def _forget(self, request: web.Request) -> web.Response:
        caller, note = await self._auth.caller(request), (await read_body(request, Note)).note
        if not self._profiles:
            raise NotFound("This assistant remembers nothing about people.")
        await self._profiles.forget(caller, note)
        return json_reply({"forgotten": True})
