"""From the settings to the endpoint of each provider."""

import re
from typing import Literal
from urllib.parse import parse_qsl, quote, urlsplit

from pydantic import SecretStr

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.network import proxy_for

from .endpoint import Endpoint
from .settings import ModelSettings

# Far below what hosted models hold: every step pays for the whole prompt again.
HOSTED_CONTEXT_TOKENS = 64_000
LOCAL_CONTEXT_TOKENS = 16_384
DEFAULT_MODELS = {"anthropic": "claude-sonnet-5-6", "openai": "gpt-6.2-sol", "openrouter": "openrouter/auto"}
DEFAULT_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
# The providers that have URL and key variables of their own. The others use LLM_BASE_URL and LLM_API_KEY.
NAMED = ("anthropic", "openai", "openrouter", "ollama")
_NO_KEY = "no-key-needed"


def endpoint_of(settings: ModelSettings) -> Endpoint:
    provider = settings.llm_provider
    prefix = provider if provider in NAMED else "llm"
    url_variable, key_variable = f"{prefix.upper()}_BASE_URL", f"{prefix.upper()}_API_KEY"
    if settings.llm_base_url and provider in NAMED:
        # Ignoring it would send business data to a host that the user did not mean.
        raise ConfigError(
            f"LLM_BASE_URL does not apply to LLM_PROVIDER={provider}. "
            f"Set LLM_PROVIDER=openai-compatible, or use {url_variable} instead."
        )
    url = getattr(settings, url_variable.lower()) or DEFAULT_URLS.get(provider)
    if not url:
        raise ConfigError(f"LLM_PROVIDER={provider} needs LLM_BASE_URL, such as http://localhost:8080/v1.")
    secret: SecretStr | None = getattr(settings, key_variable.lower())
    if not secret and provider in DEFAULT_MODELS:
        other = next((name for name in DEFAULT_MODELS if getattr(settings, f"{name}_api_key")), None)
        instead = f"set LLM_PROVIDER={other} to use {other.upper()}_API_KEY" if other else "choose another LLM_PROVIDER"
        raise ConfigError(f"{key_variable} is missing. Set it to your key, or {instead}.")
    key = secret.get_secret_value() if secret else "qvac" if provider == "qvac" else _NO_KEY
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{key_variable} holds a character that no key has. Copy the key again.")
    sdk: Literal["anthropic", "openai"] = "anthropic" if provider == "anthropic" else "openai"
    # Providers' consoles show the whole URL of a request. Azure's has its API version in the query.
    url, _, query = url.partition("?")
    url = re.sub(r"/(chat/completions|responses|v1/messages)$", "", url.rstrip("/"))
    proxy_for(url)  # A proxy that cannot be used is refused now, and not at the first question.
    headers = _headers(settings) | ({"api-key": key} if (urlsplit(url).hostname or "").endswith(".azure.com") else {})
    return Endpoint(sdk, model_of(settings), url, key, url_variable, key_variable, headers, dict(parse_qsl(query)))


def model_of(settings: ModelSettings) -> str:
    if model := settings.llm_model or DEFAULT_MODELS.get(settings.llm_provider):
        return model
    examples = {"ollama": "the name that you pulled, such as qwen3", "llamacpp": "a GGUF file or a Hugging Face name"}
    wanted = examples.get(settings.llm_provider, "the id of the model to use")
    raise ConfigError(f"LLM_PROVIDER={settings.llm_provider} needs LLM_MODEL. Set it to {wanted}.")


def _headers(settings: ModelSettings) -> dict[str, str]:
    if settings.llm_provider == "anthropic" and settings.anthropic_workspace_id:
        return {"anthropic-workspace-id": settings.anthropic_workspace_id}
    if settings.llm_provider != "openrouter":
        return {}
    given = {"HTTP-Referer": settings.openrouter_site_url, "X-Title": settings.openrouter_app_name}
    return {name: quote(value, safe=" :/?#@&=+%,'()") for name, value in given.items() if value}


def usable_tokens(window: int) -> int:
    """The part of a local model's window that the prompt may fill. The reply needs the rest."""
    return window * 7 // 8
