import subprocess
import sys

import pytest

from davepi_agent.core.errors import ConfigError
from davepi_agent.providers import create_model, is_configured
from davepi_agent.providers.settings import ModelSettings

URL = "http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "ANTHROPIC_API_KEY is missing"),
        ({"anthropic_api_key": "sk-…"}, "ANTHROPIC_API_KEY holds a character"),
        ({"anthropic_api_key": "k", "llm_base_url": URL}, "LLM_PROVIDER=openai-compatible"),
        ({"llm_provider": "openai"}, "OPENAI_API_KEY is missing"),
        ({"llm_provider": "openrouter"}, "OPENROUTER_API_KEY is missing"),
        ({"llm_provider": "ollama"}, "needs LLM_MODEL"),
        ({"llm_provider": "openai-compatible", "llm_model": "m"}, "needs LLM_BASE_URL"),
        ({"llm_provider": "qvac", "llm_model": "m", "llm_mode": "external"}, "needs LLM_BASE_URL"),
        ({"llm_provider": "ollama", "llm_model": "m", "llm_mode": "managed"}, "LLM_MODE=managed needs"),
        ({"llm_provider": "llamacpp", "llm_model": "missing.gguf"}, "no file at missing.gguf"),
        ({"llm_provider": "qvac", "llm_model": "m", "llm_model_config": {"ctx_size": "big"}}, "ctx_size"),
    ],
)
def test_a_mistake_names_its_variable(settings, words):
    with pytest.raises(ConfigError, match=words):
        create_model(ModelSettings(**settings))


def test_a_model_counts_as_configured_once_one_is_chosen():
    assert not is_configured(ModelSettings())
    assert is_configured(ModelSettings(anthropic_api_key="k"))
    assert is_configured(ModelSettings(llm_provider="ollama"))


async def test_defaults(llm, talk_to, provider):
    talk = talk_to(provider, llm_model=None)
    await talk.step("hi")
    models = {"anthropic": "claude-sonnet-5-6", "openai": "gpt-6.2-sol", "openrouter": "openrouter/auto"}
    assert llm.requests[0].body["model"] == models[provider]
    assert talk.model.context_tokens == 64_000
    assert talk_to(provider, llm_context_tokens=9000).model.context_tokens == 9000


async def test_the_sdks_own_variables_do_not_reach_another_provider(llm, talk_to, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    await talk_to("openrouter").step("hi")
    assert "private" not in llm.requests[0].headers.values()


def test_creating_a_model_imports_no_sdk():
    code = (
        "import sys; from davepi_agent import providers; from davepi_agent.providers.settings import ModelSettings;"
        "providers.create_model(ModelSettings(anthropic_api_key='k'));"
        "print({'anthropic', 'openai', 'httpx2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
