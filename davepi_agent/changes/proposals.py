"""A turn's side of a change set: it proposes the set, and waits for its decision and its outcome."""

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo

from davepi_agent.core import errors
from davepi_agent.core.concurrency.budgets import StorageLimit, deadline_paused
from davepi_agent.core.concurrency.leases import LEASE_SECONDS
from davepi_agent.core.concurrency.tasks import at_most
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import AgentError, NotFound, Unavailable
from davepi_agent.core.events import (
    ApprovalRequested,
    ApprovalSettled,
    ChangeSetShown,
    Status,
    ToolCalled,
    ToolReturned,
)
from davepi_agent.core.messages import result_text
from davepi_agent.core.storage.codec import compact
from davepi_agent.core.writes import USED_CODE, Card, Change, FieldChange, Outcome, ProposedWrite, fenced

from .cards import summary, with_results
from .outcomes import NOT_DONE, Answer, answers, ledger_entries, news
from .service import ChangeService
from .sets import Call, ChangeSet, Step, is_public
from .storage import set_key

CODE_SECONDS = 900
# A turn that can be told later waits this long for a job. Any other waits for as long as the job gets on.
WAIT_SECONDS, STALLED_SECONDS = 20.0, 90.0
POLL_SECONDS, STATUS_SECONDS, HALT_SECONDS = 1.0, 5.0, 2.0
PRIVATE = "That was asked for somewhere else, so it is not shown here. Send this in a private chat with me."
_ENDINGS = (
    errors.BackendError,
    errors.BackendTimeout,
    errors.BackendUnreachable,
    errors.BackendUnauthorized,
    errors.Unlinked,
)


