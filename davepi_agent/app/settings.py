"""The agent's own variables. Those of the model, of dAvePi and of each channel are in a settings.py beside them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, HttpUrl, PositiveFloat, PositiveInt, SecretStr

from davepi_agent.core.settings import BaseUrl, CommaList, Lowercase, Seconds, ToolPatterns
from davepi_agent.davepi.settings import DavepiSettings


class Settings(DavepiSettings):
    agent_name: str | None = None
    agent_config: Path | None = None
    agent_channels: CommaList = ()
    agent_session_idle_seconds: Seconds = 1800
    agent_retention_days: PositiveFloat = 90
    store_url: SecretStr = SecretStr("file:./davepi-agent-store.json")

    llm_system_prompt: str | None = None
    llm_max_steps: PositiveInt = 8

    agent_tool_limit: Annotated[int, Field(ge=0)] = 40
    agent_include_render: bool = True
    agent_tools_allow: ToolPatterns = ()
    agent_tools_deny: ToolPatterns = ()
    agent_mcp_url: HttpUrl | None = None
    agent_mcp_servers: Path | None = None
    agent_chart_renderer: Annotated[Literal["local", "quickchart"], Lowercase] = "local"
    quickchart_url: BaseUrl = "https://quickchart.io"

    agent_writes: Annotated[Literal["ask", "allow", "deny"], Lowercase] = "ask"
    agent_auto_approve: ToolPatterns = ()
    agent_approval_timeout_ms: PositiveInt | None = None

    agent_rate_limit_per_minute: Annotated[int, Field(ge=0)] = 30
    agent_max_turns: PositiveInt = 2000
    agent_shutdown_seconds: Seconds = 20
    agent_trace: bool = False
    log_level: Annotated[
        Literal["trace", "debug", "info", "warn", "warning", "error", "fatal", "silent"], Lowercase
    ] = "info"
