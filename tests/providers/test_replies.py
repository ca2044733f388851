import asyncio

import pytest

from davepi_agent.core.messages import AssistantMessage, ToolCall, ToolResult, ToolResults, UserMessage
from davepi_agent.core.model import ToolDefinition, Usage
from davepi_agent.engine.stored_format import decode_message, encode_message
from tests.fakes.llm import call, hold, raw, say
from tests.turns import until

from .conftest import Talk


def delta(**fields):
    return {"choices": [{"delta": fields}]}


async def test_text_streams_as_it_comes(llm, talk_to, provider):
    go = asyncio.Event()
    llm.script(say(["Héllo ", "🌍"]) + hold(go) + say("!"))
    talk = talk_to(provider)
    step = asyncio.create_task(talk.step("hi"))
    await until(lambda: talk.deltas == ["Héllo ", "🌍"])
    go.set()
    reply = await step
    assert reply.message.text == "Héllo 🌍!"
    assert reply.usage.output_tokens == 3 and reply.usage.input_tokens > 20
    assert (llm.requests[0].system, llm.requests[0].tools) == (talk.system, ["list_deal"])


async def test_calls_and_reasoning_survive_the_store(llm, talk_to, provider):
    llm.script(say("Looking.") + call("list_deal", {"page": 2}) + call("list_deal"), say("Done."))
    talk = talk_to(provider)
    reply = await talk.step("deals?")
    assert [(c.name, c.args, c.fault) for c in reply.message.calls] == [
        ("list_deal", {"page": 2}, ""),
        ("list_deal", {}, ""),
    ]
    talk.messages = [decode_message(encode_message(message)) for message in talk.messages]
    await talk.step(may_call_tools=False)
    await talk.step("thanks")
    assert llm.refused == []
    last_step = llm.requests[1]
    assert last_step.tool_results == ["rows of list_deal"] * 2
    assert last_step.tools == ["list_deal"] and not last_step.may_call_tools
    reasoning = {"anthropic": "'signature'", "openai": "'encrypted_content'"}.get(provider)
    assert not reasoning or str(llm.requests[2].body).count(reasoning) == 2


@pytest.mark.parametrize("arguments", ['{"page": ', "[1]", '{"a":' * 400 + "1" + "}" * 400])
async def test_broken_arguments_are_marked_and_replayable(llm, talk_to, provider, arguments):
    llm.script(call("made up!", arguments))
    talk = talk_to(provider)
    (broken,) = (await talk.step("go")).message.calls
    assert broken.fault and broken.args == {}
    assert (await talk.step()).message.text == "ok"


@pytest.mark.parametrize("then", ["anthropic", "openai", "ollama"])
async def test_another_model_takes_over_a_conversation(llm, talk_to, provider, then):
    twice = call("list_deal", id="call_0") + call("list_deal", {"page": 2}, id="call_0")
    llm.script(twice, twice + call("list_deal", id="functions.list_deal:0"))
    first = talk_to(provider)
    await first.step("go")
    await first.step()
    await talk_to(then, first.messages, llm_model="other").step()
    assert llm.refused == [] and len(llm.requests[-1].tool_results) == 5
    assert "signature" not in str(llm.requests[-1].body) and "encrypted" not in str(llm.requests[-1].body)


async def test_empty_and_neighbouring_messages_are_accepted(llm, talk_to, provider):
    history = [UserMessage.of("a"), AssistantMessage(""), UserMessage.of(" "), UserMessage.of("b", note="Monday")]
    talk = talk_to(provider, history)
    talk.system, talk.tools = "", ()
    await talk.step(may_call_tools=False)
    assert llm.requests[0].user_text.endswith("[Monday]\nb")


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_stale_reasoning_is_dropped_once_and_stays_out(llm, talk_to, provider):
    talk = talk_to(provider)
    await talk.step("one")
    talk.system, llm.salt = "A new prompt.", "another account"
    await talk.step("two")
    await talk.step("three")
    assert len(llm.refused) == 1 and len(llm.requests) == 3


async def test_anthropic_caches_the_prompt_unless_told_not_to(llm, talk_to):
    talk = talk_to("anthropic")
    first, second = (await talk.step("one")).usage, (await talk.step("two")).usage
    assert first.cache_write_tokens == second.cache_read_tokens > 0
    await talk.step("three")
    assert ["cache_control" in m["content"][-1] for m in llm.requests[-1].body["messages"]] == [0, 0, 1, 0, 1]
    await talk_to("anthropic", llm_prompt_caching=False).step("one")
    assert "cache_control" not in str(llm.requests[-1].body)


async def test_temperature_is_sent_until_it_is_refused(llm, talk_to, provider):
    talk = talk_to(provider, llm_temperature=0.2)
    await talk.step("one")
    await talk.step("two")
    takes_it = provider == "openrouter"
    assert len(llm.refused) == (not takes_it)
    assert llm.requests[-1].body.get("temperature") == (0.2 if takes_it else None)


