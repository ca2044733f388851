"""The ways in which servers differ, each met behind a gateway, where only its refusals say what it is."""

import pytest

from davepi_agent.core.errors import ModelCutOff, ModelError
from davepi_agent.core.messages import AssistantMessage, ToolCall, ToolResult, ToolResults, UserMessage
from davepi_agent.core.model import Media, ToolDefinition, usage_before
from davepi_agent.core.parts import File, Text
from davepi_agent.providers.presets import endpoint_of
from davepi_agent.providers.quirks import quirks_of
from davepi_agent.providers.settings import ModelSettings
from tests.fakes.llm import call, cut, fail, raw, say, stop
from tests.fakes.llm_rules import Refused
from tests.fakes.llm_servers import SERVERS

ROWS = {"type": "array", "items": {"type": "object"}}
TOOLS = (
    ToolDefinition("render", "", {"type": "object", "properties": {"rows": ROWS}, "additionalProperties": False}),
    ToolDefinition("bare", "", {"type": "object", "properties": {}}),
)
# Begun by the assistant, written by another provider, and broken off after a tool result.
HISTORY = (
    AssistantMessage("Hello!"),
    AssistantMessage("Ask me anything."),
    UserMessage.of("deals?"),
    AssistantMessage("", (ToolCall("toolu_01AbCdEfGh", "bare", {}),)),
    ToolResults((ToolResult("toolu_01AbCdEfGh", "bare", ""),)),
)
HOSTS = {
    "mistral": ("https://api.mistral.ai/v1", "mistral-large-latest"),
    "deepseek": ("https://api.deepseek.com", "deepseek-v4-pro"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-3.6-flash"),
}
PNG, PDF = Media("a.png", "image/png", b"\x89PNG..", "(not seen)"), Media("b", "application/pdf", b"%PDF-", "Total: 12")


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def with_files(*ids):
    return UserMessage((Text("look"), *(File(each, each, "image", 9, "") for each in ids)))


@pytest.mark.parametrize("server", SERVERS)
async def test_a_server_takes_any_history_and_teaches_its_rules_once(llm, talk_to, server):
    llm.dialect = server
    llm.script(call("render", {"rows": ['{"a": 1}', {"b": "{}"}]}))
    talk = talk_to("openai-compatible", HISTORY, llm_temperature=0, llm_max_output_tokens=2000)
    talk.tools = TOOLS
    assert (await talk.step("go on")).message.calls[0].args == {"rows": [{"a": 1}, {"b": "{}"}]}
    llm.refused.clear()
    reply = await talk.step(UserMessage((), "Sum up."), may_call_tools=False)
    assert (reply.message.text, reply.usage.output_tokens, llm.refused) == ("ok", 1, [])
    assert reply.usage.input_tokens > llm.requests[-1].size // 4


@pytest.mark.parametrize("server", HOSTS)
async def test_a_known_server_refuses_nothing(llm, talk_to, server, monkeypatch):
    known = quirks_of("openai-compatible", *HOSTS[server])
    monkeypatch.setattr("davepi_agent.providers.streaming.quirks_of", lambda *_: known)
    llm.dialect = server
    talk = talk_to("openai-compatible", HISTORY)
    talk.tools = TOOLS
    await talk.step("go on")
    assert llm.refused == []


async def test_a_gateway_gets_no_object_without_properties(llm, talk_to):
    talk = talk_to("openai-compatible")
    talk.tools = TOOLS[:1]
    await talk.step("hi")
    rows = llm.requests[0].body["tools"][0]["function"]["parameters"]["properties"]["rows"]
    assert rows == {"type": "array", "items": {"description": "A JSON object."}}


def test_a_url_copied_from_azure_is_understood():
    url = "https://acme.openai.azure.com/openai/deployments/d/chat/completions?api-version=2025-01-01"
    settings = ModelSettings(llm_provider="openai-compatible", llm_model="d", llm_base_url=url, llm_api_key="k")
    endpoint = endpoint_of(settings)
    assert endpoint.url.endswith("/deployments/d")
    assert (endpoint.query, endpoint.headers) == ({"api-version": "2025-01-01"}, {"api-key": "k"})


async def test_a_call_that_the_server_could_not_read_is_tried_again(llm, talk_to):
    fumble = {"error": {"message": "Failed to call a function.", "code": "tool_use_failed", "status_code": 400}}
    llm.script(fail(400, kind="tool_use_failed"), raw(fumble), raw(delta(content="Looking."), fumble))
    llm.script(raw(delta("function_call_filter: MALFORMED_FUNCTION_CALL")), raw(delta("tool_calls", content="Wait.")))
    talk = talk_to("openai-compatible")
    for text in ("go", None):
        (fumbled,) = (await talk.step(text)).message.calls
        assert "Make it again" in fumbled.fault
    with pytest.raises(ModelError, match="could not be read"):
        await talk.step()


async def test_openrouter_is_asked_again_without_another_models_reasoning(llm, talk_to):
    thought = delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "x"}])
    refusal = fail(404, message="The encrypted reasoning was produced under a different model")
    llm.script(raw(thought, delta("stop", content="Hi")), refusal)
    talk = talk_to("openrouter")
    for text in ("one", "two", "three"):
        await talk.step(text)
    assert ["reasoning_details" in str(request.body) for request in llm.requests] == [False, True, False, False]


