"""Where people find the web chat, for commands that print a link to it."""

from pydantic import SecretStr
from yarl import URL

from davepi_agent.core.settings import BaseUrl, EnvSettings, Port


class ChatAddress(EnvSettings):
    agent_link_base_url: BaseUrl | None = None
    agent_http_host: str = "127.0.0.1"
    agent_http_port: Port = 5070
    port: Port | None = None
    agent_http_token: SecretStr | None = None
    agent_http_public: bool = False
    agent_auth_mode: str = "service"

    @property
    def url(self) -> str:
        host = "127.0.0.1" if self.agent_http_host in ("0.0.0.0", "::") else self.agent_http_host
        port = self.agent_http_port if self.port is None else self.port
        return self.agent_link_base_url or str(URL.build(scheme="http", host=host, port=port))
