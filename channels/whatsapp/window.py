"""WhatsApp delivers only to someone who wrote in the last 24 hours, and may not say so until later."""

import time
from dataclasses import dataclass

import orjson

from davepi_agent.core.channel import Host
from davepi_agent.core.schedules import Postponed
from davepi_agent.core.storage.codec import JsonObject, encode
from davepi_agent.core.storage.store import key

from ..delivery import PlatformError
from .api import CloudApi, WindowClosed

# A little less, for clocks that differ and for a post of several messages.
OPEN_SECONDS = 24 * 3600 - 300
# How long Meta is given to report a failure, and how long it keeps a file that a message names.
REPORT_SECONDS, KEPT_SECONDS = 3600, 30 * 86_400
NOTE = (
    "WhatsApp lets me write to you only within 24 hours of your last message. Outside that, posts wait until you "
    "write again."
)
CLOSED = "WhatsApp's 24-hour window is closed, so it waits for the person's next message."


@dataclass(frozen=True)
class Window:
    host: Host
    api: CloudApi

    async def heard(self, person: str, at: float) -> None:
        """Meta may deliver an old message after a newer one."""
        name = key("whatsapp-window", person)
        if (left := at + OPEN_SECONDS - time.time()) > 0 and at > float(await self.host.store.get(name) or 0):
            await self.host.store.put(name, str(at).encode(), left)

    async def require_open(self, person: str) -> None:
        if await self.host.store.get(key("whatsapp-window", person)) is None:
            raise Postponed(CLOSED)

    async def post(self, person: str, message: JsonObject) -> str:
        """Send one message of a post, and keep it in case Meta later reports that it failed."""
        try:
            message_id = await self.api.send(message)
        except WindowClosed:
            await self.host.store.delete(key("whatsapp-window", person))
            raise Postponed(CLOSED) from None
        await self.host.agent.conversations.note(key("whatsapp-post", message_id), encode(message))
        await self.host.store.index(key("whatsapp-posts", person), message_id, time.time(), KEPT_SECONDS)
        return message_id

    async def failed(self, message_id: str) -> None:
        await self.host.store.put(key("whatsapp-failed", message_id), b"1", KEPT_SECONDS)

    async def send_again(self, person: str) -> None:
        """The person has written, so what failed can now get through."""
        store, notes, posts = self.host.store, self.host.agent.conversations, key("whatsapp-posts", person)
        for message_id, at in reversed(await store.ranked(posts)):
            name, failed = key("whatsapp-post", message_id), await store.take(key("whatsapp-failed", message_id))
            if failed and (message := await notes.noted(name)):
                try:
                    await self.post(person, orjson.loads(message))
                except PlatformError, Postponed:
                    return await self.failed(message_id)
            if failed or at < time.time() - REPORT_SECONDS:
                await notes.note(name, None)
                await store.unindex(posts, message_id)
        return None
