"""What a turn needs for the files of its message. `davepi_agent.files` provides it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from davepi_agent.core.context import TurnContext
from davepi_agent.core.messages import Message
from davepi_agent.core.model import Media
from davepi_agent.core.parts import File, Part, escaped


@dataclass(slots=True)
class Received:
    """It grows file by file, so that a turn that is stopped halfway keeps those it has read."""

    parts: list[Part] = field(default_factory=list)
    # For the sender, in plain text.
    notices: list[str] = field(default_factory=list)

    @property
    def readable(self) -> bool:
        return any(isinstance(part, File) and part.kind != "other" for part in self.parts)

    def add(self, file: File) -> None:
        self.parts.append(file)
        self.notices += [f"{file.name}: {file.notice}"] * bool(file.notice)


class Intake(Protocol):
    async def receive(self, context: TurnContext, received: Received) -> None:
        """Read and store the request's files. One that cannot be read gives a notice, not an error."""

    async def media(self, context: TurnContext, messages: Sequence[Message]) -> dict[str, Media]: ...

    async def unseen(self, context: TurnContext, file: File) -> str:
        """What to tell the sender of an image or PDF that the model does not take, if they lose anything."""


def as_markdown(notices: Sequence[str]) -> str:
    """A file's name, or what was heard, must not become a link or any other markup."""
    return "\n\n".join(filter(None, map(escaped, notices)))
