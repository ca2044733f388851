"""Opens replies, and sends the short notices that are no answer to a question."""

import contextlib
import logging
from collections.abc import AsyncIterator
from functools import partial

from davepi_agent.core.channel import Destination
from davepi_agent.core.concurrency.rate_limits import spend
from davepi_agent.core.errors import RateLimited

from .errors import PlatformError, Refused, Undeliverable
from .incoming import Incoming
from .platform import Platform
from .sender import MessageSender, persist

log = logging.getLogger(__name__)

NOTICES_PER_MINUTE = 3
NO_PRIVATE_CHAT = "I need to answer you privately, and I can't. Open a private chat with me and ask there."
SENT_PRIVATELY = "I'm answering you in a private message."


class Outbox:
    def __init__(self, platform: Platform) -> None:
        self._platform, self._host = platform, platform.host

    async def private_chat(self, message: Incoming) -> Destination | None:
        """None, once the sender has been told, if they cannot be reached in private."""
        if not message.room:
            return message.origin
        try:
            return await persist(self._platform.limits, partial(self._platform.private_chat, message))
        except Undeliverable, Refused:
            await self.tell_sparingly(message, NO_PRIVATE_CHAT)
            return None

    async def tell(self, message: Incoming, text: str) -> None:
        """Never raises: a message that cannot even be refused would otherwise be taken up again for ever."""
        try:
            if text:
                async with self.open(message.origin, message) as out:
                    await out.text(text)
        except Exception as error:
            self.lost(error)

    async def tell_sparingly(self, message: Incoming, text: str) -> None:
        if await self.may_notify(message, "notice"):
            await self.tell(message, text)

    async def may_notify(self, message: Incoming, kind: str) -> bool:
        try:
            await spend(self._host.store, f"{kind} {self._platform.name}:{message.user_id}", NOTICES_PER_MINUTE)
        except RateLimited:
            return False
        return True

    @contextlib.asynccontextmanager
    async def open(self, to: Destination, asked: Incoming | None) -> AsyncIterator[MessageSender]:
        limits = self._platform.limits
        reply = await persist(limits, partial(self._platform.reply, to, asked))
        try:
            yield MessageSender(reply, limits, self._host)
        finally:
            with contextlib.suppress(PlatformError):
                await reply.close()

    def lost(self, error: Exception) -> None:
        details = {"channel": self._platform.name, "reason": str(error)}
        log.error("A message could not be delivered", extra=details, exc_info=not isinstance(error, PlatformError))
        self._host.delivery_failed(self._platform.name)
