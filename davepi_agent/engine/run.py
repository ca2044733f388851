"""The body of one turn: its history and prompt, the loop, consent, and saving."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import partial

from davepi_agent.core.concurrency.leases import Lease, through_outage
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import AgentError, Cancelled, LeaseLost, RateLimited, StepLimit, Unavailable
from davepi_agent.core.events import Done, Failed, Token, ToolCalled, ToolReturned
from davepi_agent.core.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from davepi_agent.core.model import Model
from davepi_agent.core.parts import Evidence, File
from davepi_agent.core.tools import Toolbox
from davepi_agent.core.writes import NOT_APPROVED, USED_CODE, ProposedWrite, recount, typed_code
from davepi_agent.figures.evidence import in_zone

from .approvals import Approvals, Deferred, open_cards, take_format_1_code, undo_answer
from .conversations import Conversation, StoredConversations
from .direct import reply_plainly, run_call
from .loop import Loop
from .prompt import Prompt, Snapshot, Snapshots, build_prompt, turn_note
from .received_files import Intake, Received, as_markdown
from .refused_history import NO_ANSWER
from .stored_format import Header
from .transcript import Transcript
from .turn import Turn

log = logging.getLogger(__name__)

KEPT_TURN_IDS = 20
RESTARTED = "The agent restarted before this call finished."
UNAPPROVED = f"{RESTARTED} Any approval that it waited for counts as no."


@dataclass(frozen=True, slots=True)
class Dependencies:
    """What every turn of one agent runs on."""

    model: Model
    toolbox: Toolbox
    conversations: StoredConversations
    approvals: Approvals
    intake: Intake
    snapshots: Snapshots | None
    instructions: str
    agent_key: str
    zone: tzinfo
    max_steps: int
    session_idle_seconds: float


class Run:
    def __init__(self, dependencies: Dependencies, turn: Turn, lease: Lease | None) -> None:
        self._dependencies, self._turn, self._lease, self._request = dependencies, turn, lease, turn.request
        self._context = TurnContext(turn.feed.turn_id, turn.request, turn.feed.emit, self, dependencies.agent_key)
        self._conversation: Conversation | None = None
        self._transcript = Transcript()
        self._asked = False
        self._received, self._evidence = Received(), Evidence()
        # Writes that this turn's own message approved by their code.
        self._redeemed: list[ProposedWrite] = []

    async def to_end(self) -> Done | Failed:
        try:
            return await self._answer_and_save()
        finally:
            # These cycles would keep the turn's rows in memory until the next full collection.
            self._context.ledger.state.clear()
            del self._context

    async def _answer_and_save(self) -> Done | Failed:
        try:
            with self._turn.stoppable():
                text = await self._answer()
            ledger = self._context.ledger
            ending: Done | Failed = Done(text, ledger.usage, bool(ledger.closing), evidence=self._evidence)
            if self._evidence:
                self._transcript.attach(self._evidence)
        except Exception as error:
            ending = self._failure(error)
            self._add_question()
            # People stop an answer once they have read enough. After a fault, half a figure would only mislead.
            begun = self._turn.feed.latest_text().strip() if isinstance(error, Cancelled) else ""
            last_words = f"{begun}\n\n(Cut off here. {ending.message})" if begun else f"{NO_ANSWER} {ending.message})"
            self._transcript.add(AssistantMessage(last_words))
        if self._conversation and self._lease:
            try:
                await through_outage(
                    partial(self._dependencies.conversations.close, self._conversation, self._lease.fence)
                )
            except Exception as error:
                return self._failure(error)
        return ending

    @property
    def listening(self) -> bool:
        return self._turn.listeners > 0

    @property
    def halted(self) -> bool:
        return self._turn.halted

    def granted(self, writes: Sequence[ProposedWrite]) -> bool:
        return all(write in self._redeemed for write in writes)

    async def follow(self, set_id: str) -> None:
        if self._conversation:
            header = self._conversation.header
            header.following = tuple(dict.fromkeys((*header.following, set_id)))
            # Parallel specialists propose in one step, which is saved by the first of them.
            header.proposed = (set_id,) if self._transcript.unsaved else (*header.proposed, set_id)
        # The save is fenced, so a replica that has lost the conversation stops here.
        await self._checkpoint()

    def unfollow(self, set_id: str) -> None:
        if self._conversation:
            header = self._conversation.header
            header.following = tuple(each for each in header.following if each != set_id)

    async def begin_write(self, title: str) -> bool:
        if self._conversation:
            self._conversation.header.writing += (title,)
        # The save is fenced, so a replica that has lost the conversation stops here.
        await self._checkpoint()
        return self._turn.listeners > 0

    async def _answer(self) -> str:
        if self._request.call:
            return await run_call(self._dependencies.toolbox, self._request.call, self._context)
        if self._request.plain:
            return await reply_plainly(self._dependencies.model, self._context)
        prompt = await self._prepare()
        if not self._request.files:
            return await self._respond(prompt)
        if self._conversation:
            self._conversation.header.has_files = True
        await self._dependencies.intake.receive(self._context, self._received)
        notices = as_markdown(self._received.notices)
        if not (self._received.readable or self._request.parts):
            self._add_question()
            return self._say("", notices)
        if notices:
            self._context.emit(Token(notices := f"{notices}\n\n"))
        return notices + await self._respond(prompt)

    async def _respond(self, prompt: Prompt) -> str:
        self._add_question()
        dependencies, intake = self._dependencies, self._dependencies.intake
        loop = Loop(dependencies.model, dependencies.toolbox, prompt, self._transcript, self._context, intake)
        if (typed := typed_code(self._request.text)) and (words := await self._obey(loop, *typed)):
            return self._say("", words)
        text = await loop.run(dependencies.max_steps)
        self._evidence = in_zone(await loop.evidence(), dependencies.zone)
        unseen = [part for part in self._received.parts if isinstance(part, File) and part.id in loop.unseen]
        if notices := as_markdown([await intake.unseen(self._context, file) for file in unseen]):
            text = self._say(text, notices)
        closing = self._context.ledger.closing
        return self._say(text, "\n\n".join(closing)) if closing else text

    async def _obey(self, loop: Loop, verb: str, code: str) -> str:
        """Act on "approve CODE" and the like. Returns the whole answer, or "" to go on to the model."""
        approvals, ledger = self._dependencies.approvals, self._context.ledger
        if not await approvals.knows(code):
            if verb == "undo" or not (old := await take_format_1_code(self._turn.store, self._request.caller, code)):
                return ""
            if not old.writes or verb == "reject":
                return NOT_APPROVED["rejected"] if old.writes else USED_CODE
            words, note = "", await self._run_approved(old)
        elif verb == "undo":
            result = await loop.call_for_person(ToolCall(f"undo_{self._context.turn_id}", "undo_change", {"id": code}))
            return "\n\n".join(ledger.closing) or undo_answer(result)
        else:
            words, note = await approvals.redeem(self._context, code, verb == "approve")
        if note:
            self._transcript.add(UserMessage((), note))
        return words

    async def _prepare(self) -> Prompt:
        dependencies, ref = self._dependencies, self._request.conversation
        if ref is None:
            self._transcript = Transcript([line.as_message() for line in self._request.history])
            tool_prompt = await dependencies.toolbox.tool_prompt(self._request.caller)
            return build_prompt(dependencies.instructions, tool_prompt, (await self._fetch_snapshot()).text)
        stored = await dependencies.conversations.header(ref)
        snapshots = dependencies.snapshots if dependencies.agent_key else None
        revision = await snapshots.revision(ref.caller) if snapshots else ""
        # Side by side, a restore and the snapshot share one backend request.
        snapshot, _ = await together([self._snapshot_if_due(stored, revision), self._open(stored)])
        assert self._conversation
        header = self._conversation.header
        if snapshot:
            header.snapshot, header.frozen_at = snapshot.text, time.time() if snapshot.complete else None
            header.snapshot_revision = revision
        prompt = build_prompt(
            dependencies.instructions, await dependencies.toolbox.tool_prompt(ref.caller), header.snapshot
        )
        if prompt.fingerprint != header.fingerprint:
            header.fingerprint = prompt.fingerprint
            self._transcript.unbind()
        return prompt

    async def _open(self, stored: Header | None) -> None:
        ref, history = self._request.conversation, self._request.history
        assert ref and self._lease
        self._conversation = await self._dependencies.conversations.open(ref, stored, self._lease.fence, history)
        self._transcript = self._conversation.transcript
        header = self._conversation.header
        self._transcript.answer_all(RESTARTED if header.proposed else UNAPPROVED, open_cards(header))
        header.proposed = ()
        if header.following:
            news, header.following = await self._dependencies.approvals.news(header.following)
            self._transcript.add(UserMessage((), news or "An earlier change set is no longer in the log."))
        if begun := "; ".join(self._conversation.header.writing):
            self._transcript.add(UserMessage((), f"Before a restart, these were begun, with unknown outcome: {begun}."))

    async def _snapshot_if_due(self, stored: Header | None, revision: str) -> Snapshot | None:
        """A new snapshot, or None while the frozen one holds."""
        current = stored and stored.frozen_at and stored.snapshot_revision == revision
        if stored and current and time.time() - stored.last_turn_at < self._dependencies.session_idle_seconds:
            return None
        return await self._fetch_snapshot()

    async def _fetch_snapshot(self) -> Snapshot:
        dependencies = self._dependencies
        if not dependencies.snapshots or not dependencies.agent_key:
            return Snapshot()
        return await dependencies.snapshots.fetch(self._request.caller, dependencies.agent_key, self._request.personal)

    async def _run_approved(self, deferred: Deferred) -> str:
        """Run the calls behind a code, through the gate, and return a note on them for the model."""
        emit, outcomes = self._context.emit, list[str]()

        def report(result: ToolResult) -> None:
            emit(ToolReturned(result.call_id, result.name, result.value, result.is_error))
            outcomes.append(f"{result.name} {'failed' if result.is_error else 'ran'}, giving this data: {result.text}")

        calls = [ToolCall(f"approved_{n}", write.name, write.args) for n, write in enumerate(deferred.writes)]
        for call in calls:
            emit(ToolCalled(call.id, call.name, call.args))
        self._redeemed = list(deferred.writes)
        await self._dependencies.toolbox.run(calls, replace(self._context, agent_key=deferred.agent_key), report)
        self._redeemed = []
        return "\n".join(["The code was valid. Tell the person the outcome; do not repeat these calls.", *outcomes])

    def _add_question(self) -> None:
        if not self._asked:
            self._asked = True
            turn_id, note = self._turn.feed.turn_id, turn_note(self._request.caller, self._dependencies.zone)
            self._transcript.add(UserMessage((*self._request.parts, *self._received.parts), note, turn_id=turn_id))
            if self._conversation:
                self._conversation.header.turn_ids = (*self._conversation.header.turn_ids, turn_id)[-KEPT_TURN_IDS:]

    def _say(self, so_far: str, text: str) -> str:
        """End the answer with words of our own."""
        self._transcript.add(AssistantMessage(text))
        piece = f"\n\n{text}" if so_far else text
        self._context.emit(Token(piece))
        return so_far + piece

    async def _checkpoint(self) -> None:
        if self._conversation and self._lease:
            self._conversation.header.last_turn_at = time.time()
            await self._dependencies.conversations.save(self._conversation, self._lease.fence)

    def _failure(self, error: Exception) -> Failed:
        if isinstance(error, AgentError):
            log.warning("Turn failed", extra={"code": error.code, "reason": str(error)})
        else:
            log.error("Turn crashed", exc_info=error)
            error = AgentError("Something went wrong on our side.")
        if isinstance(error, LeaseLost):
            error = LeaseLost("This was interrupted. Please ask again.")
        # A message may name a setting or a service, and the transcript would show it to the model too.
        if self._request.caller.kind == "visitor" and not isinstance(error, (Cancelled, RateLimited, StepLimit)):
            error = Unavailable("The assistant could not answer. Please try again in a moment.")
        writes = self._context.ledger.writes
        return Failed(error.code, f"{error} {recount(writes)}".strip(), tuple(writes))
