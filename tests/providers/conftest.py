import pytest

from davepi_agent.core.messages import ToolResult, ToolResults, UserMessage
from davepi_agent.core.model import ModelRequest, ToolDefinition
from davepi_agent.providers import create_model
from davepi_agent.providers.settings import ModelSettings

TOOLS = (ToolDefinition("list_deal", "List deals.", {"type": "object", "properties": {"page": {"type": "integer"}}}),)


class Talk:
    """A conversation with one model, kept as the agent's loop keeps it."""

    def __init__(self, model, messages=()):
        self.model, self.messages, self.deltas = model, list(messages), []
        self.system, self.tools = "You answer questions about deals.", TOOLS

    async def step(self, text=None, **options):
        if text is not None:
            self.messages.append(UserMessage.of(text) if isinstance(text, str) else text)
        self.deltas = []
        request = ModelRequest(self.system, self.tools, self.messages, **options)
        reply = await self.model.respond(request, self.deltas.append)
        assert reply.message.text == "".join(self.deltas)
        self.messages.append(reply.message)
        if calls := reply.message.calls:
            self.messages.append(ToolResults(tuple(ToolResult(c.id, c.name, f"rows of {c.name}") for c in calls)))
        return reply


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("davepi_agent.providers.streaming.FIRST_BACKOFF_SECONDS", 0)


@pytest.fixture(params=["anthropic", "openai", "openrouter"])
def provider(request):
    return request.param


@pytest.fixture
async def talk_to(llm):
    models = []

    def begin(provider, messages=(), **overrides):
        models.append(create_model(ModelSettings(**llm.settings(provider) | overrides)))
        return Talk(models[-1], messages)

    yield begin
    for model in models:
        await model.close()
