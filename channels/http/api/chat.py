"""POST /chat, and the routes that follow, stop and approve a turn."""

import contextlib
from dataclasses import replace
from typing import Annotated, Literal

from aiohttp import web
from pydantic import Field

from davepi_agent.core.agent import AgentService
from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import AgentError, InvalidRequest, Unlinked
from davepi_agent.core.events import Done, Event, Failed
from davepi_agent.core.feeds import Feed
from davepi_agent.core.messages import DialogueLine
from davepi_agent.core.requests import MAX_ID_LENGTH, MAX_TEXT_LENGTH, ConversationRef, TurnRequest
from davepi_agent.core.storage.codec import JsonObject

from ..auth import Auth
from ..responses import Body, LinkNeeded, Refusal, json_reply, read_body
from . import event_json
from .streams import APPROVAL_SECONDS, TURN_HEADER, event_stream, frame


class HistoryLine(Body):
    role: Literal["user", "assistant"]
    content: str


class ChatBody(Body):
    message: Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
    history: list[HistoryLine] | None = None
    files: list[Annotated[str, Field(max_length=MAX_ID_LENGTH)]] = []  # noqa: RUF012
    stream: bool = True
    approvals: bool = False
    conversation_id: Annotated[str | None, Field(alias="conversationId", min_length=1, max_length=MAX_ID_LENGTH)] = None
    message_id: Annotated[str, Field(alias="messageId", max_length=MAX_ID_LENGTH)] = ""


class Decision(Body):
    approved: bool


class ChatRoutes:
    def __init__(self, agent: AgentService, auth: Auth) -> None:
        self._agent, self._auth = agent, auth

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/chat", self._chat),
            web.get("/turns/{turnId}/events", self._resume, allow_head=False),
            web.post("/turns/{turnId}/cancel", self._cancel),
            web.post("/approvals/{approvalId}", self._decide),
        ]

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        caller = await self._auth.caller(request)
        body = await read_body(request, ChatBody)
        if not (body.message.strip() or body.files):
            raise InvalidRequest("message: it is empty")
        address = await self._auth.count_message(request, caller)
        conversation_id = body.conversation_id or (caller.user_id if caller.kind == "linked" else None)
        if body.message_id and not conversation_id:
            raise InvalidRequest("messageId: it needs a conversationId")
        asked = TurnRequest(
            caller,
            body.message,
            ConversationRef(caller, conversation_id) if conversation_id else None,
            tuple(DialogueLine.of(line.role, line.content) for line in body.history or () if line.content.strip()),
            approvals="live" if body.approvals and body.stream else "code",
            approval_seconds=APPROVAL_SECONDS,
            address=address,
            message_id=body.message_id,
        )
        self._agent.uploads.require_allowed(caller, len(body.files))
        files = [
            await self._agent.uploads.uploaded(caller, each, asked.conversation) for each in dict.fromkeys(body.files)
        ]
        async with self._agent.turn(replace(asked, files=tuple(files))) as feed:
            if not body.stream:
                return await self._whole(request, feed, asked)
            return await self._stream(request, caller, feed, 0)

    async def _resume(self, request: web.Request) -> web.StreamResponse:
        caller = await self._auth.caller(request)
        turn_id = request.match_info["turnId"]
        seen = request.headers.get("Last-Event-ID", "0").removeprefix(f"{turn_id}:")
        if not (seen.isascii() and seen.isdigit() and len(seen) < 10):
            raise InvalidRequest("Last-Event-ID: it must be the id of one of this turn's events")
        async with self._agent.resume(caller, turn_id) as feed:
            return await self._stream(request, caller, feed, int(seen))

    async def _cancel(self, request: web.Request) -> web.Response:
        turn_id = request.match_info["turnId"]
        await self._agent.cancel(await self._auth.caller(request), turn_id)
        return json_reply({"turnId": turn_id, "cancelled": True})

    async def _decide(self, request: web.Request) -> web.Response:
        caller, approval_id = await self._auth.caller(request), request.match_info["approvalId"]
        approved = (await read_body(request, Decision)).approved
        await self._agent.decide(caller, approval_id, approved)
        return json_reply({"approvalId": approval_id, "approved": approved})

    async def _stream(self, request: web.Request, caller: Caller, feed: Feed, seen: int) -> web.StreamResponse:
        """Frame n is the turn's nth event. A turn that succeeds has one frame more: `done`, after `final`."""
        turn_id, count = feed.turn_id, seen
        async with event_stream(request, turn_id) as response:
            while batch := await feed.after(count):
                frames = []
                for event in event_json.for_caller(caller, batch):
                    count += 1
                    if isinstance(event, (Done, Failed)):
                        fields = await self._ending(request, event, feed.request)
                    else:
                        fields = event_json.chat_fields(event)
                    frames.append(frame(fields.get("type", "error"), fields, turn_id, count))
                if feed.finished and count == len(feed.events):
                    await response.write_eof(b"".join(frames) + _done(feed))
                    return response
                await response.write(b"".join(frames))
            await response.write_eof(_done(feed) if seen == len(feed.events) else b"")
        return response

    async def _whole(self, request: web.Request, feed: Feed, asked: TurnRequest) -> web.Response:
        all_events: list[Event] = [event async for event in feed]
        *steps, last = event_json.for_caller(asked.caller, all_events)
        ending = await self._ending(request, last, asked)
        if isinstance(last, Failed):
            link = ending.get("linkUrl")
            raise LinkNeeded(last.message, link) if link else Refusal(last.code, last.message)
        events = [*map(event_json.chat_fields, steps), ending]
        reply = json_reply({"text": ending["text"], "history": ending["history"], "events": events})
        reply.headers[TURN_HEADER] = feed.turn_id
        return reply

    async def _ending(self, request: web.Request, event: Event, asked: TurnRequest | None) -> JsonObject:
        fields = event_json.chat_fields(event)
        if isinstance(event, Done) and asked:
            fields["history"] = event_json.history(await self._dialogue(asked, event.text))
        elif isinstance(event, Failed) and event.code == Unlinked.code:
            with contextlib.suppress(AgentError):
                fields["linkUrl"] = await self._auth.link_url(request)
        return fields

    async def _dialogue(self, asked: TurnRequest, answer: str) -> list[DialogueLine]:
        # The turn is already saved, so a store that fails now must not cost the caller the answer.
        with contextlib.suppress(AgentError):
            if asked.conversation:
                return await self._agent.conversations.recent(asked.conversation)
        return [*asked.history, DialogueLine.of("user", asked.text), DialogueLine.of("assistant", answer)]


def _done(feed: Feed) -> bytes:
    succeeded = isinstance(feed.events[-1], Done)
    return frame("done", {"ok": True}, feed.turn_id, len(feed.events) + 1) if succeeded else b""
