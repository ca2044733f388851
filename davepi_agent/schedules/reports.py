"""A turn that nobody attends, whose answer is to be posted."""

import string
import time
from dataclasses import replace
from datetime import datetime, tzinfo

from davepi_agent.core.agent import AgentService
from davepi_agent.core.events import Event, Rendered, Token, ToolCalled
from davepi_agent.core.requests import TurnRequest
from davepi_agent.core.schedules import Post
from davepi_agent.core.visuals import Chart, Visual
from davepi_agent.render.tables import chart_as_table, monospace

# Models seldom manage to say nothing at all.
NOTHING = "NOTHING_TO_REPORT"
TABLE_WIDTH, TABLE_ROWS, TABLE_LENGTH = 200, 20, 6000


def briefing(opening: str, last_success: float | None, zone: tzinfo) -> str:
    since = (
        f"The last run was at {datetime.fromtimestamp(last_success, zone):%Y-%m-%dT%H:%M:%S%z}."
        if last_success and last_success <= time.time()
        else "This is the first run."
    )
    return f"{opening} If there is nothing to report, answer only {NOTHING}. {since}"


async def events_of(agent: AgentService, request: TurnRequest) -> list[Event]:
    async with agent.turn(request) as feed:
        return [event async for event in feed]


def is_empty(events: list[Event]) -> bool:
    """The last step must say only NOTHING, in any markup: a report may use the word for one of its parts."""
    said = ""
    for event in events:
        if isinstance(event, ToolCalled):
            said = ""
        elif isinstance(event, Token):
            said = event.added_to(said)
    shown = any(isinstance(event, Rendered) or (isinstance(event, Token) and event.text.strip()) for event in events)
    return not shown or said.strip(string.punctuation + string.whitespace) == NOTHING


def with_rows(post: Post) -> Post:
    """For a follow-up. The rows reach the model as quoted data, and not as words of its own."""
    return replace(post, source=replace(post.source, text="\n\n".join(map(_as_read, post.visuals))))


def _as_read(visual: Visual) -> str:
    table = chart_as_table(visual) if isinstance(visual, Chart) else visual
    rows = monospace(table, TABLE_WIDTH, TABLE_ROWS)
    cut = table.total_rows > TABLE_ROWS or len(rows) > TABLE_LENGTH
    rest = f"\n(Only the start of its {table.total_rows:,} rows is quoted.)" * cut
    return f"{table.title or ''}\n{rows[:TABLE_LENGTH]}{rest}".strip()
