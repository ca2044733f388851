"""Rating an answer, and what the operator sees of how the agent is doing: rated exchanges, and usage."""

from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field

from davepi_agent.core.channel import Host
from davepi_agent.core.conversations import COMMENT_LENGTH, Rating
from davepi_agent.core.requests import ConversationRef
from davepi_agent.render import feedback, usage

from ..auth import Auth
from ..responses import Body, json_reply, read_body, read_query
from .history import Page

_OWN = "/conversations/{conversationId:[^/]+}/feedback"


class RatingBody(Body):
    rating: Rating
    comment: Annotated[str | None, Field(max_length=COMMENT_LENGTH)] = None


class FeedbackPage(Page):
    rating: Rating | None = None


class UsagePeriod(BaseModel, defer_build=True):
    days: Annotated[int, Field(ge=1, le=usage.MOST_DAYS)] = usage.USUAL_DAYS


class FeedbackRoutes:
    def __init__(self, host: Host, auth: Auth) -> None:
        self._host, self._log, self._auth = host, host.agent.feedback, auth

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(_OWN, self._given),
            web.put(_OWN + "/{turnId}", self._give),
            web.delete(_OWN + "/{turnId}", self._withdraw),
            web.get("/feedback", self._list),
            web.get("/usage", self._usage),
            web.get("/usage/csv", self._usage_csv),
        ]

    async def _given(self, request: web.Request) -> web.Response:
        given = await self._log.given_in(await self._ref(request))
        return json_reply({"feedback": list(map(feedback.rating_fields, given))})

    async def _give(self, request: web.Request) -> web.Response:
        ref, body = await self._ref(request), await read_body(request, RatingBody)
        given = await self._log.give(ref, request.match_info["turnId"], body.rating, body.comment)
        return json_reply(feedback.rating_fields(given))

    async def _withdraw(self, request: web.Request) -> web.Response:
        await self._log.withdraw(await self._ref(request), turn_id := request.match_info["turnId"])
        return json_reply({"turnId": turn_id, "deleted": True})

    async def _list(self, request: web.Request) -> web.Response:
        await self._auth.require_operator(request)
        page = read_query(request, FeedbackPage)
        found = await self._log.latest(page.cursor, page.limit + 1, page.rating)
        cursor = repr(found[page.limit - 1].at) if len(found) > page.limit else None
        return json_reply({"feedback": list(map(feedback.fields, found[: page.limit])), "nextCursor": cursor})

    async def _usage(self, request: web.Request) -> web.Response:
        await self._auth.require_operator(request)
        return json_reply(usage.fields(await self._host.usage(read_query(request, UsagePeriod).days)))

    async def _usage_csv(self, request: web.Request) -> web.Response:
        await self._auth.require_operator(request)
        csv = usage.as_csv(await self._host.usage(read_query(request, UsagePeriod).days))
        headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return web.Response(body=csv, content_type="text/csv", charset="utf-8", headers=headers)

    async def _ref(self, request: web.Request) -> ConversationRef:
        return ConversationRef(await self._auth.caller(request), request.match_info["conversationId"])
