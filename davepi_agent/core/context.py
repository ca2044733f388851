"""What tools may know of, and do to, the turn that calls them."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from .callers import Caller
from .events import Event
from .model import Usage
from .requests import TurnRequest
from .sources import Source
from .writes import ProposedWrite, WriteRecord

# The id of the turn that this task works for, for the log.
current_turn: ContextVar[str] = ContextVar("current_turn", default="")


class Consent(Protocol):
    """The turn's line to the person who asked."""

    @property
    def listening(self) -> bool: ...

    @property
    def halted(self) -> bool:
        """Whether the turn is ending because the person pressed Stop."""

    def granted(self, writes: Sequence[ProposedWrite]) -> bool:
        """Whether this turn's own message has approved exactly these writes."""

    async def follow(self, set_id: str) -> None:
        """Have the conversation's later turns tell the model what became of a change set."""

    def unfollow(self, set_id: str) -> None:
        """The model is being told now."""

    async def begin_write(self, title: str) -> bool:
        """Record that a write is about to start. False if it must not, because nobody is listening."""


class Nobody:
    """The `Consent` of work outside any turn: there is nobody to ask, so it can start no write."""

    listening = halted = False

    def granted(self, writes: Sequence[ProposedWrite]) -> bool:
        return False

    async def follow(self, set_id: str) -> None: ...

    def unfollow(self, set_id: str) -> None: ...

    async def begin_write(self, title: str) -> bool:
        return False


@dataclass(slots=True)
class Ledger:
    """Totals that a leader and its specialists share."""

    usage: Usage = field(default_factory=Usage)
    writes: list[WriteRecord] = field(default_factory=list)
    # Requests for approval by code. Any of them ends the turn, as the last words of its answer.
    closing: list[str] = field(default_factory=list)
    # Of each result that the model was given, in order.
    sources: list[Source] = field(default_factory=list)
    state: dict[type, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class TurnContext:
    turn_id: str
    request: TurnRequest
    emit: Callable[[Event], None]
    consent: Consent
    # Whose persona, skills and memory are in use; "" for none.
    agent_key: str = ""
    ledger: Ledger = field(default_factory=Ledger)
    # The tools that policy has left for this caller or specialist.
    offered: frozenset[str] = frozenset()
    # How many more bytes the model's window can take before earlier messages must go.
    room: int = 100_000

    @property
    def caller(self) -> Caller:
        return self.request.caller

    def local[T](self, kind: type[T], make: Callable[[], T]) -> T:
        """A toolset's own state, made on first use and gone when the turn ends."""
        if kind not in self.ledger.state:
            self.ledger.state[kind] = make()
        state: T = self.ledger.state[kind]
        return state
