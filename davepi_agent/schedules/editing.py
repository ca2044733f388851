"""Applies what a person asks of a task or a watch, or says what is wrong with it."""

import time
from dataclasses import replace
from datetime import datetime
from itertools import islice, pairwise, takewhile
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import Field, PositiveFloat, ValidationError

from davepi_agent.core.errors import InvalidRequest
from davepi_agent.core.schedules import ScheduleEdit
from davepi_agent.core.settings import EnvSettings, Seconds
from davepi_agent.core.storage.codec import adapter

from .registry import PersonalSchedule
from .timetables import Cron, duration, in_words, ticks, valid_cron

LENGTHS = {"name": 80, "prompt": 4000, "cron": 200, "sql": 10_000}
# Enough to meet the shortest gap of any cron.
CHECKED_TICKS, CHECKED_SECONDS = 500, 400 * 86_400


class ScheduleSettings(EnvSettings):
    agent_watch_seconds: Annotated[PositiveFloat, Field(allow_inf_nan=False)] = 300
    agent_schedules_per_person: Annotated[int, Field(ge=0)] = 20
    agent_task_min_seconds: Seconds = 900


def edited(
    before: PersonalSchedule, edit: ScheduleEdit, settings: ScheduleSettings, overdue: bool = False
) -> PersonalSchedule:
    """Raises `InvalidRequest`. With `overdue`, a time may have passed, as it can while approval is awaited."""
    if before.state == "stopped":
        raise InvalidRequest("The operator has stopped it, so it can only be deleted.")
    others = ("prompt", "cron", "at", "timezone") if before.kind == "watch" else ("sql",)
    if foreign := [name for name in others if getattr(edit, name)]:
        raise InvalidRequest(f"A {before.kind} has no {foreign[0]}.")
    after = replace(
        before,
        name=" ".join(_text(edit, "name", before.name).split()),
        prompt=_text(edit, "prompt", before.prompt) if before.kind == "task" else "",
        sql=_text(edit, "sql", before.sql) if before.kind == "watch" else "",
    )
    if before.kind == "task":
        after = _timed(after, edit, settings, overdue)
    if edit.paused is not None:
        after = replace(after, state="paused" if edit.paused else "active", reason="")
    elif before.reason and after != before:
        # It was paused for a fault, which this change is meant to mend.
        after = replace(after, state="active", reason="")
    same = all(getattr(after, name) == getattr(before, name) for name in ("cron", "at", "zone", "state"))
    return after if same and before.since else replace(after, since=time.time())


def local_time(schedule: PersonalSchedule) -> str | None:
    """As `ScheduleEdit.at` takes it."""
    if schedule.at is None:
        return None
    return f"{datetime.fromtimestamp(schedule.at, ZoneInfo(schedule.zone)):%Y-%m-%dT%H:%M:%S}".removesuffix(":00")


def _text(edit: ScheduleEdit, name: str, before: str) -> str:
    given: str | None = getattr(edit, name)
    if not (text := before if given is None else given.strip()):
        raise InvalidRequest(f"Give a {name}." if name != "sql" else "Give the sql.")
    if len(text) > LENGTHS[name]:
        raise InvalidRequest(f"The {name} is longer than {LENGTHS[name]:,} characters.")
    return text


def _timed(before: PersonalSchedule, edit: ScheduleEdit, settings: ScheduleSettings, overdue: bool) -> PersonalSchedule:
    try:
        zone: ZoneInfo = adapter(ZoneInfo).validate_python(edit.timezone or before.zone)
    except ValidationError:
        raise InvalidRequest('The time zone is not known. Give its IANA name, such as "Europe/Berlin".') from None
    at = edit.at or (None if edit.cron else local_time(before))
    if (edit.cron and edit.at) or not (edit.cron or at or before.cron):
        raise InvalidRequest("Give either cron, to repeat it, or at, to run it once.")
    if at:
        moment = _moment(at, zone)
        if moment != before.at and moment <= time.time() and not overdue:
            raise InvalidRequest(f"That time has passed. It is now {in_words(time.time(), zone)} ({zone}).")
        return replace(before, cron="", at=moment, zone=zone.key)
    cron = " ".join(_text(edit, "cron", before.cron).split()) if edit.cron else before.cron
    if cron != before.cron:
        _require_sparse(Cron(cron, zone), settings.agent_task_min_seconds)
    return replace(before, cron=cron, at=None, zone=zone.key)


def _moment(text: str, zone: ZoneInfo) -> float:
    try:
        found = datetime.fromisoformat(text.strip())
        # A day alone would silently mean midnight.
        if ":" in text:
            return datetime.fromtimestamp(found.replace(tzinfo=found.tzinfo or zone).timestamp(), zone).timestamp()
    except ValueError, OverflowError:
        pass
    raise InvalidRequest('at takes a local date and time, such as "2027-03-05T09:00".')


def _require_sparse(cron: Cron, seconds: float) -> None:
    try:
        valid_cron(cron.expression)
    except ValueError as error:
        raise InvalidRequest(f"cron: {error}.") from None
    # In a zone that never changes its clocks, since one short night is no reason to refuse it.
    now = time.time()
    coming = takewhile(lambda tick: tick < now + CHECKED_SECONDS, ticks(replace(cron, zone=ZoneInfo("UTC")), now))
    if any(later - earlier < seconds for earlier, later in pairwise(islice(coming, CHECKED_TICKS))):
        raise InvalidRequest(
            f"A task's runs must be at least {duration(seconds)} apart (AGENT_TASK_MIN_SECONDS). "
            "To hear of new records sooner, use a watch."
        )
