"""`schedule_task` and `watch_query`, and the tools that list and manage what they made."""

import time
from itertools import islice
from zoneinfo import ZoneInfo

from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import InvalidRequest, NotAllowed, ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.parts import ScheduleKind
from davepi_agent.core.schedules import ScheduleEdit, ScheduleView
from davepi_agent.core.storage.codec import Json, JsonObject, compact
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.core.writes import Action, Change, FieldChange

from .editing import edited
from .registry import PersonalSchedule, new_id
from .runs import current_rights
from .service import ScheduleService
from .timetables import in_words, ticks

_TEXT: JsonObject = {"type": "string"}


def _asked(name: str, description: str, *required: str, **properties: JsonObject) -> Tool:
    schema = {"type": "object", "properties": {"name": _TEXT} | properties, "required": ["name", *required]}
    return Tool(name, description, schema | {"additionalProperties": False}, writes=True, approval="always")


SCHEDULE_TASK = _asked(
    "schedule_task",
    "Run a self-contained prompt or reminder on a cron, or once at a local ISO time. Reuse a name to change it.",
    prompt=_TEXT,
    cron=_TEXT,
    at=_TEXT,
    timezone=_TEXT,
)
WATCH_QUERY = _asked(
    "watch_query",
    "Alert the person to rows that newly enter a query. Select _id too. For a threshold, use HAVING and 1 AS _id.",
    "sql",
    sql=_TEXT,
)
MANAGE_SCHEDULE = _asked(
    "manage_schedule", "Of a task or watch.", "action", action={"type": "string", "enum": ["pause", "resume", "delete"]}
)
MY_SCHEDULES = Tool("my_schedules", "List tasks and watches.", {"type": "object", "properties": {}})
_KINDS: dict[str, ScheduleKind] = {SCHEDULE_TASK.name: "task", WATCH_QUERY.name: "watch"}
_NONE, _TASKS = Offer(), Offer((SCHEDULE_TASK, MANAGE_SCHEDULE, MY_SCHEDULES))
_BOTH = Offer((SCHEDULE_TASK, WATCH_QUERY, MANAGE_SCHEDULE, MY_SCHEDULES))
SCHEDULE_TOOLS = tuple(tool.name for tool in _BOTH.tools)
SHOWN_TIMES = 3
NOWHERE = "Nothing can be posted to this conversation later. Ask in the web chat or in a chat app."
ONLY_THIS_ROOM = "Only those made in this room. The person can ask for all of theirs in private."
BY_VALUE = "The result has no _id, so a row is also new whenever any of its values changes."


