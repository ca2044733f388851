"""Applies one approved set to its end. The journal lets any daemon take over, with nothing written twice."""

import asyncio
import contextlib
import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Protocol

from davepi_agent.core.concurrency.leases import Lease, through_outage
from davepi_agent.core.concurrency.tasks import at_most, together
from davepi_agent.core.errors import (
    AgentError,
    BackendError,
    BackendTimeout,
    BackendUnauthorized,
    BackendUnreachable,
    RateLimited,
    ToolError,
    Unlinked,
)
from davepi_agent.core.storage.codec import Json
from davepi_agent.core.writes import Change

from .cards import with_results
from .records import Records, RecordSnapshot, WriteFailed
from .sets import Call, ChangeSet, RecordEdit, Step, StepResult
from .storage import StoredSets, set_key

log = logging.getLogger(__name__)

# The oldest that the read before a write may be.
FRESH_SECONDS = 2.0
READ_AHEAD = 100
# How long a request whose reply was lost is given to land, before its absence is believed.
LANDING_SECONDS = 10.0
# How long an outage of the backend is waited out, and the longest pause between two tries.
PATIENCE_SECONDS, LONGEST_PAUSE_SECONDS = 3600.0, 10.0
IDEMPOTENT_SECONDS = 23 * 3600
FAILURES_IN_A_ROW = 10
EDITED = "Someone else changed the record in the meantime."
HALTED = "Stopped."
LOST = "No answer came, so it may or may not have been saved."
# Failures that are known to come before anything is written.
NOTHING_SENT = (ToolError, BackendUnreachable, BackendUnauthorized, Unlinked, RateLimited)


class OtherTools(Protocol):
    """The write tools that edit no record, and the policy that all writes are under."""

    def permits(self, name: str, always_asked: bool) -> bool: ...

    async def preview(self, changes: ChangeSet, call: Call) -> Change | None: ...

    async def run(self, changes: ChangeSet, call: Call) -> Json: ...


class _EndEarlyError(Exception):
    """The rest of the set is skipped, for the reason given."""


class _LeaveError(Exception):
    """This daemon is stopping, and leaves the rest to the next."""


