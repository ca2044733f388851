"""Who is asking, and with whose rights."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, Protocol


@dataclass(frozen=True, slots=True)
class Sender:
    """A person as a channel knows them, before any rights are decided."""

    channel: str
    user_id: str
    name: str = ""
    # "listed": named by id in the channel's allow-list. "admitted": let in by its other rules, such as `*` or
    # membership of the workspace. "operator": holds the HTTP token, or is on loopback or at the terminal.
    standing: Literal["operator", "listed", "admitted", "stranger"] = "stranger"

    @property
    def key(self) -> str:
        return f"{self.channel}:{self.user_id}"


# Whoever runs a command. One link and one log of changes serve `chat`, `mcp`, `doctor` and `eval`.
AT_THE_TERMINAL = Sender("terminal", "local", standing="operator")


@dataclass(frozen=True, slots=True)
class Caller:
    kind: Literal["operator", "member", "linked", "visitor"]
    channel: str
    user_id: str
    name: str = ""
    # The dAvePi user id of a linked caller.
    account: str = ""
    may_write: bool = False

    @property
    def key(self) -> str:
        return f"{self.channel}:{self.user_id}"

    @property
    def rights(self) -> str:
        """Callers with equal `rights` see the same business data. Caches of that data are keyed by it."""
        return {"linked": f"user-{self.account}", "visitor": "public"}.get(self.kind, "service")

    @property
    def identity(self) -> str:
        """The owner of this caller's conversations, turns and approvals."""
        # One dAvePi user is one person in any browser, whichever cookie they hold.
        same_in_any_browser = self.kind == "linked" and self.channel == "http"
        return f"{self.rights}/{self.channel if same_in_any_browser else self.key}"


class Access(Protocol):
    async def admit(self, sender: Sender) -> Caller:
        """Decide the sender's rights, or raise `NotAllowed` or `Unlinked`. Makes no backend request."""


@dataclass(frozen=True, slots=True)
class Linked:
    sender: Sender
    email: str
    # What the channel passed to `invite`: enough to answer the question that was waiting.
    waiting: str


class Linking(Protocol):
    """Per-user mode, as channels see it: tying a sender to a dAvePi account."""

    async def invite(self, sender: Sender, waiting: str = "") -> str:
        """A one-time URL for the sender alone to see."""

    async def invited(self, nonce: str) -> Sender:
        """Whom a nonce is for, without spending it. Raises `NotFound`."""

    async def complete(self, nonce: str, email: str, password: str) -> Linked:
        """Sign in and spend the nonce. Raises `NotFound`, `RateLimited`, `BackendError`, or `NotAllowed` for a
        wrong password, which leaves the nonce usable."""

    async def email(self, sender: Sender) -> str:
        """Of the sender's dAvePi account. Empty if it is not known."""

    async def unlink(self, sender: Sender) -> bool:
        """Forget and revoke the sender's credential. False if there was none."""

    def on_linked(self, channel: str, callback: Callable[[Linked], Awaitable[None]]) -> None:
        """Have `callback` run in the background, on the replica that served the form, after each link."""
