"""Where files are kept: for a day once uploaded, and then with the conversation that they were sent in."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import InvalidRequest, NotAllowed, NotFound
from davepi_agent.core.parts import File, Part
from davepi_agent.core.requests import MAX_FILES, ConversationRef, Upload, require_size
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Store, key

# Bytes are stored in pieces, a few in each call, so that no call holds up the store for long.
PIECE_BYTES, PIECES_AT_ONCE = 2**19, 8
UPLOAD_SECONDS = 86_400
KEPT_UPLOADS = 3 * MAX_FILES
KEPT_FILES = 50
GONE = "No such file. An upload lasts a day, and belongs to the conversation in which it was first sent."
NO_VISITORS = "Files cannot be sent here. Please type your message."


@dataclass(frozen=True, slots=True)
class StoredFile:
    part: File
    # The names of its sheets, as f1.
    tables: tuple[str, ...]
    # Where each of its blobs ends in its list of pieces. The first is the file as it was sent.
    ends: tuple[int, ...]


@dataclass(slots=True)
class FileIndex:
    """The files of one conversation, oldest first."""

    files: list[StoredFile] = field(default_factory=list)
    # How many table names have been given out.
    tables: int = 0
    version: int = 1

    def find(self, name: str) -> StoredFile | None:
        """By id, by the name of one of its tables, or by file name."""
        return next(
            (each for each in reversed(self.files) if name in (each.part.id, each.part.name, *each.tables)), None
        )


@dataclass(frozen=True)
class FileStore:
    store: Store
    visitors_may_send: bool = False

    def allows(self, caller: Caller) -> bool:
        return caller.kind != "visitor" or self.visitors_may_send

    def require_allowed(self, caller: Caller, count: int = 1) -> None:
        if count and not self.allows(caller):
            raise NotAllowed(NO_VISITORS)
        if count > MAX_FILES:
            raise InvalidRequest(f"A message may have {MAX_FILES} files, and this has {count}. Send them in parts.")

    async def upload(self, caller: Caller, name: str, data: bytes) -> str:
        self.require_allowed(caller)
        require_size(len(data))
        file_id, uploads = secrets.token_hex(8), key("uploads", caller.identity)
        await self.store.index(uploads, file_id, time.time(), UPLOAD_SECONDS)
        await self._write(upload_key(caller, file_id), [encode(name), data], UPLOAD_SECONDS)
        for old, _ in (await self.store.ranked(uploads))[KEPT_UPLOADS:]:
            await self.store.delete(upload_key(caller, old))
            await self.store.unindex(uploads, old)
        return file_id

    async def uploaded(self, caller: Caller, file_id: str, ref: ConversationRef | None) -> Upload:
        if ref and (kept := (await self.index(ref)).find(file_id)):
            return Upload(kept.part.name, partial(self.blob, ref, kept, 0), kept.part.id)
        if not (head := await self.store.read(name := upload_key(caller, file_id), 0, 1)):
            raise NotFound(GONE)
        return Upload(decode(str, head[0]), partial(self._read, name, 1, None), file_id)

    async def index(self, ref: ConversationRef) -> FileIndex:
        stored = await self.store.get(f"{ref.key}:files")
        return decode(FileIndex, stored) if stored else FileIndex()

    async def keep(
        self,
        ref: ConversationRef,
        index: FileIndex,
        part: File,
        tables: Sequence[str],
        blobs: Sequence[bytes],
        ttl: float,
    ) -> None:
        """For the turn that holds the conversation's lease."""
        name = _file_key(ref, part.id)
        try:
            stored = StoredFile(part, tuple(tables), await self._write(name, blobs, ttl))
            files = [*(each for each in index.files if each.part.id != part.id), stored]
            await self.store.put(f"{ref.key}:files", encode(FileIndex(files[-KEPT_FILES:], index.tables)), ttl)
        except BaseException:
            # Deleting the conversation would not find what the index does not name.
            await self.store.delete(name)
            raise
        index.files = files[-KEPT_FILES:]
        oldest = (_file_key(ref, each.part.id) for each in files[:-KEPT_FILES])
        await self.store.delete(upload_key(ref.caller, part.id), *oldest)

    async def blob(self, ref: ConversationRef, file: StoredFile, number: int) -> bytes:
        start = (0, *file.ends)[number]
        return await self._read(_file_key(ref, file.part.id), start, file.ends[number] - start)

    async def renew(self, ref: ConversationRef, ttl: float) -> None:
        for name in await self._keys(ref):
            await self.store.expire(name, ttl)

    async def erase(self, ref: ConversationRef) -> None:
        await self.store.delete(*await self._keys(ref))

    async def _keys(self, ref: ConversationRef) -> list[str]:
        return [*(_file_key(ref, each.part.id) for each in (await self.index(ref)).files), f"{ref.key}:files"]

    async def _write(self, name: str, blobs: Sequence[bytes], ttl: float) -> tuple[int, ...]:
        await self.store.delete(name)
        ends = []
        for blob in blobs:
            starts = range(0, len(blob) or 1, PIECE_BYTES)
            for first in range(0, len(starts), PIECES_AT_ONCE):
                pieces = [blob[at : at + PIECE_BYTES] for at in starts[first : first + PIECES_AT_ONCE]]
                length = await self.store.append(name, pieces, ttl)
            ends.append(length)
        return tuple(ends)

    async def _read(self, name: str, start: int, count: int | None) -> bytes:
        pieces: list[bytes] = []
        while wanted := PIECES_AT_ONCE if count is None else min(PIECES_AT_ONCE, count - len(pieces)):
            pieces += (page := await self.store.read(name, start + len(pieces), wanted))
            if len(page) < wanted:
                break
        if len(pieces) < (count or 1):
            raise NotFound("The file is no longer stored. Please send it again.")
        return b"".join(pieces)


def sent_elsewhere(part: Part) -> Part:
    """For a copy in another conversation, where the names of the file's tables would mean other tables."""
    text = "it was sent in another chat. To use it here, ask the person to send it again."
    return File(part.id, part.name, size=part.size, text=text) if isinstance(part, File) else part


def upload_key(caller: Caller, file_id: str) -> str:
    return key("upload", caller.identity, file_id)


def _file_key(ref: ConversationRef, file_id: str) -> str:
    return f"{ref.key}:{key('file', file_id)}"
