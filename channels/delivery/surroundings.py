"""What a person can see in and around their message, as quotes and files for its turn."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from davepi_agent.core.errors import InvalidRequest, NotFound
from davepi_agent.core.events import Done, Event, Rendered
from davepi_agent.core.messages import DialogueLine
from davepi_agent.core.parts import File, Quote
from davepi_agent.core.requests import MAX_FILES, ConversationRef, Upload, require_size
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import key
from davepi_agent.core.visuals import Chart
from davepi_agent.render.evidence import without_footer
from davepi_agent.render.markdown import plain
from davepi_agent.render.tables import chart_as_table, monospace

from .commands import STARTED_ANEW
from .errors import PlatformError
from .incoming import Attachment, Earlier, Incoming, label, without_link
from .platform import Platform
from .reply import Limits
from .sender import persist

log = logging.getLogger(__name__)

EARLIER_LENGTH, MESSAGE_LENGTH = 20_000, 6000
KEPT_ASIDES = 3
TABLE_WIDTH, TABLE_ROWS = 200, 20
# A person is waiting, so these calls are given up far sooner than an answer is.
PATIENCE_SECONDS, ATTEMPTS = 10, 3
NO_EARLIER = "I can't read what this refers to, so I am going by your message alone. You can paste it here."
UNREAD = Quote("They cannot be read. Ask for them if they matter.", "The messages that this one follows")
UNOPENED = Quote("Something that cannot be opened.", "Also attached")


@dataclass(frozen=True, slots=True)
class Context:
    quotes: tuple[Quote, ...]
    files: tuple[Upload, ...]
    # For the sender, if something could not be read.
    notice: str = ""


@dataclass(frozen=True, slots=True)
class _Asides:
    """What has appeared in a chat since its last turn without being part of one."""

    messages: tuple[Earlier, ...]
    version: int = 1


class Surroundings:
    def __init__(self, platform: Platform) -> None:
        self._platform, self._host = platform, platform.host

    async def of(self, message: Incoming, ref: ConversationRef) -> Context:
        earlier, unread = list[Earlier](), False
        try:
            earlier += await persist(self._impatient, partial(self._platform.earlier, message), ATTEMPTS)
        except PlatformError as error:
            log.warning("The messages before a question could not be read: %s", error)
            unread = True
        for place in {message.conversation, message.chat, message.chat if message.room else message.user_id}:
            earlier += await self._take_asides(place)
        known = await self.dialogue(ref) if earlier or unread else []
        earlier = _unknown(earlier, known)
        if not self._host.agent.uploads.allows(ref.caller):
            # A visitor is refused a file of their own, but may reply to a message that has one.
            own = tuple(file for file in message.files if not file.quoted)
            message = replace(message, files=own, attachment=message.attachment or own != message.files)
            earlier = [replace(each, files=()) for each in earlier]
        room = max(MAX_FILES - len(message.files), 0)
        others = [replace(file, voice=False, quoted=True) for each in earlier for file in each.files]
        files = {file.id: file for file in (*message.files, *(others[-room:] if room else ()))}
        quotes = (*_quotes(earlier), *[UNREAD] * unread, *message.quotes, *[UNOPENED] * message.attachment)
        # In a conversation that is under way, most of the thread is that conversation.
        notice = NO_EARLIER if unread and not (known and message.thread) else ""
        safe = tuple(replace(quote, text=without_link(quote.text)) for quote in quotes)
        return Context(safe, tuple(map(self._upload, files.values())), notice)

    async def dialogue(self, ref: ConversationRef) -> list[DialogueLine]:
        try:
            return await self._host.agent.conversations.recent(ref)
        except NotFound:
            return []

    async def edited(self, message: Incoming) -> None:
        """An edit starts no second turn, which could repeat a write. The next turn hears of it."""
        what = label("The edited text of an earlier message", message.name)
        await self._put_aside(message.conversation, Earlier(what, message.text))

    async def posted(self, chat: str, thread: str | None, events: Sequence[Event]) -> None:
        text = "\n\n".join(filter(None, (_as_read(event) for event in events)))
        place = f"{chat}/{thread}" if thread else chat.removeprefix("+")
        await self._put_aside(place, Earlier("Your own scheduled post in this chat", text))

    @property
    def _impatient(self) -> Limits:
        return replace(self._platform.limits, patience_seconds=PATIENCE_SECONDS)

    def _upload(self, file: Attachment) -> Upload:
        async def read() -> bytes:
            require_size(file.size, self._platform.limits.file_bytes)
            try:
                return await persist(self._impatient, partial(self._platform.download, file), ATTEMPTS)
            except PlatformError as error:
                raise InvalidRequest(f"It could not be downloaded: {error}.") from None

        return Upload(file.name, read, file.id, file.voice, file.quoted)

    async def _put_aside(self, place: str, message: Earlier) -> None:
        if message.text.strip():
            message = replace(message, text=message.text[: MESSAGE_LENGTH + 1])
            kept = (*await self._take_asides(place), message)[-KEPT_ASIDES:]
            await self._host.agent.conversations.note(key("asides", self._platform.name, place), encode(_Asides(kept)))

    async def _take_asides(self, place: str) -> tuple[Earlier, ...]:
        conversations, name = self._host.agent.conversations, key("asides", self._platform.name, place)
        if (stored := await conversations.noted(name)) is None:
            return ()
        await conversations.note(name, None)
        return decode(_Asides, stored).messages


def _unknown(earlier: list[Earlier], known: list[DialogueLine]) -> list[Earlier]:
    """Without what the model has read already, and what came before a fresh start."""
    start = max((at + 1 for at, each in enumerate(earlier) if each.text == STARTED_ANEW and not each.chosen), default=0)
    read = "".join(
        _gist(line.content) + (_gist(plain(line.content)) if line.role == "assistant" else "") for line in known
    )
    files = {part.id for line in known for part in line.parts if isinstance(part, File)}
    found = []
    for each in earlier[start:]:
        text = "" if _gist(without_footer(each.text)[:MESSAGE_LENGTH]) in read else each.text
        if each.chosen:
            found.append(each)
        elif (new := tuple(file for file in each.files if file.id not in files)) or text:
            found.append(Earlier(each.label, text, new))
    return found


def _gist(text: str) -> str:
    """Whole lines, so that a colleague's "no" is not found inside another word or sentence."""
    lines = (" ".join(line.removeprefix("> ").split()) for line in text.splitlines())
    return "".join(f"\n{line}\n" for line in lines if line)


def _quotes(earlier: list[Earlier]) -> list[Quote]:
    """The first message, which sets the subject, and as many of the latest as fit."""
    quotes = [Quote(_clipped(each.text), each.label) for each in earlier if each.text]
    room, start = EARLIER_LENGTH - MESSAGE_LENGTH, len(quotes)
    while start > 1 and (room := room - len(quotes[start - 1].text) - len(quotes[start - 1].label)) > 0:
        start -= 1
    gap = [Quote(f"{start - 1} messages are left out here, for length.", "Note")] if start > 1 else []
    return [*quotes[:1], *gap, *quotes[max(start, 1) :]]


def _clipped(text: str) -> str:
    return text if len(text) <= MESSAGE_LENGTH else f"{text[:MESSAGE_LENGTH]}\n(The rest is left out, for length.)"


def _as_read(event: Event) -> str:
    if isinstance(event, Rendered):
        table = chart_as_table(event.visual) if isinstance(event.visual, Chart) else event.visual
        return f"{table.title or ''}\n{monospace(table, TABLE_WIDTH, TABLE_ROWS)}".strip()
    return event.text if isinstance(event, Done) else ""
