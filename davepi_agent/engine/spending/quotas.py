"""What each caller may spend, in a turn and in a day, whichever replicas serve them."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Annotated

from pydantic import Field, PositiveFloat

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.budgets import MB, TurnBudget, current_budget
from davepi_agent.core.errors import BudgetExceeded, InvalidRequest, RateLimited, TurnTimeout, Unavailable
from davepi_agent.core.model import Model, ModelReply, ModelRequest, ModelWrapper, Usage, usage_before
from davepi_agent.core.requests import VISITORS_PER_ADDRESS, TurnRequest
from davepi_agent.core.settings import EnvSettings
from davepi_agent.core.storage.codec import encode
from davepi_agent.core.storage.store import Store, key

from ..turn import Turn
from .usage import UsageLog, person_of

BYTES_PER_TOKEN = 4
VISITOR_TOKENS = 2_000_000
# A visitor's turn may store this share of the day's amount, which is set aside while it runs.
VISITOR_TURNS_AT_ONCE = 5
COUNTER_SECONDS = 2 * 86_400
SPENT = "You have reached today's limit for this assistant. Please come back tomorrow."


class QuotaSettings(EnvSettings):
    agent_tokens_per_person_per_day: Annotated[int, Field(ge=0)] | None = None
    agent_visitor_store_mb_per_day: PositiveFloat | None = None
    agent_visitor_files: bool = False
    agent_turn_store_mb: PositiveFloat = 128
    agent_turn_timeout_seconds: PositiveFloat | None = None
    llm_timeout_seconds: PositiveFloat = 120

    @property
    def visitor_bytes(self) -> int:
        """In a day. A few photos take more room than any amount of talk."""
        return int((self.agent_visitor_store_mb_per_day or (50 if self.agent_visitor_files else 5)) * MB)

    @property
    def turn_seconds(self) -> float:
        """Whoever has a slow model has had to raise its timeout already."""
        return self.agent_turn_timeout_seconds or max(5 * self.llm_timeout_seconds, 60)


@dataclass(frozen=True)
class Quotas:
    store: Store
    settings: QuotaSettings
    usage: UsageLog

    @contextlib.asynccontextmanager
    async def admit(self, request: TurnRequest) -> AsyncIterator[Meter]:
        """Raises `RateLimited` for a visitor who has no room left in the store."""
        meter = Meter(self, request)
        if request.caller.kind != "visitor":
            yield meter
            return
        try:
            await meter.reserve_room()
            yield meter
        finally:
            await meter.settle_room()

    async def count_upload(self, caller: Caller, address: str, size: int) -> None:
        if caller.kind == "visitor":
            async with self.admit(TurnRequest(caller, "", address=address)) as meter:
                meter.count_upload(size)


class Meter:
    """One turn's spending. The day's counters are touched only for a caller who has a limit."""

    def __init__(self, quotas: Quotas, request: TurnRequest) -> None:
        self._quotas, self._request, self._day = quotas, request, quotas.usage.today()
        settings, self._visitor = quotas.settings, request.caller.kind == "visitor"
        self._daily_tokens = settings.agent_tokens_per_person_per_day
        if self._daily_tokens is None and self._visitor:
            self._daily_tokens = VISITOR_TOKENS
        self._daily_room = settings.visitor_bytes
        # A file has limits of its own, which it must be able to reach whatever comes with it.
        self._room = int(settings.agent_turn_store_mb * MB) * (1 + len(request.files))
        if self._visitor:
            self._room = min(self._room, self._daily_room // VISITOR_TURNS_AT_ONCE)
        # Whom the turn counts against, each with the number of people that it stands for.
        self._payers = {person_of(request.caller): 1}
        if self._visitor and request.address:
            self._payers[f"address:{request.address}"] = VISITORS_PER_ADDRESS
        self._usage = Usage()
        # What this turn has added to the day's tokens, and to the store.
        self._charged = self._written = 0

    @contextlib.contextmanager
    def running(self, turn: Turn) -> Iterator[None]:
        """Entered in the turn's own task, so that all it does and starts is counted."""
        seconds = self._quotas.settings.turn_seconds
        late = f"This took longer than {seconds:g} seconds, so it was stopped (AGENT_TURN_TIMEOUT_SECONDS)."
        budget = TurnBudget(self._room, seconds, lambda: turn.stop(TurnTimeout(late)))
        current_budget.set(budget)
        _current_meter.set(self)
        try:
            yield
        finally:
            budget.close()
            self._written = budget.written
            self._quotas.usage.record(self._request, self._usage)

    def count_upload(self, size: int) -> None:
        # Its turn stores it again, with what is read from it.
        if size > (most := self._room // 2):
            raise InvalidRequest(f"The file is larger than {most / MB:g} MB, the most that a visitor may send.")
        self._written = size

    async def reserve_room(self) -> None:
        for people, (stored, running) in await self._add(stored=0, running=1):
            if stored + self._room > self._daily_room * people:
                raise self._spent()
            if stored + running * self._room > self._daily_room * people:
                raise RateLimited("Your other messages are still being answered. Try again in a moment.", 5)

    async def settle_room(self) -> None:
        with contextlib.suppress(Unavailable):
            await self._add(stored=self._written, running=-1)

    async def respond(self, model: Model, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        # An estimate is charged first, or turns that run side by side would all find the day unspent.
        estimate = await self._reserve_tokens(_size(request)) if self._daily_tokens else 0
        used = Usage()
        try:
            reply = await model.respond(request, on_text)
            used = Usage(
                reply.usage.input_tokens or _size(request) // BYTES_PER_TOKEN,
                reply.usage.output_tokens or len(encode(reply.message)) // BYTES_PER_TOKEN,
            )
            return reply
        except BaseException as error:
            used = usage_before(error)
            raise
        finally:
            self._usage += used
            if self._daily_tokens:
                await self._correct(used.input_tokens + used.output_tokens - estimate)

    async def _reserve_tokens(self, size: int) -> int:
        """A turn that has begun may finish. Only a visitor's prompts have a hard limit, and that one is in bytes."""
        assert self._daily_tokens
        estimate, limit = size // BYTES_PER_TOKEN, self._daily_tokens
        most_bytes = max(limit, VISITOR_TOKENS) * BYTES_PER_TOKEN
        self._charged += estimate
        for people, (tokens, prompt) in await self._add(tokens=estimate, prompt=size):
            if tokens - self._charged >= limit * people or (self._visitor and prompt > most_bytes * people):
                self._charged -= estimate
                await self._add(tokens=-estimate, prompt=-size)
                raise self._spent()
        return estimate

    async def _correct(self, tokens: int) -> None:
        if tokens:
            self._charged += tokens
            with contextlib.suppress(Unavailable):
                await self._add(tokens=tokens)

    async def _add(self, **amounts: int) -> list[tuple[int, list[int]]]:
        """For each payer, its number of people and its new totals, in the order of `amounts`."""
        members = {f"{name} {payer}": amount for payer in self._payers for name, amount in amounts.items()}
        totals = await self._quotas.store.tally(key("spent", self._day.isoformat()), members, COUNTER_SECONDS)
        return [
            (people, totals[place * len(amounts) : (place + 1) * len(amounts)])
            for place, people in enumerate(self._payers.values())
        ]

    def _spent(self) -> BudgetExceeded:
        midnight = datetime.combine(self._day + timedelta(days=1), time(), self._quotas.usage.zone)
        return BudgetExceeded(SPENT, max(round(midnight.timestamp() - datetime.now(midnight.tzinfo).timestamp()), 1))


_current_meter: ContextVar[Meter | None] = ContextVar("current_meter", default=None)


@dataclass(frozen=True)
class MeteredModel(ModelWrapper):
    """Charges each request to the turn that it is made for, a specialist's too."""

    async def respond(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        meter = _current_meter.get()
        return await (meter.respond(self.model, request, on_text) if meter else self.model.respond(request, on_text))


def _size(request: ModelRequest) -> int:
    return len(encode((request.system, request.tools, request.messages)))
