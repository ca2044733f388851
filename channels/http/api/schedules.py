"""A caller's own tasks and watches, and the conversations where one has posted."""

from dataclasses import asdict
from datetime import UTC, datetime

from aiohttp import web

from davepi_agent.core.channel import Host
from davepi_agent.core.schedules import ScheduleEdit, ScheduleView
from davepi_agent.core.storage.codec import JsonObject

from ..auth import Auth
from ..responses import Body, json_reply, read_body


class EditBody(Body):
    name: str | None = None
    prompt: str | None = None
    cron: str | None = None
    at: str | None = None
    timezone: str | None = None
    sql: str | None = None
    paused: bool | None = None


class ScheduleRoutes:
    def __init__(self, host: Host, auth: Auth) -> None:
        self._host, self._auth = host, auth

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/schedules", self._list),
            web.patch("/schedules/{scheduleId}", self._edit),
            web.delete("/schedules/{scheduleId}", self._delete),
            web.get("/unread", self._unread),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        views = await self._host.schedules.views(await self._auth.caller(request))
        return json_reply({"schedules": list(map(_fields, views))})

    async def _edit(self, request: web.Request) -> web.Response:
        caller, edit = await self._auth.caller(request), ScheduleEdit(**dict(await read_body(request, EditBody)))
        return json_reply(_fields(await self._host.schedules.edit(caller, request.match_info["scheduleId"], edit)))

    async def _delete(self, request: web.Request) -> web.Response:
        schedule_id = request.match_info["scheduleId"]
        await self._host.schedules.delete(await self._auth.caller(request), schedule_id)
        return json_reply({"id": schedule_id, "deleted": True})

    async def _unread(self, request: web.Request) -> web.Response:
        unread = await self._host.agent.conversations.unread(await self._auth.caller(request))
        return json_reply(
            {"conversations": [{"conversationId": name, "postedAt": _time(at)} for name, at in unread.items()]}
        )


def _fields(view: ScheduleView) -> JsonObject:
    return asdict(view.fields) | {
        "id": view.id,
        "kind": view.kind,
        "state": view.state,
        "reason": view.reason,
        "when": view.when,
        "conversationId": view.conversation.id,
        "nextRunAt": view.next_run and _time(view.next_run),
        "runs": [{"startedAt": _time(run.started_at), "outcome": run.outcome, "reason": run.text} for run in view.runs],
    }


def _time(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC)
