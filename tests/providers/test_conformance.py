"""What we send and read, held against the SDKs' own definitions of each API."""

import json
from collections.abc import Iterator

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from davepi_agent.providers.presets import DEFAULT_MODELS
from davepi_agent.providers.schemas import schema_for
from tests.fakes.llm import call, say
from tests.fakes.llm_rules import KEYWORDS, check_tools
from tests.fakes.llm_servers import gemini


def definitions(provider):
    if provider == "anthropic":
        from anthropic.types import Model
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Request
    elif provider == "openai":
        from openai.types import ChatModel as Model
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Request
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Request

        Model = DEFAULT_MODELS[provider]
    return TypeAdapter(Request), repr(Model)


def drained(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {name: drained(each) for name, each in value.items()}
    return list(map(drained, value)) if isinstance(value, list | Iterator) else value


async def test_every_field_that_is_sent_is_one_that_the_sdk_defines(llm, talk_to, provider):
    llm.script(say("Looking.") + call("list_deal", {"page": 2}), call("list_deal"))
    talk = talk_to(provider, llm_model=None)
    await talk.step("deals?")
    await talk.step()
    await talk.step(may_call_tools=False)
    # Another model is sent the same history without its reasoning.
    await talk_to(provider, talk.messages).step("thanks")
    shape, models = definitions(provider)
    assert repr(DEFAULT_MODELS[provider]) in models
    for request in llm.requests:
        # Validation drops a field that is not defined.
        assert drained(shape.validate_python(request.body)) == request.body


WORDS = st.sampled_from([*sorted(KEYWORDS), "not", "x-widget"])
REFERENCES = ["#", "#/properties/type", "#/anyOf/0", "#/not", "#/missing", "other.json"]
LEAVES = st.sampled_from([None, True, -1, 0, 1.5, 9999, "any", "array", "object", "string", *REFERENCES])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4))


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@given(st.dictionaries(WORDS, VALUES), st.dictionaries(WORDS, VALUES))
def test_any_schema_becomes_one_that_providers_take(top, field):
    for schema in (top, top | {"properties": {"type": field}}):
        before = json.dumps(schema)
        check_tools([(style, schema_for(schema, style)) for style in ("full", "untyped")])
        if converted := schema_for(schema, "gemini"):
            gemini({"tools": [{"function": {"parameters": converted}}]})
        assert json.dumps(schema) == before
