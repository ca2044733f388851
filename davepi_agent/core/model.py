"""What the loop asks of a model: one request, and no tool run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Protocol

from .messages import AssistantMessage, Message
from .storage.codec import JsonObject


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    name: str
    description: str
    parameters: JsonObject


@dataclass(frozen=True, slots=True)
class Usage:
    # Every token of the prompt, cached or not.
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


@dataclass(frozen=True, slots=True)
class UsageRow:
    day: date
    person: str
    channel: str
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Media:
    """An image or a PDF, already within every provider's limits."""

    name: str
    # image/jpeg, image/png or application/pdf, going by the bytes.
    media_type: str
    data: bytes = field(repr=False)
    # Sent in its place to a model that does not take it: a PDF's text, or a line saying that it cannot be seen.
    text: str


@dataclass(frozen=True, slots=True)
class UsageReport:
    # In order, up to today.
    days: tuple[date, ...]
    rows: tuple[UsageRow, ...]
    # AGENT_TOKENS_PER_PERSON_PER_DAY, if it limits anyone.
    daily_tokens: int | None


@dataclass(frozen=True, slots=True)
class ModelRequest:
    system: str
    # The same tuple object from one request to the next while the tools are unchanged.
    tools: tuple[ToolDefinition, ...]
    # Two user messages may be neighbours, and an assistant message may have no text.
    messages: Sequence[Message]
    # False on the last step. The tools stay in the request, so that its prefix does not change.
    may_call_tools: bool = True
    # By the id of a `File` in a user message. It goes with that message, beside the message's text.
    media: Mapping[str, Media] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ModelReply:
    message: AssistantMessage
    usage: Usage = Usage()
    # The ids of the request's media that went as text, because the model does not take them.
    unseen: frozenset[str] = frozenset()


class Model(Protocol):
    async def respond(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        """Stream one whole reply, whose text is exactly what `on_text` was given, or raise a `ModelError`.

        Transient failures are retried here, but never once text has gone out.
        """

    @property
    def context_tokens(self) -> int:
        """How many tokens a request may hold."""

    async def start(self) -> None:
        """Get ready in the background of start-up. `respond` waits for this by itself."""

    async def close(self) -> None: ...


def usage_before(error: BaseException) -> Usage:
    """What a request cost before it failed or was cancelled. A model sets it as `usage` on whatever it raises."""
    return getattr(error, "usage", None) or Usage()


@dataclass(frozen=True)
class ModelWrapper:
    """The base of a model that adds something to another's `respond`."""

    model: Model

    @property
    def context_tokens(self) -> int:
        return self.model.context_tokens

    async def start(self) -> None:
        await self.model.start()

    async def close(self) -> None:
        await self.model.close()
