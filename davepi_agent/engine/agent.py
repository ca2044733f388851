"""The `AgentService` that channels call: admits each turn, takes its lease, and keeps track of it while it runs."""

import contextlib
from collections.abc import AsyncIterator, Callable

from cachetools import TTLCache

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.leases import Lease
from davepi_agent.core.concurrency.rate_limits import spend
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.context import current_turn
from davepi_agent.core.conversations import RunningTurn
from davepi_agent.core.errors import (
    RESTARTING,
    AlreadyAnswered,
    Cancelled,
    InvalidRequest,
    LeaseLost,
    NotAllowed,
    NotFound,
    Overloaded,
    TurnActive,
    Unavailable,
)
from davepi_agent.core.events import Done, Failed
from davepi_agent.core.feeds import Feed
from davepi_agent.core.parts import Text, text_of
from davepi_agent.core.requests import (
    MAX_ID_LENGTH,
    MAX_TEXT_LENGTH,
    MAX_VISITOR_TEXT_LENGTH,
    ConversationRef,
    TurnRequest,
)
from davepi_agent.core.tools import Offer

from . import relay
from .run import Dependencies, Run
from .running_turns import marked_running, turn_id_for
from .spending.quotas import Meter, Quotas
from .turn import Turn, stop_topic, turn_topic, unheard_topic

# Finished turns are kept for readers who come back, up to about this many bytes.
KEPT_BYTES = 16_000_000
HANDOVER_SECONDS, HANG_UP_SECONDS = 5, 1
ERASED = b"erased"
Observer = Callable[[Turn], contextlib.AbstractContextManager[object]]


