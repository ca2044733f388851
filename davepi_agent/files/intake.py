"""Reads the files of a message into its parts, and gives the model and the tools what they need of them later."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from davepi_agent.core.codec import decode, encode
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import InvalidRequest, NotFound, ToolError
from davepi_agent.core.events import Status
from davepi_agent.core.messages import Message, UserMessage
from davepi_agent.core.model import Media, Model
from davepi_agent.core.parts import File, Text, quoted
from davepi_agent.core.requests import Upload, require_size
from davepi_agent.engine.conversations import StoredConversations
from davepi_agent.engine.file_store import FileIndex, StoredFile
from davepi_agent.engine.received import Received

from .contents import Contents, Sheet, Unreadable
from .descriptions import excerpt, sheets_text
from .parser import FileParser
from .settings import FileSettings
from .transcription import is_audio, transcribe

NAME_LENGTH = 120
TEXT_LENGTH = 120_000
IMAGE_TOKENS, PAGE_TOKENS = 1600, 2500
# The least that any provider takes in one request.
MAX_MEDIA, MEDIA_BYTES = 20, 20 * 2**20
# A file's blobs are the file itself, its `Contents`, and then the blobs that those name.
ORIGINAL, CONTENTS, FIRST_DERIVED = 0, 1, 2
NO_TEXT = "It is a scan with no text in it, and too long to be read as pictures. Send fewer pages."
UNSEEN = "(You cannot see this file. Do not guess what it shows.)"


@dataclass(slots=True)
class _TurnFiles:
    index: FileIndex | None = None
    # By file id, in a turn that has no conversation to store them with.
    blobs: dict[str, Sequence[bytes]] = field(default_factory=dict)
    media: dict[str, Media | None] = field(default_factory=dict)


class FileIntake:
    def __init__(self, settings: FileSettings, conversations: StoredConversations, model: Model) -> None:
        self._settings, self._conversations, self._model = settings, conversations, model
        self._store, self._parser = conversations.files, FileParser()

    async def receive(self, context: TurnContext, received: Received) -> None:
        index = await self._index(context)
        for upload in context.request.files:
            if known := index.find(upload.id):
                received.add(known.part, readable=known.part.kind != "other")
                continue
            part = File(upload.id, _unique(upload.name, index))
            context.emit(Status(f"Reading {part.name}…"))
            try:
                data = await upload.read()
                require_size(len(data))
                await self._take(context, upload, replace(part, size=len(data)), data, received)
            except (InvalidRequest, NotFound, ToolError) as error:
                received.add(_unread(part, str(error)), readable=False)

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
        return file.part, contents.sheets[position], await self._blob(context, file, FIRST_DERIVED + position)

    async def original(self, context: TurnContext, name: str) -> tuple[File, bytes]:
        """A file as it was sent, for a change that may be applied after the turn."""
        if context.request.conversation is None:
            raise ToolError("Files are only kept in a stored conversation. Ask the person to send it again in one.")
        index = await self._index(context)
        if (file := index.find(name)) is None:
            raise ToolError(f"No file {name!r}. Received here: {[each.part.name for each in index.files[-10:]]}.")
        return file.part, await self._blob(context, file, ORIGINAL)

    async def _take(self, context: TurnContext, upload: Upload, part: File, data: bytes, received: Received) -> None:
        index, blobs, tables = await self._index(context), list[bytes](), list[str]()
        if upload.voice or is_audio(data):
            contents = await self._hear(data)
        else:
            contents, blobs = await self._parser.parse(part.name, data)
            tables = [f"f{index.tables + n}" for n, _ in enumerate(contents.sheets, 1)]
        # All the files of a message share about a third of the model's window.
        count = len(context.request.files)
        tokens = self._model.context_tokens // 3 // count
        part, length = replace(part, kind=contents.kind), min(tokens * 3, TEXT_LENGTH)
        text, limit = excerpt(contents.text, length)
        if contents.problem:
            part = _unread(part, contents.problem)
        elif contents.kind == "sheet":
            part = replace(part, text=sheets_text(contents.sheets, tables))
        elif contents.kind == "audio" and upload.voice:
            part = replace(part, text="the speaker's voice note. Its transcript follows, and may have errors.")
        elif contents.kind == "image":
            part = replace(part, media_tokens=IMAGE_TOKENS)
        elif contents.media_type and contents.pages * PAGE_TOKENS <= tokens and part.size <= MEDIA_BYTES // count:
            part = replace(part, media_tokens=contents.pages * PAGE_TOKENS)
        elif contents.kind == "pdf" and not text:
            part = _unread(part, NO_TEXT)
        else:
            part = replace(
                part, text=f"its {'transcript' if contents.kind == 'audio' else 'text'} is\n{text}", notice=limit
            )
        if upload.quoted:
            part = replace(part, text=f"(from someone else's message) {part.text}".strip())
        index.tables += len(tables)
        await self._keep(context, part, tables, [data, encode(replace(contents, text=text)), *blobs])
        received.add(part, readable=part.kind != "other")
        if part.kind == "audio":
            received.notices.append(f"Heard: “{contents.text[:length]}”")
            received.parts += [Text(contents.text[:length])] * upload.voice

    async def _hear(self, data: bytes) -> Contents:
        try:
            return Contents("audio", text=await transcribe(self._settings, data))
        except Unreadable as error:
            return Contents(problem=str(error))

    async def _keep(self, context: TurnContext, part: File, tables: Sequence[str], blobs: Sequence[bytes]) -> None:
        index = await self._index(context)
        if ref := context.request.conversation:
            await self._store.keep(ref, index, part, tables, blobs, self._conversations.lifetime(ref))
        else:
            index.files.append(StoredFile(part, tuple(tables), ()))
            context.local(_TurnFiles, _TurnFiles).blobs[part.id] = blobs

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
        return Media(part.name, contents.media_type, data, f"Its text:\n{contents.text}" if contents.text else UNSEEN)


def _unread(part: File, problem: str) -> File:
    return replace(
        part, kind="other", text=f"it could not be read, and the person is told:\n{quoted(problem)}", notice=problem
    )


def _unique(name: str, index: FileIndex) -> str:
    """The model names a file to attach it to a record, and every photo from a phone has the same name."""
    shown = "".join(filter(str.isprintable, name.replace("\\", "/"))).strip()
    path = PurePosixPath(PurePosixPath(shown).name or "file")
    stem, suffix = path.stem[:NAME_LENGTH], path.suffix[:NAME_LENGTH]
    names = (f"{stem}-{copy}{suffix}" if copy > 1 else stem + suffix for copy in itertools.count(1))
    return next(each for each in names if index.find(each) is None)
