"""Asks each question and marks its answer. Nothing is written: every turn is one that nobody can approve for."""

import contextlib
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from davepi_agent.app.application import App
from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import ConfigError, NotFound, ToolError
from davepi_agent.core.events import Done, Event, Failed, Rendered, ToolReturned
from davepi_agent.core.requests import ConversationRef, TurnRequest

from .cases import Case
from .marking import Answer, Row, fault_against_refusal, fault_against_rows, fault_against_values
from .results import Attempt

MOST_ROWS = 2000
SESSION_SECONDS = 3600
# The gate's words to the model.
_WRITE_REFUSED = "this unattended run may not"


@dataclass(frozen=True)
class Runner:
    app: App
    caller: Caller

    async def check(self, cases: Sequence[Case]) -> None:
        """Find a mistake in any truth before a token is spent."""
        for case in cases:
            await self._truth(case)

    async def attempt(self, case: Case) -> Attempt:
        ref = ConversationRef(self.caller, uuid.uuid4().hex, session_seconds=SESSION_SECONDS) if case.after else None
        try:
            for question in case.after:
                await self._ask(question, ref)
            (calls, tokens), started = self.app.spent(), time.monotonic()
            events = await self._ask(case.question, ref)
            seconds, spent = time.monotonic() - started, self.app.spent()
        finally:
            if ref:
                with contextlib.suppress(NotFound):
                    await self.app.agent.erase(ref)
        cost, ending = (spent[0] - calls, spent[1] - tokens, seconds), events[-1]
        if isinstance(ending, Failed):
            return Attempt(case.name, f"The turn failed: {ending.message}", "", (), *cost)
        assert isinstance(ending, Done)
        answer = Answer(
            ending.text,
            tuple(event.visual for event in events if isinstance(event, Rendered)),
            ending.evidence.unconfirmed,
            any(
                isinstance(event, ToolReturned) and event.is_error and _WRITE_REFUSED in event.text for event in events
            ),
        )
        return Attempt(case.name, await self._fault(case, answer), answer.text, answer.unconfirmed, *cost)

    async def _fault(self, case: Case, answer: Answer) -> str:
        if case.refusal:
            return fault_against_refusal(answer, case.refusal)
        if case.value:
            return fault_against_values(answer, case.value)
        # Read again, since live data may have moved on since the start of the run.
        return fault_against_rows(answer, await self._truth(case))

    async def _truth(self, case: Case) -> list[Row]:
        if case.sql is None:
            return []
        try:
            result = await self.app.query(case.sql, self.caller)
        except ToolError as error:
            raise ConfigError(f"The SQL of {case.question!r} fails: {error}") from None
        if result.rows.count > MOST_ROWS:
            raise ConfigError(
                f"The SQL of {case.question!r} gives over {MOST_ROWS:,} rows. Ask for a count or a total."
            )
        return [[row.get(key) for key in result.top_level] for row in result.rows]

    async def _ask(self, question: str, ref: ConversationRef | None) -> list[Event]:
        request = TurnRequest(self.caller, question, ref, approvals="unattended", resumable=False)
        async with self.app.agent.turn(request) as feed:
            return [event async for event in feed]
