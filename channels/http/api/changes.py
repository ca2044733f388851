"""The log of change sets: a caller's own, or everyone's for the operator."""

import contextlib
from dataclasses import dataclass

from aiohttp import web

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.errors import NotAllowed, Unlinked
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.writes import Card
from davepi_agent.render import cards

from ..auth import Auth
from ..responses import json_reply, read_query
from .history import Page


@dataclass(frozen=True, slots=True)
class _Reader:
    # None for an operator in per-user mode who is not signed in as anyone.
    caller: Caller | None
    operator: bool
    # In per-user mode the operator has no rights to anyone's records.
    sees_all_values: bool

    @property
    def owner(self) -> Caller | None:
        return None if self.operator else self.caller

    def owns(self, card: Card) -> bool:
        return self.caller is not None and self.caller.identity == card.who.identity

    def view(self, card: Card) -> JsonObject:
        mine = self.owns(card)
        return (cards.whole(card) if mine or self.sees_all_values else cards.overview(card)) | {"mine": mine}


class ChangeRoutes:
    def __init__(self, host: Host, auth: Auth) -> None:
        self._host, self._changes, self._auth = host, host.agent.changes, auth

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/changes", self._list),
            web.get("/changes/{changeSetId}", self._read),
            web.get("/changes/{changeSetId}/csv", self._download),
            web.post("/changes/{changeSetId}/stop", self._stop),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        reader = await self._reader(request)
        page = read_query(request, Page)
        found = await self._changes.cards(reader.owner, page.cursor, page.limit + 1)
        cursor = repr(found[page.limit - 1].created_at) if len(found) > page.limit else None
        return json_reply({"changeSets": list(map(reader.view, found[: page.limit])), "nextCursor": cursor})

    async def _read(self, request: web.Request) -> web.Response:
        reader = await self._reader(request)
        return json_reply(reader.view(await self._changes.card(reader.owner, request.match_info["changeSetId"])))

    async def _download(self, request: web.Request) -> web.Response:
        reader = await self._reader(request)
        if not (reader.sees_all_values or reader.caller):
            raise NotAllowed("In per-user mode, only the person who asked can see the values of a change.")
        csv = await self._changes.csv(
            None if reader.sees_all_values else reader.caller, request.match_info["changeSetId"]
        )
        headers = {"Content-Disposition": 'attachment; filename="changes.csv"'}
        return web.Response(body=csv, content_type="text/csv", charset="utf-8", headers=headers)

    async def _stop(self, request: web.Request) -> web.Response:
        set_id = request.match_info["changeSetId"]
        await self._changes.halt(await self._auth.caller(request), set_id)
        return json_reply({"id": set_id, "stopping": True})

    async def _reader(self, request: web.Request) -> _Reader:
        operator = await self._auth.is_operator(request)
        if not (operator and self._host.linking):
            return _Reader(await self._auth.caller(request), operator, sees_all_values=operator)
        caller = None
        if sender := await self._auth.signed_in(request):
            with contextlib.suppress(Unlinked):
                caller = await self._host.access.admit(sender)
        return _Reader(caller, operator, sees_all_values=False)
