"""Makes tasks and watches through a turn, and moves their clocks by hand."""

import json

from davepi_agent.schedules.registry import PersonalSchedule
from davepi_agent.schedules.service import ScheduleService
from tests.fakes.llm import call
from tests.turns import ask, of

URGENT = "SELECT _id, title FROM ticket WHERE priority = 'urgent'"


class Hand:
    """Stands in for the passing of time. No clock runs by itself while one exists."""

    def __init__(self, monkeypatch):
        async def idle(*_):
            pass

        monkeypatch.setattr(ScheduleService, "keep_time", idle)
        self._through = {}

    async def tick(self, app, name, after=0):
        """Go to the schedule's next tick, or to the first that is `after` seconds later."""
        schedule = await find(app, name)
        if clock := app.schedules.clock(schedule):
            last = self._through.get(schedule.id, schedule.since - 1e-3)
            now = self._through[schedule.id] = min(clock.timetable.after(last + after), last + after + 400 * 86_400)
            await clock.catch_up(now)


async def find(app, name) -> PersonalSchedule | None:
    return next((each for each in await app.schedules.registry.of(None) if each.name == name), None)


async def use(app, llm, tool, conversation="c1", approve=True, **options):
    """One call of a tool: its card, if there was one, and its result. `options` has `args`, and those of `ask`."""
    llm.script(call(tool, options.pop("args", {})))
    events = await ask(app, "Please do.", conversation, decide=lambda _: approve, **options)
    cards, [result] = [each.card.text() for each in of(events, "pending_approval")], of(events, "tool_result")
    return "".join(cards), result.text if result.is_error else json.loads(result.text)


def ticket(backend, owner, title, priority="urgent"):
    return backend.insert(owner, "ticket", {"title": title, "priority": priority})
