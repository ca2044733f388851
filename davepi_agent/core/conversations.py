"""What a channel may do with a caller's past conversations and downloads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from .callers import Caller
from .messages import DialogueLine
from .parts import Evidence, Part
from .requests import ConversationRef, Upload
from .schedules import Post
from .storage.codec import JsonObject
from .storage.store import key
from .visuals import Column

PREVIEW_LENGTH = 120
COMMENT_LENGTH = 2000
Rating = Literal["up", "down"]


@dataclass(frozen=True, slots=True)
class Summary:
    id: str
    preview: str
    last_turn_at: float
    # The name that its owner gave it, if any.
    title: str = ""


@dataclass(frozen=True, slots=True)
class RunningTurn:
    turn_id: str
    question: tuple[Part, ...]
    version: int = 1


class Conversations(Protocol):
    async def create(self, ref: ConversationRef) -> None: ...

    async def exists(self, ref: ConversationRef) -> bool: ...

    async def summaries(self, caller: Caller, before: float | None, limit: int) -> list[Summary]:
        """The caller's own conversations, latest first."""

    async def read(self, ref: ConversationRef) -> list[DialogueLine]:
        """The whole dialogue, however much of it the model still sees. Raises `NotFound`."""

    async def recent(self, ref: ConversationRef) -> list[DialogueLine]:
        """The end of the dialogue: little enough that its cost is bounded, and that a client can send it back."""

    async def running(self, ref: ConversationRef) -> RunningTurn | None:
        """The turn that is answering now, if `AgentService.resume` can follow it."""

    async def is_unfinished(self, ref: ConversationRef) -> bool:
        """Whether the last turn is still running, or was cut off before its end."""

    async def revision(self, ref: ConversationRef, settled: bool = False) -> str:
        """Changes whenever a turn is saved, as it is before any write. `settled` waits for a running turn first."""

    async def reset(self, ref: ConversationRef) -> None:
        """Start afresh once any running turn has ended: the model forgets, and the transcript stays readable."""

    async def add(self, ref: ConversationRef, lines: Sequence[DialogueLine]) -> None:
        """Add what was said outside the conversation's own turns, once any running turn has ended."""

    async def post(self, ref: ConversationRef, post: Post) -> None:
        """Add it once, however often this is called, and mark the conversation unread. Raises `TurnActive`."""

    async def unread(self, caller: Caller) -> dict[str, float]:
        """By id, when the latest post that the caller has not seen was made."""

    async def mark_read(self, ref: ConversationRef) -> None: ...

    async def note(self, name: str, value: bytes | None) -> None:
        """Keep something that was said in a chat, where and for as long as transcripts are kept. None deletes it."""

    async def noted(self, name: str) -> bytes | None: ...

    async def title(self, ref: ConversationRef) -> str: ...

    async def rename(self, ref: ConversationRef, title: str) -> None:
        """Raises `NotFound`."""

    async def delete(self, ref: ConversationRef) -> object:
        """Erase it with its results and downloads, and blank its copy. Raises `NotFound` or `TurnActive`."""


class Profiles(Protocol):
    """What is remembered about each person."""

    def kept_for(self, caller: Caller) -> bool: ...

    async def notes(self, caller: Caller) -> list[str]: ...

    async def forget(self, caller: Caller, note: str) -> None:
        """Remove one of `notes`, also from the prompt of each open conversation. Raises `NotFound`."""


class Uploads(Protocol):
    """Files that are sent ahead of their message."""

    def allows(self, caller: Caller) -> bool: ...

    def require_allowed(self, caller: Caller, count: int = 1) -> None:
        """Raises `NotAllowed`, or `InvalidRequest` for too many."""

    async def upload(self, caller: Caller, name: str, data: bytes) -> str:
        """Keep a file for a day, for this caller alone, and return its id."""

    async def uploaded(self, caller: Caller, file_id: str, ref: ConversationRef | None) -> Upload:
        """One that still waits, or that `ref` has already. Raises `NotFound`."""


class Exports(Protocol):
    async def read(self, caller: Caller, export_id: str) -> bytes:
        """The CSV behind a table that this caller was shown. Raises `NotFound`."""

    async def save(self, caller: Caller, data: bytes, /) -> str: ...

    async def link(self, caller: Caller, export_id: str) -> str:
        """A token with which anyone may read an export, for as long as that lasts."""

    async def read_link(self, token: str) -> bytes:
        """Raises `NotFound`."""

    async def rows(self, caller: Caller, export_id: str) -> tuple[Sequence[Column], Iterator[JsonObject]]:
        """The same table's columns and raw rows. Go through the rows off the event loop. Raises `NotFound`."""


def export_key(caller: Caller, export_id: str) -> str:
    return key("export", caller.identity, export_id)


@dataclass(frozen=True, slots=True)
class Feedback:
    """One exchange, which its asker has shared with the operator by rating it."""

    # The id of its turn.
    id: str
    rating: Rating
    comment: str
    at: float
    # As in "slack:U123".
    person: str
    name: str
    question: str
    answer: str
    # Without the rows of its sources.
    evidence: Evidence
    version: int = 1


class FeedbackLog(Protocol):
    async def give(self, ref: ConversationRef, turn_id: str, rating: Rating, comment: str | None = None) -> Feedback:
        """With no `comment`, an earlier one stays. Raises `NotFound` unless the conversation has that answer.

        Where a conversation is shared, the channel must see to it that `ref.caller` asked the question.
        """

    async def withdraw(self, ref: ConversationRef, turn_id: str) -> None: ...

    async def given(self, ref: ConversationRef, turn_id: str) -> Feedback | None: ...

    async def given_in(self, ref: ConversationRef) -> list[Feedback]:
        """The latest first."""

    async def latest(self, before: float | None, limit: int, rating: Rating | None = None) -> list[Feedback]:
        """Everyone's, for the operator."""

    async def find(self, feedback_id: str) -> Feedback:
        """For the operator. The start of an id will do. Raises `NotFound`."""