class ScheduleTools(Toolset):
    def __init__(self, service: ScheduleService, zone: str) -> None:
        self._service, self._zone = service, zone

    async def offer(self, caller: Caller) -> Offer:
        return _NONE if not self._service.offered_to(caller) else _BOTH if self._service.watches else _TASKS

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        try:
            before, after = await self._plan(call, context)
        except InvalidRequest as error:
            raise ToolError(str(error)) from None
        shown = after or before
        assert shown
        place = await self._service.place_of(shown.conversation)
        old, new = self._fields(before, place.words), self._fields(after, place.words)
        if old == new:
            raise ToolError(f"Nothing would change: the {shown.kind} is like that already.")
        fields = tuple(
            FieldChange(label.lower(), old.get(label), new.get(label), label)
            for label in old | new
            if old.get(label) != new.get(label) or (label == "Posts to" and call.name in _KINDS)
        )
        notes = [*await self._notes(before, after, context), place.note] if after and after.state == "active" else []
        action: Action = "delete" if after is None else "update" if before else "create"
        return Change(action, f"{shown.kind} {compact(shown.name)}", fields, tuple(filter(None, notes)))

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        service = self._service
        if call.name == MY_SCHEDULES.name:
            listed = [self._told(await service.view(each)) for each in await self._visible(context)]
            ref = context.request.conversation
            return {"schedules": listed} | ({"note": ONLY_THIS_ROOM} if ref and ref.room else {})
        try:
            before, after = await self._plan(call, context)
            if after is None:
                assert before
                await service.registry.delete(before)
                return {"outcome": "deleted", "name": before.name}
            saved = await service.save(context.caller, before, after)
        except InvalidRequest as error:
            raise ToolError(str(error)) from None
        note = (await service.place_of(saved.conversation)).note if saved.state == "active" else ""
        told = {
            key: value for key, value in self._told(await service.view(saved)).items() if key not in ("prompt", "sql")
        }
        return {"outcome": "saved"} | told | ({"tellThePerson": note} if note else {})

    async def _plan(
        self, call: ToolCall, context: TurnContext
    ) -> tuple[PersonalSchedule | None, PersonalSchedule | None]:
        """The schedule as it is, and as the call would leave it."""
        service, args, ref = self._service, dict(call.args), context.request.conversation
        name, kind = " ".join(args.pop("name").split()), _KINDS.get(call.name)
        visible = await self._visible(context)
        before = next((each for each in visible if each.name.casefold() == name.casefold()), None)
        if kind is None:
            if before is None:
                raise ToolError(f"No task or watch has that name here. Valid: {compact([e.name for e in visible])}.")
            pausing = ScheduleEdit(paused=args["action"] == "pause")
            return before, None if args["action"] == "delete" else edited(before, pausing, service.settings)
        if before and before.kind == kind:
            base = before
        elif ref is None or ref.session_seconds:
            raise ToolError(NOWHERE)
        else:
            await self._require_known(context.caller)
            before, base = None, PersonalSchedule(new_id(), kind, name, ref, self._zone)
        # The job that runs an approved call has no listener.
        after = edited(base, ScheduleEdit(**args), service.settings, overdue=not context.consent.listening)
        await service.require_room(after)
        return before, after

    async def _require_known(self, caller: Caller) -> None:
        try:
            await current_rights(self._service.host, self._service.channels[caller.channel], caller)
        except NotAllowed:
            raise ToolError(
                "It could never run, because this person cannot be looked up while they are away."
            ) from None

    async def _visible(self, context: TurnContext) -> list[PersonalSchedule]:
        """In a room, only those that were made in it. Its threads share a chat."""
        request, ref = context.request, context.request.conversation
        if request.approvals == "unattended":
            raise ToolError("A scheduled run cannot see or change schedules.")
        own = await self._service.registry.of(context.caller)
        if ref and ref.room:
            return [each for each in own if each.conversation.room and each.conversation.chat == ref.chat]
        return own

    def _fields(self, schedule: PersonalSchedule | None, where: str) -> dict[str, str]:
        if schedule is None:
            return {}
        asked = {"Request": schedule.prompt} if schedule.kind == "task" else {"Query": schedule.sql}
        fields = asked | {"When": self._service.timetable(schedule).words, "Posts to": where}
        return fields | ({"State": schedule.state} if schedule.changed_at else {})

    async def _notes(self, before: PersonalSchedule | None, after: PersonalSchedule, context: TurnContext) -> list[str]:
        if after.kind == "task":
            zone, coming = ZoneInfo(after.zone), islice(ticks(self._service.timetable(after), time.time()), SHOWN_TIMES)
            times = "; ".join(in_words(tick, zone) for tick in coming)
            return [f"Next: {times} ({zone})."] if after.cron else []
        if (before and before.sql == after.sql) or not context.consent.listening:
            return []
        found = await self._service.look(context.caller, after.sql)
        count = found.rows.count
        now = f"{count:,} rows match now, and are" if count > 1 else "1 row matches now, and is"
        known = f"{now} not news." if count else "No row matches now."
        return [
            f"{known} Rows that enter later are posted.",
            BY_VALUE * ("_id" not in found.top_level),
            *found.source.notes,
        ]

    def _told(self, view: ScheduleView) -> JsonObject:
        fields, zone = view.fields, ZoneInfo(view.fields.timezone or self._zone)
        last = view.runs[0] if view.runs else None
        told = {
            "name": fields.name,
            "kind": view.kind,
            "state": view.state,
            "pausedBecause": view.reason,
            "prompt": fields.prompt,
            "sql": fields.sql,
            "cron": fields.cron,
            "when": view.when,
            "postsTo": view.where,
            "next": view.kind == "task" and view.next_run and in_words(view.next_run, zone),
            "lastRun": last and f"{in_words(last.started_at, zone)}: {last.outcome} {last.text}".strip(),
        }
        return {key: value for key, value in told.items() if value}
