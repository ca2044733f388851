"""What a change set is made of."""

from dataclasses import dataclass, field
from typing import Literal

from davepi_agent.core.callers import Caller
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.core.visuals import Column
from davepi_agent.core.writes import Card, Change, ChangeOutcome

Verb = Literal["create", "update", "delete", "restore"]
MAX_RECORDS = 10_000


@dataclass(frozen=True, slots=True)
class RecordEdit:
    """One change to one business record."""

    verb: Verb
    resource: str
    # "" for a record that is to be created.
    id: str = ""
    values: JsonObject = field(default_factory=dict)
    # The fingerprint that the record must still have, or "" if any will do.
    expected: str = ""
    # The fields that a query read to make this edit, as they were then. Only planning needs them.
    seen: JsonObject = field(default_factory=dict)

    @property
    def tool(self) -> str:
        return f"{self.verb}_{self.resource}"

    @property
    def record(self) -> tuple[str, str]:
        return self.resource, self.id


@dataclass(frozen=True, slots=True)
class RecordChanges(Change):
    """The preview of a call that edits records. They are checked and laid out together with the rest of the step."""

    edits: tuple[RecordEdit, ...] = ()
    # Made by a query or an undo, so that one change does not depend on another.
    bulk: bool = False
    undo: bool = False


@dataclass(frozen=True, slots=True)
class Step:
    """One write: of a record, or else a call of some other tool."""

    tool: str
    change: Change
    # The positions of the calls that asked for it. Several, where they were folded into one.
    calls: tuple[int, ...]
    edit: RecordEdit | None = None
    # The stored values that it replaces, without those that the caller may not read.
    before: JsonObject = field(default_factory=dict)
    # Why it could not be reversed, or "".
    final: str = ""
    # Why it is left out from the start, or "".
    skip: str = ""
    # The types of the date fields that it shows, by which its CSV spells them.
    dates: dict[str, Column] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class StepResult:
    position: int
    # "begun": the request may have left. "sent": the backend took it, and it has not been read back yet.
    outcome: ChangeOutcome | Literal["begun", "sent"]
    reason: str = ""
    # A new record's id.
    id: str = ""
    # What the changed fields hold afterwards, and the whole record's fingerprint.
    saved: JsonObject = field(default_factory=dict)
    fingerprint: str = ""
    # What a tool that edits no record returned.
    value: Json = None
    at: float = 0


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    args: JsonObject
    # A change to no record, which no write policy can allow or forbid.
    always_asked: bool = False
    bulk: bool = False


@dataclass(frozen=True, slots=True)
class ChangeSet:
    """The small part of a set, which is read often. Its steps and their results are stored beside it."""

    card: Card
    calls: tuple[Call, ...]
    conversation: ConversationRef | None
    agent_key: str
    # Whether people other than the asker could read the place where it was made.
    public: bool
    # Makes its idempotency keys unique, even among agents that share a backend.
    nonce: str
    # The code and message of an error that the waiting turn must end with.
    failure: tuple[str, str] | None = None
    version: int = 1

    @property
    def id(self) -> str:
        return self.card.id

    @property
    def caller(self) -> Caller:
        return self.card.who

    @property
    def bulk(self) -> bool:
        """Whether its changes are independent, so that one failure does not hold back the rest."""
        return len(self.calls) == 1 and self.calls[0].bulk

    def may_show(self, request: TurnRequest) -> bool:
        """In a room, only what was made in that room may be shown. Its threads share the part before the slash."""
        return not is_public(request) or (self.public and _room(self.conversation) == _room(request.conversation))


def is_public(request: TurnRequest) -> bool:
    """A scheduled run is posted where others read it."""
    return request.approvals == "unattended" or bool(request.conversation and request.conversation.room)


def _room(ref: ConversationRef | None) -> str:
    return ref.id.partition("/")[0] if ref else ""
