"""The Chat Completions format, in the dialects of the servers that speak it."""

import hashlib
from collections.abc import Callable, Sequence

from davepi_agent.core.messages import AssistantMessage, ToolCall, UserMessage
from davepi_agent.core.model import Media
from davepi_agent.core.storage.codec import Json, JsonObject, compact

from .failures import Fault
from .quirks import Quirks
from .text_filter import TextFilter
from .wire import (
    CACHE_MARK,
    PDF,
    CallDraft,
    Reader,
    Wire,
    WireRequest,
    data_url,
    length_stop,
    not_blank,
    pdf_name,
    refusal,
    usage_of,
    user_text,
)

# What Google says to send for a call that Gemini did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class ChatReader(Reader):
    def __init__(self, attempt: WireRequest, on_text: Callable[[str], None]) -> None:
        super().__init__(attempt, on_text)
        tools = {tool.name for tool in attempt.request.tools}
        self._filter = TextFilter(self.say, tools, attempt.quirks.starts_in_thought)
        self._meant_to_call = False
        # From a delta's `index` to the place of its call in `calls`.
        self._places: dict[int | None, int] = {}
        # Gemini's thought signatures by place, OpenRouter's reasoning, and DeepSeek's: each is wanted back.
        self._signatures: dict[int, Json] = {}
        self._details: list[JsonObject] = []
        self._reasoning: list[str] = []

    def read(self, event: JsonObject) -> None:
        if event.get("error") or event.get("object") == "error":
            raise Fault.of_event(event.get("error") or event)
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"))
            self.usage = usage_of(*counts, usage.get("prompt_tokens_details"))
        for choice in event.get("choices") or ():
            if delta := choice.get("delta"):
                if len(delta) > 1 or "content" not in delta:
                    self._read_extras(delta)
                if content := delta.get("content"):
                    if isinstance(content, str):
                        self._filter.feed(content)
                    else:
                        self._read_chunks(content)
            if reason := choice.get("finish_reason"):
                self._finish(reason, choice)

    def read_done(self) -> None:
        self.complete = True

    def finish(self) -> dict[str, bool]:
        self._filter.end()
        # Such a call is never run: the model may only be quoting a record.
        if not self.calls and (self._filter.called is not None or self._meant_to_call):
            self.fumbled(self._filter.called or "")
        return {"starts_in_thought": self._filter.saw_lone_closer and "<think>" not in "".join(self.text)}

    def native(self, calls: Sequence[ToolCall]) -> Json:
        fields = {"reasoning_details": self._details, "reasoning_content": "".join(self._reasoning) if calls else ""}
        if self._signatures:
            fields["tool_calls"] = [
                _tool_call(call) | ({"extra_content": extra} if (extra := self._signatures.get(place)) else {})
                for place, call in enumerate(calls)
            ]
        return {name: value for name, value in fields.items() if value} or None

    def _read_chunks(self, content: list[JsonObject]) -> None:
        """Mistral's reasoning models send a list of thinking and text."""
        self._filter.reasoning_came_apart()
        for chunk in content:
            if chunk["type"] == "text":
                self._filter.feed(chunk["text"])

    def _read_extras(self, delta: JsonObject) -> None:
        if delta.get("refusal"):
            self.failure = refusal()
        if delta.get("reasoning") or delta.get("reasoning_content"):
            self._filter.reasoning_came_apart()
        for part in delta.get("tool_calls") or ():
            self._read_call(part)
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        if reasoning := delta.get("reasoning_content"):
            self._reasoning.append(reasoning)

    def _read_call(self, part: JsonObject) -> None:
        function = part.get("function") or {}
        index, call_id, name = part.get("index"), part.get("id") or "", function.get("name") or ""
        place = self._places.get(index, len(self.calls) - 1 if index is None else -1)
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else compact(arguments)
        if place < 0 or _starts_another(self.calls[place], call_id, name, arguments):
            place = self._places[index] = len(self.calls)
            self.calls.append(CallDraft(call_id, name))
        self._places[None] = place
        draft = self.calls[place]
        draft.id, draft.name = draft.id or call_id, draft.name or name
        if arguments:
            draft.arguments.append(arguments)
        if extra := part.get("extra_content"):
            self._signatures[place] = extra

    def _read_detail(self, detail: JsonObject) -> None:
        """A block of reasoning text comes in pieces, and its signature covers the whole."""
        last = self._details[-1] if self._details else {}
        if detail.get("type") == last.get("type") == "reasoning.text" and detail.get("index") == last.get("index"):
            text = (last.get("text") or "") + (detail.get("text") or "")
            last |= {name: value for name, value in detail.items() if value} | {"text": text}
        else:
            self._details.append(detail)

    def _finish(self, reason: str, choice: JsonObject) -> None:
        if reason in ("length", "model_length"):
            self.failure = length_stop()
        elif reason.startswith("content_filter"):
            self.failure = refusal()
        elif reason == "tool_calls" or "function_call" in reason.lower():
            # Gemini's MALFORMED_FUNCTION_CALL too. If no call came, the text before it is no answer.
            self._meant_to_call = True
        elif reason in ("error", "abort", "insufficient_system_resource"):
            raise Fault.of_event(choice.get("error") or reason)
        self.complete = True


