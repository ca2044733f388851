"""Who may talk to the agent, and as which kind of caller."""

from dataclasses import dataclass

from davepi_agent.core.callers import Caller, Sender
from davepi_agent.core.errors import NotAllowed, Unlinked

from ..settings import DavepiSettings
from .links import Links


@dataclass(frozen=True)
class ServiceAccess:
    settings: DavepiSettings

    @property
    def serves_visitors(self) -> bool:
        """Whether there are rights that a visitor may be given."""
        settings = self.settings
        return bool(settings.davepi_client_id or settings.agent_public_uses_bearer or not settings.davepi_bearer)

    async def admit(self, sender: Sender) -> Caller:
        settings, who = self.settings, (sender.channel, sender.user_id, sender.name)
        client_id_mode = bool(settings.davepi_client_id and not settings.davepi_bearer)
        if sender.standing == "operator":
            return Caller("operator", *who, may_write=not client_id_mode)
        if sender.standing != "stranger" and not client_id_mode:
            return Caller("member", *who, may_write=self._is_writer(sender))
        # The HTTP channel only passes on a stranger when AGENT_HTTP_PUBLIC is set.
        if client_id_mode or (sender.channel == "http" and self.serves_visitors):
            return Caller("visitor", *who)
        raise NotAllowed(
            f"This assistant is private. To use it, ask whoever runs it to add your id, {sender.user_id}, "
            f"to {sender.channel.upper()}_ALLOWED_USERS."
        )

    def _is_writer(self, sender: Sender) -> bool:
        # A name on HTTP is the same in any case.
        writers = [each.lower() if each.startswith("http:") else each for each in self.settings.agent_writers]
        return "*" in writers or sender.key in writers if writers else sender.standing == "listed"


@dataclass(frozen=True)
class LinkedAccess:
    """Per-user mode: the backend decides what each person may do, so anyone with an account there is let in."""

    links: Links

    async def admit(self, sender: Sender) -> Caller:
        link = await self.links.get(sender.key)
        if link is None:
            raise Unlinked("Link your dAvePi account first.")
        return Caller("linked", sender.channel, sender.user_id, sender.name, link.account, may_write=True)
