"""The sessions API that MDK's agent client speaks."""

import uuid

from aiohttp import web

from davepi_agent.core.channel import Host
from davepi_agent.core.errors import RESTARTING, InvalidRequest, NotFound, Unavailable
from davepi_agent.core.feeds import Feed
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.core.storage.codec import Json

from ..auth import Auth
from ..responses import SESSIONS_PATH, Body, Refusal, json_reply, read_body
from . import event_json
from .session_frames import SessionFrames
from .streams import APPROVAL_SECONDS, event_stream, frame

IDLE_SECONDS = 1800
NO_SESSION = "ERR_AGENT_SESSION_NOT_FOUND"
NO_TEXT = "ERR_AGENT_MESSAGE_TEXT_REQUIRED"


class SessionBody(Body):
    text: Json = None
    approved: Json = None


class SessionRoutes:
    def __init__(self, host: Host, auth: Auth) -> None:
        self._agent, self._auth = host.agent, auth

    def routes(self) -> list[web.RouteDef]:
        session = SESSIONS_PATH + "/{sessionId}"
        return [
            web.post(SESSIONS_PATH, self._create),
            web.post(session + "/messages", self._message),
            web.post(session + "/approvals/{approvalId}", self._decide),
            web.delete(session, self._delete),
        ]

    async def _create(self, request: web.Request) -> web.Response:
        caller = await self._auth.caller(request)
        if not self._agent.accepting:
            raise Unavailable(RESTARTING)
        await self._auth.count_message(request, caller)
        ref = ConversationRef(caller, str(uuid.uuid4()), session_seconds=IDLE_SECONDS)
        await self._agent.conversations.create(ref)
        return json_reply({"sessionId": ref.id})

    async def _message(self, request: web.Request) -> web.StreamResponse:
        ref = await self._session(request)
        text = (await _body(request, NO_TEXT)).text
        if not isinstance(text, str) or not text.strip():
            raise Refusal(NO_TEXT)
        address = await self._auth.count_message(request, ref.caller)
        # The client's stop button only closes the stream.
        asked = TurnRequest(
            ref.caller, text, ref, approvals="live", approval_seconds=APPROVAL_SECONDS, resumable=False, address=address
        )
        async with self._agent.turn(asked) as feed, event_stream(request, feed.turn_id) as response:
            await _relay(feed, ref, response)
        return response

    async def _decide(self, request: web.Request) -> web.Response:
        ref, approval_id = await self._session(request), request.match_info["approvalId"]
        approved = (await _body(request, InvalidRequest.code)).approved is True
        try:
            await self._agent.decide(ref.caller, approval_id, approved, within=ref)
        except NotFound:
            raise Refusal("ERR_AGENT_APPROVAL_NOT_FOUND") from None
        return json_reply({"approvalId": approval_id, "approved": approved})

    async def _delete(self, request: web.Request) -> web.Response:
        ref = await self._session(request)
        try:
            await self._agent.conversations.delete(ref)
        except NotFound:
            raise Refusal(NO_SESSION) from None
        return json_reply({"sessionId": ref.id, "deleted": True})

    async def _session(self, request: web.Request) -> ConversationRef:
        caller = await self._auth.caller(request)
        ref = ConversationRef(caller, request.match_info["sessionId"], session_seconds=IDLE_SECONDS)
        if not await self._agent.conversations.exists(ref):
            raise Refusal(NO_SESSION)
        return ref


async def _body(request: web.Request, code_if_malformed: str) -> SessionBody:
    try:
        return await read_body(request, SessionBody) if await request.read() else SessionBody()
    except InvalidRequest as error:
        raise Refusal(code_if_malformed, str(error)) from None


async def _relay(feed: Feed, ref: ConversationRef, response: web.StreamResponse) -> None:
    count, frames = 0, SessionFrames(feed.turn_id)
    while batch := await feed.after(count):
        count += len(batch)
        spelled = (data for event in event_json.for_caller(ref.caller, batch) for data in frames.of(event))
        await response.write(b"".join(frame(data["type"], data, feed.turn_id, data["seq"] + 1) for data in spelled))
