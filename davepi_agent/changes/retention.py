"""Applies a changed AGENT_RETENTION_DAYS to the change sets that have ended."""

import time

from davepi_agent.core.store import Store

from .storage import EVERYONE, StoredSets, set_key


async def expire_change_sets(store: Store, seconds: float) -> None:
    sets = StoredSets(store, seconds)
    for set_id, _ in await store.ranked(EVERYONE):
        if (found := await sets.find(set_id)) and not found.card.open:
            left = (found.card.finished_at or found.card.created_at) + seconds - time.time()
            for part in (":steps", ":results", ""):
                await store.expire(set_key(set_id) + part, left)
