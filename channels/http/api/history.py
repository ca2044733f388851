"""A caller's own past conversations."""

import asyncio
import itertools
from datetime import UTC, datetime
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field, FiniteFloat

from davepi_agent.core.channel import Host
from davepi_agent.core.conversations import PREVIEW_LENGTH
from davepi_agent.core.errors import NotFound
from davepi_agent.core.requests import ConversationRef

from ..auth import Auth
from ..responses import Body, json_reply, read_body, read_query
from . import event_json
from .search import match


class Page(BaseModel, defer_build=True):
    limit: Annotated[int, Field(ge=1, le=100)] = 50
    cursor: FiniteFloat | None = None
    q: Annotated[str, Field(max_length=200)] = ""


class Renaming(Body):
    title: Annotated[str, Field(max_length=PREVIEW_LENGTH)]


class MessagesQuery(BaseModel, defer_build=True):
    # How many questions the client already has, with their answers.
    start: Annotated[int, Field(alias="from", ge=0)] = 0


class HistoryRoutes:
    def __init__(self, host: Host, auth: Auth) -> None:
        self._agent, self._conversations, self._auth = host.agent, host.agent.conversations, auth

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/conversations", self._list),
            web.get("/conversations/{conversationId:[^/]+}", self._read),
            web.patch("/conversations/{conversationId:[^/]+}", self._rename),
            web.delete("/conversations/{conversationId:[^/]+}", self._delete),
            web.get("/conversations/{conversationId:[^/]+}/messages", self._messages),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        caller = await self._auth.caller(request)
        page = read_query(request, Page)
        found = await self._conversations.summaries(caller, page.cursor, page.limit + 1)
        listed, unread = [], await self._conversations.unread(caller)
        for summary in found[: page.limit]:
            entry = {
                "conversationId": summary.id,
                "preview": summary.preview,
                "title": summary.title or summary.preview,
                "lastTurnAt": datetime.fromtimestamp(summary.last_turn_at, UTC),
                "unread": summary.id in unread,
            }
            if not page.q:
                listed.append(entry)
            elif (
                text := await match(self._conversations, ConversationRef(caller, summary.id), summary, page.q)
            ) is not None:
                listed.append(entry | {"match": text})
        cursor = repr(found[page.limit - 1].last_turn_at) if len(found) > page.limit else None
        return json_reply({"conversations": listed, "nextCursor": cursor})

    async def _rename(self, request: web.Request) -> web.Response:
        ref, title = await self._ref(request), " ".join((await read_body(request, Renaming)).title.split())
        await self._conversations.rename(ref, title)
        return json_reply({"conversationId": ref.id, "title": title})

    async def _delete(self, request: web.Request) -> web.Response:
        ref = await self._ref(request)
        # Shielded, so that closing the tab cannot leave half of it.
        await asyncio.shield(self._agent.erase(ref))
        return json_reply({"conversationId": ref.id, "deleted": True})

    async def _ref(self, request: web.Request) -> ConversationRef:
        return ConversationRef(await self._auth.caller(request), request.match_info["conversationId"])

    async def _read(self, request: web.Request) -> web.Response:
        ref = await self._ref(request)
        await self._conversations.mark_read(ref)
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

    async def _messages(self, request: web.Request) -> web.Response:
        ref = await self._ref(request)
        start, running = read_query(request, MessagesQuery).start, await self._conversations.running(ref)
        # Before the read, so that a post which comes in between is still marked.
        await self._conversations.mark_read(ref)
        try:
            lines = await self._conversations.read(ref)
        except NotFound:
            if not running:
                raise
            lines = []
        if running:
            # Part of it may be saved already, and its events will tell all of it.
            lines = list(itertools.takewhile(lambda line: line.turn_id != running.turn_id, lines))
        messages, questions = [], 0
        for line in lines:
            questions += line.role == "user"
            if questions > start or not start:
                parts = list(map(event_json.part, line.parts))
                messages.append({"role": line.role, "turnId": line.turn_id or None, "parts": parts})
                if line.visuals:
                    await asyncio.sleep(0)
        return json_reply(
            {
                "conversationId": ref.id,
                "title": await self._conversations.title(ref),
                "messages": messages,
                "running": running
                and {"turnId": running.turn_id, "parts": list(map(event_json.part, running.question))},
                "unfinished": not running and await self._conversations.is_unfinished(ref),
            }
        )
