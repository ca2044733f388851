"""What a turn needs from change sets, and the codes that release 0.1.0 left waiting in the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.messages import AssistantMessage, Message, ToolResult, ToolResults
from davepi_agent.core.parts import ChangeSetPart
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.storage.codec import decode
from davepi_agent.core.storage.store import Store, key
from davepi_agent.core.writes import ChangeLog, ProposedWrite, fenced

from .stored_format import Header

SPENT = b"spent"
SPENT_SECONDS = 86_400


class Decisions(ChangeLog, Protocol):
    async def decide(self, caller: Caller, set_id: str, approved: bool, within: ConversationRef | None = None) -> None:
        """Raises `NotFound` unless the set is this caller's, is still waiting, and was proposed in `within`."""

    async def halt_in(self, ref: ConversationRef) -> bool:
        """Halt the caller's sets that are being applied in a conversation. False if there are none."""


class Approvals(Protocol):
    @property
    def service(self) -> Decisions: ...

    async def knows(self, code: str) -> bool:
        """Whether it is the code of any stored set. If not, the message that holds it is for the model."""

    async def redeem(self, context: TurnContext, code: str, approved: bool) -> tuple[str, str]:
        """Decide by a typed code. Returns words for the person, or else a note for the model."""

    async def news(self, set_ids: Sequence[str]) -> tuple[str, tuple[str, ...]]:
        """A note for the model on these sets, and the ids of those that are still open."""


@dataclass(frozen=True, slots=True)
class Deferred:
    """The calls behind a code in format 1. A spent code has none."""

    writes: tuple[ProposedWrite, ...] = ()
    agent_key: str = ""


async def take_format_1_code(store: Store, caller: Caller, code: str) -> Deferred | None:
    name = key("code", caller.identity, code)
    if (stored := await store.get(name)) is None:
        return None
    if stored == SPENT or not await store.swap(name, stored, SPENT, SPENT_SECONDS):
        return Deferred()
    return decode(Deferred, stored)


def with_open_cards(messages: list[Message], header: Header) -> list[Message]:
    """A step that still waits for its change set, or was cut off by a crash, has not saved the card's place yet."""
    last = messages[-1] if messages else None
    waiting = header.proposed and isinstance(last, AssistantMessage) and last.calls
    return [*messages, ToolResults((), open_cards(header))] if waiting else messages


def open_cards(header: Header) -> tuple[ChangeSetPart, ...]:
    return tuple(map(ChangeSetPart, header.proposed))


def undo_answer(result: ToolResult) -> str:
    """What to say after "undo CODE". The card, if there was one, has the details."""
    if result.is_error:
        return "Nothing was undone." if result.text.startswith("Not done: the ") else fenced(result.text)
    if "changeSet" not in result.value:
        return "\n\n".join(["Nothing can be undone.", fenced("\n".join(result.value["notes"]))])
    if "outcome" in result.value:
        return "The undo has begun."
    return "Undone." if result.value.keys() <= {"changeSet", "saved", "notes"} else "Not all of it could be undone."
