"""What a channel is, and what it is given.

A channel is found by its entry point in the group `davepi_agent.channels`: a function from `Host` to a `Channel`, or
to None when its settings leave it off. The entry point `name` is loaded when a variable starts with `NAME_`, or when
AGENT_CHANNELS lists it.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from .agent import AgentService
from .callers import Access, Caller, Linking, Sender
from .conversations import Exports, Profiles
from .errors import ConfigError
from .events import Event
from .model import UsageReport
from .schedules import Schedules
from .settings import EnvSettings
from .storage.codec import JsonObject
from .storage.store import Store
from .visuals import Chart


@dataclass(frozen=True, slots=True)
class Health:
    state: Literal["up", "starting", "down"]
    # Where it listens, or why it is down. Anyone who can reach /health reads this.
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Check:
    """One finding of `davepi-agent doctor`."""

    subject: str
    ok: bool
    # What was found; for a failure, also the fix.
    detail: str


# Tries one part for real. It may raise an `AgentError`, which counts as a failed check.
Checker = Callable[[], Awaitable[list[Check]]]


@dataclass(frozen=True, slots=True)
class Destination:
    chat: str
    thread: str | None = None


class ChartRenderer(Protocol):
    async def png(self, chart: Chart) -> bytes:
        """Raises `AgentError` if the chart cannot be drawn."""

    def url(self, chart: Chart) -> str | None:
        """A public image URL, when AGENT_CHART_RENDERER is `quickchart`."""


@dataclass(frozen=True, slots=True)
class Branding:
    """How the agent presents itself."""

    name: str
    # First questions to offer, and a notice to show above them.
    suggestions: tuple[str, ...] = ()
    notice: str = ""


class Host(Protocol):
    access: Access
    # None outside per-user mode.
    linking: Linking | None
    # None without AGENT_KEY.
    profiles: Profiles | None
    store: Store
    chart_renderer: ChartRenderer
    branding: Branding

    @property
    def agent(self) -> AgentService: ...

    @property
    def exports(self) -> Exports: ...

    @property
    def schedules(self) -> Schedules: ...

    def read_settings[S: EnvSettings](self, shape: type[S]) -> S:
        """Raises `ConfigError`, naming the variable."""

    def health(self) -> JsonObject:
        """The body of /health."""

    async def not_ready(self) -> str | None:
        """Why the daemon should get no traffic now, if there is a reason."""

    async def usage(self, days: int) -> UsageReport:
        """Of everyone, for the operator."""

    def metrics(self) -> bytes:
        """In Prometheus's text format."""

    def delivery_failed(self, channel: str) -> None:
        """Count an answer that did not reach its reader."""


@runtime_checkable
class Console(Protocol):
    """A channel that `davepi-agent chat` can run in the foreground."""

    async def converse(self, question: str | None, as_json: bool, files: Sequence[Path] = ()) -> int:
        """Answer one question, or hold a conversation if there is none. Returns the exit code."""


@runtime_checkable
class Foreground(Protocol):
    """A channel that a command runs until its client leaves."""

    async def serve(self) -> None: ...


class Channel(ABC):
    @abstractmethod
    async def start(self) -> None:
        """Begin serving, and return without waiting for a remote service. Only `ConfigError` stops the daemon."""

    @abstractmethod
    async def stop(self) -> None:
        """Called once the agent's turns have ended: finish delivering them, and let go of everything.

        Also called on a channel that was never started.
        """

    @abstractmethod
    def health(self) -> Health: ...

    async def pause(self) -> None:  # noqa: B027
        """Take no more messages. Running turns still deliver, and their approvals should still get through."""

    async def check(self) -> list[Check]:
        """Try the settings against the real service. Works without `start`."""
        return []

    async def look_up(self, user_id: str) -> Sender | None:
        """A person's standing now, for work that they left behind. None if they are not let in, or it is not known."""
        return None

    async def post(self, destination: Destination, caller: Caller, events: Sequence[Event]) -> None:
        """Deliver a finished turn that nobody asked for in the chat. Works without `start`."""
        raise ConfigError("This channel cannot post scheduled answers.")
