"""Reads the files of a message into its parts, and gives the model and the tools what they need of them later."""

import itertools
import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

import filetype

from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import InvalidRequest, NotFound, ToolError
from davepi_agent.core.events import Status
from davepi_agent.core.messages import Message, UserMessage
from davepi_agent.core.model import Media, Model
from davepi_agent.core.parts import File, Text
from davepi_agent.core.requests import Upload, require_size
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.engine.conversations import StoredConversations
from davepi_agent.engine.file_store import FileIndex, StoredFile
from davepi_agent.engine.received_files import Received

from .contents import Contents, Sheet, Unreadable
from .descriptions import Room, described, excerpt, heard, unread
from .parser import FileParser
from .settings import FileSettings
from .transcription import is_audio, transcribe

NAME_LENGTH = 120
# The least that any provider takes in one request.
MAX_MEDIA, MEDIA_BYTES = 20, 20 * 2**20
# A file's blobs are the file itself, its `Contents`, and then the blobs that those name.
ORIGINAL, CONTENTS, FIRST_DERIVED = 0, 1, 2
UNSEEN = "(You cannot see this file. Do not guess what it shows.)"


@dataclass(slots=True)
class _TurnFiles:
    index: FileIndex | None = None
    # By file id, in a turn that has no conversation to store them with.
    blobs: dict[str, Sequence[bytes]] = field(default_factory=dict)
    media: dict[str, Media | None] = field(default_factory=dict)


