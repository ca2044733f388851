"""What a channel hands to the agent."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from .callers import Caller
from .errors import InvalidRequest
from .messages import DialogueLine, ToolCall
from .parts import File, Part, Text
from .storage.store import key

MAX_TEXT_LENGTH = 100_000
MAX_VISITOR_TEXT_LENGTH = 4000
MAX_ID_LENGTH = 200
# One address may be a whole office, so it gets the limits of this many visitors.
VISITORS_PER_ADDRESS = 10
MAX_FILE_BYTES = 25 * 2**20
MAX_FILES = 10


def require_size(size: int, limit: int = MAX_FILE_BYTES, name: str = "It") -> None:
    if size > limit:
        raise InvalidRequest(f"{name} is larger than {limit // 2**20} MB, the most that a file may be here.")


@dataclass(frozen=True, slots=True)
class Upload:
    """A file on its way in. The turn reads it, so a caller who is refused costs no download."""

    name: str
    # Raises an `AgentError` that says why the file cannot be had.
    read: Callable[[], Awaitable[bytes]]
    # A file that the conversation already has under this id is not read again.
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    # The speaker recorded it as their message.
    voice: bool = False
    # It is someone else's: forwarded, or in a message that was replied to.
    quoted: bool = False

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        async def read() -> bytes:
            return data

        require_size(len(data), name=name)
        return cls(name, read)

    @classmethod
    async def from_path(cls, path: Path) -> Self:
        def read() -> bytes:
            with path.expanduser().open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)

        try:
            return cls.of(path.name, await asyncio.to_thread(read))
        except OSError as error:
            raise InvalidRequest(f"{path} cannot be read: {error.strerror}.") from None


@dataclass(frozen=True, slots=True)
class ConversationRef:
    caller: Caller
    id: str
    # Several people talk in it. They share one history, unless each has rights of their own.
    room: bool = False
    # A session is never listed or mirrored, and is forgotten after this many idle seconds.
    session_seconds: float | None = None
    # On a chat platform, where its answers appear.
    chat: str = field(default="", compare=False)
    thread: str | None = field(default=None, compare=False)

    @property
    def shared(self) -> bool:
        return self.room and self.caller.kind != "linked"

    @property
    def owner(self) -> str:
        return f"{self.caller.rights}/{self.caller.channel}" if self.shared else self.caller.identity

    @property
    def key(self) -> str:
        """The stem of every store key that belongs to this conversation."""
        return key("conversation" if self.session_seconds is None else "session", self.owner, self.id)


@dataclass(frozen=True, slots=True)
class TurnRequest:
    caller: Caller
    text: str
    # None: nothing is stored, and `history` is all that the model knows.
    conversation: ConversationRef | None = None
    # With a conversation, used only to begin one that is still empty.
    history: tuple[DialogueLine, ...] = ()
    # "live": the turn waits for `AgentService.decide`. "code": it ends with the request as text, and a code to send.
    # "unattended": nobody can be asked, so only `unattended_writes` run.
    approvals: Literal["live", "code", "unattended"] = "code"
    # Used unless AGENT_APPROVAL_TIMEOUT_MS is set.
    approval_seconds: float = 900
    unattended_writes: tuple[str, ...] = ()
    # Wait for the conversation's running turn instead of raising `TurnActive`.
    queue: bool = False
    # False where no listener can come back: the turn then stops as soon as its listener leaves.
    resumable: bool = True
    # What came with the person's own words.
    attached: tuple[Part, ...] = ()
    # Where a visitor is on the network. All at one address share a limit, since visitors can take new ids.
    address: str = ""
    # The sender's own id for the message. Sent to its conversation again, it joins the first turn and starts none.
    message_id: str = ""
    files: tuple[Upload, ...] = ()
    # Run this one call for the caller, with no model. `text` only names it.
    call: ToolCall | None = None
    # Answer with no tools, persona or memory, as for the title of a chat.
    plain: bool = False
    # With no conversation: the answer will be posted where others read it.
    public: bool = False

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Text(self.text), *self.attached) if self.text else self.attached

    @property
    def question(self) -> tuple[Part, ...]:
        """The message as it is shown before its files have been read."""
        return (*self.parts, *(File(file.id, file.name) for file in self.files))

    @property
    def in_session(self) -> bool:
        """Such a turn's events are not kept for readers who come back, since they would outlast its deletion."""
        return bool(self.conversation and self.conversation.session_seconds)

    @property
    def personal(self) -> bool:
        """Whether the prompt and the transcript are this caller's alone."""
        return not (self.public or (self.conversation and self.conversation.shared))
