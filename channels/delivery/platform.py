"""What the shared delivery code asks of a chat channel. `ChatChannel` describes each of these."""

from collections.abc import Sequence
from typing import Protocol

from davepi_agent.core.channel import Destination, Host

from .incoming import Attachment, Earlier, Incoming
from .reply import Limits, Reply


class Platform(Protocol):
    host: Host
    name: str
    allowed_users: Sequence[str]
    limits: Limits

    async def reply(self, to: Destination, asked: Incoming | None) -> Reply: ...

    async def private_chat(self, message: Incoming) -> Destination: ...

    async def has_outsiders(self, chat: str) -> bool: ...

    async def complete(self, message: Incoming) -> Incoming: ...

    async def earlier(self, message: Incoming) -> Sequence[Earlier]: ...

    async def download(self, file: Attachment) -> bytes: ...
