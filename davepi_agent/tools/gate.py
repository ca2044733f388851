"""Every tool call passes here under its real name. The writes of a step go on as one change set, or not at all."""

import difflib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from davepi_agent.changes.job import NOTHING_SENT
from davepi_agent.changes.outcomes import NOT_DONE
from davepi_agent.changes.proposals import Proposals
from davepi_agent.changes.records import WritePlan
from davepi_agent.changes.sets import MAX_RECORDS, Call, RecordChanges, Step
from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.messages import ToolCall, ToolResult
from davepi_agent.core.storage.codec import Json
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.core.writes import Change, WriteRecord

from .arguments import checked
from .policy import Policy, matches

MAX_CALLS_PER_STEP = 100
TOLD_FAULTS = 5
HELD = "Not done, because another change in this step was refused. Correct that, and send them all again."


@dataclass(frozen=True)
class Gate:
    toolset: Toolset
    policy: Policy
    proposals: Proposals

    async def offer(self, caller: Caller) -> Offer:
        return self.policy.narrow(await self.toolset.offer(caller), caller)[0]

    async def run(self, calls: Sequence[ToolCall], context: TurnContext, report: Callable[[ToolResult], None]) -> None:
        _, tools = self.policy.narrow(await self.toolset.offer(context.caller), context.caller)
        await _Step(self, tools, replace(context, offered=frozenset(tools)), report).run(calls)