class AgentEngine:
    def __init__(
        self, dependencies: Dependencies, quotas: Quotas, max_turns: int, turns_per_minute: int, observe: Observer
    ) -> None:
        """`observe` is entered around every turn, inside the turn's task, and left after its last event."""
        self.conversations = dependencies.conversations
        self.usage, self._quotas = quotas.usage, quotas
        self.uploads, self.feedback = dependencies.conversations.files, dependencies.conversations.feedback
        self.changes = dependencies.approvals.service
        self.accepting = True
        self._dependencies, self._store, self._observe = dependencies, quotas.store, observe
        self._max_turns, self._turns_per_minute = max_turns, turns_per_minute
        self._running: dict[str, Turn] = {}
        self._finished: TTLCache[str, Feed] = TTLCache(KEPT_BYTES, relay.RESUME_SECONDS, getsizeof=_bytes_held)
        self._work, self._chores = Tasks(), Tasks()

    @property
    def running(self) -> int:
        return len(self._running)

    async def offer(self, caller: Caller) -> Offer:
        return await self._dependencies.toolbox.offer(caller)

    @contextlib.asynccontextmanager
    async def turn(self, request: TurnRequest) -> AsyncIterator[Feed]:
        await self._admit(request)
        turn = Turn(request, turn_id_for(request), self._store, self._chores)
        async with contextlib.AsyncExitStack() as listening:
            if await self._start(turn):
                feed = listening.enter_context(turn.listening())
            else:
                try:
                    feed = await listening.enter_async_context(self.resume(request.caller, turn.feed.turn_id))
                except NotFound:
                    raise AlreadyAnswered(
                        "This message arrived before. Read the conversation for its answer."
                    ) from None
            yield feed

    @contextlib.asynccontextmanager
    async def resume(self, caller: Caller, turn_id: str) -> AsyncIterator[Feed]:
        topic = turn_topic(caller.identity, turn_id)
        if (turn := self._running.get(topic)) and not turn.request.in_session:
            with turn.listening() as feed:
                yield feed
        elif kept := self._finished.get(topic):
            yield kept
        else:
            async with relay.following(self._store, topic, turn_id) as feed:
                yield feed

    async def count_upload(self, caller: Caller, address: str, size: int) -> None:
        await self._quotas.count_upload(caller, address, size)

    async def cancel(self, caller: Caller, turn_id: str) -> None:
        topic = turn_topic(caller.identity, turn_id)
        if turn := self._running.get(topic):
            turn.stop()
        elif not await self._store.publish(topic, b"stop"):
            raise NotFound("No such running turn.")

    async def stop(self, ref: ConversationRef) -> bool:
        stopped = await self._store.publish(stop_topic(ref), b"") > 0
        return await self.changes.halt_in(ref) or stopped

    async def erase(self, ref: ConversationRef) -> None:
        # Not a Stop: what was approved there is still applied.
        await self._store.publish(stop_topic(ref), ERASED)
        for turn_id in await self.conversations.delete(ref, HANDOVER_SECONDS):
            self._finished.pop(topic := turn_topic(ref.caller.identity, turn_id), None)
            if self._store.shared:
                await self._store.delete(f"{topic}:events")

    async def decide(
        self, caller: Caller, approval_id: str, approved: bool, within: ConversationRef | None = None
    ) -> None:
        await self.changes.decide(caller, approval_id, approved, within)

    async def drain(self, seconds: float) -> None:
        """Take no more turns, give the running ones `seconds`, and stop what is left."""
        self.accepting = False
        await self._work.wait(seconds)
        for turn in self._running.values():
            turn.stop(Cancelled("The agent is restarting, so this was cut off. Please ask again."))
        await self._work.close(HANDOVER_SECONDS)
        await self._chores.close(relay.RELAY_SECONDS * 2)
        await self.usage.close()

    async def _admit(self, request: TurnRequest) -> None:
        self.uploads.require_allowed(request.caller, len(request.files))
        if not (text := text_of(request.parts)).strip() and not request.files:
            raise InvalidRequest("The message is empty.")
        if len(text) > MAX_TEXT_LENGTH:
            raise InvalidRequest(f"The message is longer than {MAX_TEXT_LENGTH:,} characters.")
        if request.caller.kind == "visitor":
            # Without its persona, a public agent would be a free model for anyone.
            if request.plain:
                raise NotAllowed("Visitors can only talk to the assistant itself. Send an access token.")
            if sum(len(part.text) for part in request.parts if isinstance(part, Text)) > MAX_VISITOR_TEXT_LENGTH:
                raise InvalidRequest(f"The message is longer than {MAX_VISITOR_TEXT_LENGTH:,} characters.")
        if request.conversation and not 0 < len(request.conversation.id) <= MAX_ID_LENGTH:
            raise InvalidRequest(f"A conversation id has 1 to {MAX_ID_LENGTH} characters.")
        self._require_room()
        caller = request.caller
        trusted = caller.kind == "operator" or (caller.kind == "linked" and caller.channel == "http")
        if not trusted and request.approvals != "unattended":
            await spend(self._store, caller.key, self._turns_per_minute)

    def _require_room(self) -> None:
        if not self.accepting:
            raise Unavailable(RESTARTING)
        if self.running >= self._max_turns:
            raise Overloaded("The agent is very busy. Try again in a moment.", 5)

    async def _start(self, turn: Turn) -> bool:
        """False if the message was sent before."""
        request, lease = turn.request, await self._lease(turn.request)
        topic = turn_topic(request.caller.identity, turn.feed.turn_id)
        # Before anyone learns the turn's id, since their next request may go to another replica.
        async with contextlib.AsyncExitStack() as held:
            if lease:
                held.push_async_callback(lease.release)
            if await self._is_repeat(turn, lease):
                return False
            if request.conversation and not lease:
                raise TurnActive("This conversation is still answering the previous message.")
            meter = await held.enter_async_context(self._quotas.admit(request))
            await self._connect(turn, topic, lease, held)
            # Others may have started while this one waited for the store.
            self._require_room()
            self._running[topic] = turn
            self._work.spawn(self._run(turn, topic, lease, meter, held.pop_all()))
        return True

    async def _is_repeat(self, turn: Turn, lease: Lease | None) -> bool:
        ref, turn_id = turn.request.conversation, turn.feed.turn_id
        if not (ref and turn.request.message_id):
            return False
        if not lease and (running := await self.conversations.running(ref)) and running.turn_id == turn_id:
            return True
        header = await self.conversations.header(ref)
        return header is not None and turn_id in header.turn_ids

    async def _lease(self, request: TurnRequest) -> Lease | None:
        ref, store = request.conversation, self.conversations.store
        if ref is None:
            return None
        lease = await Lease.acquire(store, ref.key)
        # A sender that numbers its messages can pick up an answer that it lost, so that answer need not give way.
        if lease is None and not request.message_id:
            gave_way = await self._store.publish(unheard_topic(ref), b"")
            # A client that has just hung up may be back before its old turn has noticed, or has been saved.
            patience = HANDOVER_SECONDS if gave_way else HANG_UP_SECONDS * (not request.resumable)
            lease = await Lease.acquire(store, ref.key, None if request.queue else patience)
        return lease

    async def _run(
        self, turn: Turn, topic: str, lease: Lease | None, meter: Meter, held: contextlib.AsyncExitStack
    ) -> None:
        current_turn.set(turn.feed.turn_id)
        if self._store.shared and not turn.request.in_session:
            self._chores.spawn(relay.copy_out(self._store, topic, turn.feed))
        with self._observe(turn):
            ending: Done | Failed = Failed(Unavailable.code, "The agent could not run this. Try again in a moment.")
            try:
                async with held:
                    with meter.running(turn):
                        ending = await Run(self._dependencies, turn, lease).to_end()
            finally:
                # Last, so that whoever reads the ending finds the transcript saved and the conversation free.
                turn.feed.emit(ending)
                turn.unwatch()
                del self._running[topic]
                if not turn.request.in_session:
                    with contextlib.suppress(ValueError):  # too large to keep
                        self._finished[topic] = turn.feed

    async def _connect(self, turn: Turn, topic: str, lease: Lease | None, held: contextlib.AsyncExitStack) -> None:
        """Let the lease, the `stop` command and other replicas reach the turn."""

        def on_message(message: bytes) -> None:
            if message == b"stop":
                turn.stop()
            else:
                self._chores.spawn(relay.count_as_listener(turn))

        def on_stop(message: bytes) -> None:
            turn.stop(Cancelled("The conversation was deleted.") if message == ERASED else None)

        if lease and turn.request.conversation:
            lease.on_lost = lambda: turn.stop(LeaseLost("The lease on the conversation ran out."))
            await held.enter_async_context(self._store.subscribe(stop_topic(turn.request.conversation), on_stop))
        if self._store.shared:
            await held.enter_async_context(self._store.subscribe(topic, on_message))
            if not turn.request.in_session:
                await relay.announce(self._store, topic, turn.request)
        # A chat platform queues its messages, and shows the running answer itself.
        if (ref := turn.request.conversation) and not (turn.request.in_session or turn.request.queue):
            await self.conversations.list_first(ref)
            running = RunningTurn(turn.feed.turn_id, turn.request.question)
            await held.enter_async_context(marked_running(self.conversations.store, ref, running))


def _bytes_held(feed: Feed) -> int:
    size = 1000 + 130 * len(feed.events)
    if asked := feed.request:
        size += len(asked.text) + sum(len(line.content) + 100 for line in asked.history)
    for event in feed.events:
        if event.type == "tool_result":
            size += len(event.text)
        elif event.type == "done":
            size += len(event.text) + 10_000 * len(event.evidence.sources)
        elif event.type == "render":
            size += 500_000
    return size