async def test_openrouter_gets_a_limit_that_the_credit_covers(llm, talk_to):
    llm.script(fail(402, message="This request requires more credits, or fewer max_tokens. You can only afford 3919."))
    talk = talk_to("openrouter")
    await talk.step("one")
    await talk.step("two")
    assert [request.body["max_tokens"] for request in llm.requests] == [16_384, 3919, 16_384]


async def test_claude_is_cached_through_openrouter(llm, talk_to, caplog):
    for model, caching in (("anthropic/claude-sonnet-4.5", True), ("anthropic/claude-x", False), ("qwen/qwen3", True)):
        await talk_to("openrouter", HISTORY, llm_model=model, llm_prompt_caching=caching).step()
    assert [str(request.body).count("cache_control") for request in llm.requests] == [2, 0, 0]
    assert "no effect on openrouter/qwen/qwen3" in caplog.text


async def test_anthropic_is_told_the_workspace(llm, talk_to):
    await talk_to("anthropic", anthropic_workspace_id="wrkspc_01").step("hi")
    assert llm.requests[0].headers["anthropic-workspace-id"] == "wrkspc_01"


async def test_llamacpp_is_asked_for_the_size_of_a_slot(llm, talk_to):
    llm.slot_tokens = 4096
    talk = talk_to("llamacpp")
    reply = await talk.step(with_files("a"), media={"a": PNG})
    assert (talk.model.context_tokens, reply.unseen, llm.requests[0].media) == (3584, {"a"}, [])


async def test_a_reply_that_is_cut_off_still_counts(llm, talk_to, provider):
    llm.script(say(["a", "b", "c"]) + stop("length"), say("x" * 400) + cut())
    for output in (3, 100):
        with pytest.raises(ModelCutOff) as raised:
            await talk_to(provider).step("hi")
        usage = usage_before(raised.value)
        assert usage.output_tokens == output
        assert usage.input_tokens == pytest.approx(llm.requests[-1].size / 4, rel=0.2)


async def test_usage_that_is_not_reported_is_estimated(llm, talk_to):
    llm.script(raw(delta("stop", content="x" * 40)))
    image = Media("a.png", "image/png", b"\x89PNG" + bytes(10**6), "")
    usage = (await talk_to("openai-compatible").step(with_files("a"), media={"a": image})).usage
    assert usage.output_tokens == 10 and 1600 < usage.input_tokens < 2000


async def test_images_and_pdfs_go_to_a_model_that_takes_them(llm, talk_to, provider):
    reply = await talk_to(provider, llm_model="openai/x").step(with_files("a", "b"), media={"a": PNG, "b": PDF})
    assert (llm.requests[0].media, reply.unseen) == (["image/png", "application/pdf"], set())


@pytest.mark.parametrize(
    "refusal",
    [
        Refused("No endpoints found that support image input", 404),
        Refused("image input is not supported - hint: you may need to provide the mmproj", 500),
        Refused("fake is not a multimodal model"),
    ],
)
async def test_a_model_that_takes_no_images_gets_text_from_then_on(llm, talk_to, refusal):
    llm.refuses_media["image/png"] = refusal
    talk = talk_to("openai-compatible")
    await talk.step(with_files("a"), media={"a": PNG})
    reply = await talk.step(with_files("b", "c"), media={"a": PNG, "b": PDF, "c": PNG})
    assert (reply.unseen, len(llm.refused)) == ({"a", "b", "c"}, 1)
    assert "Total: 12" in llm.requests[-1].user_text


async def test_one_bad_image_does_not_keep_out_the_next(llm, talk_to, provider):
    media = {"a": Media("a.png", "image/png", b"broken", "(not seen)")}
    talk = talk_to(provider)
    await talk.step(with_files("a"), media=media)
    reply = await talk.step(with_files("b"), media=media | {"b": PNG})
    assert (reply.unseen, len(llm.refused), llm.requests[-1].media) == ({"a"}, 1, ["image/png"])
