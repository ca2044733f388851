"""An MCP tool call as a turn of the agent. A change ends that turn with a stored set, which waits for its decision."""

import asyncio
import base64
import contextlib
import secrets
import time
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.errors import AgentError, InvalidRequest, NotAllowed, NotFound
from davepi_agent.core.events import ChangeSetShown, Event, Failed, Token, ToolReturned
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.problems import problems
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.core.storage.codec import JsonObject, compact
from davepi_agent.core.visuals import Table, Visual
from davepi_agent.core.writes import Card, typed_code
from davepi_agent.render.answers import MarkdownAnswer, markdown_table, outcome
from davepi_agent.render.tables import chart_as_table

from .tools import ASK, DESCRIBE, NO_DATA, catalog, direct_tools, has_data

SESSION_SECONDS = 24 * 3600
# Clients give a call a minute. A set that takes longer goes on by itself.
APPLY_SECONDS, POLL_SECONDS = 45, 0.1
CANNOT_ASK = "Nothing was changed, because this client cannot ask its person for approval (MCP elicitation)."
NO_CODES = "Only the person can decide on a change, and this client asks them itself. Ask for the change again."


class _Question(BaseModel, extra="forbid", defer_build=True):
    question: str
    conversation: Annotated[str, Field(max_length=100)] | None = None


class _Subject(BaseModel, extra="forbid", defer_build=True):
    resource: str | None = None


@dataclass(frozen=True, slots=True)
class Pending:
    set_id: str
    # Empty for a direct call, which has no model to go on with.
    conversation: str = ""
    # The answer up to the card.
    said: str = ""


@dataclass(frozen=True, slots=True)
class CallReply:
    text: str
    failed: bool = False
    # PNGs, in base64.
    pictures: tuple[str, ...] = ()
    conversation: str = ""
    pending: Pending | None = None


@dataclass(frozen=True)
class Calls:
    host: Host
    caller: Caller
    can_ask: bool

    async def start(self, name: str, arguments: JsonObject) -> CallReply:
        try:
            if name == ASK.name:
                return await self._ask(_Question.model_validate(arguments))
            offer = await self.host.agent.offer(self.caller)
            if not has_data(offer):
                return CallReply(NO_DATA, failed=True)
            if name == DESCRIBE.name:
                return CallReply(catalog(offer, self.caller, _Subject.model_validate(arguments).resource))
        except ValidationError as error:
            raise InvalidRequest(" ".join(f"{each.path}: {each.message}." for each in problems(error))) from None
        if not any(tool.name == name for tool in direct_tools(offer, self.caller)):
            raise NotFound(f"No tool {name[:100]!r} is available.")
        events = await self._run(TurnRequest(self.caller, name, call=ToolCall("mcp", name, arguments)))
        if card := _proposed(events):
            return CallReply("", pending=Pending(card.id))
        if isinstance(ending := events[-1], Failed):
            return CallReply(ending.message, failed=True)
        result = next(event for event in events if isinstance(event, ToolReturned))
        return CallReply(_without_handle(result), result.is_error)

    async def card(self, pending: Pending) -> Card:
        return await self.host.agent.changes.card(self.caller, pending.set_id)

    async def decide(self, pending: Pending, approved: bool) -> CallReply:
        if approved and pending.conversation:
            return await self._converse(f"approve {pending.set_id}", pending.conversation, pending.said)
        # It may have expired, or be decided already by a request that is now sent again. Its card says which.
        with contextlib.suppress(NotFound):
            await self.host.agent.decide(self.caller, pending.set_id, approved)
        give_up = time.monotonic() + APPLY_SECONDS
        while (card := await self.card(pending)).state == "applying" and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        going_on = " It goes on by itself, so do not send it again." * (card.state == "applying")
        text = _joined(pending.said, outcome(card) + going_on, f"Its changeSet is {card.id}." * card.undoable)
        failed = card.state != "applying" and card.counts.keys().isdisjoint(("saved", "altered"))
        return CallReply(text, failed, conversation=pending.conversation)

    async def _ask(self, asked: _Question) -> CallReply:
        # The client's model writes the question, so a code in it is not the person's yes.
        if (typed := typed_code(asked.question)) and typed[0] == "approve":
            raise NotAllowed(NO_CODES)
        if asked.conversation and not await self.host.agent.conversations.exists(self._ref(asked.conversation)):
            raise NotFound("No such conversation: one ends after a day of silence. Leave it out to start afresh.")
        return await self._converse(asked.question, asked.conversation or secrets.token_hex(8), "")

    async def _converse(self, text: str, conversation: str, said: str) -> CallReply:
        events = await self._run(TurnRequest(self.caller, text, self._ref(conversation), queue=True))
        pictures: list[str] = []

        async def show(visual: Visual) -> str:
            if isinstance(visual, Table):
                return markdown_table(visual)
            with contextlib.suppress(AgentError):
                pictures.append(base64.b64encode(await self.host.chart_renderer.png(visual)).decode())
            return markdown_table(chart_as_table(visual))

        if card := _proposed(events):
            # The form takes the place of the request for a code.
            events = [event for event in events if not (isinstance(event, Token) and card.id in event.text)]
        said = _joined(said, await MarkdownAnswer(show).write(events))
        if isinstance(ending := events[-1], Failed):
            return CallReply(_joined(said, ending.message), failed=True, conversation=conversation)
        if card and not self.can_ask:
            await self.host.agent.decide(self.caller, card.id, False)
            return CallReply(_joined(said, CANNOT_ASK), failed=True, conversation=conversation)
        pending = Pending(card.id, conversation, said) if card else None
        return CallReply(said, False, tuple(pictures), conversation, pending)

    async def _run(self, request: TurnRequest) -> list[Event]:
        async with self.host.agent.turn(replace(request, resumable=False)) as feed:
            return [event async for event in feed]

    def _ref(self, conversation: str) -> ConversationRef:
        return ConversationRef(self.caller, f"mcp-{conversation}", session_seconds=SESSION_SECONDS)


def _proposed(events: list[Event]) -> Card | None:
    cards = (event.card for event in events if isinstance(event, ChangeSetShown))
    return next((card for card in cards if card.state == "proposed"), None)


def _without_handle(result: ToolReturned) -> str:
    if not (isinstance(result.value, dict) and "handle" in result.value):
        return result.text
    value = {name: each for name, each in result.value.items() if name != "handle"}
    if "preview" in value:
        value["preview"] = (
            f"This shows {len(value['results']):,} of {value['totalResults']:,} rows, and long values may be cut. "
            "Never total it: aggregate in SQL, select fewer columns, or page with ORDER BY, LIMIT and OFFSET."
        )
    return compact(value)


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