class _Step:
    def __init__(
        self, gate: Gate, tools: dict[str, Tool], context: TurnContext, report: Callable[[ToolResult], None]
    ) -> None:
        self._toolset, self._policy, self._proposals = gate.toolset, gate.policy, gate.proposals
        self._tools, self._context, self._report = tools, context, report
        self._answered: set[str] = set()
        # By call id, for the writes that go into the change set.
        self._previews: dict[str, Change] = {}
        self._must_ask = self._invalid = False

    async def run(self, asked: Sequence[ToolCall]) -> None:
        calls = [call for position, each in enumerate(asked) if (call := self._admit(each, position))]
        if writes := [call for call in calls if self._tools[call.name].writes]:
            await together(map(self._consider, writes))
        proposed = [call for call in calls if call.id in self._previews]
        # In the model's order, since a read may be meant to see the write before it.
        first = calls.index(proposed[0]) if proposed else len(calls)
        await self._run_unasked(calls[:first])
        if proposed:
            await self._propose(proposed)
            await self._run_unasked(calls[first:])

    def _admit(self, call: ToolCall, position: int) -> ToolCall | None:
        if position >= MAX_CALLS_PER_STEP:
            self._refuse(call, f"Not run: a step takes at most {MAX_CALLS_PER_STEP} calls.")
            return None
        try:
            if call.fault:
                raise ToolError(call.fault)
            if call.name not in self._tools:
                close = difflib.get_close_matches(call.name[:100], self._tools, n=5)
                hint = f" Similar: {', '.join(close)}." if close else ""
                raise ToolError(f"No tool {call.name!r} is available.{hint}")
            return checked(call, self._tools[call.name])
        except ToolError as error:
            self._invalid |= call.name not in self._tools or self._tools[call.name].writes
            self._refuse(call, str(error))
            return None

    async def _consider(self, call: ToolCall) -> None:
        """Refuse the write, let it through, or add it to the change set."""
        try:
            if self._context.request.approvals == "unattended":
                self._needs_asking(call, call.name)
            if change := await self._toolset.preview(call, self._context):
                underlying = {edit.tool for edit in change.edits} if isinstance(change, RecordChanges) else set()
                needed = [self._needs_asking(call, name) for name in sorted({call.name} | underlying)]
                self._must_ask |= any(needed)
                self._previews[call.id] = change
        except ToolError as error:
            self._invalid = True
            self._refuse(call, str(error))

    def _needs_asking(self, call: ToolCall, name: str) -> bool:
        """`name` is the call's own, or that of a tool through which it writes. Raises `ToolError` if it may not."""
        request, always = self._context.request, self._tools[call.name].approval == "always"
        if name not in self._tools:
            raise ToolError(f"Not done: {name} is not available, so {call.name} cannot do that either.")
        if request.approvals == "unattended":
            if always or not (request.caller.may_write and matches(name, request.unattended_writes)):
                raise ToolError(f"Not done: this unattended run may not use {name}.")
            return False
        if not (always or request.caller.may_write):
            raise ToolError(self._policy.not_a_writer)
        return always or not self._policy.approves(name)

    async def _propose(self, calls: list[ToolCall]) -> None:
        previews = [self._previews[call.id] for call in calls]
        plan = await self._plan(calls, previews)
        for position, call in enumerate(calls):
            if faults := [text for at, text in plan.faults if at == position]:
                more = f" And {len(faults) - TOLD_FAULTS:,} more." if len(faults) > TOLD_FAULTS else ""
                self._refuse(call, " ".join(faults[:TOLD_FAULTS]) + more)
        if self._invalid or plan.faults:
            for call in calls:
                self._refuse(call, HELD)
            return
        notes = tuple(note for each in previews if isinstance(each, RecordChanges) for note in each.notes) + plan.notes
        if all(step.skip for step in plan.steps):
            skipped = [f"{step.change.title}: {step.skip}" for step in plan.steps[:TOLD_FAULTS]]
            for call in calls:
                self._answer(call, {"outcome": "nothing to change", "notes": [*notes, *skipped]})
            return
        stored = [
            Call(call.id, call.name, call.args, self._tools[call.name].approval == "always", _is_bulk(preview))
            for call, preview in zip(calls, previews, strict=True)
        ]
        answers, failure = await self._proposals.submit(self._context, stored, plan.steps, notes, self._must_ask)
        for call, (value, failed) in zip(calls, answers, strict=True):
            self._answer(call, value, failed)
        if failure:
            raise failure

    async def _plan(self, calls: list[ToolCall], previews: list[Change]) -> WritePlan:
        of_records = {at: each for at, each in enumerate(previews) if isinstance(each, RecordChanges)}
        edits = [(at, edit) for at, each in of_records.items() for edit in each.edits]
        undo, records = any(each.undo for each in of_records.values()), self._proposals.service.records
        plan = WritePlan([], [])
        if undo and len(previews) > 1:
            plan = WritePlan([], [(at, "Call undo_change in a step of its own.") for at in of_records])
        elif len(edits) > MAX_RECORDS:
            plan = WritePlan([], [(at, f"One step may change at most {MAX_RECORDS:,} records.") for at in of_records])
        elif edits and records:
            try:
                plan = await records.plan(self._context.caller, edits, undo, self._tools.__contains__)
            except ToolError as error:
                plan = WritePlan([], [(at, str(error)) for at in of_records])
        others = [Step(calls[at].name, each, (at,)) for at, each in enumerate(previews) if at not in of_records]
        return replace(plan, steps=sorted([*plan.steps, *others], key=lambda step: step.calls[0]))

    async def _run_unasked(self, calls: list[ToolCall]) -> None:
        runnable = [call for call in calls if call.id not in self._answered]
        for writing, group in itertools.groupby(runnable, lambda call: self._tools[call.name].writes):
            if writing:
                for call in group:
                    await self._write(call)
            else:
                await together(map(self._read, group))

    async def _write(self, call: ToolCall) -> None:
        """One that needs no approval at all, such as a note on one's own profile."""
        if not await self._context.consent.begin_write(call.name):
            self._refuse(call, NOT_DONE["abandoned"])
            return
        # Until the reply is in, the ledger says that the outcome is unknown.
        ledger, unknown = self._context.ledger.writes, WriteRecord(call.name, call.name, "unknown")
        ledger.append(unknown)
        try:
            value = await self._toolset.call(call, self._context)
        except NOTHING_SENT as error:
            ledger.remove(unknown)
            if not isinstance(error, ToolError):
                raise
            self._refuse(call, str(error))
        else:
            ledger[ledger.index(unknown)] = replace(unknown, state="done")
            self._answer(call, value)

    async def _read(self, call: ToolCall) -> None:
        try:
            self._answer(call, await self._toolset.call(call, self._context))
        except ToolError as error:
            self._refuse(call, str(error))

    def _refuse(self, call: ToolCall, reason: str) -> None:
        self._answer(call, reason, failed=True)

    def _answer(self, call: ToolCall, value: Json, failed: bool = False) -> None:
        if call.id not in self._answered:
            self._answered.add(call.id)
            self._report(ToolResult(call.id, call.name, value, failed))


def _is_bulk(preview: Change) -> bool:
    return isinstance(preview, RecordChanges) and preview.bulk
