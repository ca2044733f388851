"""What a message is made of. The model's text, the stored form and a reloaded page all come from these, in order."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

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


Part = Annotated[Text | Quote | Table | Chart, Field(discriminator="type")]


def text_of(parts: Iterable[Part]) -> str:
    """The parts that are words, as a model or a plain-text reader gets them."""
    return "\n\n".join(filter(None, map(_words, parts)))


def _words(part: Part) -> str:
    if isinstance(part, Quote):
        return f"{part.label}:\n{part.text}"
    return part.text if isinstance(part, Text) else ""
