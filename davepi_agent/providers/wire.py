"""What the three wire formats have in common."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import orjson
from cachetools import LRUCache

from davepi_agent.core.codec import Json, JsonObject
from davepi_agent.core.errors import ModelCutOff, ModelRefused
from davepi_agent.core.messages import AssistantMessage, Message, ToolCall, UserMessage
from davepi_agent.core.model import ModelRequest, ToolDefinition, Usage

from .schemas import portable_schema

_PORTABLE_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
_CACHED_MENUS = 64


@dataclass(slots=True)
class CallDraft:
    id: str
    name: str
    arguments: list[str] = field(default_factory=list)


class Reader(ABC):
    """Gathers one reply from the events of its stream."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self.text: list[str] = []
        self.calls: list[CallDraft] = []
        self.usage = Usage()
        self.complete = False

    @abstractmethod
    def read(self, event: JsonObject) -> None:
        """Take in one event, or raise a `Fault` or a `ModelError`."""

    @abstractmethod
    def native(self, calls: Sequence[ToolCall]) -> Json:
        """What must go back with this reply beyond its text and calls, if anything."""

    def read_done(self) -> None:  # noqa: B027
        """Take in `[DONE]`, which proves nothing in a format that has a final event of its own."""

    def say(self, text: str | None) -> None:
        if text:
            if not isinstance(text, str):
                raise TypeError("The text is not a string.")
            self.text.append(text)
            self._on_text(text)

    def new_paragraph(self) -> None:
        if self.text and not self.text[-1].endswith("\n"):
            self.say("\n\n")

    def finished_calls(self, history: Sequence[Message]) -> tuple[ToolCall, ...]:
        if not self.calls:
            return ()
        # Anthropic refuses an id that occurs twice in a conversation, and some servers count from 0 in each reply.
        taken = {call.id for message in history if isinstance(message, AssistantMessage) for call in message.calls}
        return tuple(_finish(draft, taken) for draft in self.calls)


class Wire(ABC):
    """A request format. A message's `native` is either None or what this format's reader gave for it."""

    path: ClassVar[str]
    reader: ClassVar[type[Reader]]

    def __init__(self) -> None:
        self._menus: LRUCache[int, tuple[object, orjson.Fragment]] = LRUCache(_CACHED_MENUS)

    @abstractmethod
    def body(self, request: ModelRequest, natives: Sequence[Json]) -> JsonObject:
        """The request's body, apart from the model and the sampling."""

    @abstractmethod
    def tool(self, name: str, description: str, schema: JsonObject) -> JsonObject: ...

    def tools(self, tools: tuple[ToolDefinition, ...]) -> orjson.Fragment:
        # The entry holds the tuple, so its id cannot be given to another.
        if (entry := self._menus.get(id(tools))) is None:
            listed = [self.tool(tool.name, tool.description, portable_schema(tool.parameters)) for tool in tools]
            entry = self._menus[id(tools)] = (tools, orjson.Fragment(orjson.dumps(listed)))
        return entry[1]


def user_text(message: UserMessage) -> str:
    return not_blank(message.content)


def not_blank(text: str) -> str:
    """Blank text is refused, and would be again in every later request of its conversation."""
    return text if text and not text.isspace() else "(empty)"


def usage_of(prompt: int | None, output: int | None, details: JsonObject | None) -> Usage:
    """From either of OpenAI's formats, where any part may be null."""
    cached = (details or {}).get
    return Usage(prompt or 0, output or 0, cached("cached_tokens") or 0, cached("cache_write_tokens") or 0)


def length_stop() -> ModelCutOff:
    return ModelCutOff("The model reached its length limit before it finished. Ask for less at a time.")


def refusal() -> ModelRefused:
    return ModelRefused("The model declined to answer this.")


def _finish(draft: CallDraft, taken: set[str]) -> ToolCall:
    call_id = draft.id
    while call_id in taken or not _PORTABLE_ID.fullmatch(call_id):
        # Nine letters and digits, the only form that Mistral takes.
        call_id = secrets.token_hex(5)[:9]
    taken.add(call_id)
    # An invented name is replayed too, and must not spoil every later request.
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", draft.name)[:64] or "unnamed"
    try:
        args = orjson.loads("".join(draft.arguments).strip() or "{}")
        orjson.dumps([[[[[[[[args]]]]]]]])  # It reads deeper nesting than it can write back inside a request.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        return ToolCall(call_id, name, {}, f"The arguments are not valid JSON ({error}). Send the call again.")
    if args is None or isinstance(args, dict):
        return ToolCall(call_id, name, args or {})
    return ToolCall(call_id, name, {}, "The arguments must be one JSON object. Send the call again.")
