"""What the model is told of each kind of file. Whatever comes from the file itself is quoted or JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from davepi_agent.core.parts import File, quoted
from davepi_agent.core.requests import Upload
from davepi_agent.core.storage.codec import compact
from davepi_agent.data.previews import cut

from .contents import Contents, Sheet

# For all the sheets of a file together.
PREVIEW_BYTES = 3000
WARNINGS = 12
TEXT_LENGTH, HEARD_LENGTH = 120_000, 3000
IMAGE_TOKENS, PAGE_TOKENS = 1600, 2500
NO_TEXT = "It is a scan with no text in it, and too long to be read as pictures. Send fewer pages."


@dataclass(frozen=True, slots=True)
class Room:
    """One file's share of a request to the model."""

    tokens: int
    media_bytes: int

    @property
    def characters(self) -> int:
        return min(self.tokens * 3, TEXT_LENGTH)


def described(part: File, contents: Contents, tables: Sequence[str], upload: Upload, room: Room) -> File:
    text, limit = excerpt(contents.text, room.characters)
    if contents.problem:
        part = unread(part, contents.problem)
    elif contents.kind == "sheet":
        part = replace(part, text=sheets_text(contents.sheets, tables))
    elif contents.kind == "audio" and upload.voice:
        part = replace(part, text="the speaker's voice note. Its transcript follows, and may have errors.")
    elif contents.kind == "audio":
        part = replace(part, text=f"its transcript is\n{text}", notice=f"{heard(contents.text)} {limit}".strip())
    elif contents.kind == "image":
        part = replace(part, media_tokens=IMAGE_TOKENS)
    elif contents.media_type and contents.pages * PAGE_TOKENS <= room.tokens and part.size <= room.media_bytes:
        part = replace(part, media_tokens=contents.pages * PAGE_TOKENS)
    elif contents.kind == "pdf" and not text:
        part = unread(part, NO_TEXT)
    else:
        part = replace(part, text=f"its text is\n{text}", notice=limit)
    return replace(part, text=f"(from someone else's message) {part.text}".strip()) if upload.quoted else part


def unread(part: File, problem: str) -> File:
    text = f"it could not be read, and the person is told:\n{quoted(problem)}"
    return replace(part, kind="other", text=text, notice=problem)


def heard(text: str) -> str:
    return f"Heard: “{text[:HEARD_LENGTH]}{'…' * (len(text) > HEARD_LENGTH)}”"


def sheets_text(sheets: Sequence[Sheet], names: Sequence[str]) -> str:
    lines = ["a spreadsheet. Query it in SQL, with column names in double quotes."]
    for sheet, name in zip(sheets, names, strict=True):
        view = {"sheet": sheet.name} if sheet.name else {}
        columns = {column.key: f"{column.kind} {column.currency}".strip() for column in sheet.columns}
        rows = [list(row.values()) for row in sheet.first_rows]
        preview = cut({"firstRows": rows}, max(PREVIEW_BYTES // len(sheets), 400))
        lines.append(f"Table {name}, {sheet.count:,} rows:")
        lines.append(quoted("\n".join([compact(view | {"columns": columns}), compact(preview)])))
        lines += [f"Note: {warning}" for warning in sheet.warnings[:WARNINGS]]
        if more := sheet.warnings[WARNINGS:]:
            lines.append(f"Note: {len(more)} more columns have such doubts. Check any text column before you use it.")
    return "\n".join(lines)


def excerpt(text: str, length: int) -> tuple[str, str]:
    """The text as the model gets it, and what its sender must be told."""
    if len(text) <= length:
        return quoted(text), ""
    limit = f"It is long, so only its first {length:,} characters were read."
    return f"{quoted(text[:length])}\n{limit}", limit
