"""The Python API."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack

from pydantic import ValidationError

from davepi_agent.core.callers import Caller, Sender
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import InvalidRequest, NotFound, TurnFailed, Unlinked
from davepi_agent.core.events import ApprovalRequested, Done, Event, Failed
from davepi_agent.core.messages import DialogueLine
from davepi_agent.core.model import Model, Usage
from davepi_agent.core.requests import ConversationRef, TurnRequest, Upload
from davepi_agent.core.sources import Source
from davepi_agent.core.storage.codec import JsonObject, adapter
from davepi_agent.schedules.entries import SkillJob
from davepi_agent.schedules.job import ScheduledSkill
from davepi_agent.tools.functions import Function

from .agent_file import read_agent_file, validate
from .application import App
from .environment import Environment
from .settings import Settings

Roster = Sequence[Mapping[str, Any]]


class TurnOptions(TypedDict, total=False):
    # Earlier messages, as `{"role": "user" | "assistant", "content": text}`.
    history: Sequence[Mapping[str, str]]
    # Keeps the conversation in the store under this id.
    conversation_id: str
    # Paths, or pairs of a name and bytes. They last as long as the conversation, or else for this turn.
    files: Sequence[str | os.PathLike[str] | tuple[str, bytes]]
    # Who is speaking. Without a `user_id` it is the operator.
    channel: str
    user_id: str
    # Decides each request for approval; only True approves. Without it, the turn ends by asking for `approve CODE`.
    approve: Callable[[ApprovalRequested], bool | Awaitable[bool]]


@dataclass(frozen=True, slots=True)
class _HistoryLine:
    role: Literal["user", "assistant"]
    content: str


@dataclass(frozen=True, slots=True)
class TurnResult:
    text: str
    history: list[dict[str, str]]
    events: list[Event]
    usage: Usage
    awaits_approval: bool
    sources: tuple[Source, ...] = ()
    unconfirmed: tuple[str, ...] = ()


class Agent:
    """Made by `create_agent` or `start_agent`. Close it, or use it in `async with`."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._closed = asyncio.Event()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._app.close()
        self._closed.set()

    async def wait_closed(self) -> None:
        await self._closed.wait()

    @property
    def url(self) -> str | None:
        """Where the HTTP channel listens, if it was started."""
        return getattr(self._app.channels.get("http"), "url", None)

    async def stream(self, message: str, **options: Unpack[TurnOptions]) -> AsyncGenerator[Event]:
        """The turn's events, ending with one `Done` or `Failed`. Closing the iterator early stops the turn."""
        request, approve, deciding = await self._request(message, options), options.get("approve"), Tasks()
        request = replace(request, files=await self._uploads(request.caller, options))
        try:
            async with self._app.agent.turn(request) as feed:
                async for event in feed:
                    yield event
                    if approve and isinstance(event, ApprovalRequested):
                        # Apart from the stream, so that a timeout still ends a turn whose callback never returns.
                        deciding.spawn(self._decide(request.caller, event, approve))
        finally:
            await deciding.close()

    def scheduled_skill(self, skill: str, **options: Any) -> ScheduledSkill:
        """A handler for your own scheduler. Options are the keys of a `[[schedule]]`, less `cron` and `timezone`."""
        if "thread_ts" in options:
            options["thread"] = options.pop("thread_ts")
        name = f"{skill} to {options.get('slack_channel') or options.get('telegram_chat')}"
        return self._app.scheduled(validate(SkillJob, {"name": name, "skill": skill} | options, "scheduled_skill"))

    async def _request(self, message: str, options: TurnOptions) -> TurnRequest:
        if unknown := options.keys() - TurnOptions.__annotations__.keys():
            raise TypeError(f"Unknown option: {', '.join(sorted(unknown))}")
        try:
            lines = adapter(list[_HistoryLine]).validate_python(options.get("history", ()))
        except ValidationError:
            raise InvalidRequest('history holds only {"role": "user" or "assistant", "content": text}.') from None
        user_id, name = options.get("user_id"), options.get("conversation_id")
        sender = Sender(
            options.get("channel", "python"), user_id or "local", standing="listed" if user_id else "operator"
        )
        try:
            caller = await self._app.access.admit(sender)
        except Unlinked as error:
            error.link_url = await self._app.linking.invite(sender) if self._app.linking else None
            raise
        history = tuple(DialogueLine.of(line.role, line.content) for line in lines)
        conversation = None if name is None else ConversationRef(caller, name)
        return TurnRequest(
            caller, message, conversation, history, "live" if options.get("approve") else "code", resumable=False
        )

    async def _uploads(self, caller: Caller, options: TurnOptions) -> tuple[Upload, ...]:
        if isinstance(files := options.get("files", ()), str | os.PathLike):
            raise TypeError("files is a list, even of one path.")
        self._app.agent.uploads.require_allowed(caller, len(files))
        return tuple(
            [Upload.of(*each) if isinstance(each, tuple) else await Upload.from_path(Path(each)) for each in files]
        )

    async def _decide(
        self, caller: Caller, event: ApprovalRequested, approve: Callable[[ApprovalRequested], Any]
    ) -> None:
        answer = False
        try:
            answer = approve(event)
            answer = await answer if inspect.isawaitable(answer) else answer
        finally:
            with contextlib.suppress(NotFound):
                await self._app.agent.decide(caller, event.approval_id, answer is True)


async def create_agent(
    overrides: Mapping[str, Any] | None = None,
    /,
    *,
    team: Roster | None = None,
    model: Model | None = None,
    tools: Sequence[Function] = (),
    **settings: Any,
) -> Agent:
    """An agent that serves no channel. Settings are named as their variables, in lower case, and beat those."""
    return Agent(await _create_app(False, overrides, team, model, tools, settings))


async def start_agent(
    overrides: Mapping[str, Any] | None = None,
    /,
    *,
    team: Roster | None = None,
    model: Model | None = None,
    tools: Sequence[Function] = (),
    **settings: Any,
) -> Agent:
    """As `create_agent`, and also serving every configured channel and schedule."""
    app = await _create_app(True, overrides, team, model, tools, settings)
    try:
        app.load_channels()
        await app.start()
    except BaseException:
        await app.close()
        raise
    return Agent(app)


async def _create_app(
    daemon: bool,
    overrides: Mapping[str, Any] | None,
    team: Roster | None,
    model: Model | None,
    tools: Sequence[Function],
    settings: JsonObject,
) -> App:
    environment = Environment({**(overrides or {}), **settings})
    return await App.create(
        environment, model, read_agent_file(environment.read(Settings).agent_config, team), daemon, tools
    )


async def run_turn(
    agent: Agent, message: str, *, on_event: Callable[[Event], object] | None = None, **options: Unpack[TurnOptions]
) -> TurnResult:
    """Run a turn to its end. Raises `TurnFailed` if that end is not an answer."""
    events = []
    async with contextlib.aclosing(agent.stream(message, **options)) as stream:
        async for event in stream:
            events.append(event)
            if on_event and inspect.isawaitable(handled := on_event(event)):
                await handled
    ending = events[-1]
    if isinstance(ending, Failed):
        raise TurnFailed(ending.code, ending.message)
    assert isinstance(ending, Done)
    said = [{"role": "user", "content": message}, {"role": "assistant", "content": ending.text}]
    history = [*map(dict, options.get("history", ())), *said]
    found = ending.evidence
    return TurnResult(
        ending.text, history, events, ending.usage, ending.awaits_approval, found.sources, found.unconfirmed
    )


def create_scheduled_handler(agent: Agent, skill: str, **options: Any) -> ScheduledSkill:
    return agent.scheduled_skill(skill, **options)
