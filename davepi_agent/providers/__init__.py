"""The models: three wire formats on the official SDKs, and a preset for each provider."""

from davepi_agent.core.model import Model

from .anthropic import MessagesWire
from .chat_completions import ChatWire
from .llamacpp import LlamaCppModel
from .managed import PROGRAMS, ManagedModel, is_managed
from .ollama import OllamaModel
from .presets import HOSTED_CONTEXT_TOKENS, LOCAL_CONTEXT_TOKENS, endpoint_of, usable_tokens
from .responses import ResponsesWire
from .settings import ModelSettings
from .streaming import StreamingModel

__all__ = ["create_model", "is_configured"]


def create_model(settings: ModelSettings) -> Model:
    """Check the settings and return at once. No SDK is imported until the model starts."""
    if is_managed(settings):
        return ManagedModel(settings)
    endpoint, provider = endpoint_of(settings), settings.llm_provider
    usual = usable_tokens(LOCAL_CONTEXT_TOKENS) if provider in PROGRAMS else HOSTED_CONTEXT_TOKENS
    tokens = settings.llm_context_tokens or usual
    match provider:
        case "anthropic":
            return StreamingModel(settings, endpoint, MessagesWire(), tokens)
        case "openai":
            return StreamingModel(settings, endpoint, ResponsesWire(), tokens)
        case "ollama":
            return OllamaModel(settings, endpoint, tokens)
        case "llamacpp":
            return LlamaCppModel(settings, endpoint, ChatWire(), tokens)
        case _:
            return StreamingModel(settings, endpoint, ChatWire(), tokens)


def is_configured(settings: ModelSettings) -> bool:
    """Whether the user has chosen a model. A choice with a mistake in it counts, so that the mistake is reported."""
    return bool(
        settings.anthropic_api_key or settings.llm_provider != "anthropic" or settings.llm_base_url or settings.llm_mode
    )
