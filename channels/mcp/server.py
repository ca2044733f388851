"""The tools that an MCP client sees, and how its person is asked about a change."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel.server import Server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.errors import AgentError, BackendError, InvalidRequest
from davepi_agent.core.storage.codec import compact, decode
from davepi_agent.core.tools import Offer
from davepi_agent.core.writes import Card

from .calls import CallReply, Calls, Pending
from .tools import INSTRUCTIONS, listed

Context = ServerRequestContext[Any, Any]
# Not an empty form, which a client may accept with nobody having seen it.
FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Make these changes", "default": False}},
    "required": ["approve"],
}
DECISION = "decision"


def build_server(host: Host, identify: Callable[[Context], Awaitable[Caller]]) -> Server[Any]:
    async def caller_of(context: Context) -> Caller:
        caller = await identify(context)
        return caller if _can_ask(context) else replace(caller, may_write=False)

    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            caller, offer = await caller_of(context), Offer()
            with contextlib.suppress(BackendError):
                offer = await host.agent.offer(caller)
            return types.ListToolsResult(tools=listed(offer, caller))
        except AgentError as error:
            raise MCPError(types.INVALID_REQUEST, str(error)) from None

    async def call_tool(
        context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            calls = Calls(host, await caller_of(context), _can_ask(context))
            return await _call(context, params, calls)
        except AgentError as error:
            return _result(CallReply(str(error), failed=True))

    return Server(
        "davepi-agent",
        version=version("davepi-agent"),
        title=host.branding.name,
        instructions=INSTRUCTIONS,
        # No tool takes an argument from a header, so a call need not list the tools first.
        get_tool_input_schema=lambda _: None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _call(
    context: Context, params: types.CallToolRequestParams, calls: Calls
) -> types.CallToolResult | types.InputRequiredResult:
    if params.request_state is None:
        reply = await calls.start(params.name, params.arguments or {})
    else:
        approved = _approves((params.input_responses or {}).get(DECISION))
        reply = await calls.decide(_pending(params.request_state), approved)
    while reply.pending:
        card = await calls.card(reply.pending)
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            # The state needs no seal or shared key: it only names a stored set, which none but its owner can decide.
            form = types.ElicitRequestFormParams(message=_question(card), requested_schema=FORM)
            requests: types.InputRequests = {DECISION: types.ElicitRequest(params=form)}
            return types.InputRequiredResult(input_requests=requests, request_state=compact(reply.pending))
        answer = None
        with contextlib.suppress(TimeoutError, MCPError):
            async with asyncio.timeout((card.deadline or 0) - time.time()):
                answer = await context.session.elicit_form(_question(card), FORM, context.request_id)
        reply = await calls.decide(reply.pending, _approves(answer))
    return _result(reply)


def _can_ask(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that names no mode has forms.
    return modes is not None and (modes.form is not None or modes.url is None)


def _question(card: Card) -> str:
    rest = f"\n\n`davepi-agent changes {card.id} --csv` and the web chat's Changes page list them all." * card.sampled
    return f"This needs your approval:\n\n{card.text()}{rest}\n\n{card.status}"


def _approves(answer: object) -> bool:
    accepted = isinstance(answer, types.ElicitResult) and answer.action == "accept" and answer.content
    return bool(accepted and accepted.get("approve") is True)


def _pending(state: str) -> Pending:
    try:
        return decode(Pending, state.encode())
    except ValidationError:
        raise InvalidRequest("requestState: send it back as it came") from None


def _result(reply: CallReply) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=reply.text)]
    content += [types.ImageContent(data=picture, mime_type="image/png") for picture in reply.pictures]
    if reply.conversation:
        content.append(types.TextContent(text=f"To follow up, give ask the conversation {reply.conversation}"))
    return types.CallToolResult(content=content, is_error=reply.failed)
