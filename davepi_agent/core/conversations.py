"""What a channel may do with a caller's past conversations and downloads."""

from dataclasses import dataclass
from typing import Protocol

from .callers import Caller
from .messages import DialogueLine
from .requests import ConversationRef

PREVIEW_LENGTH = 120


@dataclass(frozen=True, slots=True)
class Summary:
    id: str
    preview: str
    last_turn_at: float


class Conversations(Protocol):
    async def create(self, ref: ConversationRef) -> None: ...

    async def exists(self, ref: ConversationRef) -> bool: ...

    async def summaries(self, caller: Caller, before: float | None, limit: int) -> list[Summary]:
        """The caller's own conversations, latest first."""

    async def read(self, ref: ConversationRef) -> list[DialogueLine]:
        """The whole dialogue, however much of it the model still sees. Raises `NotFound`."""

    async def recent(self, ref: ConversationRef) -> list[DialogueLine]:
        """The end of the dialogue: little enough that its cost is bounded, and that a client can send it back."""

    async def is_unfinished(self, ref: ConversationRef) -> bool:
        """Whether the last turn is still running, or was cut off before its end."""

    async def reset(self, ref: ConversationRef) -> None:
        """Start afresh once any running turn has ended: the model forgets, and the transcript stays readable."""

    async def delete(self, ref: ConversationRef) -> None:
        """End a session, with its handles and the downloads of its tables. Raises `NotFound` or `TurnActive`."""


class Exports(Protocol):
    async def read(self, caller: Caller, export_id: str) -> bytes:
        """The CSV behind a table that this caller was shown. Raises `NotFound`."""