class FileIntake:
    def __init__(self, settings: FileSettings, conversations: StoredConversations, model: Model, zone: str) -> None:
        """A time in a sheet that has no offset is in `zone`."""
        self._settings, self._conversations, self._model = settings, conversations, model
        self._store, self._parser, self._zone = conversations.files, FileParser(), zone

    async def receive(self, context: TurnContext, received: Received) -> None:
        index, count = await self._index(context), len(context.request.files)
        # All the files of a message share about a third of the model's window.
        room = Room(self._model.context_tokens // 3 // count, MEDIA_BYTES // count)
        for upload in context.request.files:
            known = index.find(upload.id)
            part = known.part if known else File(upload.id, _unique(upload.name, index))
            context.emit(Status(f"Reading {part.name}…"))
            try:
                # What failed before, as a transcription may, is tried again.
                file = known if known and part.kind != "other" else await self._take(context, upload, part)
                contents = decode(Contents, await self._blob(context, file, CONTENTS))
            except (InvalidRequest, NotFound, ToolError) as error:
                received.add(unread(part, str(error)))
                continue
            received.add(described(file.part, contents, file.tables, upload, room))
            if upload.voice and contents.kind == "audio":
                received.parts.append(Text(contents.text[: room.characters]))
                received.notices.append(heard(contents.text))

    async def media(self, context: TurnContext, messages: Sequence[Message]) -> dict[str, Media]:
        files = [file for message in messages if isinstance(message, UserMessage) for file in message.files]
        found, room = dict[str, Media](), MEDIA_BYTES
        for file in itertools.islice((file for file in reversed(files) if file.media_tokens), MAX_MEDIA):
            loaded = context.local(_TurnFiles, _TurnFiles).media
            if file.id not in loaded:
                loaded[file.id] = await self._load_media(context, file)
            if (media := loaded[file.id]) and (room := room - len(media.data)) >= 0:
                found[file.id] = media
        return found

    async def unseen(self, context: TurnContext, file: File) -> str:
        if file.kind == "pdf" and (media := await self._load_media(context, file)) and media.text != UNSEEN:
            return ""
        what = "images" if file.kind == "image" else "a scan that has no text in it"
        return f"{file.name}: The model in use cannot read {what}. Please type what it says."

    async def sheet(self, context: TurnContext, name: str) -> tuple[File, Sheet, bytes] | None:
        """The table called `name`, with its file and its rows as JSON lines."""
        if (file := (await self._index(context)).find(name)) is None or name not in file.tables:
            return None
        position, contents = file.tables.index(name), decode(Contents, await self._blob(context, file, CONTENTS))
        sheet = contents.sheets[position]
        sheet = replace(sheet, columns=tuple(replace(column, zone=self._zone) for column in sheet.columns))
        return file.part, sheet, await self._blob(context, file, FIRST_DERIVED + position)

    async def original(self, context: TurnContext, name: str) -> tuple[str, str, bytes]:
        """A file's name, media type and bytes as they were sent, for a change that may be applied after the turn."""
        if context.request.conversation is None:
            raise ToolError("Files are only kept in a stored conversation. Ask the person to send it again in one.")
        index = await self._index(context)
        if (file := index.find(name)) is None:
            raise ToolError(f"No file {name!r}. Received here: {[each.part.name for each in index.files[-10:]]}.")
        part, data = file.part, await self._blob(context, file, ORIGINAL)
        # A CSV may happen to begin with the mark of another format.
        sniffed = None if part.kind in ("sheet", "text") and b"\0" not in data[:4096] else filetype.guess_mime(data)
        named = mimetypes.guess_file_type(part.name)[0]
        generic = sniffed in (None, "application/zip")
        return part.name, (generic and named) or sniffed or "application/octet-stream", data

    async def _take(self, context: TurnContext, upload: Upload, part: File) -> StoredFile:
        require_size(len(data := await upload.read()))
        if upload.voice or is_audio(part.name, data):
            contents, derived = await self._hear(data), list[bytes]()
        else:
            contents, derived = await self._parser.parse(part.name, data)
        index, blobs = await self._index(context), [data, encode(contents), *derived]
        part = replace(part, kind=contents.kind, size=len(data))
        tables = tuple(f"f{index.tables + n}" for n, _ in enumerate(contents.sheets, 1))
        index.tables += len(tables)
        if ref := context.request.conversation:
            await self._store.keep(ref, index, part, tables, blobs, self._conversations.lifetime(ref))
        else:
            index.files.append(StoredFile(part, tables, ()))
            context.local(_TurnFiles, _TurnFiles).blobs[part.id] = blobs
        return index.files[-1]

    async def _hear(self, data: bytes) -> Contents:
        try:
            return Contents("audio", text=await transcribe(self._settings, data))
        except Unreadable as error:
            return Contents(problem=str(error))

    async def _index(self, context: TurnContext) -> FileIndex:
        held, ref = context.local(_TurnFiles, _TurnFiles), context.request.conversation
        if held.index is None:
            held.index = await self._store.index(ref) if ref else FileIndex()
        return held.index

    async def _blob(self, context: TurnContext, file: StoredFile, number: int) -> bytes:
        if (ref := context.request.conversation) is None:
            return context.local(_TurnFiles, _TurnFiles).blobs[file.part.id][number]
        try:
            return await self._store.blob(ref, file, number)
        except NotFound as error:
            raise ToolError(str(error)) from None

    async def _load_media(self, context: TurnContext, part: File) -> Media | None:
        if (file := (await self._index(context)).find(part.id)) is None:
            return None
        try:
            contents = decode(Contents, await self._blob(context, file, CONTENTS))
            data = await self._blob(context, file, FIRST_DERIVED if part.kind == "image" else ORIGINAL)
        except ToolError:
            return None
        text = excerpt(contents.text, Room(part.media_tokens * 2, 0).characters)[0]
        return Media(part.name, contents.media_type, data, f"Its text:\n{text}" if text else UNSEEN)


def _unique(name: str, index: FileIndex) -> str:
    """The model names a file to attach it to a record, and every photo from a phone has the same name."""
    shown = "".join(filter(str.isprintable, name.replace("\\", "/"))).strip()
    path = PurePosixPath(PurePosixPath(shown).name or "file")
    stem, suffix = path.stem[:NAME_LENGTH], path.suffix[:NAME_LENGTH]
    names = (f"{stem}-{copy}{suffix}" if copy > 1 else stem + suffix for copy in itertools.count(1))
    return next(each for each in names if index.find(each) is None)
