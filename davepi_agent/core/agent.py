"""The way in for every channel: start, follow and stop turns, and decide their approvals."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from .callers import Caller
from .context import Nobody, TurnContext
from .conversations import Conversations, FeedbackLog, Uploads
from .feeds import Feed
from .requests import ConversationRef, TurnRequest
from .tools import Offer
from .writes import ChangeLog


class AgentService(Protocol):
    @property
    def accepting(self) -> bool:
        """False once the daemon has begun to stop."""

    @property
    def conversations(self) -> Conversations: ...

    @property
    def uploads(self) -> Uploads: ...

    @property
    def changes(self) -> ChangeLog: ...

    async def offer(self, caller: Caller) -> Offer:
        """The tools that policy leaves this caller, under their real names."""

    @property
    def feedback(self) -> FeedbackLog: ...

    def turn(self, request: TurnRequest) -> AbstractAsyncContextManager[Feed]:
        """Start a turn and listen to it. Leaving the block before its end means that the listener has gone.

        A refusal is raised before the block: `InvalidRequest`, `RateLimited`, `Overloaded`, `Unavailable`,
        `TurnActive`, `AlreadyAnswered`. Any later failure is the turn's last event.
        """

    async def count_upload(self, caller: Caller, address: str, size: int) -> None:
        """Charge a file to a visitor's day, before it is stored. Raises `RateLimited` or `InvalidRequest`."""

    def resume(self, caller: Caller, turn_id: str) -> AbstractAsyncContextManager[Feed]:
        """Listen again to one of the caller's turns, running or lately finished. Raises `NotFound`."""

    async def cancel(self, caller: Caller, turn_id: str) -> None:
        """Stop one of the caller's running turns. Raises `NotFound`."""

    async def stop(self, ref: ConversationRef) -> bool:
        """Stop the caller's own turn and change sets in a conversation. False if there are none."""

    async def erase(self, ref: ConversationRef) -> None:
        """Stop a conversation's turn, delete the conversation, and let go of its turns' events. Raises `NotFound`."""

    async def decide(
        self, caller: Caller, approval_id: str, approved: bool, within: ConversationRef | None = None
    ) -> None:
        """Raises `NotFound` unless the approval is this caller's, is still waiting, and belongs to `within`."""


async def reading_as(agent: AgentService, caller: Caller) -> TurnContext:
    """For SQL that runs outside any turn, with the tools that policy leaves this caller."""
    offered = frozenset(tool.name for tool in (await agent.offer(caller)).tools)
    return TurnContext("", TurnRequest(caller, ""), lambda _: None, Nobody(), offered=offered)
