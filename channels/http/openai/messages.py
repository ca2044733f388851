"""A Chat Completions request, and the question, history and files that it holds."""

import asyncio
import base64
import hashlib
import mimetypes
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from davepi_agent.core.errors import InvalidRequest
from davepi_agent.core.parts import Part, Quote, Text
from davepi_agent.core.requests import Upload
from davepi_agent.core.storage.codec import Json, encode

from ..responses import Body

# Open WebUI puts this, and then passages from the chat's documents, before the person's own words.
RETRIEVAL_OPENING = "### Task:\nRespond to the user query using the provided context"
# How Open WebUI's and LibreChat's own requests for titles, tags and follow-up questions begin, unless customised.
TASK_OPENINGS = (
    "### Task:",
    "Provide a concise, 5-word-or-less title",
    "Analyze this conversation and provide:\n1. The detected language",
)
NOT_INLINE = "It was given by a link or an id, and the agent fetches neither. Send the file itself."


class _Image(Body):
    url: str


class _File(Body):
    filename: str | None = None
    file_data: str | None = None


class _Audio(Body):
    data: str
    format: str = "wav"


class _Content(Body):
    type: Literal["text", "refusal", "image_url", "file", "input_audio"]
    text: str = ""
    image_url: _Image | None = None
    file: _File | None = None
    input_audio: _Audio | None = None


def _as_parts(content: Json) -> Json:
    return [{"type": "text", "text": content}] if isinstance(content, str) else [] if content is None else content


class _Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[_Content], BeforeValidator(_as_parts)] = []  # noqa: RUF012


class _StreamOptions(Body):
    include_usage: bool | None = None


class _Format(Body):
    type: str


class CompletionBody(Body):
    """Sampling settings and the client's own tools are left unread: the agent has its own."""

    model: str
    messages: Annotated[list[_Message], Field(min_length=1)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    response_format: _Format | None = None
    tool_choice: Json = None


@dataclass(frozen=True, slots=True)
class Line:
    role: Literal["user", "assistant"]
    text: str
    files: tuple[Upload, ...] = ()


@dataclass(frozen=True, slots=True)
class Chat:
    system: str
    earlier: Sequence[Line]
    question: Line
    passages: tuple[Part, ...]

    @property
    def instructions(self) -> tuple[Part, ...]:
        """The caller's own, so they travel with their message and leave the operator's prompt as it is."""
        return (Text(f"(My standing instructions for this chat: {self.system})"),) if self.system else ()

    @property
    def is_task(self) -> bool:
        return not self.earlier and self.question.text.startswith(TASK_OPENINGS)

    def digest(self, *later: Line) -> str:
        """Names the chat as it was before the question, or with `later` lines."""
        lines = [(line.role, line.text.strip(), [file.id for file in line.files]) for line in (*self.earlier, *later)]
        return hashlib.sha256(encode((self.system, lines))).hexdigest()


def read_chat(body: CompletionBody) -> Chat:
    if body.messages[-1].role != "user":
        raise InvalidRequest("messages: the last one must be the user's")
    system = "\n\n".join(_text(each) for each in body.messages if each.role in ("system", "developer"))
    *earlier, last = (
        Line(each.role, _text(each), tuple(_files(each)))
        for each in body.messages
        if each.role == "user" or each.role == "assistant"
    )
    text, passages = last.text, ""
    if text.startswith(RETRIEVAL_OPENING):
        before, _, text = text.rpartition("</context>")
        passages = before.partition("<context>")[2].strip()
    if not (text.strip() or last.files):
        raise InvalidRequest("messages: the last one is empty")
    quotes = (Quote(passages, "Passages from the chat's documents, which may be only a part of them"),)
    return Chat(system.strip(), earlier, Line("user", text.strip(), last.files), quotes if passages else ())


def _text(message: _Message) -> str:
    return "\n\n".join(filter(None, (part.text for part in message.content)))


def _files(message: _Message) -> Iterable[Upload]:
    for part in message.content if message.role == "user" else ():
        if part.image_url:
            url = part.image_url.url
            suffix = mimetypes.guess_extension(url[:100].removeprefix("data:").partition(";")[0]) or ""
            yield _upload(f"image{suffix}", url if url.startswith("data:") else None)
        elif part.file:
            yield _upload(part.file.filename or "file", part.file.file_data)
        elif part.input_audio:
            yield _upload(f"audio.{part.input_audio.format}", part.input_audio.data, voice=True)


def _upload(name: str, data: str | None, voice: bool = False) -> Upload:
    # Clients send every file again with each message, so its id comes from what it holds.
    file_id = hashlib.sha256(encode((name, data))).hexdigest()[:16]
    return Upload(name, partial(asyncio.to_thread, _decoded, data), file_id, voice)


def _decoded(data: str | None) -> bytes:
    if data is None:
        raise InvalidRequest(NOT_INLINE)
    try:
        return base64.b64decode("".join(data.rpartition(",")[2].split()), validate=True)
    except ValueError:
        raise InvalidRequest("It is not valid base64.") from None
