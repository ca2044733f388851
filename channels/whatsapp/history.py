"""A reply on WhatsApp names the earlier message only by its id, so each message is noted as it passes."""

import contextlib
from dataclasses import dataclass

from davepi_agent.core.channel import Host
from davepi_agent.core.errors import Unavailable
from davepi_agent.core.parts import Quote
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import key

from ..delivery import Attachment


@dataclass(frozen=True, slots=True)
class Said:
    quote: Quote
    files: tuple[Attachment, ...] = ()
    version: int = 1
    # Of the answer that it ends, which a reaction to it rates.
    turn_id: str = ""


@dataclass(frozen=True)
class History:
    host: Host

    async def note(self, message_id: str, said: Said) -> None:
        # The message has been sent or will be answered, whether or not a reply can quote it.
        with contextlib.suppress(Unavailable):
            await self.host.agent.conversations.note(key("whatsapp", message_id), encode(said))

    async def find(self, message_id: str) -> Said | None:
        stored = await self.host.agent.conversations.noted(key("whatsapp", message_id))
        return decode(Said, stored) if stored else None
