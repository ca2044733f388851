"""Anthropic's Messages format."""

from collections.abc import Callable, Sequence

from davepi_agent.core.messages import AssistantMessage, Message, ToolCall, UserMessage
from davepi_agent.core.model import Media, Usage
from davepi_agent.core.storage.codec import Json, JsonObject

from .failures import Fault
from .wire import (
    CACHE_MARK,
    PDF,
    CallDraft,
    Reader,
    Wire,
    WireRequest,
    base64_of,
    length_stop,
    not_blank,
    refusal,
    user_text,
)


class MessagesReader(Reader):
    def __init__(self, attempt: WireRequest, on_text: Callable[[str], None]) -> None:
        super().__init__(attempt, on_text)
        self._blocks: list[JsonObject] = []
        # The pieces of the open block's text, thinking or arguments.
        self._pieces: list[str] = []
        self._counts: dict[str, int] = {}

    def read(self, event: JsonObject) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._extend(event["delta"])
            case "content_block_start":
                self._open(event["content_block"])
            case "content_block_stop":
                if (kind := self._blocks[-1]["type"]) in ("text", "thinking"):
                    self._blocks[-1][kind] = self._blocks[-1].get(kind, "") + "".join(self._pieces)
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                _check_stop(event["delta"].get("stop_reason"))
            case "message_stop":
                self.complete = True
            case "error":
                raise Fault.of_event(event["error"])

    def native(self, calls: Sequence[ToolCall]) -> Json:
        if all(block["type"] in ("text", "tool_use") for block in self._blocks):
            return None
        uses = map(_tool_use, calls)
        blocks = [next(uses) if block["type"] == "tool_use" else block for block in self._blocks]
        return [block for block in blocks if block["type"] != "text" or block["text"].strip()]

    def _open(self, block: JsonObject) -> None:
        self._pieces = []
        if block["type"] == "tool_use":
            self.calls.append(CallDraft(block["id"], block["name"], self._pieces))
        elif block["type"] == "text":
            block = {"type": "text", "text": block.get("text", "")}
            self.new_paragraph()
            self.say(block["text"])
        self._blocks.append(block)

    def _extend(self, delta: JsonObject) -> None:
        match delta["type"]:
            case "text_delta":
                self._pieces.append(delta["text"])
                self.say(delta["text"])
            case "input_json_delta":
                self._pieces.append(delta["partial_json"])
            case "thinking_delta":
                self._pieces.append(delta["thinking"])
            case "signature_delta":
                self._blocks[-1]["signature"] = delta["signature"]

    def _count(self, usage: JsonObject | None) -> None:
        self._counts |= {name: count for name, count in (usage or {}).items() if isinstance(count, int)}
        count = self._counts.get
        read, written = count("cache_read_input_tokens", 0), count("cache_creation_input_tokens", 0)
        self.usage = Usage(count("input_tokens", 0) + read + written, count("output_tokens", 0), read, written)


class MessagesWire(Wire):
    path = "/v1/messages"
    reader = MessagesReader

    def tool(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"name": name, "description": description, "input_schema": schema}

    def body(self, attempt: WireRequest) -> JsonObject:
        request, mark = attempt.request, CACHE_MARK if attempt.quirks.cache_marks else {}
        messages: list[JsonObject] = []
        for message, native in zip(request.messages, attempt.natives, strict=True):
            role = "assistant" if message.role == "assistant" else "user"
            if not (blocks := _blocks(message, native, attempt)):
                continue
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            else:
                messages.append({"role": role, "content": blocks})
        # A mark looks back only 20 blocks, so the end of the previous request is marked as well.
        for turn in messages[-3:]:
            if turn["role"] == "user":
                turn["content"][-1] |= mark
        body: JsonObject = {"max_tokens": attempt.output_tokens, "messages": messages}
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **mark}]
        if request.tools:
            body["tools"] = self.tools(attempt)
            if not request.may_call_tools:
                body["tool_choice"] = {"type": "none"}
        return body


def _blocks(message: Message, native: Json, attempt: WireRequest) -> list[JsonObject]:
    if isinstance(message, UserMessage):
        return [*map(_attachment, attempt.attachments(message)), {"type": "text", "text": user_text(message)}]
    if isinstance(message, AssistantMessage):
        text = [{"type": "text", "text": message.text}] if message.text.strip() else []
        if not text and not message.calls:
            return []
        return list(native) if native else text + [_tool_use(call) for call in message.calls]
    return [
        {"type": "tool_result", "tool_use_id": r.call_id, "content": not_blank(r.text), "is_error": r.is_error}
        for r in message.results
    ]


def _attachment(media: Media | str) -> JsonObject:
    if isinstance(media, str):
        return {"type": "text", "text": media}
    source = {"type": "base64", "media_type": media.media_type, "data": base64_of(media)}
    return {"type": "document" if media.media_type == PDF else "image", "source": source}


def _tool_use(call: ToolCall) -> JsonObject:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.args}


def _check_stop(reason: str | None) -> None:
    if reason == "refusal":
        raise refusal()
    if reason in ("max_tokens", "model_context_window_exceeded"):
        raise length_stop()
    if reason not in (None, "end_turn", "tool_use", "stop_sequence"):
        raise Fault.cut(f"The reply stopped with {reason}.")
