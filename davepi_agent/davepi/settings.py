"""The variables that say how dAvePi is reached, and with whose rights."""

import re
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PositiveFloat, SecretStr, model_validator

from davepi_agent.core.settings import BaseUrl, CommaList, EnvSettings, Lowercase, Seconds


def _without_a_route(url: str) -> str:
    if route := re.search(r"/(mcp|_describe|graphql|api/v\d+(/.*)?)$", url.partition("://")[2]):
        raise ValueError(f"should be the backend's base URL. Remove {route[0]} from its end.")
    return url


BackendUrl = Annotated[BaseUrl, AfterValidator(_without_a_route)]


class DavepiSettings(EnvSettings):
    davepi_url: BackendUrl | None = None
    davepi_mcp_path: Annotated[str, Field(pattern="^/")] = "/mcp"
    davepi_bearer: SecretStr | None = None
    davepi_client_id: str | None = None
    davepi_write_api: Annotated[Literal["rest", "mcp"], Lowercase] = "rest"
    davepi_timeout_seconds: PositiveFloat = 30
    davepi_retry_seconds: Seconds = 10

    agent_auth_mode: Annotated[Literal["service", "per-user"], Lowercase] = "service"
    agent_link_base_url: BaseUrl | None = None
    agent_link_credential: Annotated[Literal["refresh-token", "api-key"], Lowercase] = "refresh-token"
    agent_session_secret: SecretStr | None = None
    agent_refresh_skew_seconds: Seconds = 60
    agent_public_uses_bearer: bool = False
    agent_writers: CommaList = ()

    agent_key: str = ""
    agent_timezone: ZoneInfo = ZoneInfo("UTC")
    agent_persona_cache_ttl_seconds: Seconds = 60
    agent_persist_conversations: bool = True

    @model_validator(mode="after")
    def _credentials_fit_the_mode(self) -> Self:
        has_credential = self.davepi_bearer or self.davepi_client_id
        per_user = self.agent_auth_mode == "per-user"
        if not self.davepi_url and (has_credential or per_user):
            raise ValueError("DAVEPI_URL is missing. Set it to the backend's base URL, such as http://localhost:5050.")
        if self.davepi_url and not has_credential and not per_user:
            raise ValueError("DAVEPI_URL needs a credential. Set DAVEPI_BEARER to an API key, or DAVEPI_CLIENT_ID.")
        if per_user and not self.agent_link_base_url:
            raise ValueError("Per-user mode needs AGENT_LINK_BASE_URL: the URL at which people reach this agent.")
        if not all(writer == "*" or ":" in writer for writer in self.agent_writers):
            raise ValueError("AGENT_WRITERS: name each person with their channel, as in slack:U1,telegram:42.")
        return self
