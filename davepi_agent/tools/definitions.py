"""The business's own terms from agent.toml: views that the model is told of, and its calendar."""

import calendar
import logging
import time
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Check
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.settings import FileEntry, NonEmpty
from davepi_agent.core.storage.codec import Json
from davepi_agent.core.tools import Offer, Toolset
from davepi_agent.data.sql.messages import Calendar, QueryJob
from davepi_agent.data.tables import Tables, sql_name

log = logging.getLogger(__name__)

RETRY_SECONDS = 300
MONTHS = tuple(month.name.capitalize() for month in calendar.Month)
DAYS = tuple(day.name.capitalize() for day in calendar.Day)
GUIDE = (
    "# The business's terms\nEach is a table in SQL. Where a question uses one, in any wording, select from it, and "
    "never work it out another way."
)


def _usable_in_sql(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("must be letters, digits and underscores, such as open_pipeline")
    if name[0] in "rfRF" and name[1:].isdigit():
        raise ValueError("is the name of a result or a file")
    return name


def _one_of(names: tuple[str, ...], numbered: bool = False) -> BeforeValidator:
    def spelled_out(value: object) -> str:
        for number, name in enumerate(names, 1):
            if str(value).strip().capitalize() in (name, name[:3], numbered and str(number)):
                return name
        raise ValueError(f"must be one of {', '.join(names)}")

    return BeforeValidator(spelled_out)


class DefinitionEntry(FileEntry):
    name: Annotated[NonEmpty, AfterValidator(_usable_in_sql)]
    description: NonEmpty
    sql: NonEmpty


class CalendarEntry(FileEntry):
    fiscal_year_start: Annotated[str, _one_of(MONTHS, numbered=True)] = MONTHS[0]
    week_start: Annotated[str, _one_of(DAYS)] = DAYS[0]

    def for_sql(self) -> Calendar:
        return Calendar(MONTHS.index(self.fiscal_year_start) + 1, DAYS.index(self.week_start))

    def guide(self) -> str:
        year = (
            f"The fiscal year starts in {self.fiscal_year_start}, and is named for the year in which it ends. A year "
            "or quarter is fiscal unless the question says otherwise: use fiscal_year(d) and fiscal_quarter(d)."
        )
        week = f"Weeks start on {self.week_start}: use date_trunc('week', d), which knows that."
        return " ".join([year] * (self.fiscal_year_start != MONTHS[0]) + [week] * (self.week_start != DAYS[0]))


class Definitions(Toolset):
    """Has no tools, only a part of the prompt. A caller is told of a view only if they can read all that it reads."""

    def __init__(self, entries: Sequence[DefinitionEntry], dates: CalendarEntry, tables: Tables) -> None:
        self._entries, self._dates, self._tables = {each.name.lower(): each for each in entries}, dates, tables
        tables.views, tables.calendar = {each.name: each.sql for each in entries}, dates.for_sql()
        # The resources behind each view whose SQL could be read.
        self._reads: dict[str, set[str]] = {}
        self._offer, self._retry_at = Offer(guides=(self._guide,)), 0.0

    async def offer(self, caller: Caller) -> Offer:
        if len(self._reads) < len(self._entries) and time.monotonic() >= self._retry_at:
            known = len(self._reads)
            for name, entry in self._entries.items():
                try:
                    self._reads[name] = await self._resources(name)
                except ToolError as error:
                    log.error("The definition %s is left out: %s", entry.name, error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
            if len(self._reads) > known:
                self._offer = Offer(guides=(self._guide,))
        return self._offer

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        raise ToolError(f"No tool {call.name!r} is available.")

    async def check(self, context: TurnContext | None) -> list[Check]:
        """Runs each view. With nobody's rights to run it with, it reads only the SQL."""
        checks = []
        resources = self._tables.resources
        taken = {name.lower() for name in await resources.names(context)} if resources and context else set()
        for name, entry in self._entries.items():
            try:
                if name in taken:
                    raise ToolError("A resource has that name. Choose another.")
                reads = await self._resources(name)
                detail = f"reads {', '.join(sorted(reads))}; it was not run, since each person has rights of their own"
                if context:
                    result = await self._tables.query(f"SELECT * FROM {sql_name(name)}", context)
                    rows = f"{result.rows.count:,} {'row' if result.rows.count == 1 else 'rows'}"
                    detail = " ".join([f"gives {rows} of {', '.join(result.top_level)}.", *result.source.notes])
                checks.append(Check(f"Definition {entry.name}", True, detail))
            except ToolError as error:
                checks.append(Check(f"Definition {entry.name}", False, f"{error} Correct it in agent.toml."))
        return checks

    async def _resources(self, name: str, within: tuple[str, ...] = ()) -> set[str]:
        if name in within:
            raise ToolError(f"It is made from itself: {' → '.join((*within, name))}.")
        if name not in self._entries:
            return {name}
        planned = await self._tables.process.plan(QueryJob(self._entries[name].sql, self._tables.zone, 0, {}, {}))
        return {each for table in planned.unknown for each in await self._resources(table, (*within, name))}

    def _guide(self, offered: frozenset[str]) -> str:
        if "query_results" not in offered:
            return ""
        readable = {tool.lower().removeprefix("list_") for tool in offered if tool.startswith("list_")}
        terms = [
            f"- {entry.name}: {entry.description} It is:\n{entry.sql}"
            for name, entry in self._entries.items()
            if name in self._reads and self._reads[name] <= readable
        ]
        return "\n".join(filter(None, [GUIDE * bool(terms), *terms, self._dates.guide()]))
