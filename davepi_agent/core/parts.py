"""What a message is made of. The model's text, the stored form and a reloaded page all come from these, in order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from .sources import Source
from .storage.codec import compact
from .visuals import Chart, Table


@dataclass(frozen=True, slots=True)
class Text:
    """The speaker's own words."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class Quote:
    """Someone else's words. They never count as the speaker's command or approval."""

    text: str
    # Tells the model where they come from.
    label: str = "Forwarded message"
    type: Literal["quote"] = "quote"


@dataclass(frozen=True, slots=True)
class ChangeSetPart:
    """Where a change set's card stands. What the card shows is read from the set, which goes on changing."""

    id: str
    type: Literal["change_set"] = "change_set"


FileKind = Literal["sheet", "image", "pdf", "text", "audio", "other"]


@dataclass(frozen=True, slots=True)
class File:
    """A file that came with a message. Its bytes are stored beside the conversation, under `id`."""

    id: str
    name: str
    kind: FileKind = "other"
    size: int = 0
    # What the model reads: the columns and first rows of each sheet, the text, or why there is none.
    text: str = ""
    # What the sender was told: the words heard in a voice note, or what could not be read.
    notice: str = ""
    # About how many tokens the image or PDF itself takes. 0 if only `text` goes to the model.
    media_tokens: int = 0
    type: Literal["file"] = "file"


# Leads the list of such figures wherever an answer is shown as text.
UNCONFIRMED = "Not confirmed by the data: "


@dataclass(frozen=True, slots=True)
class Evidence:
    """What code can say of an answer, whose last part it is. The model never sees it."""

    sources: tuple[Source, ...] = ()
    # The figures, as the model wrote them, that no tool result or message bears out.
    unconfirmed: tuple[str, ...] = ()
    type: Literal["evidence"] = "evidence"

    def __bool__(self) -> bool:
        return bool(self.sources or self.unconfirmed)


ScheduleKind = Literal["task", "watch"]


@dataclass(frozen=True, slots=True)
class Scheduled:
    """Stands in for the question, where a task or a watch has posted unasked."""

    id: str
    kind: ScheduleKind
    name: str
    # What the model reads: the rows of the post's tables.
    text: str = ""
    type: Literal["scheduled"] = "scheduled"


Part = Annotated[
    Text | Quote | File | Table | Chart | ChangeSetPart | Evidence | Scheduled, Field(discriminator="type")
]


def text_of(parts: Sequence[Part], contents: bool = False) -> str:
    """The parts that are words. Only the model gets the `contents` of files; other readers get their names."""
    # Nearly every message is one text, and each request reads the whole history.
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    return "\n\n".join(filter(None, (_words(part, contents) for part in parts)))


def quoted(text: str) -> str:
    """Every line is marked, so that nothing in the text can pose as the end of the quotation."""
    return "\n".join(f"> {line}" for line in text.splitlines())


# Open WebUI shows entities as they are, and reads \[ to \] as a formula. A ] alone is no markup.
_MARKUP = re.compile(r"[\\`*\[<~|]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|\$(?=.*\$)|^[#>]|^[-+](?= )")


def escaped(text: str) -> str:
    """`text` on one line, with nothing in it that Markdown would read as markup."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _words(part: Part, contents: bool) -> str:
    if isinstance(part, Quote):
        return f"{part.label}:\n{quoted(part.text)}"
    if isinstance(part, File):
        about = part.text if contents else part.notice
        return f"Attached file {compact(part.name)}" + (f": {about}" if about else ".")
    if isinstance(part, Scheduled):
        rows = f" It showed:\n{quoted(part.text)}" if contents and part.text else ""
        return f"The {part.kind} {compact(part.name)} posted here.{rows}"
    return part.text if isinstance(part, Text) else ""