@dataclass
class Job:
    sets: StoredSets
    records: Records | None
    tools: OtherTools
    changes: ChangeSet
    lease: Lease
    leaving: asyncio.Event

    def __post_init__(self) -> None:
        self._steps: list[Step] = []
        self._results: dict[int, StepResult] = {}
        self._unsaved: list[StepResult] = []
        # Steps that are still to be read back.
        self._sent: list[int] = []
        self._snapshots: dict[tuple[str, str], RecordSnapshot | None] = {}
        self._read_at = -math.inf
        # The fingerprint of each record since this set last wrote it.
        self._written: dict[tuple[str, str], str] = {}
        self._failures = 0
        self._woken = asyncio.Event()

    async def run(self) -> None:
        set_id = self.changes.id
        self._steps, self._results = await self.sets.steps(set_id), await self.sets.results(set_id)
        for position, result in sorted(self._results.items()):
            self._track(position, result)
        try:
            async with self.sets.store.subscribe(f"{set_key(set_id)}:halt", lambda _: self._woken.set()):
                await self._apply_all()
        except _LeaveError:
            await self._read_back(patient=False)
            await self._save()
            return
        self.changes = replace(self.changes, card=replace(self.changes.card, state="done", finished_at=time.time()))
        await self._publish()
        log.info("Change set applied", extra={"changeSet": set_id, "outcomes": self.changes.card.counts})

    async def _apply_all(self) -> None:
        reason = ""
        try:
            for position, step in enumerate(self._steps):
                known = self._results.get(position)
                if not step.skip and (known is None or known.outcome == "begun"):
                    await (self._write(position, step.edit) if step.edit else self._run_tool(position, step))
                self._hold_back(position, step)
        except _EndEarlyError as ending:
            reason = str(ending)
        await self._read_back(patient=not reason)
        for position, step in enumerate(self._steps):
            known = self._results.get(position)
            if known is None and not step.skip:
                self._note(StepResult(position, "skipped", reason))
            elif known and known.outcome == "begun":
                self._note(StepResult(position, "unknown", LOST))
            elif known and known.outcome == "sent":
                self._note(replace(known, outcome="saved", reason="It could not be read back."))

    def _hold_back(self, position: int, step: Step) -> None:
        outcome = "skipped" if step.skip else self._results[position].outcome
        failed = outcome in ("refused", "unknown")
        if outcome != "skipped":
            self._failures = self._failures + 1 if failed else 0
        if self.changes.bulk:
            if self._failures >= FAILURES_IN_A_ROW:
                raise _EndEarlyError(f"Held back after {FAILURES_IN_A_ROW} failures in a row.")
        elif failed or (outcome == "skipped" and len({call.name for call in self.changes.calls}) > 1):
            raise _EndEarlyError("Held back, because an earlier change was not saved.")

    async def _write(self, position: int, edit: RecordEdit) -> None:
        assert self.records
        self._require_permitted(edit.tool, always_asked=False)
        lost = self._results.get(position)
        # A crash cannot be told from a lost reply, so a step is sent again at most once by each daemon.
        for last_try in (False, True):
            if lost and await self._landed(position, edit, lost.at):
                return
            try:
                await self._patiently(lambda: self._send(position, edit))
            except ToolError as refusal:
                self._note(StepResult(position, "refused", str(refusal)))
            except BackendError as error:
                lost = self._results[position]
                # After a timeout the backend may still be at work, and after its own failure it would fail again.
                if not (last_try or isinstance(error, (BackendTimeout, WriteFailed))):
                    continue
                await self._settle_doubt(position, edit, error)
            return

    async def _send(self, position: int, edit: RecordEdit) -> None:
        """One attempt. Raises what `Records.write` raises."""
        assert self.records
        earlier, stale = self._results.get(position), False
        while True:
            await self._require_going()
            if pause := self.records.pause(len(self._steps) - position):
                if self._sent:
                    await self._read(len(self._steps))
                await self._sleep(pause)
                continue
            aged = time.monotonic() - self._read_at > FRESH_SECONDS * 0.75
            if stale or (edit.id and (aged or edit.record not in self._snapshots)) or (aged and self._sent):
                await self._read(position)
            if edit.id and self._was_edited(edit):
                self._note(StepResult(position, "skipped", EDITED))
                return
            self._note(StepResult(position, "begun", at=earlier.at if earlier and not edit.id else time.time()))
            # The save is fenced, so a replica that has lost the set stops here.
            await self._save()
            if not (stale := bool(edit.id) and time.monotonic() - self._read_at > FRESH_SECONDS):
                break
            self._forget(position, earlier)
        self._snapshots.pop(edit.record, None)
        try:
            record_id = await self.records.write(self.changes.caller, edit, f"{self.changes.nonce}-{position}")
        except NOTHING_SENT:
            self._forget(position, earlier)
            raise
        self._note(StepResult(position, "sent", id=record_id))

    def _was_edited(self, edit: RecordEdit) -> bool:
        now = self._snapshots[edit.record]
        return now is None or now.fingerprint != self._written.get(edit.record, edit.expected)

    async def _landed(self, position: int, edit: RecordEdit, sent_at: float) -> bool:
        """Whether the record settles what became of a request that got no answer. If not, it can be sent again."""
        if not edit.id:
            if expired := time.time() - sent_at > IDEMPOTENT_SECONDS:
                self._note(StepResult(position, "unknown", LOST))
            return expired
        while True:
            await self._read(position)
            if await self._judge(position, edit):
                return True
            if (left := min(sent_at + LANDING_SECONDS - time.time(), LANDING_SECONDS)) <= 0:
                return False
            await self._require_going()
            await self._sleep(min(left, 1))

    async def _settle_doubt(self, position: int, edit: RecordEdit, error: BackendError) -> None:
        judged = False
        if edit.id:
            await self._read(position)
            judged = await self._judge(position, edit)
        if not judged:
            refused = isinstance(error, WriteFailed) and edit.id
            self._note(
                StepResult(position, "refused", str(error)) if refused else StepResult(position, "unknown", LOST)
            )
        if self._results[position].outcome == "unknown":
            self._fail(error)

    async def _judge(self, position: int, edit: RecordEdit) -> bool:
        """Tell from the record whether a write landed. False if the record is provably as it was."""
        assert self.records
        now = self._snapshots[edit.record]
        blind = bool(now and now.hidden & edit.values.keys())
        if not self._was_edited(edit) and not blind:
            return False
        if edit.verb == "update":
            landed = now is not None and not blind and not await self.records.difference(self.changes.caller, edit, now)
        else:
            landed = (now is None or now.deleted) == (edit.verb == "delete")
        self._note(StepResult(position, "sent", id=edit.id) if landed else StepResult(position, "unknown", LOST))
        return True

    async def _read(self, position: int, patient: bool = True) -> None:
        """Read back what was sent, and ahead from `position`, in one request."""
        records, caller, sent = self.records, self.changes.caller, list(self._sent)
        assert records
        wanted: dict[str, set[str]] = defaultdict(set)
        for at in (*sent, *range(position, min(position + READ_AHEAD, len(self._steps)))):
            if (edit := self._steps[at].edit) and (record_id := self._results[at].id if at in sent else edit.id):
                wanted[edit.resource].add(record_id)

        async def fetch() -> None:
            try:
                found = await together(records.read(caller, name, sorted(ids)) for name, ids in wanted.items())
            except BackendUnauthorized:
                raise
            except (BackendError, ToolError) as error:
                raise BackendUnreachable(str(error)) from None
            self._read_at = time.monotonic()
            self._snapshots = {
                (name, each): rows.get(each)
                for (name, ids), rows in zip(wanted.items(), found, strict=True)
                for each in ids
            }

        await self._patiently(fetch, PATIENCE_SECONDS if patient else 0)
        self._sent.clear()
        for at in sent:
            await self._verify(at)
        if sent and len(self._results) < len(self._steps):
            await self._publish()

    async def _read_back(self, patient: bool) -> None:
        if self._sent:
            with contextlib.suppress(_EndEarlyError):
                await self._read(len(self._steps), patient)

    async def _verify(self, position: int) -> None:
        edit, result = self._steps[position].edit, self._results[position]
        assert edit and self.records
        now = self._snapshots[edit.resource, result.id]
        difference = await self.records.difference(self.changes.caller, edit, now) if now else ""
        saved = {name: now.values.get(name) for name in edit.values if name not in now.hidden} if now else {}
        outcome = replace(result, outcome="altered" if difference else "saved", reason=difference)
        self._note(replace(outcome, saved=saved, fingerprint=now.fingerprint if now else ""))

    async def _run_tool(self, position: int, step: Step) -> None:
        call = self.changes.calls[step.calls[0]]
        if position in self._results:
            self._note(StepResult(position, "unknown", LOST))
            return
        self._require_permitted(call.name, call.always_asked)
        await self._require_going()
        try:
            if (now := await self.tools.preview(self.changes, call)) and now != step.change:
                self._note(StepResult(position, "skipped", "What it would change is no longer as shown."))
                return
        except AgentError as error:
            self._refused(position, error)
            return
        self._note(StepResult(position, "begun", at=time.time()))
        await self._save()
        try:
            self._note(StepResult(position, "saved", value=await self.tools.run(self.changes, call)))
        except NOTHING_SENT as error:
            self._refused(position, error)
        except Exception as error:
            if not isinstance(error, AgentError):
                log.exception("The tool %s crashed", call.name)
            self._note(StepResult(position, "unknown", LOST))
            self._fail(error if isinstance(error, AgentError) else AgentError("Something went wrong on our side."))

    def _refused(self, position: int, error: AgentError) -> None:
        self._note(StepResult(position, "refused", str(error)))
        if not isinstance(error, ToolError):
            self._fail(error)

    async def _patiently(self, attempt: Callable[[], Awaitable[None]], seconds: float | None = None) -> None:
        """Repeat what was not sent, for as long as the backend is down or busy."""
        give_up, pause = time.monotonic() + (PATIENCE_SECONDS if seconds is None else seconds), 0.1
        while True:
            try:
                return await attempt()
            except (BackendUnreachable, RateLimited, BackendUnauthorized, Unlinked) as error:
                if isinstance(error, (BackendUnauthorized, Unlinked)) or time.monotonic() >= give_up:
                    self._fail(error)
                    raise _EndEarlyError(str(error)) from None
                await self._save()
                pause = min(pause * 2, LONGEST_PAUSE_SECONDS)
                await self._sleep(error.retry_after if isinstance(error, RateLimited) else pause)
                await self._require_going()

    def _require_permitted(self, name: str, always_asked: bool) -> None:
        if not self.tools.permits(name, always_asked):
            raise _EndEarlyError(f"The agent's settings no longer allow {name}.")

    async def _require_going(self) -> None:
        if await self.sets.is_halted(self.changes.id):
            raise _EndEarlyError(HALTED)
        if self.leaving.is_set():
            raise _LeaveError

    async def _sleep(self, seconds: float) -> None:
        wakers = [asyncio.create_task(event.wait()) for event in (self._woken, self.leaving)]
        try:
            async with at_most(seconds):
                await asyncio.wait(wakers, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for waker in wakers:
                waker.cancel()

    def _fail(self, error: AgentError) -> None:
        self.changes = replace(self.changes, failure=self.changes.failure or (error.code, str(error)))

    def _note(self, result: StepResult) -> None:
        self._results[result.position] = result
        self._unsaved.append(result)
        self._track(result.position, result)

    def _forget(self, position: int, earlier: StepResult | None) -> None:
        """The request did not leave. The journal goes on saying "begun", which only makes a successor look first."""
        if earlier:
            self._results[position] = earlier
        else:
            del self._results[position]

    def _track(self, position: int, result: StepResult) -> None:
        if result.outcome == "sent":
            self._sent.append(position)
        elif result.fingerprint and (edit := self._steps[position].edit):
            self._written[edit.resource, result.id] = result.fingerprint

    async def _save(self) -> None:
        if unsaved := self._unsaved:
            await through_outage(lambda: self.sets.record(self.changes.id, unsaved, self.lease.fence))
            self._unsaved = []

    async def _publish(self) -> None:
        await self._save()
        self.changes = replace(self.changes, card=with_results(self.changes.card, self._steps, self._results))
        await through_outage(lambda: self.sets.update(self.changes, self.lease.fence))
