"""The agent as an MCP server that a desktop assistant or an IDE starts."""

from collections.abc import Callable

from davepi_agent.app.environment import Environment
from davepi_agent.core.channel import Foreground
from davepi_agent.core.errors import ModelError
from davepi_agent.core.model import ModelReply, ModelRequest
from davepi_agent.providers import is_configured
from davepi_agent.providers.presets import HOSTED_CONTEXT_TOKENS
from davepi_agent.providers.settings import ModelSettings

from .running import opened


class _NoModel:
    """The client has a model of its own, so only `ask` needs ours."""

    context_tokens = HOSTED_CONTEXT_TOKENS

    async def respond(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        raise ModelError("ask needs a model: set ANTHROPIC_API_KEY or LLM_PROVIDER. The other tools work without one.")

    async def start(self) -> None: ...

    async def close(self) -> None: ...


async def mcp() -> None:
    environment = Environment({"agent_channels": "stdio", "agent_shutdown_seconds": 0})
    model = None if is_configured(environment.read(ModelSettings)) else _NoModel()
    async with opened(environment, quiet=True, model=model) as app:
        channel = app.load_channel("stdio")
        assert isinstance(channel, Foreground)
        app.warm_up()
        await channel.serve()
