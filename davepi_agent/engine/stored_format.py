"""How conversations and events are written to the store, and how those of an earlier format are read."""

import contextlib
import uuid
from dataclasses import dataclass, field
from typing import Annotated

import orjson
from pydantic import Field

from davepi_agent.core.events import Event
from davepi_agent.core.messages import Message
from davepi_agent.core.storage.codec import JsonObject, adapter, encode
from davepi_agent.core.storage.store import FORMAT_VERSION

# Leads each message, since one conversation can hold several formats. Those of format 1 have none.
_MARK = b"%d" % FORMAT_VERSION
_EVENT = Annotated[Event, Field(discriminator="type")]
_MESSAGE = Annotated[Message, Field(discriminator="role")]


@dataclass(slots=True)
class Header:
    version: int = FORMAT_VERSION
    # Tells this conversation from an earlier one that had the same id.
    epoch: str = field(default_factory=lambda: uuid.uuid4().hex)
    preview: str = ""
    last_turn_at: float = 0
    # How many of the first messages came from the mirror.
    restored: int = 0
    start: int = 0
    digest: str = ""
    native_from: int = 0
    fingerprint: str = ""
    # The frozen snapshot. It is fetched again if `frozen_at` is None.
    snapshot: str = ""
    frozen_at: float | None = None
    snapshot_revision: str = ""
    has_files: bool = False
    # Writes begun by a turn that has not been saved to its end.
    writing: tuple[str, ...] = ()
    # The latest turns, by which a message that is sent again is known.
    turn_ids: tuple[str, ...] = ()
    # Change sets whose outcome the model has not been told.
    following: tuple[str, ...] = ()
    # Those of them that the latest step proposed.
    proposed: tuple[str, ...] = ()


def decode_header(data: bytes) -> Header:
    fields = orjson.loads(data)
    if fields["version"] == 1:
        fields |= {"version": FORMAT_VERSION, "snapshot": fields["background"]}
    header: Header = adapter(Header).validate_python(fields)
    return header


def encode_message(message: Message) -> bytes:
    return _MARK + encode(message)


def decode_message(data: bytes) -> Message:
    current = data[len(_MARK) :] if data.startswith(_MARK) else encode(_from_format_1(orjson.loads(data)))
    message: Message = adapter(_MESSAGE).validate_json(current)
    return message


def decode_event(data: bytes) -> Event:
    fields = orjson.loads(data)
    # Format 1 kept only the text of a result.
    if fields["type"] == "tool_result" and "value" not in fields:
        fields["value"] = fields["text"]
        if not fields["is_error"]:
            with contextlib.suppress(orjson.JSONDecodeError):
                fields["value"] = orjson.loads(fields["text"])
        data = encode(fields)
    event: Event = adapter(_EVENT).validate_json(data)
    return event


def _from_format_1(message: JsonObject) -> JsonObject:
    if message["role"] == "user":
        message["parts"] = [{"type": "text", "text": message["text"]}] if message["text"] else []
    for result in message.get("results", ()):
        result["value"] = result["text"]
    return message
