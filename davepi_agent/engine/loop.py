"""The model-and-tools loop. Leaders and specialists both run it."""

from dataclasses import dataclass, field, replace

from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import AgentError, ContextOverflow, ModelError, ModelRefused, RequestRefused, StepLimit
from davepi_agent.core.events import (
    ApprovalRequested,
    CacheUsed,
    ChangeSetShown,
    Event,
    Rendered,
    Token,
    ToolCalled,
    ToolReturned,
)
from davepi_agent.core.messages import AssistantMessage, ToolCall, ToolResult, ToolResults, UserMessage
from davepi_agent.core.model import Model, ModelRequest, usage_before
from davepi_agent.core.parts import ChangeSetPart, Evidence, Part
from davepi_agent.core.tools import Toolbox
from davepi_agent.core.visuals import Visual
from davepi_agent.figures.evidence import evidence_for
from davepi_agent.figures.typed import typed_figures

from .prompt import Prompt
from .received_files import Intake
from .refused_history import shorter_histories
from .transcript import BYTES_PER_TOKEN, Transcript

SUM_UP = "The step limit is reached. Call no more tools: say what you found and what is left undone."
SPEAK_UP = "Your last reply was empty. Answer the person now."
STARTING_AGAIN = "\n\n(The reply broke off here, so I am starting it again.)\n\n"
MAX_RESTARTS = 2
# Shares of the room that the prompt leaves. Compacting changes the cached prefix, so it is done rarely and deeply,
# and by preference before a turn rather than during one.
COMPACT_BEFORE_TURN, COMPACT_DURING_TURN, COMPACT_TO = 0.7, 0.9, 0.35


