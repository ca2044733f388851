"""Which turn a conversation is running, so that any tab or replica can show it and no retry starts it again."""

import contextlib
import hashlib
import secrets
from collections.abc import AsyncIterator

from davepi_agent.core.concurrency.leases import is_held
from davepi_agent.core.conversations import RunningTurn
from davepi_agent.core.errors import Unavailable
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Store

from .relay import RUNNING_SECONDS


def turn_id_for(request: TurnRequest) -> str:
    """The same each time that one message is sent."""
    if not (request.message_id and request.conversation):
        return secrets.token_hex(12)
    message = [request.conversation.key, request.message_id, request.parts, [file.id for file in request.files]]
    return hashlib.sha256(encode(message)).hexdigest()[:24]


def running_key(ref: ConversationRef) -> str:
    return f"running:{ref.key}"


@contextlib.asynccontextmanager
async def marked_running(store: Store, ref: ConversationRef, turn: RunningTurn) -> AsyncIterator[None]:
    try:
        await store.put(running_key(ref), encode(turn), RUNNING_SECONDS)
        yield
    finally:
        with contextlib.suppress(Unavailable):
            await store.delete(running_key(ref))


async def running_turn(store: Store, ref: ConversationRef) -> RunningTurn | None:
    stored = await store.get(running_key(ref))
    # A replica that died leaves its mark behind, but not its lease.
    return decode(RunningTurn, stored) if stored and await is_held(store, ref.key) else None
