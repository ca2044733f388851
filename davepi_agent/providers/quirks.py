"""How servers that speak one format differ, as data.

A server is known by its host or its model's name. Behind a gateway it is not, so its refusals teach the same things.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import urlsplit


@dataclass(frozen=True, slots=True)
class Quirks:
    images: bool = True
    pdfs: bool = False
    temperature: bool = True
    # Whether `stream_options` may ask for the usage.
    usage_option: bool = True
    system_role: bool = True
    output_field: str = "max_tokens"
    # The output limit to send when LLM_MAX_OUTPUT_TOKENS is unset.
    output_tokens: int | None = None
    # Whether the prompt is cached only where `cache_control` says.
    cache_marks: bool = False
    # Call ids must be nine letters and digits.
    short_ids: bool = False
    # Every message with calls needs a thought signature, even one that another model wrote.
    signed_calls: bool = False
    # What the server makes of `reasoning_content` in an earlier reply.
    reasoning: Literal["taken", "required", "refused"] = "taken"
    # The template opens <think> itself, so a reply has only the closing tag.
    starts_in_thought: bool = False
    # How an object with no declared properties is described. See `schemas.py`.
    schemas: Literal["full", "untyped", "gemini"] = "full"


Change = Mapping[str, Any]

# Each pattern is searched for in "PROVIDER HOST MODEL". Every row that matches is applied, in order.
KNOWN: tuple[tuple[str, Change], ...] = (
    (r"^anthropic ", {"pdfs": True, "cache_marks": True, "output_tokens": 32_000}),
    (r"^openai ", {"pdfs": True}),
    (r"^openai-compatible ", {"schemas": "untyped"}),
    (r"^qvac ", {"images": False}),
    # Without a limit, OpenRouter wants credit for the model's longest reply.
    (r"^openrouter | openrouter\.ai ", {"output_tokens": 16_384}),
    (r"(^openrouter \S+| openrouter\.ai) ~?anthropic/", {"cache_marks": True}),
    # For other models it would send a PDF to a third party, for a fee.
    (r"^openrouter \S+ ~?(anthropic|google|openai)/", {"pdfs": True}),
    (r" api\.openai\.com |\.azure\.com ", {"output_field": "max_completion_tokens", "schemas": "full"}),
    (r"\.mistral\.ai ", {"usage_option": False}),
    (r"(mi|ma|mini|magi|code|dev)[sx]tral", {"short_ids": True}),
    (r"^(?!anthropic |openai ).*gemini", {"schemas": "gemini"}),
    (r"\.googleapis\.com \S*gemini", {"signed_calls": True}),
    (r"\.groq\.com |\.cerebras\.ai ", {"reasoning": "refused"}),
    (r"\.deepseek\.com ", {"reasoning": "required", "images": False}),
    (r"deepseek-r1|qwq|-thinking", {"starts_in_thought": True}),
)

# Each pattern is searched for in a refusal, in lower case. The first row that changes something is applied.
LEARNED: tuple[tuple[str, Change], ...] = (
    (r"temperature", {"temperature": False}),
    (r"stream_options", {"usage_option": False}),
    (r"use '?max_completion_tokens", {"output_field": "max_completion_tokens"}),
    (r"system (role|messages?) (is |are )?not supported|developer instruction is not", {"system_role": False}),
    (r"with a length of 9|alphanumeric strings with length 9", {"short_ids": True}),
    (r"missing (a )?thought_signature", {"signed_calls": True}),
    (r"missing .reasoning_content|reasoning_content.{0,40}(passed back|is missing)", {"reasoning": "required"}),
    (r"reasoning_content.{0,40}(unsupported|not permitted)|extra_forbidden.*reasoning_c", {"reasoning": "refused"}),
    (r"function_?declarations?\b|non-empty for object type", {"schemas": "gemini"}),
)
# The model takes no such file at all, as opposed to finding fault with one.
NO_MEDIA = re.compile(
    r"(not|n't) support|not a multimodal|no endpoints found that support|only supported by|unknown variant|mmproj"
    r"|content must be a string"
)


def quirks_of(provider: str, url: str, model: str) -> Quirks:
    quirks, server = Quirks(), f"{provider} {urlsplit(url).hostname} {model}".lower()
    for pattern, change in KNOWN:
        if re.search(pattern, server):
            quirks = replace(quirks, **change)
    return quirks


def lesson_in(refusal: str, quirks: Quirks) -> Change | None:
    changes = (change for pattern, change in LEARNED if re.search(pattern, refusal))
    return next((change for change in changes if replace(quirks, **change) != quirks), None)
