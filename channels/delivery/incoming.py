"""A person's message, as every platform's parser gives it."""

from dataclasses import dataclass, replace

from davepi_agent.core.channel import Destination
from davepi_agent.core.parts import Quote


@dataclass(frozen=True, slots=True)
class Incoming:
    # The same for every copy of one message, and for no other message on the channel.
    id: str
    user_id: str
    chat: str
    # As the model should read it: unescaped, and without the bot's own mention.
    text: str
    name: str = ""
    # Where in the chat the answer goes.
    thread: str | None = None
    # The platform's own id for the message, to quote it or react to it.
    message_id: str = ""
    # The sender's workspace, where the platform has them.
    team: str = ""
    # Others can read the chat.
    room: bool = False
    # Some of those others belong to another organisation, so the answer always goes privately.
    outsiders: bool = False
    # The platform vouches for the sender, as for a full member of the workspace.
    member: bool = False
    # It came with a photo, voice note, file or the like.
    attachment: bool = False
    # Other people's words that it passes on.
    quotes: tuple[Quote, ...] = ()

    @property
    def has_words(self) -> bool:
        return bool(self.text.strip() or self.quotes)

    def without_words(self) -> "Incoming":
        return replace(self, text="", quotes=())

    @property
    def origin(self) -> Destination:
        return Destination(self.chat, self.thread)

    @property
    def conversation(self) -> str:
        """A private chat is one conversation, whatever its threads. In a room each thread is its own."""
        return f"{self.chat}/{self.thread}" if self.room and self.thread else self.chat
