"""The channel's settings, and the combinations that it refuses to serve."""

from typing import Annotated

from pydantic import Field, SecretStr, field_validator
from yarl import URL

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.network import is_loopback
from davepi_agent.core.settings import BaseUrl, CommaList, EnvSettings, Port


def host_name(header: str) -> str:
    """A Host header without its port."""
    host = header.lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def origin_of(url: str) -> str:
    """As a browser spells it in the Origin header."""
    parsed = URL(url)
    if parsed.scheme not in ("http", "https") or not parsed.host or "*" in parsed.host:
        raise ValueError("each must be an origin such as https://shop.example.com, or * alone")
    return f"{parsed.scheme}://{parsed.host_port_subcomponent}"


class HttpSettings(EnvSettings):
    agent_http_enabled: bool = True
    agent_http_host: str = "127.0.0.1"
    agent_http_port: Port = 5070
    port: Port | None = None
    agent_http_token: SecretStr | None = None
    agent_http_user_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]*$")] = ""
    agent_http_public: bool = False
    agent_http_proxies: Annotated[int, Field(ge=0)] = 0
    agent_cors_origins: CommaList = ()
    agent_cookie_secure: bool = True
    agent_session_secret: SecretStr | None = None
    agent_link_base_url: BaseUrl | None = None
    agent_rate_limit_per_minute: Annotated[int, Field(ge=0)] = 30
    agent_public_uses_bearer: bool = False
    davepi_bearer: SecretStr | None = None
    davepi_client_id: str | None = None

    @field_validator("agent_cors_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(origin if origin == "*" else origin_of(origin) for origin in origins)

    @property
    def listen_port(self) -> int:
        return self.agent_http_port if self.port is None else self.port

    def refuse_unsafe(self, per_user: bool) -> None:
        public, guarded = self.agent_http_public, self.agent_http_public or self.agent_http_token is not None
        if not (guarded or per_user or is_loopback(self.agent_http_host)):
            raise ConfigError(
                f"AGENT_HTTP_HOST={self.agent_http_host} would give the operator's rights to the whole network. Set "
                "AGENT_HTTP_TOKEN, or AGENT_AUTH_MODE=per-user, or AGENT_HTTP_PUBLIC=true for anonymous visitors."
            )
        if "*" in self.agent_cors_origins and (per_user or not guarded):
            raise ConfigError("AGENT_CORS_ORIGINS=* would let any web site act as your users. List the origins.")
        if self.agent_http_user_header and (per_user or not self.agent_http_token):
            raise ConfigError(
                "AGENT_HTTP_USER_HEADER needs AGENT_HTTP_TOKEN, which the proxy sends with it. It does not go with "
                "AGENT_AUTH_MODE=per-user, where everyone signs in to dAvePi."
            )
        if public and per_user:
            raise ConfigError("AGENT_HTTP_PUBLIC does not go with AGENT_AUTH_MODE=per-user, where everyone signs in.")
        if public and self.davepi_bearer and not (self.davepi_client_id or self.agent_public_uses_bearer):
            raise ConfigError(
                "AGENT_HTTP_PUBLIC needs rights for visitors. Set DAVEPI_CLIENT_ID, or AGENT_PUBLIC_USES_BEARER=true "
                "to let anyone read all that DAVEPI_BEARER can."
            )