@dataclass(slots=True)
class Loop:
    model: Model
    toolbox: Toolbox
    prompt: Prompt
    transcript: Transcript
    context: TurnContext
    intake: Intake | None = None
    # The ids of the images and PDFs that the model did not take.
    unseen: set[str] = field(default_factory=set)
    # Characters of the current reply that have been passed on.
    _spoken: int = 0
    _text: str = ""
    _visuals: list[Visual] = field(default_factory=list)
    _just_shown: bool = False

    async def run(self, max_steps: int) -> str:
        """Go round until the model answers, and return all that it said."""
        prompted = False
        for step in range(max_steps):
            if self.context.ledger.closing:
                return self._text
            message = await self._think(COMPACT_DURING_TURN if step else COMPACT_BEFORE_TURN)
            if self._is_silence(message):
                if prompted:
                    raise ModelError("The model gave no answer. Try again.")
                prompted = True
                self.transcript.add(UserMessage((), SPEAK_UP))
                continue
            self.transcript.add(message)
            if not message.calls:
                return self._text
            await self._use_tools(message.calls)
        if not self.context.ledger.closing:
            await self._sum_up(max_steps)
        return self._text

    async def evidence(self) -> Evidence:
        """For all that the model has said or typed. A visitor is told nothing of how the data is laid out."""
        said = self._text + typed_figures(self._visuals, self.context.ledger.sources)
        sources = () if self.context.caller.kind == "visitor" else self.context.ledger.sources
        return await evidence_for(said, self.transcript.window, self.transcript.size, self.prompt.system, sources)

    async def call_for_person(self, call: ToolCall) -> ToolResult:
        """Make a call that the person asked for in so many words, with no model."""
        self.transcript.add(AssistantMessage("", (call,)))
        return (await self._use_tools((call,)))[0]

    def _is_silence(self, message: AssistantMessage) -> bool:
        """A table or a chart may be the whole answer, and a schedule may have nothing to report."""
        needs_words = not self._just_shown and self.context.request.approvals != "unattended"
        return needs_words and not message.calls and not message.text.strip()

    async def _sum_up(self, max_steps: int) -> None:
        self.transcript.add(UserMessage((), SUM_UP))
        message = await self._think(COMPACT_DURING_TURN, may_call_tools=False)
        if not message.text.strip():
            raise StepLimit(f"No answer was reached in {max_steps} steps. Try a narrower question.")
        # Some servers call tools whatever they are told.
        self.transcript.add(AssistantMessage(message.text) if message.calls else message)

    async def _think(self, compact_at: float, may_call_tools: bool = True) -> AssistantMessage:
        self._fit(compact_at)
        self._spoken = restarts = 0
        shorter = shorter_histories(self.transcript)
        while True:
            request = ModelRequest(self.prompt.system, self.prompt.tools, self.transcript.for_model(), may_call_tools)
            if self.intake and (media := await self.intake.media(self.context, request.messages)):
                request = replace(request, media=media)
            try:
                reply = await self.model.respond(request, self._on_text)
                break
            except BaseException as error:
                self.context.ledger.usage += usage_before(error)
                if self._spoken:
                    # The model retries by itself only until it has spoken.
                    if not (isinstance(error, ModelError) and error.transient) or restarts == MAX_RESTARTS:
                        raise
                    self.context.emit(Token(STARTING_AGAIN, retracts=self._spoken))
                    self._spoken, restarts = 0, restarts + 1
                elif isinstance(error, ContextOverflow):
                    # The model's window is smaller than we took it to be.
                    if not self.transcript.shrink(self.transcript.size // 3):
                        raise
                elif not (isinstance(error, (RequestRefused, ModelRefused)) and next(shorter, False)):
                    raise
        self.context.ledger.usage += reply.usage
        self.unseen |= reply.unseen
        if reply.usage.cache_read_tokens or reply.usage.cache_write_tokens:
            self.context.emit(CacheUsed(reply.usage.cache_read_tokens, reply.usage.cache_write_tokens))
        self._text = "\n\n".join(filter(None, (self._text, reply.message.text)))
        return reply.message

    def _on_text(self, text: str) -> None:
        if text:
            piece = f"\n\n{text}" if self._text and not self._spoken else text
            self.context.emit(Token(piece))
            self._spoken += len(piece)

    @property
    def _room(self) -> int:
        whole = self.model.context_tokens * BYTES_PER_TOKEN - self.prompt.size
        return int(whole * COMPACT_DURING_TURN) - self.transcript.size - len(self.transcript.digest)

    def _fit(self, compact_at: float) -> None:
        tokens = self.model.context_tokens
        room = tokens * BYTES_PER_TOKEN - self.prompt.size
        if self.transcript.size + len(self.transcript.digest) > room * compact_at:
            self.transcript.shrink(int(room * COMPACT_TO))
        # Refused only when it cannot fit even as plain prose, at four bytes a token.
        if self.prompt.size + self.transcript.size > tokens * 4:
            raise ContextOverflow(
                f"This question and its data do not fit the model's window of {tokens:,} tokens. "
                "Ask for less at once, or raise LLM_CONTEXT_TOKENS."
            )

    async def _use_tools(self, asked: tuple[ToolCall, ...]) -> tuple[ToolResult, ...]:
        calls = [self.toolbox.resolve(call) for call in asked]
        results: dict[str, ToolResult] = {}
        shown: list[Part] = []
        emit = self.context.emit

        def watch(event: Event) -> None:
            if isinstance(event, Rendered):
                shown.append(event.visual)
                self._visuals.append(event.visual)
            elif isinstance(event, (ApprovalRequested, ChangeSetShown)) and event.card:
                shown.extend(
                    {ChangeSetPart(event.card.id)} - {part for part in shown if isinstance(part, ChangeSetPart)}
                )
            emit(event)

        def report(result: ToolResult) -> None:
            results[result.call_id] = result
            emit(ToolReturned(result.call_id, result.name, result.value, result.is_error))

        for call in calls:
            emit(ToolCalled(call.id, call.name, call.args))
        reason = "The turn was stopped"
        try:
            await self.toolbox.run(calls, replace(self.context, emit=watch, room=self._room), report)
        except AgentError as error:
            reason = f"The turn failed ({error})"
            raise
        finally:
            for call in calls:
                if call.id not in results:
                    report(ToolResult(call.id, call.name, f"{reason} before this call finished.", True))
            self._just_shown = bool(shown)
            # The model knows each call by the name that it used, which may be the router's.
            answers = tuple(replace(results[call.id], name=call.name) for call in asked)
            self.transcript.add(ToolResults(answers, tuple(shown)))
        return answers
