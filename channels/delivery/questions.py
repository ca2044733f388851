"""Approvals in a chat: showing the change, taking the decision, and showing how it ended."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.codec import decode, encode
from davepi_agent.core.errors import NotFound, Unavailable
from davepi_agent.core.events import ApprovalRequested
from davepi_agent.core.store import key
from davepi_agent.core.writes import Outcome, describe
from davepi_agent.render.splitting import utf16_length

from .reply import Question
from .sender import MessageSender

KEEP_SECONDS = 86_400
NOT_YOURS = "Only the person who asked can decide this."
NOT_WAITING = "This request is no longer waiting."
OUTCOMES: dict[Outcome, str] = {
    "approved": "Approved.",
    "rejected": "Rejected, so it was not done.",
    "timeout": "No decision came in time, so it was not done.",
    "stopped": "Stopped, so it was not done.",
    "abandoned": "Interrupted, so it was not done.",
}


@dataclass(frozen=True, slots=True)
class _Asked:
    caller: Caller
    approval_id: str


@dataclass(frozen=True)
class Questions:
    host: Host
    channel: str

    async def ask(self, out: MessageSender, caller: Caller, request: ApprovalRequested) -> Question | None:
        """Returns the question if it has buttons."""
        question = Question(request.approval_id[:8], f"This needs your approval:\n\n{describe(request.writes)}")
        asked = encode(_Asked(caller, request.approval_id))
        await self.host.store.put(key("question", self.channel, question.id), asked, KEEP_SECONDS)
        unshown = f"{question.text}\n\n"
        if utf16_length(question.text) > out.limits.question:
            await out.text(question.text)
            question, unshown = Question(question.id, "Do you approve all of the above?"), ""
        if await out.offer(partial(out.reply.ask, question)):
            return question
        await out.text(f'{unshown}Reply "approve {question.id}" or "reject {question.id}".')
        return None

    async def settle(self, out: MessageSender, question: Question | None, outcome: Outcome) -> None:
        if not question or not await out.offer(partial(out.reply.settle, question, OUTCOMES[outcome])):
            await out.text(OUTCOMES[outcome])

    def hold_up(self, lane: str) -> AbstractAsyncContextManager[None]:
        """Mark a lane as waiting for a decision. A subscription, so that the mark dies with the daemon."""
        return self.host.store.subscribe(key("asking", self.channel, lane), lambda _: None)

    async def holding_up(self, lane: str) -> bool:
        return await self.host.store.publish(key("asking", self.channel, lane), b"") > 0

    async def decide(self, user_id: str, question_id: str, approved: bool) -> str | None:
        """Returns why the decision does not count, if it does not."""
        try:
            stored = await self.host.store.get(key("question", self.channel, question_id))
            if stored is None:
                return NOT_WAITING
            asked = decode(_Asked, stored)
            if asked.caller.user_id != user_id:
                return NOT_YOURS
            await self.host.agent.decide(asked.caller, asked.approval_id, approved)
        except NotFound:
            return NOT_WAITING
        except Unavailable as error:
            return str(error)
        return None
