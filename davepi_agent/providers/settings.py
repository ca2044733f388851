"""The LLM_* variables, and each provider's own."""

from typing import Annotated, Any, Literal

from pydantic import Field, Json, PositiveFloat, SecretStr

from davepi_agent.core.settings import BaseUrl, EnvSettings, Lowercase

Provider = Literal["anthropic", "openai", "openrouter", "ollama", "openai-compatible", "qvac", "llamacpp"]


class ModelSettings(EnvSettings):
    llm_provider: Annotated[Provider, Lowercase] = "anthropic"
    llm_model: str | None = None
    llm_base_url: BaseUrl | None = None
    llm_api_key: SecretStr | None = None
    llm_rpm: PositiveFloat | None = None
    llm_context_tokens: Annotated[int, Field(ge=1024)] | None = None
    llm_max_output_tokens: Annotated[int, Field(ge=16)] | None = None
    llm_timeout_seconds: PositiveFloat = 120
    llm_temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    llm_prompt_caching: bool = True
    llm_mode: Annotated[Literal["external", "managed"], Lowercase] | None = None
    llm_model_config: Json[dict[str, Any]] | dict[str, Any] | None = None
    anthropic_api_key: SecretStr | None = None
    anthropic_base_url: BaseUrl | None = None
    anthropic_workspace_id: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    openai_api_key: SecretStr | None = None
    openai_base_url: BaseUrl | None = None
    openrouter_api_key: SecretStr | None = None
    openrouter_base_url: BaseUrl = "https://openrouter.ai/api/v1"
    openrouter_site_url: str | None = None
    openrouter_app_name: str | None = None
    ollama_base_url: BaseUrl = "http://localhost:11434/v1"
    ollama_api_key: SecretStr | None = None
