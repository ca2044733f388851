"""Every tool call passes here under its real name. No write goes further without consent."""

import difflib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import Json
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import BackendUnauthorized, BackendUnreachable, RateLimited, ToolError, Unlinked
from davepi_agent.core.messages import ToolCall, ToolResult
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.core.writes import Change, Outcome, ProposedWrite, WriteRecord

from .arguments import checked
from .policy import Policy, matches

MAX_CALLS_PER_STEP = 100
MAX_ASKS_PER_WRITE = 3
NOT_DONE: dict[Outcome | None, str] = {
    "rejected": "Not done: the person rejected it.",
    "timeout": "Not done: the request for approval timed out.",
    "stopped": "Not done: the person stopped the turn.",
    "abandoned": "Not done: the person left before it could run.",
    None: "Not done yet: the person has been asked to approve it with a code.",
}
# Failures that are known to come before anything is written.
_NOTHING_SENT = (ToolError, BackendUnreachable, BackendUnauthorized, Unlinked, RateLimited)


@dataclass(frozen=True)
class Gate:
    toolset: Toolset
    policy: Policy

    async def offer(self, caller: Caller) -> Offer:
        return self.policy.narrow(await self.toolset.offer(caller), caller)[0]

    async def run(self, calls: Sequence[ToolCall], context: TurnContext, report: Callable[[ToolResult], None]) -> None:
        _, tools = self.policy.narrow(await self.toolset.offer(context.caller), context.caller)
        await _Step(self.toolset, self.policy, tools, context, report).run(calls)


class _Step:
    def __init__(
        self,
        toolset: Toolset,
        policy: Policy,
        tools: dict[str, Tool],
        context: TurnContext,
        report: Callable[[ToolResult], None],
    ) -> None:
        self._toolset, self._policy, self._tools, self._context, self._report = toolset, policy, tools, context, report
        self._refused: set[str] = set()
        # For each write that needs approval, what the person is shown.
        self._shown: dict[str, Change] = {}

    async def run(self, asked: Sequence[ToolCall]) -> None:
        calls = [call for position, each in enumerate(asked) if (call := self._admit(each, position))]
        if writes := [call for call in calls if self._tools[call.name].writes]:
            await together(map(self._consider, writes))
            await self._ask([call for call in writes if call.id in self._shown])
        # In the model's order, since a read may be meant to see the write before it.
        runnable = (call for call in calls if call.id not in self._refused)
        for writing, group in itertools.groupby(runnable, lambda call: self._tools[call.name].writes):
            if writing:
                for call in group:
                    await self._write(call)
            else:
                await together(map(self._read, group))

    def _admit(self, call: ToolCall, position: int) -> ToolCall | None:
        try:
            if call.fault:
                raise ToolError(call.fault)
            if position >= MAX_CALLS_PER_STEP:
                raise ToolError(f"Not run: a step takes at most {MAX_CALLS_PER_STEP} calls.")
            if call.name not in self._tools:
                close = difflib.get_close_matches(call.name[:100], self._tools, n=5)
                hint = f" Similar: {', '.join(close)}." if close else ""
                raise ToolError(f"No tool {call.name!r} is available.{hint}")
            return checked(call, self._tools[call.name])
        except ToolError as error:
            self._refuse(call, str(error))
            return None

    async def _consider(self, call: ToolCall) -> None:
        """Refuse the write, let it through, or add it to those to ask about."""
        request = self._context.request
        try:
            if request.approvals == "unattended":
                if not (request.caller.may_write and matches(call.name, request.unattended_writes)):
                    raise ToolError("Not done: this unattended run may not use that tool.")
            elif not (request.caller.may_write and self._policy.approves(call.name)):
                change = await self._toolset.preview(call, self._context)
                if change and not request.caller.may_write:
                    raise ToolError(self._policy.not_a_writer)
                if change:
                    self._shown[call.id] = change
        except ToolError as error:
            self._refuse(call, str(error))

    async def _ask(self, calls: list[ToolCall]) -> None:
        if not calls:
            return
        writes = [ProposedWrite(call.name, call.args, self._shown[call.id]) for call in calls]
        outcome = await self._context.consent.ask(writes, self._context.agent_key)
        if outcome != "approved":
            for call in calls:
                self._refuse(call, NOT_DONE[outcome])

    async def _still_as_shown(self, call: ToolCall) -> bool:
        """Read again just before writing, and ask again if what the person saw has changed."""
        for _ in range(MAX_ASKS_PER_WRITE):
            change = await self._toolset.preview(call, self._context)
            if change is None or change == self._shown[call.id]:
                return True
            self._shown[call.id] = change
            await self._ask([call])
            if call.id in self._refused:
                return False
        raise ToolError("Not done: the record keeps changing.")

    async def _write(self, call: ToolCall) -> None:
        try:
            if call.id in self._shown and not await self._still_as_shown(call):
                return
            shown = self._shown.get(call.id)
            title = shown.title if shown else f"{call.name} {call.args.get('id', '')}".strip()
            if not await self._context.consent.begin_write(title):
                raise ToolError(NOT_DONE["abandoned"])
            self._succeed(call, await self._recorded(call, title))
        except ToolError as error:
            self._refuse(call, str(error))

    async def _recorded(self, call: ToolCall, title: str) -> Json:
        """Until the reply is in, the ledger says that the outcome is unknown."""
        ledger, unknown = self._context.ledger.writes, WriteRecord(call.name, title, "unknown")
        ledger.append(unknown)
        try:
            value = await self._toolset.call(call, self._context)
        except _NOTHING_SENT:
            ledger.remove(unknown)
            raise
        ledger[ledger.index(unknown)] = WriteRecord(call.name, title, "done")
        return value

    async def _read(self, call: ToolCall) -> None:
        try:
            self._succeed(call, await self._toolset.call(call, self._context))
        except ToolError as error:
            self._refuse(call, str(error))

    def _succeed(self, call: ToolCall, value: Json) -> None:
        self._report(ToolResult(call.id, call.name, value))

    def _refuse(self, call: ToolCall, reason: str) -> None:
        self._refused.add(call.id)
        self._report(ToolResult(call.id, call.name, reason, is_error=True))
