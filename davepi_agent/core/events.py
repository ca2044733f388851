"""Everything that a turn can say. Each turn ends with exactly one `Done` or `Failed`."""

from dataclasses import dataclass, field
from typing import Literal

from .messages import result_text
from .model import Usage
from .parts import Evidence
from .storage.codec import Json, JsonObject
from .visuals import Visual
from .writes import Card, Outcome, ProposedWrite, WriteRecord


@dataclass(frozen=True, slots=True)
class Token:
    """A piece of the answer, in Markdown. The pieces join to `Done.text`, less what is retracted."""

    text: str
    # The model is starting again, and this many characters before this piece no longer count. A reader who can take
    # them back skips `text`, which only says so.
    retracts: int = 0
    type: Literal["token"] = "token"

    def added_to(self, said: str) -> str:
        return said[: -self.retracts] if 0 < self.retracts <= len(said) else said + self.text


@dataclass(frozen=True, slots=True)
class ToolCalled:
    call_id: str
    name: str
    args: JsonObject
    type: Literal["tool_call"] = "tool_call"


@dataclass(frozen=True, slots=True)
class ToolReturned:
    call_id: str
    name: str
    value: Json
    is_error: bool
    type: Literal["tool_result"] = "tool_result"

    @property
    def text(self) -> str:
        """What the model was given."""
        return result_text(self.value)


@dataclass(frozen=True, slots=True)
class Rendered:
    visual: Visual
    type: Literal["render"] = "render"


@dataclass(frozen=True, slots=True)
class Status:
    """Passing progress, such as a specialist's."""

    text: str
    type: Literal["status"] = "status"


@dataclass(frozen=True, slots=True)
class CacheUsed:
    read_tokens: int
    write_tokens: int
    type: Literal["cache"] = "cache"


@dataclass(frozen=True, slots=True)
class ApprovalRequested:
    """The turn waits for `AgentService.decide`. One decision covers all the writes."""

    approval_id: str
    writes: tuple[ProposedWrite, ...]
    # None only in an event that release 0.1.0 stored.
    card: Card | None = None
    # The tool calls that the decision covers.
    call_ids: tuple[str, ...] = ()
    type: Literal["pending_approval"] = "pending_approval"


@dataclass(frozen=True, slots=True)
class ApprovalSettled:
    approval_id: str
    outcome: Outcome
    type: Literal["approval_settled"] = "approval_settled"


@dataclass(frozen=True, slots=True)
class ChangeSetShown:
    """How a change set stands: when it starts or gets a code, and when the turn stops waiting for it."""

    card: Card
    type: Literal["change_set"] = "change_set"


@dataclass(frozen=True, slots=True)
class Done:
    text: str
    usage: Usage
    # The text ends by asking for `approve CODE`.
    awaits_approval: bool = False
    type: Literal["done"] = "done"
    evidence: Evidence = field(default_factory=Evidence)


@dataclass(frozen=True, slots=True)
class Failed:
    code: str
    # In plain words, naming any writes already made.
    message: str
    writes: tuple[WriteRecord, ...] = ()
    type: Literal["error"] = "error"


Event = (
    Token
    | ToolCalled
    | ToolReturned
    | Rendered
    | Status
    | CacheUsed
    | ApprovalRequested
    | ApprovalSettled
    | ChangeSetShown
    | Done
    | Failed
)
