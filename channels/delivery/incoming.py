"""A person's message, as every platform's parser gives it."""

import hashlib
import re
from dataclasses import dataclass, replace

from davepi_agent.core.channel import Destination
from davepi_agent.core.parts import Quote
from davepi_agent.core.requests import MAX_FILES, MAX_TEXT_LENGTH
from davepi_agent.core.storage.codec import compact

# A recent message is known by its id, but an edit of an old one would have it answered a second time.
EDIT_SECONDS = 86_400
_SIGN_IN_LINK = re.compile(r"/link/[\w-]{20,}")


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that is still on the platform."""

    # Whatever the channel's `download` needs. It is stored, so it must hold no token.
    handle: str
    name: str
    # 0 if the platform does not say.
    size: int = 0
    # A recording that the sender made as their message.
    voice: bool = False
    # It is someone else's: forwarded, or in a message that was replied to.
    quoted: bool = False
    # The same for every sight of one file, where `handle` is not.
    unique: str = ""

    @property
    def id(self) -> str:
        return hashlib.sha256((self.unique or self.handle).encode()).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class Earlier:
    """A message that the sender can see above their own, as in a thread."""

    # Whose it is and where, as the label of a quote.
    label: str
    text: str
    files: tuple[Attachment, ...] = ()
    # The sender replied to this very message, so it is quoted even if the model has read it.
    chosen: bool = False


@dataclass(frozen=True, slots=True)
class Incoming:
    # The same for every copy of one message, edited or not, and for no other message on the channel.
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
    # It came with something that is not among `files` and cannot be opened. The sender is told so.
    attachment: bool = False
    # Other people's words that it passes on or replies to.
    quotes: tuple[Quote, ...] = ()
    files: tuple[Attachment, ...] = ()
    # The platform's id for the message that it replies to, where the platform gives no more than that.
    reply_to: str = ""
    # This is the message as it reads after an edit.
    edited: bool = False
    # More is likely to follow at once, as after one piece of a long text or one photo of an album.
    unfinished: bool = False
    # The app has cut the text at its length limit, perhaps in the middle of a word.
    cut_short: bool = False

    @property
    def has_words(self) -> bool:
        """Whether there is anything for the model to read."""
        return bool(self.text.strip() or self.quotes or self.files)

    def without_words(self) -> Incoming:
        return replace(self, text="", quotes=(), files=())

    def joined(self, later: Incoming) -> Incoming | None:
        """The two as one message, or None if one could not hold them."""
        gap = "" if self.cut_short else "\n"
        text = gap.join(filter(None, (self.text, later.text)))
        quotes, files = tuple(dict.fromkeys(self.quotes + later.quotes)), tuple(dict.fromkeys(self.files + later.files))
        if later.reply_to not in ("", self.reply_to) or len(files) > MAX_FILES:
            return None
        if len(text) + sum(len(quote.text) for quote in quotes) > MAX_TEXT_LENGTH // 2:
            return None
        unread = self.attachment or later.attachment
        whole = replace(self, text=text, quotes=quotes, files=files, attachment=unread)
        return replace(whole, unfinished=later.unfinished, cut_short=later.cut_short)

    @property
    def origin(self) -> Destination:
        return Destination(self.chat, self.thread)

    @property
    def conversation(self) -> str:
        """A private chat is one conversation, whatever its threads. In a room each thread is its own."""
        return f"{self.chat}/{self.thread}" if self.room and self.thread else self.chat


def label(what: str, author: str) -> str:
    """People choose their own names, so one goes into a quote's label as a string."""
    return f"{what} from {compact(author[:80])}" if author else what


def without_link(text: str) -> str:
    """The bot's link to sign in is a secret, which a reply to it must not pass on to the model."""
    return _SIGN_IN_LINK.sub("/link/…", text)
