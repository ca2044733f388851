"""Which credential a caller's requests carry."""

from dataclasses import dataclass
from typing import Protocol

from davepi_agent.core.callers import Caller

from ..settings import DavepiSettings
from .http import Credential


class Credentials(Protocol):
    def is_tenant(self, caller: Caller) -> bool:
        """Whether the caller acts as a dAvePi user, who can own rows. A client id cannot."""

    async def of(self, caller: Caller) -> Credential: ...

    async def replace(self, caller: Caller, refused: Credential) -> Credential | None:
        """Another to try after the backend refused one, or None."""


@dataclass(frozen=True)
class ServiceCredentials:
    settings: DavepiSettings

    def is_tenant(self, caller: Caller) -> bool:
        entitled = caller.kind != "visitor" or self.settings.agent_public_uses_bearer
        return entitled and self.settings.davepi_bearer is not None

    async def of(self, caller: Caller) -> Credential:
        if (bearer := self.settings.davepi_bearer) and self.is_tenant(caller):
            return Credential(bearer.get_secret_value())
        return Credential(client_id=self.settings.davepi_client_id)

    async def replace(self, caller: Caller, refused: Credential) -> Credential | None:
        return None
