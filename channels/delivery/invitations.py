"""Per-user mode: sends a person the link to their account, and then takes up the question that waited."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from davepi_agent.core.callers import Linked, Sender
from davepi_agent.core.storage.codec import decode, encode

from .errors import PlatformError
from .incoming import Incoming
from .outbox import SENT_PRIVATELY, Outbox
from .platform import Platform


class Invitations:
    def __init__(self, platform: Platform, outbox: Outbox, receive: Callable[[Incoming], Awaitable[None]]) -> None:
        self._host, self._outbox, self._receive = platform.host, outbox, receive

    async def invite(self, sender: Sender, waiting: Incoming) -> None:
        assert self._host.linking
        if not await self._outbox.may_notify(waiting, "link") or not (to := await self._outbox.private_chat(waiting)):
            return
        url = await self._host.linking.invite(sender, encode(waiting).decode())
        async with self._outbox.open(to, None if waiting.room else waiting) as out:
            await out.text(f"First, link your dAvePi account. This link is for you alone, and works once:\n{url}")
        if waiting.room:
            await self._outbox.tell(waiting, SENT_PRIVATELY)

    async def linked(self, linked: Linked) -> None:
        waiting = decode(Incoming, linked.waiting.encode())
        try:
            if to := await self._outbox.private_chat(waiting):
                async with self._outbox.open(to, None if waiting.room else waiting) as out:
                    await out.text(f'You are linked as {linked.email}. If that is not you, send "unlink".')
        except PlatformError as error:
            self._outbox.lost(error)
        if waiting.has_words:
            await self._receive(replace(waiting, id=f"{waiting.id} linked"))
