"""Decisions on writes: each is made once, and only by the person who asked."""

import asyncio
import logging
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import decode, encode
from davepi_agent.core.errors import NotFound
from davepi_agent.core.events import ApprovalRequested, ApprovalSettled, Event
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.core.store import Store, key
from davepi_agent.core.writes import Outcome, ProposedWrite, describe, fenced

log = logging.getLogger(__name__)

CODE_SECONDS = 900
# Letters and digits take turns, so that "approve ticket" and "approve 104233" are ordinary messages.
_CODE_ALPHABETS = ("ABCDEFGHJKMNPQRSTUVWXYZ", "23456789") * 3
_CODE_REPLY = re.compile(r"[\s`*]*(approve|reject)\s+`?((?:[a-z][0-9]){3})[\s`*.!]*", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Deferred:
    writes: tuple[ProposedWrite, ...]
    agent_key: str
    version: int = 1


def decision_in(text: str) -> tuple[bool, str] | None:
    """Whether the message approves, and the code that it names."""
    found = _CODE_REPLY.fullmatch(text) if len(text) < 100 else None
    return (found[1].lower() == "approve", found[2].upper()) if found else None


def record(caller: Caller, writes: Sequence[ProposedWrite], outcome: str) -> None:
    """Log who decided what. Field values stay out, since the log is not guarded as the data is."""
    what = [f"{write.name} {write.args.get('id', '')}".strip() for write in writes]
    log.info("Approval settled", extra={"who": caller.key, "what": what, "outcome": outcome})


@dataclass(frozen=True)
class Approvals:
    store: Store

    async def wait(
        self,
        request: TurnRequest,
        writes: Sequence[ProposedWrite],
        emit: Callable[[Event], None],
        outcome: "asyncio.Future[Outcome]",
        seconds: float,
    ) -> Outcome:
        """Ask, and wait until the person decides, time runs out, or the turn sets `outcome` itself."""
        approval_id = secrets.token_hex(12)
        name = key("approval", request.caller.identity, approval_id)

        def decided(message: bytes) -> None:
            if not outcome.done():
                outcome.set_result("approved" if message == b"yes" else "rejected")

        async with self.store.subscribe(name, decided):
            await self.store.put(name, _scope(request.conversation), seconds)
            emit(ApprovalRequested(approval_id, tuple(writes)))
            settled: Outcome = "stopped"
            try:
                await asyncio.wait([outcome], timeout=seconds)
                settled = outcome.result() if outcome.done() else "timeout"
            finally:
                record(request.caller, writes, settled)
                emit(ApprovalSettled(approval_id, settled))
        return settled

    async def decide(self, caller: Caller, approval_id: str, approved: bool, within: ConversationRef | None) -> None:
        name = key("approval", caller.identity, approval_id)
        claimed = await (self.store.swap(name, _scope(within), None) if within else self.store.take(name))
        # Nobody is subscribed once the turn has moved on, or has died with its process.
        if not claimed or not await self._announce(name, b"yes" if approved else b"no"):
            raise NotFound("That request is not yours to decide, or is no longer waiting.")

    async def _announce(self, name: str, decision: bytes) -> bool:
        """The claim is spent, so a replica that is subscribing again after an outage is given a moment."""
        for pause in (0, 0.25, 0.5) if self.store.shared else (0,):
            await asyncio.sleep(pause)
            if await self.store.publish(name, decision):
                return True
        return False

    async def defer(self, caller: Caller, deferred: Deferred) -> str:
        """Keep the writes under a code, and return the Markdown that asks for it."""
        code = "".join(map(secrets.choice, _CODE_ALPHABETS))
        await self.store.put(key("code", caller.identity, code), encode(deferred), CODE_SECONDS)
        return (
            f"This needs your approval:\n\n{fenced(describe(deferred.writes))}\n\n"
            f"To go ahead, reply `approve {code}` within {CODE_SECONDS // 60} minutes."
        )

    async def redeem(self, caller: Caller, code: str) -> Deferred | None:
        stored = await self.store.take(key("code", caller.identity, code))
        return None if stored is None else decode(Deferred, stored)


def _scope(conversation: ConversationRef | None) -> bytes:
    return conversation.key.encode() if conversation else b"-"
