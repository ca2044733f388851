"""Rows, held as JSON lines: in memory while they are few, and otherwise in a temporary file that has no name."""

import io
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

import orjson

from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import JsonObject

PIECE_BYTES = 1_000_000


class Rows:
    def __init__(self, lines: bytes = b"") -> None:
        self.count = self.size = 0
        # Each is whole lines, or their place and length in the file.
        self._pieces: list[bytes | tuple[int, int]] = []
        self._file: IO[bytes] | None = None
        self._seeking = threading.Lock()
        self.add(lines)

    @classmethod
    def of(cls, rows: Iterable[JsonObject]) -> Rows:
        return cls(as_lines(rows))

    def add(self, lines: bytes) -> None:
        start = 0
        while start < len(lines):
            end = lines.find(b"\n", start + PIECE_BYTES) + 1 or len(lines)
            piece, start = lines[start:end], end
            self.count += piece.count(b"\n")
            self.size += len(piece)
            self._pieces.append(piece if self.size <= PIECE_BYTES else self._write(piece))

    def pieces(self) -> Iterator[bytes]:
        for piece in self._pieces:
            yield piece if isinstance(piece, bytes) else self._read(*piece)

    def __iter__(self) -> Iterator[JsonObject]:
        return self.after(0)

    def after(self, skipped: int) -> Iterator[JsonObject]:
        lines = (line for piece in self.pieces() for line in io.BytesIO(piece))
        return map(orjson.loads, islice(lines, skipped, None))

    def first(self, count: int) -> list[JsonObject]:
        return list(islice(self, count))

    def _write(self, piece: bytes) -> tuple[int, int]:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            with self._seeking:
                place = self._file.seek(0, io.SEEK_END)
                self._file.write(piece)
                self._file.flush()
        except OSError as error:
            raise ToolError(
                f"These rows need a temporary file, which could not be written: {error.strerror}."
            ) from None
        return place, len(piece)

    def _read(self, place: int, length: int) -> bytes:
        assert self._file
        with self._seeking:
            self._file.seek(place)
            return self._file.read(length)


def as_lines(rows: Iterable[JsonObject]) -> bytes:
    lines = io.BytesIO()
    for row in rows:
        lines.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
    return lines.getvalue()