class ChatWire(Wire):
    path = "/chat/completions"
    reader = ChatReader

    def tool(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        parameters = {"parameters": schema} if schema else {}
        return {"type": "function", "function": {"name": name, "description": description, **parameters}}

    def body(self, attempt: WireRequest) -> JsonObject:
        request, quirks = attempt.request, attempt.quirks
        messages = _messages(attempt)
        if quirks.reasoning == "required":
            for each in messages:
                if each["role"] == "assistant":
                    each.setdefault("reasoning_content", " ")
        if quirks.cache_marks:
            for each in messages[:1] + messages[1:][-1:]:
                each["content"] = _parts(each["content"])
                each["content"][-1] |= CACHE_MARK
        body: JsonObject = {"messages": messages}
        if quirks.usage_option:
            body["stream_options"] = {"include_usage": True}
        if attempt.output_tokens:
            body[quirks.output_field] = attempt.output_tokens
        if request.tools:
            body["tools"] = self.tools(attempt)
            if not request.may_call_tools:
                body["tool_choice"] = "none"
        return body


def _messages(attempt: WireRequest) -> list[JsonObject]:
    request, quirks = attempt.request, attempt.quirks
    messages: list[JsonObject] = []
    if request.system:
        messages.append({"role": "system" if quirks.system_role else "user", "content": request.system})
    for message, native in zip(request.messages, attempt.natives, strict=True):
        if isinstance(message, UserMessage):
            _add(messages, {"role": "user", "content": user_text(message)})
            for part in attempt.attachments(message) if request.media else ():
                _add(messages, {"role": "user", "content": part if isinstance(part, str) else [_media(part)]})
        elif not isinstance(message, AssistantMessage):
            messages += (
                {"role": "tool", "tool_call_id": _id(r.call_id, quirks), "content": not_blank(r.text)}
                for r in message.results
            )
        elif message.text.strip() or message.calls:
            _add(messages, _assistant(message, native or {}, quirks))
    return messages


def _add(messages: list[JsonObject], message: JsonObject) -> None:
    """Mistral and many chat templates demand that a user begins, roles alternate, and results are answered."""
    role, last = message["role"], messages[-1]["role"] if messages else "system"
    if role == last:
        before, content = messages.pop()["content"], message["content"] or ""
        both_text = isinstance(before, str) and isinstance(content, str)
        message["content"] = f"{before}\n\n{content}" if both_text else _parts(before) + _parts(content)
    elif (last, role) == ("tool", "user"):
        messages.append({"role": "assistant", "content": "I have the results."})
    elif (last, role) == ("system", "assistant"):
        messages.append({"role": "user", "content": "(The conversation begins.)"})
    messages.append(message)


def _parts(content: str | list[JsonObject]) -> list[JsonObject]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _media(media: Media) -> JsonObject:
    if media.media_type == PDF:
        return {"type": "file", "file": {"filename": pdf_name(media), "file_data": data_url(media)}}
    return {"type": "image_url", "image_url": {"url": data_url(media)}}


def _assistant(message: AssistantMessage, native: JsonObject, quirks: Quirks) -> JsonObject:
    written: JsonObject = {"role": "assistant", "content": message.text or None, **native}
    if quirks.reasoning == "refused":
        written.pop("reasoning_content", None)
    if message.calls:
        calls = native.get("tool_calls") or map(_tool_call, message.calls)
        unsigned = _UNSIGNED if quirks.signed_calls and "tool_calls" not in native else {}
        written["tool_calls"] = [call | unsigned | {"id": _id(call["id"], quirks)} for call in calls]
    return written


def _id(call_id: str, quirks: Quirks) -> str:
    if quirks.short_ids and not (len(call_id) == 9 and call_id.isalnum()):
        return hashlib.sha256(call_id.encode()).hexdigest()[:9]
    return call_id


def _starts_another(draft: CallDraft, call_id: str, name: str, arguments: str) -> bool:
    """Servers put several calls at one index, with ids that differ, repeat or are missing."""
    if not name or not draft.name:
        return False
    if name != draft.name or (call_id and draft.id and call_id != draft.id):
        return True
    # Others repeat the name with each piece of one call's arguments.
    return arguments.startswith("{") and bool(draft.arguments) and draft.arguments[-1].rstrip().endswith("}")


def _tool_call(call: ToolCall) -> JsonObject:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": compact(call.args)}}
