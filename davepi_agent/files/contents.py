"""What the parsing process finds in a file, and how it hands that to the daemon."""

from dataclasses import dataclass

from davepi_agent.core.parts import FileKind
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Column


class Unreadable(Exception):
    """Says why, in a sentence for the sender."""


@dataclass(frozen=True, slots=True)
class Sheet:
    name: str
    columns: tuple[Column, ...]
    count: int
    first_rows: tuple[JsonObject, ...]
    # What was left out, assumed or left as text, for the model.
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Contents:
    """It is followed by its blobs: the rows of each sheet as JSON lines, or the image as a model takes it."""

    kind: FileKind = "other"
    # Why it cannot be read, or not all of it.
    problem: str = ""
    text: str = ""
    sheets: tuple[Sheet, ...] = ()
    # Set if a model may be sent the image or PDF itself.
    media_type: str = ""
    pages: int = 0
    blob_sizes: tuple[int, ...] = ()
