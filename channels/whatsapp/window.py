"""WhatsApp delivers only to someone who wrote in the last 24 hours, and may not say so until later."""

import time
from dataclasses import dataclass

from davepi_agent.core.schedules import Postponed
from davepi_agent.core.store import Store, key

# A little less, for clocks that differ and for a post of several messages.
OPEN_SECONDS = 24 * 3600 - 300
NOTE = (
    "WhatsApp lets me write to you only within 24 hours of your last message. Outside that, posts wait until you "
    "write again."
)


@dataclass(frozen=True)
class Window:
    store: Store

    async def heard(self, person: str, at: float) -> None:
        """Meta may deliver an old message after a newer one."""
        name = key("whatsapp-window", person)
        if (left := at + OPEN_SECONDS - time.time()) > 0 and at > float(await self.store.get(name) or 0):
            await self.store.put(name, str(at).encode(), left)

    async def require_open(self, person: str) -> None:
        if await self.store.get(key("whatsapp-window", person)) is None:
            raise Postponed("WhatsApp's 24-hour window is closed, so it waits for the person's next message.")
