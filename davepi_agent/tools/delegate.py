"""A leader's specialists. They differ from it in what they know, never in what they may do."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo

from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import BackendError, ModelError, StepLimit, ToolError
from davepi_agent.core.events import Event, Rendered, Status, Token, ToolCalled, ToolReturned
from davepi_agent.core.messages import ToolCall, UserMessage
from davepi_agent.core.model import Model
from davepi_agent.core.storage.codec import Json
from davepi_agent.core.tools import Offer, Tool, Toolbox, Toolset
from davepi_agent.engine.loop import Loop
from davepi_agent.engine.prompt import INSTRUCTIONS, Snapshots, build_prompt, turn_note
from davepi_agent.engine.transcript import Transcript
from davepi_agent.figures.evidence import evidence_for

# Specialists have no `delegate` of their own, so these two bound the whole turn.
MAX_DELEGATIONS = 12
SPECIALIST_STEPS = 6
BRIEF = (
    "You are {name}, a specialist on a team. {description}\nThe message comes from the team's leader, who reads your "
    "answer; the person sees only your tables, charts and requests for approval. Give figures and handles."
)


@dataclass(frozen=True, slots=True)
class Specialist:
    key: str
    name: str
    description: str
    model: Model
    toolbox: Toolbox


@dataclass(slots=True)
class _Delegations:
    count: int = 0


@dataclass(slots=True)
class _Watcher:
    """Passes on what the person must see of a specialist's work, and notes what the leader must know."""

    specialist: Specialist
    leader: TurnContext
    handles: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)

    def __call__(self, event: Event) -> None:
        if isinstance(event, ToolCalled):
            self.leader.emit(Status(f"{self.specialist.name}: {event.name}"))
        elif isinstance(event, ToolReturned):
            if isinstance(event.value, dict) and isinstance(handle := event.value.get("handle"), str):
                self.handles.append(handle)
        elif not isinstance(event, Token):
            if isinstance(event, Rendered):
                self.shown.append(event.visual.title or event.visual.type)
            self.leader.emit(event)


class Team(Toolset):
    def __init__(self, specialists: Sequence[Specialist], snapshots: Snapshots | None, zone: tzinfo) -> None:
        self._specialists = {specialist.key: specialist for specialist in specialists}
        self._snapshots, self._zone = snapshots, zone
        roster = "\n".join(
            f"- {specialist.key}: {specialist.description or specialist.name}" for specialist in specialists
        )
        tool = Tool(
            "delegate",
            "Give a specialist a task that stands on its own; it sees nothing of this conversation. Calls in one step "
            f"run in parallel. Judge the answers, and delegate again if needed. Specialists:\n{roster}",
            {
                "type": "object",
                "properties": {
                    "agent": {"type": "string", "enum": list(self._specialists)},
                    "task": {"type": "string"},
                },
                "required": ["agent", "task"],
                "additionalProperties": False,
            },
        )
        self._offer = Offer((tool,))

    async def offer(self, caller: Caller) -> Offer:
        return self._offer

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        delegations = context.local(_Delegations, _Delegations)
        delegations.count += 1
        if delegations.count > MAX_DELEGATIONS:
            raise ToolError(f"A turn may delegate {MAX_DELEGATIONS} times. Answer with what you have.")
        specialist = self._specialists[call.args["agent"]]
        watcher = _Watcher(specialist, context)
        context.emit(Status(f"Asking {specialist.name}"))
        try:
            answer, unconfirmed = await self._work(
                specialist, call.args["task"], replace(context, emit=watcher, agent_key=specialist.key)
            )
        except (ModelError, BackendError, StepLimit) as error:
            # The leader would otherwise be free to try again a write that may have happened.
            if isinstance(error, BackendError) and any(write.state == "unknown" for write in context.ledger.writes):
                raise
            done = "; ".join(write.title for write in context.ledger.writes)
            raise ToolError(
                f"{specialist.name} failed: {error}" + (f" Writes so far: {done}." if done else "")
            ) from None
        result = {"answer": answer, "handles": watcher.handles, "alreadyShownToThePerson": watcher.shown}
        return result | {"unconfirmed": list(unconfirmed)} if unconfirmed else result

    async def _work(self, specialist: Specialist, task: str, context: TurnContext) -> tuple[str, tuple[str, ...]]:
        caller, snapshot = context.caller, ""
        if self._snapshots:
            snapshot = (await self._snapshots.fetch(caller, specialist.key, context.request.personal)).text
        instructions = f"{INSTRUCTIONS}\n\n{BRIEF.format(name=specialist.name, description=specialist.description)}"
        prompt = build_prompt(instructions, await specialist.toolbox.tool_prompt(caller), snapshot)
        transcript = Transcript([UserMessage.of(task, turn_note(caller, self._zone))])
        answer = await Loop(specialist.model, specialist.toolbox, prompt, transcript, context).run(SPECIALIST_STEPS)
        # The task is the leader's own typing, so the person's words stand in its place.
        heard = [UserMessage(context.request.parts), *transcript.window[1:]]
        return answer, (await evidence_for(answer, heard, transcript.size, prompt.system, ())).unconfirmed