@dataclass(frozen=True)
class Proposals:
    service: ChangeService
    zone: tzinfo
    # AGENT_APPROVAL_TIMEOUT_MS, if it is set.
    approval_seconds: float | None

    async def submit(
        self, context: TurnContext, calls: Sequence[Call], steps: Sequence[Step], notes: tuple[str, ...], ask: bool
    ) -> tuple[list[Answer], AgentError | None]:
        """Returns an answer for each call, and an error if the turn must end."""
        writes = _writes(calls, steps)
        ask = ask and not context.consent.granted(writes)
        if not (ask or context.consent.listening):
            return [(NOT_DONE["abandoned"], True)] * len(calls), None
        try:
            changes = await self.service.sets.add(self._draft(context, calls, steps, notes, ask), steps)
        except StorageLimit as error:
            return [(f"Not done. {error}", True)] * len(calls), None
        await context.consent.follow(changes.id)
        if not ask:
            changes = await self.service.sets.settle(changes.id, "approved") or changes
            context.emit(ChangeSetShown(changes.card))
        elif context.request.approvals == "live":
            changes = await self._ask(context, changes, writes)
        else:
            context.emit(ChangeSetShown(changes.card))
            context.ledger.closing.append(_request_for_code(changes.card))
        return await self._conclude(context, changes)

    async def knows(self, code: str) -> bool:
        return await self.service.sets.find(code) is not None

    async def redeem(self, context: TurnContext, code: str, approved: bool) -> tuple[str, str]:
        """Decide by a typed code. Returns words for the person, or else a note for the model."""
        try:
            changes = await self.service.sets.get(context.caller, code)
        except NotFound:
            return USED_CODE, ""
        if not changes.may_show(context.request):
            return PRIVATE, ""
        await context.consent.follow(code)
        try:
            await self.service.decide(context.caller, code, approved)
        except NotFound:
            return f"{USED_CODE} {'' if changes.card.state == 'proposed' else changes.card.status}".strip(), ""
        changes = await self.service.sets.get(None, code)
        context.emit(ChangeSetShown(changes.card))
        if not approved:
            return changes.card.status, ""
        for number, call in enumerate(changes.calls):
            context.emit(ToolCalled(f"approved_{number}", call.name, call.args))
        told, failure = await self._conclude(context, changes)
        lines = ["The code was valid. Tell the person the outcome; do not repeat these calls."]
        for number, (call, (value, failed)) in enumerate(zip(changes.calls, told, strict=True)):
            context.emit(ToolReturned(f"approved_{number}", call.name, value, failed))
            lines.append(f"{call.name} {'failed' if failed else 'ran'}, giving this data: {result_text(value)}")
        if failure:
            raise failure
        return "", "\n".join(lines)

    async def news(self, set_ids: Sequence[str]) -> tuple[str, tuple[str, ...]]:
        """A note for the model on sets whose outcome it has not been told, and the ids of those still open."""
        cards = [found.card for set_id in set_ids if (found := await self.service.sets.find(set_id))]
        return "\n".join(map(news, cards)), tuple(card.id for card in cards if card.open)

    def _draft(
        self, context: TurnContext, calls: Sequence[Call], steps: Sequence[Step], notes: tuple[str, ...], ask: bool
    ) -> ChangeSet:
        request, now = context.request, time.time()
        ref = request.conversation
        card = Card(
            "", "proposed", summary(steps), len(steps), (), request.caller, ref.id if ref else None, now, notes=notes
        )
        card = with_results(card, steps, {})
        if ask:
            # Reading the CSV of a large set takes longer than a glance at a card.
            usual = max(request.approval_seconds, CODE_SECONDS * card.sampled)
            deadline = now + ((self.approval_seconds or usual) if request.approvals == "live" else CODE_SECONDS)
            card = replace(
                card, deadline=deadline, deadline_text=f"{datetime.fromtimestamp(deadline, self.zone):%H:%M %Z}"
            )
        return ChangeSet(card, tuple(calls), ref, context.agent_key, is_public(request), secrets.token_hex(12))

    async def _ask(self, context: TurnContext, changes: ChangeSet, writes: tuple[ProposedWrite, ...]) -> ChangeSet:
        context.emit(ApprovalRequested(changes.id, writes, changes.card, tuple(call.id for call in changes.calls)))
        try:
            changes = await self._watch(context, changes, lambda now: now.card.state != "proposed")
        except asyncio.CancelledError:
            # Only the person's own Stop withdraws a request, or their leaving a turn that nobody can come back to.
            if context.consent.halted or not (context.request.resumable or context.consent.listening):
                outcome: Outcome = "stopped" if context.consent.halted else "abandoned"
                with contextlib.suppress(Unavailable):
                    await self.service.sets.settle(changes.id, outcome)
            await self._leave(context, changes, asked=True)
            raise
        _announce_decision(context, changes.card)
        return changes

    async def _conclude(self, context: TurnContext, changes: ChangeSet) -> tuple[list[Answer], AgentError | None]:
        if changes.card.state == "applying":
            try:
                changes = await self._watch(context, changes, self._progress(context))
            except asyncio.CancelledError:
                await self._leave(context, changes, asked=False)
                raise
            context.emit(ChangeSetShown(changes.card))
        context.ledger.writes += ledger_entries(changes)
        if changes.card.open:
            return answers(changes, (), {}), None
        context.consent.unfollow(changes.id)
        sets = self.service.sets
        told = answers(changes, await sets.steps(changes.id), await sets.results(changes.id))
        if changes.failure is None or (changes.bulk and changes.failure[0] != errors.Unlinked.code):
            return told, None
        code, message = changes.failure
        return told, next((kind for kind in _ENDINGS if kind.code == code), AgentError)(message)

    async def _leave(self, context: TurnContext, changes: ChangeSet, asked: bool) -> None:
        """The turn is ending before the set. Say how far it has got."""
        with contextlib.suppress(Unavailable):
            changes = await self.service.sets.get(None, changes.id)
            if asked:
                _announce_decision(context, changes.card)
            if context.consent.halted and changes.card.state == "applying":
                await self.service.sets.halt(changes.id)
                async with at_most(HALT_SECONDS):
                    changes = await self._watch(context, changes, lambda now: not now.card.open)
        if changes.card.state in ("applying", "done"):
            context.emit(ChangeSetShown(changes.card))
        context.ledger.writes += ledger_entries(changes)

    def _progress(self, context: TurnContext) -> Callable[[ChangeSet], bool]:
        """Shows how a job gets on, and says when to stop waiting for it."""
        began = shown_at = moved_at = time.monotonic()
        patience = WAIT_SECONDS if self.service.serving and context.request.resumable else math.inf
        status = ""

        def over(changes: ChangeSet) -> bool:
            nonlocal status, shown_at, moved_at
            if not changes.card.open:
                return True
            self.service.resume(changes.id)
            now = time.monotonic()
            if changes.card.status != status:
                status, moved_at = changes.card.status, now
                if now - shown_at > STATUS_SECONDS:
                    shown_at = now
                    context.emit(Status(status))
            return now - began > patience or now - moved_at > STALLED_SECONDS

        return over

    async def _watch(self, context: TurnContext, changes: ChangeSet, over: Callable[[ChangeSet], bool]) -> ChangeSet:
        sets, changed, read_at = self.service.sets, asyncio.Event(), time.monotonic()
        with deadline_paused():
            async with sets.store.subscribe(set_key(changes.id), lambda _: changed.set()):
                while True:
                    changed.clear()
                    try:
                        changes, read_at = await sets.get(None, changes.id), time.monotonic()
                    except Unavailable:
                        if time.monotonic() - read_at > LEASE_SECONDS:
                            context.ledger.writes += ledger_entries(changes)
                            raise
                    if over(changes):
                        return changes
                    left = (changes.card.deadline or 0) - time.time()
                    # An announcement can be lost, and another process on the same SQLite file makes none.
                    async with at_most(left if 0 < left < POLL_SECONDS else POLL_SECONDS):
                        await changed.wait()


