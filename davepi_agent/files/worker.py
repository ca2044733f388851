"""Run as a module: reads a file's name and bytes, and writes its `Contents` and their blobs.

Each reader is imported only for its kind of file, since a person waits for this process to start.
"""

import contextlib
import gc
import sys
from dataclasses import replace

import filetype
import orjson

from .contents import Contents, Unreadable

MEMORY_BYTES = 1536 * 2**20
WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods")
DELIMITED = ("csv", "tsv", "tab", *WORKBOOKS)
ARCHIVE_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
GUESSED = "Its encoding is a guess ({}). If accented letters look wrong, ask for XLSX or CSV UTF-8."
UNKNOWN = "I can read spreadsheets (CSV, TSV, XLSX, XLS, ODS), images, PDFs and plain text, and this is none of those."


def read(name: str, data: bytes) -> tuple[Contents, list[bytes]]:
    """The bytes decide what a file is. Its name only tells a table from other text."""
    from . import documents

    if not data:
        raise Unreadable("It is empty.")
    extension, sniffed = name.rpartition(".")[2].lower(), filetype.guess_extension(data) or ""
    if data.startswith(ARCHIVE_MARKS) and (extension in DELIMITED or sniffed in WORKBOOKS):
        from . import sheets, workbooks

        return sheets.tables(workbooks.grids(data))
    if sniffed == "pdf":
        return documents.pdf(data), []
    # Some formats are known by two or three letters, with which a CSV may begin too.
    if filetype.is_image(data) and b"\0" in data[:4096]:
        return documents.image(data)
    if (encoding := documents.encoding_of(data)) is None:
        raise Unreadable(UNKNOWN)
    text = data.decode(encoding)
    if extension in WORKBOOKS and text.lstrip().startswith("<"):
        raise Unreadable("It is a web page under a spreadsheet's name. Open it and save it as XLSX or CSV.")
    if extension in DELIMITED or (extension == "txt" and documents.is_tabbed(text)):
        from . import delimited, sheets

        grid = delimited.grid(text)
        grid.warnings += [GUESSED.format(encoding)] * (not encoding.lower().startswith(("utf", "ascii")))
        return sheets.tables([grid])
    return documents.plain_text(text), []


def main() -> None:
    # Windows has no such limit, and macOS refuses it.
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    gc.disable()
    try:
        contents, blobs = read(orjson.loads(sys.stdin.buffer.readline()), sys.stdin.buffer.read())
    except Unreadable as error:
        contents, blobs = Contents(problem=str(error)), []
    except MemoryError:
        raise
    except Exception:
        # The libraries raise errors of every kind for a broken file, and their messages may quote it.
        contents, blobs = Contents(problem="It seems to be damaged. Save it again, and send the new copy."), []
    head = orjson.dumps(replace(contents, blob_sizes=tuple(map(len, blobs))), option=orjson.OPT_APPEND_NEWLINE)
    sys.stdout.buffer.writelines([head, *blobs])


if __name__ == "__main__":
    main()
