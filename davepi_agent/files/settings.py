"""The variables for files and voice notes."""

from pydantic import SecretStr

from davepi_agent.core.settings import BaseUrl, EnvSettings


class FileSettings(EnvSettings):
    agent_visitor_files: bool = False
    # No default, so that audio goes only to a service that the operator named.
    transcription_url: BaseUrl | None = None
    transcription_model: str = "gpt-transcribe"
    transcription_api_key: SecretStr | None = None
