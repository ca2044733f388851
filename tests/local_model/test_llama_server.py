"""The real llama.cpp. The model is too small to judge answers by, but the wire and the supervision are real."""

import psutil
import pytest

from davepi_agent.core.errors import ContextOverflow, ModelCutOff
from davepi_agent.core.messages import AssistantMessage, ToolCall, ToolResult, ToolResults, UserMessage
from davepi_agent.core.model import Media, ToolDefinition
from davepi_agent.core.parts import File, Text
from davepi_agent.providers import create_model
from davepi_agent.providers.settings import ModelSettings
from tests.providers.conftest import Talk

QUESTION = "What is the capital of France? Answer in one word."


def servers():
    return [child for child in psutil.Process().children(recursive=True) if child.name() == "llama-server"]


@pytest.fixture
async def talk(model_file):
    config = {"ctx_size": 4096, "parallel": 2, "n_predict": 60, "threads": 1}
    settings = ModelSettings(
        llm_provider="llamacpp", llm_model=str(model_file), llm_model_config=config, llm_temperature=0
    )
    talk = Talk(create_model(settings))
    talk.system = "You are a helpful assistant."
    yield talk
    running = servers()
    await talk.model.close()
    assert running and not psutil.wait_procs(running, timeout=10)[1]


async def test_it_answers_and_survives_a_crash(talk):
    reply = await talk.step(QUESTION)
    assert "Paris" in reply.message.text and reply.usage.input_tokens > 10
    servers()[0].kill()
    assert "Paris" in (await Talk(talk.model).step(QUESTION)).message.text


async def test_it_takes_awkward_schemas_and_tool_history(talk):
    fields = {"city": {"type": "string", "pattern": "[a-z]+", "maxLength": 100_000}, "tags": {"type": "array"}}
    talk.tools = (ToolDefinition("find_city", "Find a city.", {"type": "object", "properties": fields}),)
    talk.messages = [
        UserMessage.of("Find it."),
        AssistantMessage("", (ToolCall("abc123def", "find_city", {"city": "paris"}),)),
        ToolResults((ToolResult("abc123def", "find_city", "Paris"),)),
    ]
    assert (await talk.step(QUESTION)).message.text


async def test_it_says_what_a_slot_holds_and_that_it_cannot_see(talk):
    talk.model.context_tokens = 0
    question = UserMessage((Text(QUESTION), File("a", "a.png", "image")))
    reply = await talk.step(question, media={"a": Media("a.png", "image/png", b"\x89PNG", "(An image.)")})
    assert (talk.model.context_tokens, reply.unseen) == (2048 * 7 // 8, {"a"})


async def test_its_limits_are_errors(talk):
    with pytest.raises(ModelCutOff):
        await talk.step("Write a long story about a dragon.")
    with pytest.raises(ContextOverflow):
        await talk.step("word " * 3000)
