"""What the three wire formats have in common."""

import base64
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import orjson
from cachetools import LRUCache

from davepi_agent.core.errors import ModelCutOff, ModelError, ModelRefused
from davepi_agent.core.messages import AssistantMessage, ToolCall, UserMessage
from davepi_agent.core.model import Media, ModelRequest, Usage
from davepi_agent.core.storage.codec import Json, JsonObject

from .quirks import Quirks
from .schemas import restored, schema_for

_PORTABLE_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
_CACHED_MENUS = 64
PDF = "application/pdf"
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
FUMBLED = "That tool call could not be read, and did not run. Make it again as a real tool call, not as text."


@dataclass(frozen=True, slots=True)
class WireRequest:
    """A request, and the way in which it is sent this time."""

    request: ModelRequest
    quirks: Quirks
    # For each message, None or what this format's reader gave as its `native`.
    natives: Sequence[Json]
    output_tokens: int | None
    # The media that go as text.
    unseen: frozenset[str]
    # Whether earlier reasoning was left out because the server refused it.
    afresh: bool = False

    def attachments(self, message: UserMessage) -> Iterator[Media | str]:
        """Each of the message's images and PDFs, or the text that stands in for it."""
        for file in message.files if self.request.media else ():
            if media := self.request.media.get(file.id):
                yield not_blank(media.text) if file.id in self.unseen else media


@dataclass(slots=True)
class CallDraft:
    id: str
    name: str
    arguments: list[str] = field(default_factory=list)
    fault: str = ""


class Reader(ABC):
    """Gathers one reply from the events of its stream."""

    def __init__(self, attempt: WireRequest, on_text: Callable[[str], None]) -> None:
        self._attempt, self._on_text = attempt, on_text
        self.text: list[str] = []
        self.calls: list[CallDraft] = []
        self.usage = Usage()
        self.complete = False
        # Raised once the stream has ended, because the usage comes after the reason for stopping.
        self.failure: ModelError | None = None
        # Whether the model began work, which is paid for however it ends.
        self.began = False

    @abstractmethod
    def read(self, event: JsonObject) -> None:
        """Take in one event, or raise a `Fault` or a `ModelError`."""

    @abstractmethod
    def native(self, calls: Sequence[ToolCall]) -> Json:
        """What must go back with this reply beyond its text and calls, if anything."""

    def read_done(self) -> None:  # noqa: B027
        """Take in `[DONE]`, which proves nothing in a format that has a final event of its own."""

    def finish(self) -> dict[str, bool]:
        """Called when the reply is whole. Returns what it showed about the server's quirks."""
        return {}

    def fumbled(self, name: str = "") -> None:
        """The model tried to call a tool and failed. It is told so, as for any call with a mistake in it."""
        self.calls.append(CallDraft("", name, fault=FUMBLED))

    def say(self, text: str | None) -> None:
        if text:
            if not isinstance(text, str):
                raise TypeError("The text is not a string.")
            self.text.append(text)
            self._on_text(text)

    def new_paragraph(self) -> None:
        if self.text and not self.text[-1].endswith("\n"):
            self.say("\n\n")

    def finished_calls(self) -> tuple[ToolCall, ...]:
        if not self.calls:
            return ()
        request, style = self._attempt.request, self._attempt.quirks.schemas
        history = request.messages
        # Anthropic refuses an id that occurs twice in a conversation, and some servers count from 0 in each reply.
        taken = {call.id for message in history if isinstance(message, AssistantMessage) for call in message.calls}
        calls = tuple(_finish(draft, taken) for draft in self.calls)
        if style == "full":
            return calls
        schemas = {tool.name: tool.parameters for tool in request.tools}
        return tuple(replace(call, args=restored(call.args, schemas.get(call.name))) for call in calls)


class Wire(ABC):
    """A request format."""

    path: ClassVar[str]
    reader: ClassVar[type[Reader]]

    def __init__(self) -> None:
        self._menus: LRUCache[tuple[int, str], tuple[object, orjson.Fragment]] = LRUCache(_CACHED_MENUS)

    @abstractmethod
    def body(self, attempt: WireRequest) -> JsonObject:
        """The request's body, apart from the model and the sampling."""

    @abstractmethod
    def tool(self, name: str, description: str, schema: JsonObject) -> JsonObject: ...

    def tools(self, attempt: WireRequest) -> orjson.Fragment:
        tools, style = attempt.request.tools, attempt.quirks.schemas
        # The entry holds the tuple, so its id cannot be given to another.
        if (entry := self._menus.get((id(tools), style))) is None:
            listed = [self.tool(tool.name, tool.description, schema_for(tool.parameters, style)) for tool in tools]
            entry = self._menus[id(tools), style] = (tools, orjson.Fragment(orjson.dumps(listed)))
        return entry[1]


def user_text(message: UserMessage) -> str:
    return not_blank(message.content)


def base64_of(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{base64_of(media)}"


def pdf_name(media: Media) -> str:
    """OpenAI goes by the ending."""
    return media.name if media.name.endswith(".pdf") else f"{media.name}.pdf"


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
    if draft.fault:
        return ToolCall(call_id, name, {}, draft.fault)
    try:
        args = orjson.loads("".join(draft.arguments).strip() or "{}")
        # Some servers encode the arguments twice.
        args = orjson.loads(args) if isinstance(args, str) and args.startswith("{") else args
        orjson.dumps([[[[[[[[args]]]]]]]])  # It reads deeper nesting than it can write back inside a request.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        return ToolCall(call_id, name, {}, f"The arguments are not valid JSON ({error}). Send the call again.")
    if args is None or isinstance(args, dict):
        return ToolCall(call_id, name, args or {})
    return ToolCall(call_id, name, {}, "The arguments must be one JSON object. Send the call again.")
