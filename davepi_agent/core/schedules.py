"""The tasks and watches that people make in a conversation, as channels see them."""

from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from .callers import Caller
from .errors import AgentError
from .parts import Evidence, Scheduled, ScheduleKind
from .requests import ConversationRef
from .visuals import Visual

# "stopped": by the operator, so its owner cannot resume it.
ScheduleState = Literal["active", "paused", "stopped"]
# How long a channel remembers that it began to deliver a post.
RECEIPT_SECONDS = 7 * 86_400


class Postponed(AgentError):
    """Nothing can be posted now, through no fault of the schedule. It is tried again for as long as it takes."""

    code = "POSTPONED"

    def __init__(self, message: str, seconds: float = 0) -> None:
        """`seconds` is how long another try would be in vain."""
        super().__init__(message)
        self.seconds = seconds


@dataclass(frozen=True, slots=True)
class JobRun:
    started_at: float
    outcome: Literal["posted", "empty", "failed", "missed", "waiting", "dry run"]
    # The answer, or what went wrong. Only the latter is stored.
    text: str = ""


@dataclass(frozen=True, slots=True)
class Post:
    # The same for every attempt to deliver it.
    id: str
    source: Scheduled
    # In Markdown.
    text: str
    visuals: tuple[Visual, ...] = ()
    evidence: Evidence = field(default_factory=Evidence)
    # "rows": `text` only repeats the title of a table. "notice": it is about the schedule, and names it.
    kind: Literal["answer", "rows", "notice"] = "answer"


@dataclass(frozen=True, slots=True)
class Place:
    """Where a conversation's posts go, in words for the person who approves."""

    words: str
    note: str = ""


@runtime_checkable
class Poster(Protocol):
    """A channel whose conversations can have tasks and watches. It must also answer `Channel.look_up`."""

    async def place_of(self, ref: ConversationRef) -> Place: ...

    async def require_reachable(self, ref: ConversationRef) -> None:
        """Raises `Postponed` if a post would have to wait."""

    async def deliver(self, ref: ConversationRef, post: Post) -> None:
        """Raises `Postponed`, or another `AgentError` if the conversation is closed to us."""


@dataclass(frozen=True, slots=True)
class ScheduleEdit:
    """None leaves a field as it is."""

    name: str | None = None
    prompt: str | None = None
    cron: str | None = None
    # A local date and time, for a task that runs once.
    at: str | None = None
    timezone: str | None = None
    sql: str | None = None
    paused: bool | None = None


@dataclass(frozen=True, slots=True)
class ScheduleView:
    id: str
    kind: ScheduleKind
    conversation: ConversationRef
    # As an edit would give them.
    fields: ScheduleEdit
    state: ScheduleState
    # Why the agent paused it, if it did.
    reason: str
    # In words.
    when: str
    where: str
    next_run: float | None
    runs: tuple[JobRun, ...]


class Schedules(Protocol):
    """A schedule that is missing, or another's, raises `NotFound`."""

    def offered_to(self, caller: Caller) -> bool: ...

    async def views(self, owner: Caller | None) -> list[ScheduleView]:
        """None is for the operator, who sees them all."""

    async def edit(self, owner: Caller, schedule_id: str, edit: ScheduleEdit) -> ScheduleView:
        """Raises `InvalidRequest`."""

    async def delete(self, owner: Caller, schedule_id: str) -> None: ...

    async def signed_in(self, owner: Caller) -> None:
        """Each browser has a link of its own, so schedules move to the one that was used last."""
