"""One question, or a conversation, with the person at the keyboard."""

import asyncio
import contextlib
import signal
import sys
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from prompt_toolkit import PromptSession

from davepi_agent.core.callers import AT_THE_TERMINAL, Caller
from davepi_agent.core.channel import Channel, Health, Host
from davepi_agent.core.errors import AgentError, NotFound, Unlinked
from davepi_agent.core.events import ApprovalRequested, Done, Event, Failed, Rendered, ToolCalled
from davepi_agent.core.parts import Evidence
from davepi_agent.core.requests import ConversationRef, TurnRequest, Upload
from davepi_agent.core.storage.codec import JsonObject, compact
from davepi_agent.render.evidence import fields
from davepi_agent.render.payloads import payload

from .screen import Screen

SESSION_SECONDS = 24 * 3600
HELP = (
    "Ask a question. `/attach PATH` adds a file to the next one, `sources` shows the data behind an answer, "
    "`new` starts afresh, Ctrl-C stops an answer, and `exit` or Ctrl-D leaves."
)
ANSWERED, FAILED, AWAITING_APPROVAL = 0, 1, 3


class Terminal(Channel):
    def __init__(self, host: Host) -> None:
        self._host, self._screen = host, Screen()
        # They go with the next question.
        self._attached: list[Path] = []
        self._evidence = Evidence()

    async def start(self) -> None:
        """It runs only through `converse`."""

    async def stop(self) -> None:
        self._screen.settle()

    def health(self) -> Health:
        return Health("up")

    async def converse(self, question: str | None, as_json: bool, files: Sequence[Path] = ()) -> int:
        self._attached = list(files)
        if question is None:
            await self._repl()
            return ANSWERED
        # A file is attached to a record from its conversation.
        events = await self._ask(question, uuid.uuid4().hex if files else None, shown=not as_json)
        if as_json:
            print(compact(_summary(events)))
        ending = events[-1]
        if not isinstance(ending, Done):
            return FAILED
        return AWAITING_APPROVAL if ending.awaits_approval else ANSWERED

    async def _repl(self) -> None:
        self._screen.note(f"{self._host.branding.name}. {HELP}")
        lines: PromptSession[str] | None = PromptSession() if sys.stdin.isatty() else None
        conversation = uuid.uuid4().hex
        while True:
            try:
                line = (await (lines.prompt_async("> ") if lines else asyncio.to_thread(input))).strip()
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            match line.lower().removeprefix("/"):
                case "exit" | "quit":
                    return
                case "new":
                    conversation = uuid.uuid4().hex
                    self._screen.note("New conversation.")
                case "sources":
                    self._screen.sources(self._evidence)
                case "help":
                    self._screen.note(HELP)
                case _ if line.lower().startswith("/attach "):
                    self._attach(line.partition(" ")[2].strip())
                case _ if line:
                    await self._ask(line, conversation, shown=True)

    def _attach(self, typed: str) -> None:
        # A terminal quotes or escapes the path of a file that is dropped on it.
        path = Path(typed.strip("'\"").replace("\\ ", " ")).expanduser()
        self._attached += [path] * path.is_file()
        self._screen.note(f"{path.name} goes with your next message." if path.is_file() else f"No file {path}.")

    async def _ask(self, text: str, conversation: str | None, shown: bool) -> list[Event]:
        events: list[Event] = []

        def take(event: Event) -> None:
            events.append(event)
            self._evidence = event.evidence if isinstance(event, Done) else Evidence()
            if shown:
                self._screen.show(event)

        try:
            caller = await self._host.access.admit(AT_THE_TERMINAL)
            ref = ConversationRef(caller, conversation, session_seconds=SESSION_SECONDS) if conversation else None
            request = TurnRequest(caller, text, ref, approvals="live" if shown and sys.stdin.isatty() else "code")
            paths, self._attached = self._attached, []
            request = replace(request, files=tuple([await Upload.from_path(path) for path in paths]))
            async with self._host.agent.turn(request) as feed:
                with self._ctrl_c_stops(caller, feed.turn_id):
                    async for event in feed:
                        take(event)
                        if isinstance(event, ApprovalRequested):
                            await self._decide(caller, event.approval_id)
        except AgentError as error:
            link = (
                await self._host.linking.invite(AT_THE_TERMINAL)
                if self._host.linking and isinstance(error, Unlinked)
                else ""
            )
            take(Failed(error.code, f"{error} {link}".strip()))
        return events

    async def _decide(self, caller: Caller, approval_id: str) -> None:
        answer = ""
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            answer = await PromptSession[str]().prompt_async("Go ahead? [y/N] ", handle_sigint=False)
        with contextlib.suppress(NotFound):
            await self._host.agent.decide(caller, approval_id, answer.strip().lower() in ("y", "yes"))

    @contextlib.contextmanager
    def _ctrl_c_stops(self, caller: Caller, turn_id: str) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def on_signal(*_: object) -> None:
            asyncio.run_coroutine_threadsafe(self._host.agent.cancel(caller, turn_id), loop)

        previous = signal.signal(signal.SIGINT, on_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


def _summary(events: list[Event]) -> JsonObject:
    visuals = [event.visual for event in events if isinstance(event, Rendered)]
    summary: JsonObject = {
        "toolCalls": [{"name": event.name, "args": event.args} for event in events if isinstance(event, ToolCalled)],
        "renders": list(map(payload, visuals)),
    }
    ending = events[-1]
    if isinstance(ending, Done):
        return {"text": ending.text, "awaitsApproval": ending.awaits_approval, **summary, **fields(ending.evidence)}
    assert isinstance(ending, Failed)
    return {"error": {"code": ending.code, "message": ending.message}, **summary}
