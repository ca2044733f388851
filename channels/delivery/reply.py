"""What a platform can show, and how much of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from davepi_agent.core.requests import MAX_FILE_BYTES
from davepi_agent.core.visuals import Chart, Table
from davepi_agent.render.markdown import plain

from .errors import Refused


@dataclass(frozen=True, slots=True)
class Limits:
    """Lengths are in UTF-16 units, and are measured before a `Reply` renders or escapes the text."""

    # The longest text of one message.
    text: int = 4000
    # The longest text above approval buttons. 0: no buttons, so people approve by typing a code.
    question: int = 0
    # The pause between two previews of one answer, in a private chat and in a room. None: no previews.
    preview_seconds: float | None = None
    room_preview_seconds: float | None = None
    # For all conversations together. Previews and changes of status beyond it are dropped.
    previews_per_minute: int = 600
    # How often a status must be repeated to stay visible.
    status_seconds: float = 60
    # The most rows given to `Reply.table` (0: no native tables), and the most in a table drawn as text.
    native_table_rows: int = 0
    text_table_rows: int = 20
    # The characters that fit across a code block.
    text_table_width: int = 60
    # The first pause after `Unreachable`, and how long one message is tried in all.
    retry_seconds: float = 0.5
    patience_seconds: float = 1800
    # How long a message waits for the sender's next, to be answered with it; and how long an `unfinished` one does.
    gather_seconds: float = 0.4
    unfinished_seconds: float = 1.5
    # The largest file that the platform lets a bot download.
    file_bytes: int = MAX_FILE_BYTES
    # How often the store is searched for messages that a stopped or dead daemon left.
    sweep_seconds: float = 2


@dataclass(frozen=True, slots=True)
class Question:
    """A request for approval."""

    # The change set's code, of 6 to 10 letters and digits. Both buttons carry it back to `ChatChannel.press`.
    id: str
    # To be shown exactly as it is, never as markup.
    text: str


@dataclass(frozen=True, slots=True)
class Report:
    """How an approved change stands."""

    # An Undo button carries it back to `ChatChannel.press_undo`.
    id: str
    # Both are to be shown exactly as they are, never as markup. Together they fit `Limits.question`.
    text: str
    status: str
    # What `ask` returned, for the message to rewrite. None: send a new one.
    message: str | None
    undo: bool


class Reply(ABC):
    """The messages of one answer, in one chat. Only `send_text` is required: every other form falls back to it.

    Calls come one at a time. Each makes one attempt, and raises a `PlatformError` if it fails; it may then be called
    again, so it must not leave half of its work showing. Nothing that it is given may ping anyone or unfurl a link.
    """

    @abstractmethod
    async def send_text(self, text: str) -> None:
        """Send one message exactly as it is, with no markup. It takes the place of the preview, if one is showing."""

    async def send(self, markdown: str) -> None:
        """Send one message of the model's Markdown. It takes the place of the preview, if one is showing."""
        await self.send_text(plain(markdown))

    async def send_last(self, markdown: str, turn_id: str) -> None:
        """As `send`, for the end of an answer. Add thumbs, which carry `turn_id` back to `ChatChannel.rate`."""
        await self.send(markdown)

    def begin_post(self, post_id: str, again: bool) -> None:  # noqa: B027
        """What follows is a task's or a watch's post. With `again`, an earlier attempt may have sent some of it."""

    async def working(self, status: str) -> None:  # noqa: B027
        """Show that the agent is busy, as in "Thinking…". The first call is the first reaction. Never retried."""

    async def preview(self, markdown: str) -> None:  # noqa: B027
        """Show all the text so far of the next message. Never retried; after `Refused`, no more previews come.

        Each preview extends the one before, and ends outside any half-written link, tag or word. The `send` that
        follows extends the last preview too, except where a long answer is split at an earlier point.
        """

    async def table(self, table: Table) -> None:
        """Send a native table with its title and all the rows given. After `TooLong`, it is given half of them."""
        raise Refused("no native tables")

    async def chart(self, chart: Chart) -> None:
        """Send a native chart with its title, or raise `Refused` if this one does not fit the platform's."""
        raise Refused("no native charts")

    async def image_link(self, url: str, title: str) -> None:
        """Send an image that the platform fetches by itself."""
        raise Refused("no linked images")

    async def image(self, png: bytes, title: str) -> None:
        raise Refused("no images")

    async def file(self, name: str, data: bytes) -> None:
        raise Refused("no files")

    async def ask(self, question: Question) -> str | None:
        """Send the question with an Approve and a Reject button. Returns the message's id if `report` can edit it."""
        raise Refused("no buttons")

    async def settle(self, question: Question, outcome: str) -> None:
        """Replace the question's buttons with `outcome`, a plain sentence of under 80 characters."""
        await self.send_text(outcome)

    async def report(self, report: Report) -> None:
        """Show progress or the outcome. It may be called on another `Reply` than `ask` was, after a restart too."""
        raise Refused("no reports")

    async def close(self) -> None:  # noqa: B027
        """Always the last call: clear the status, and end any preview that is still open. Never retried."""
