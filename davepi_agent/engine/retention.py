"""Applies a changed AGENT_RETENTION_DAYS to what is already stored."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from davepi_agent.core.concurrency.leases import holding
from davepi_agent.core.errors import LeaseLost, Unavailable
from davepi_agent.core.storage.store import Store

from .stored_format import decode_header

log = logging.getLogger(__name__)

# The retention that every stored conversation is known to have.
APPLIED = "retention"
# In a rolling restart, replicas go on writing with the old setting for a while.
ROLLOUT_SECONDS = 600
RETRY_SECONDS = 10


async def apply_retention(store: Store, seconds: float, *others: Callable[[float], Awaitable[None]]) -> None:
    """Each of `others` does for some other stored thing what is done here for conversations."""

    async def expire_all() -> None:
        await _expire_conversations(store, seconds)
        await _expire_undated(store, seconds)
        for expire in others:
            await expire(seconds)

    wanted = repr(float(seconds)).encode()
    while True:
        try:
            if await store.get(APPLIED) != wanted:
                await store.delete(APPLIED)
                await expire_all()
                if store.shared:
                    await asyncio.sleep(ROLLOUT_SECONDS)
                    await expire_all()
                await store.put(APPLIED, wanted, None)
            return
        except Unavailable, LeaseLost:
            await asyncio.sleep(RETRY_SECONDS)


async def _expire_undated(store: Store, seconds: float) -> None:
    """The lists of conversations and ratings, and what was said around a chat, last one more period."""
    for prefix in ("conversations:", "feedback:", "said:"):
        for name in await store.scan(prefix):
            await store.expire(name, seconds)


async def _expire_conversations(store: Store, seconds: float) -> None:
    families = defaultdict(list)
    for name in await store.scan("conversation:"):
        # Every key of a conversation starts with its header's: the kind, the owner and the id.
        families[":".join(name.split(":")[:3])].append(name)
    for stem, names in families.items():
        await _expire_conversation(store, stem, names, seconds)
    if families:
        log.info("AGENT_RETENTION_DAYS now holds for all %d stored conversations", len(families))


async def _expire_conversation(store: Store, stem: str, names: list[str], seconds: float) -> None:
    """A turn that is saved meanwhile changes the header, and the work is then done again."""
    done = None
    while (header := await store.get(stem)) and header != done:
        left, done = decode_header(header).last_turn_at + seconds - time.time(), header
        # The lease would refuse a person's next message, so it is taken only for what cannot be done again.
        async with holding(store, stem) if left <= 0 else contextlib.nullcontext():
            if left <= 0 and await store.get(stem) != header:
                continue
            for name in names:
                # How far the copy has got must outlast a conversation that may still go on.
                await store.expire(name, left + seconds if name == f"{stem}:mirror" and left > 0 else left)