@pytest.mark.parametrize("dialect", ["openai", "gemini", "ollama", "sloppy"])
async def test_chat_dialects(llm, talk_to, dialect):
    llm.dialect = dialect
    llm.script(call("list_deal", {"page": 1}) + call("list_deal", {"page": 2}) + call("get_deal"))
    talk = talk_to("openai-compatible")
    calls = (await talk.step("go")).message.calls
    assert [(c.name, c.args) for c in calls] == [
        ("list_deal", {"page": 1}),
        ("list_deal", {"page": 2}),
        ("get_deal", {}),
    ]
    assert (await talk.step()).message.text == "ok"


async def test_chat_calls_may_interleave_and_repeat_their_name(llm, talk_to):
    pieces = [(0, '{"a":'), (1, '{"b":2'), (0, '{"c":1}'), (1, "}"), (0, "}")]
    parts = [{"index": n, "id": f"c{n}", "function": {"name": "t", "arguments": text}} for n, text in pieces]
    llm.script(raw(*(delta(tool_calls=[part]) for part in parts), b"data: [DONE]"))
    calls = (await talk_to("qvac").step("go")).message.calls
    assert [c.args for c in calls] == [{"a": {"c": 1}}, {"b": 2}]


async def test_openrouter_gets_its_reasoning_and_attribution(llm, talk_to):
    pieces = [{"text": "Let "}, {"text": "me see."}, {"signature": "abc"}]
    details = [delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **piece}]) for piece in pieces]
    llm.script(raw(*details, delta(content="Hi"), b"data: [DONE]\n\n"))
    talk = talk_to("openrouter", openrouter_app_name="My Shop", openrouter_site_url="https://shop.example")
    await talk.step("one")
    await talk.step("two")
    sent = llm.requests[-1]
    assert sent.body["messages"][2]["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Let me see.", "signature": "abc"}
    ]
    assert (sent.headers["X-Title"], sent.headers["HTTP-Referer"]) == ("My Shop", "https://shop.example")


async def test_schemas_that_providers_refuse_are_cleaned(llm, talk_to, provider):
    fields = {
        "tags": {"type": "array", "x-widget": "chips"},
        "pattern": {"type": "string", "pattern": "[a-z]+", "maxLength": 100_000, "required": True},
        "$filter": {"type": "string"},
    }
    branches = [{"properties": {"id": {"type": "string"}}, "required": ["id"]}, {"properties": {"url": True}}]
    talk = talk_to(provider)
    talk.tools = (
        ToolDefinition("odd", "", {"properties": fields, "required": ["tags"], "oneOf": branches}),
        ToolDefinition("bare", "", {}),
    )
    await talk.step("go")
    tool = llm.requests[0].body["tools"][0]
    schema = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    assert set(schema["properties"]) == {"tags", "pattern", "id", "url"} and schema["required"] == ["tags"]
    assert "$filter" in schema["description"] and "[a-z]+" in schema["properties"]["pattern"]["description"]
    assert fields["tags"] == {"type": "array", "x-widget": "chips"}


async def test_references_at_the_top_are_merged_and_loose_ones_dropped(llm, talk_to):
    node = {"properties": {"child": {"$ref": "#/$defs/Node"}, "lost": {"$ref": "#/missing"}}, "required": ["child"]}
    talk = talk_to("anthropic")
    talk.tools = (ToolDefinition("tree", "", {"$defs": {"Node": node}, "$ref": "#/$defs/Node", "required": None}),)
    await talk.step("go")
    schema = llm.requests[0].body["tools"][0]["input_schema"]
    assert (schema["properties"], schema["required"]) == ({"child": {"$ref": "#/$defs/Node"}, "lost": {}}, ["child"])


async def test_a_blank_result_does_not_spoil_the_conversation(llm, talk_to):
    calls = (ToolCall("a", "list_deal", {}), ToolCall("b", "list_deal", {}))
    results = (ToolResult("a", "list_deal", "\n"), ToolResult("b", "list_deal", "", True))
    await talk_to("anthropic", [UserMessage.of("go"), AssistantMessage("", calls), ToolResults(results)]).step()
    assert llm.requests[0].tool_results == ["(empty)"] * 2


async def test_chat_reports_its_use_of_the_cache(llm, talk_to):
    usage = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 5}}
    llm.script(raw(delta(content="Hi"), {"choices": [], "usage": usage}, b"data: [DONE]\n\n"))
    assert (await talk_to("openrouter").step("hi")).usage == Usage(9, 0, 4, 5)


async def test_streams_are_not_capped(llm, talk_to):
    everyone = asyncio.Event()

    def respond(request):
        if llm.active == 150:
            everyone.set()
        return hold(everyone)

    llm.responder = respond
    first = talk_to("anthropic")
    replies = await asyncio.gather(*(Talk(first.model).step("hi") for _ in range(150)))
    assert {reply.message.text for reply in replies} == {"ok"}
