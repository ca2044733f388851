"""What a failed request means: whether to try again, and what to tell the person."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

import orjson

from davepi_agent.core.errors import ContextOverflow, ModelCutOff, ModelError, RequestRefused
from davepi_agent.core.storage.codec import Json

from .wire import refusal

# In place of an HTTP status.
CUT, UNREACHABLE = 598, 599
SEE_THE_LOG = "The agent's log says why."
_OVERFLOW = (
    "prompt is too long",
    "context_length_exceeded",
    "exceed_context_size_error",
    "context_overflow",
    "maximum context length",
    "context window",
    "exceeds the maximum number of tokens",
    "no user query found in messages",
    "greater than the context length",
    "context length of only",
    "maximum model length",
    "reduce the length of the messages",
    # More than the account's tokens for a whole minute, so waiting cannot help. OpenAI says it with a 429.
    "request too large for",
)
_STALE_REASONING = (
    "bound to a different conversation",
    "invalid `signature`",
    "invalid_encrypted_content",
    "encrypted reasoning",
    "thought signature",
)
# The server could not read the model's tool call: Groq, Ollama and llama.cpp.
_FUMBLE = ("tool_use_failed", "output_parse_failed", "error parsing tool call", "failed to parse tool call")
# Refusals that only the operator can mend.
_ADVICE = {
    "anthropic-workspace-id": "This key needs a workspace. Set ANTHROPIC_WORKSPACE_ID.",
    "fewer max_tokens": "The model provider's account has too little credit. Add some, or lower LLM_MAX_OUTPUT_TOKENS.",
    "--enable-auto-tool-choice": "Start vLLM with --enable-auto-tool-choice and a --tool-call-parser.",
    "--jinja": "Start llama.cpp with --jinja, without which it takes no tools.",
    "does not support tools": "This model cannot call tools. Set LLM_MODEL to one that can.",
    "support tool use": "This model cannot call tools. Set LLM_MODEL to one that can.",
}
# An error inside a 200 has only its type to say what it is.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit": 429,
    "overloaded_error": 529,
}
_DECLINED = ("invalid_prompt", "bio_policy", "policy_violation", "content_filter")


class Fault(Exception):
    """One failed attempt. `text` is the provider's own wording, which may quote the key."""

    def __init__(self, status: int, text: str, kind: str = "", retry_after: float | None = None) -> None:
        self.status, self.text, self.retry_after = status, text, retry_after
        self.is_declined = any(name in kind for name in _DECLINED)
        self.wording = f"{kind} {text}".lower()

    @classmethod
    def of_response(cls, status: int, body: bytes, headers: Mapping[str, str]) -> Fault:
        try:
            error = orjson.loads(body)
        except orjson.JSONDecodeError:
            error = " ".join(body[:2000].decode(errors="replace").split())
        return cls(status, *_describe(error), _retry_after(headers))

    @classmethod
    def of_event(cls, error: Json) -> Fault:
        text, kind = _describe(error)
        code = error.get("code") if isinstance(error, dict) else None
        named = next((status for name, status in _STATUS_OF_TYPE.items() if name in kind), 500)
        return cls(code if isinstance(code, int) and 400 <= code < 600 else named, text, kind)

    @classmethod
    def of_unstreamed(cls, body: bytes) -> Fault:
        """A 200 that is no stream: an error from a gateway, or a page at the wrong URL."""
        with suppress(orjson.JSONDecodeError, LookupError, TypeError):
            fault = cls.of_event(orjson.loads(body)["error"])
            # LM Studio's answer to a URL without /v1.
            return cls(200, fault.text) if fault.mentions("unexpected endpoint") else fault
        return cls(200, "The answer is not an event stream.")

    @classmethod
    def cut(cls, text: str) -> Fault:
        return cls(CUT, text)

    def mentions(self, *phrases: str) -> bool:
        return any(phrase in self.wording for phrase in phrases)

    @property
    def is_overflow(self) -> bool:
        return self.status == 413 or self.mentions(*_OVERFLOW)

    @property
    def is_stale_reasoning(self) -> bool:
        return self.status in (400, 404) and self.mentions(*_STALE_REASONING)

    @property
    def is_fumble(self) -> bool:
        return self.mentions(*_FUMBLE)

    @property
    def is_busy(self) -> bool:
        """Such a state lasts longer than a moment, and ends by itself."""
        return self.status in (429, 529) or self.mentions("overloaded", "loading model")

    @property
    def is_out_of_credit(self) -> bool:
        return self.status == 402 or self.mentions("insufficient_quota", "credit balance")

    @property
    def is_transient(self) -> bool:
        return (self.status in (408, 409, 429) or self.status >= 500 or self.is_fumble) and not (
            self.is_overflow or self.is_out_of_credit or self.is_declined
        )

    def as_error(self, key_variable: str, url_variable: str) -> ModelError:
        """The provider's wording stays out: it may name the account, and this message reaches visitors."""
        if self.status == CUT:
            return ModelCutOff("The model's reply broke off before its end. Try again.")
        if self.status == UNREACHABLE:
            return ModelError(f"The model provider cannot be reached. Check that it is up, and check {url_variable}.")
        if self.is_declined:
            return refusal()
        if advice := next((advice for phrase, advice in _ADVICE.items() if phrase in self.wording), None):
            return ModelError(advice)
        if self.is_fumble:
            return unreadable_calls()
        if self.is_overflow:
            limit = "the account's tokens per minute" if self.mentions("tokens per min") else "its window"
            return ContextOverflow(f"The conversation is too long for the model. Lower LLM_CONTEXT_TOKENS to {limit}.")
        if self.is_out_of_credit:
            return ModelError("The model provider's account is out of credit.")
        return self._by_status(key_variable, url_variable)

    def _by_status(self, key_variable: str, url_variable: str) -> ModelError:
        if self.status in (401, 403) or self.mentions("api key not valid", "valid api key"):
            return ModelError(f"The model provider refused the key (HTTP {self.status}). Check {key_variable}.")
        if self.status == 404 or self.status < 400:
            ending = "" if url_variable == "ANTHROPIC_BASE_URL" else ", which usually ends in /v1"
            return ModelError(
                f"No such model answers there (HTTP {self.status}). Check LLM_MODEL and {url_variable}{ending}."
            )
        if self.status == 429:
            wait = f"in {self.retry_after:.0f} s" if self.retry_after else "shortly"
            return ModelError(f"The model provider is limiting requests. Try again {wait}.")
        if self.status == 500 and self.mentions("template", "jinja", "roles must alternate"):
            return RequestRefused(f"The model's chat template refused the conversation. {SEE_THE_LOG}")
        if self.is_transient:
            return ModelError(f"The model provider is failing or overloaded (HTTP {self.status}). Try again shortly.")
        return RequestRefused(f"The model provider refused the request (HTTP {self.status}). {SEE_THE_LOG}")


def unreadable_calls() -> ModelError:
    return ModelError("The model's tool calls could not be read. Try again, or check the server's parser for them.")


def _describe(error: Json) -> tuple[str, str]:
    """The message, and the type and code, of an error body in any provider's nesting."""
    if isinstance(error, list) and error:
        return _describe(error[0])
    if not isinstance(error, dict):
        return str(error or ""), ""
    if error.get("error"):
        return _describe(error["error"])
    # OpenRouter keeps the upstream provider's error in `metadata`.
    text = f"{error.get('message') or error.get('detail') or ''} {error.get('metadata') or ''}"
    return text.strip(), f"{error.get('type')} {error.get('code')}"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