def _announce_decision(context: TurnContext, card: Card) -> None:
    if card.state != "proposed":
        outcome = "approved" if card.state == "applying" or card.state == "done" else card.state
        context.emit(ApprovalSettled(card.id, outcome))


def _request_for_code(card: Card) -> str:
    rest = f" `davepi-agent changes {card.id} --csv` and the web chat's Changes page list them all." * card.sampled
    return (
        f"This needs your approval:\n\n{fenced(card.text())}\n\n"
        f"To go ahead, reply `approve {card.id}` within {CODE_SECONDS // 60} minutes.{rest}"
    )


def _writes(calls: Sequence[Call], steps: Sequence[Step]) -> tuple[ProposedWrite, ...]:
    """Each step as the call that would make it. A bulk call stands for all its steps of one kind."""
    groups: dict[object, list[Step]] = {}
    for position, step in enumerate(steps):
        if not step.skip:
            groups.setdefault((step.calls[0], step.tool) if calls[step.calls[0]].bulk else position, []).append(step)
    writes = []
    for step, *others in groups.values():
        call = calls[step.calls[0]]
        folded = {"record": step.edit.values} if step.edit and step.calls[1:] and not call.bulk else {}
        change = _merged([step, *others]) if others else step.change
        writes.append(ProposedWrite(call.name, call.args | folded, change))
    return tuple(writes)


def _merged(steps: list[Step]) -> Change:
    sides: dict[str, list[FieldChange]] = {}
    for step in steps:
        for field in step.change.fields:
            sides.setdefault(field.field, []).append(field)

    def common(values: list[object]) -> object:
        return values[0] if len(values) == len(steps) and len(set(map(compact, values))) == 1 else "(varies)"

    fields = tuple(
        FieldChange(name, common([each.before for each in seen]), common([each.after for each in seen]), seen[0].label)
        for name, seen in sides.items()
    )
    return Change(steps[0].change.action, summary(steps).partition(" ")[2], fields)
