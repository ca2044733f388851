"""A caller's own past conversations and downloads."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from davepi_agent.core.channel import Host
from davepi_agent.core.requests import ConversationRef

from ..auth import Auth
from ..responses import invalid, json_reply
from . import event_json


class Page(BaseModel, defer_build=True):
    limit: Annotated[int, Field(ge=1, le=100)] = 50
    cursor: FiniteFloat | None = None


class HistoryRoutes:
    def __init__(self, host: Host, auth: Auth) -> None:
        self._conversations, self._exports, self._auth = host.agent.conversations, host.exports, auth

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/conversations", self._list),
            web.get("/conversations/{conversationId:[^/]+}", self._read),
            web.get("/exports/{exportId}", self._download),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        caller = await self._auth.caller(request)
        try:
            page = Page.model_validate(dict(request.query))
        except ValidationError as error:
            raise invalid(error) from None
        found = await self._conversations.summaries(caller, page.cursor, page.limit + 1)
        listed = [
            {
                "conversationId": summary.id,
                "preview": summary.preview,
                "lastTurnAt": datetime.fromtimestamp(summary.last_turn_at, UTC),
            }
            for summary in found[: page.limit]
        ]
        cursor = repr(found[page.limit - 1].last_turn_at) if len(found) > page.limit else None
        return json_reply({"conversations": listed, "nextCursor": cursor})

    async def _read(self, request: web.Request) -> web.Response:
        ref = ConversationRef(await self._auth.caller(request), request.match_info["conversationId"])
        lines = await self._conversations.read(ref)
        renders = []
        for index, line in enumerate(lines):
            for visual in line.visuals:
                renders.append({"index": index, "payload": event_json.payload(visual)})
                # A long conversation may hold hundreds of tables.
                await asyncio.sleep(0)
        history = event_json.history(lines)
        unfinished = await self._conversations.is_unfinished(ref)
        return json_reply({"conversationId": ref.id, "history": history, "renders": renders, "unfinished": unfinished})

    async def _download(self, request: web.Request) -> web.Response:
        csv = await self._exports.read(await self._auth.caller(request), request.match_info["exportId"])
        headers = {"Content-Disposition": 'attachment; filename="table.csv"'}
        return web.Response(body=csv, content_type="text/csv", charset="utf-8", headers=headers)
