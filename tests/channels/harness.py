"""What the contract suite and the benchmark need from a platform's fake.

A harness plays the people. It reaches the agent only over the network, so the agent may be in another process.
A channel joins the suite with:

    class TestSlack(Contract):      # tests.channels.contract
        harness = SlackHarness      # tests/channels/slack_harness.py, made with no arguments
"""

from dataclasses import dataclass
from typing import Protocol


@dataclass
class Seen:
    """One lasting message from the bot, as it reads now. Drafts, statuses and ephemeral notices are not among them."""

    # What a person reads: markup applied, escapes undone. Of a native table or chart: title, cells and labels.
    text: str
    # "text", "table" or "chart" (native ones), "image" or "file".
    kind: str = "text"
    # The bytes of an image or a file, or the address of a linked image.
    data: bytes = b""
    # Whatever `press` needs. Empty once the buttons are gone.
    buttons: tuple = ()
    # The name that was given to `say`, for a message in a room's thread.
    thread: str | None = None
    # Whatever `rate` needs. Empty if the message cannot be rated.
    thumbs: tuple = ()


class Harness(Protocol):
    # The entry point's name.
    name: str
    # Those that it has of: "rooms" (with threads), "previews", "buttons", "images", "files".
    features: frozenset[str]
    # Everything the bot did that it never should: a ping, an unfurled link, a request that breaks a platform rule.
    violations: list[str]

    async def start(self) -> None:
        """Start the fake. Its rate limits are off, until `enforce_rates`."""

    async def stop(self) -> None: ...

    def settings(self) -> dict:
        """The variables that point the channel at the fake, without an allow-list. A webhook needs `reserve_port`."""

    async def ready(self) -> None:
        """Wait until an agent, just started or restarted with `settings`, can be spoken to."""

    def user(self, number: int) -> str:
        """The id of a person, as an allow-list names them. Each has a private chat with the bot."""

    async def say(self, user: str, text: str, *, thread: str | None = None, attachment: bool = False) -> object:
        """Write to the bot, and return the event once the agent has acknowledged it.

        In private; or, given any name as `thread`, addressed to the bot in that thread of the one room.
        An `attachment` is of a kind that cannot be opened.
        """

    async def send(self, user: str, name: str, data: bytes, caption: str = "", *, voice: bool = False) -> object:
        """Send a file in private. This and the next two are only for tests/channels/test_context.py."""

    async def reply(self, user: str, text: str, to: object = None) -> object:
        """Reply in private to the message of an earlier event, or else to the bot's latest."""

    async def edit(self, event: object, text: str) -> None:
        """Change the text of a private message."""

    async def redeliver(self, event: object) -> None:
        """Send an event again, as the platform does when it missed the acknowledgement, and wait for a new one."""

    async def press(self, user: str, message: Seen, approve: bool) -> None:
        """Press a button that `message` had when it was seen. Undo counts as approving."""

    async def rate(self, user: str, message: Seen, up: bool) -> None:
        """Give an answer a thumb, in the platform's own way. Only for tests/channels/test_evidence.py."""

    def private(self, user: str) -> list[Seen]:
        """The bot's messages in a person's private chat, oldest first."""

    def room(self) -> list[Seen]:
        """The bot's messages in the room, oldest first."""

    def notices(self, user: str) -> list[str]:
        """What was shown to this person alone in answer to their presses."""

    def previews(self, user: str) -> list[str]:
        """Each state of text still being written that the private chat has shown."""

    def reacted_at(self, user: str) -> float | None:
        """`time.monotonic()` at the bot's first visible act in the private chat: a status, reaction or message."""

    def throttle(self, count: int) -> None:
        """Answer the next `count` calls that send or edit a message with a rate limit, as short as can be."""

    def refuse_rich(self) -> None:
        """From now on take plain text only: refuse markup, blocks, buttons, images and files, as far as it can."""

    def enforce_rates(self) -> None:
        """From now on apply the platform's real rate limits."""
