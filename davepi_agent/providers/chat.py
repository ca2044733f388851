"""The Chat Completions format, in the dialects of the servers that speak it."""

from collections.abc import Callable, Sequence

from davepi_agent.core.codec import Json, JsonObject, compact
from davepi_agent.core.messages import AssistantMessage, ToolCall, UserMessage
from davepi_agent.core.model import ModelRequest

from .failures import Fault
from .wire import CallDraft, Reader, Wire, length_stop, refusal, usage_of, user_text


class ChatReader(Reader):
    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__(on_text)
        # From a delta's `index` to the place of its call in `calls`.
        self._places: dict[int | None, int] = {}
        # Gemini's thought signatures by place, OpenRouter's reasoning, and DeepSeek's: each is wanted back.
        self._signatures: dict[int, Json] = {}
        self._details: list[JsonObject] = []
        self._reasoning: list[str] = []

    def read(self, event: JsonObject) -> None:
        if error := event.get("error"):
            raise Fault.of_event(error)
        if usage := event.get("usage"):
            counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"))
            self.usage = usage_of(*counts, usage.get("prompt_tokens_details"))
        for choice in event.get("choices") or ():
            if delta := choice.get("delta"):
                self.say(delta.get("content"))
                if len(delta) > 1 or "content" not in delta:
                    self._read_extras(delta)
            if reason := choice.get("finish_reason"):
                self._finish(reason, choice)

    def read_done(self) -> None:
        self.complete = True

    def native(self, calls: Sequence[ToolCall]) -> Json:
        fields = {"reasoning_details": self._details, "reasoning_content": "".join(self._reasoning) if calls else ""}
        if self._signatures:
            fields["tool_calls"] = [
                _tool_call(call) | ({"extra_content": extra} if (extra := self._signatures.get(place)) else {})
                for place, call in enumerate(calls)
            ]
        return {name: value for name, value in fields.items() if value} or None

    def _read_extras(self, delta: JsonObject) -> None:
        if delta.get("refusal"):
            raise refusal()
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
            raise length_stop()
        if reason.startswith("content_filter"):
            raise refusal()
        if reason in ("error", "abort", "insufficient_system_resource"):
            raise Fault.of_event(choice.get("error") or reason)
        self.complete = True


class ChatWire(Wire):
    path = "/chat/completions"
    reader = ChatReader

    def tool(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    def body(self, request: ModelRequest, natives: Sequence[Json]) -> JsonObject:
        messages: list[JsonObject] = [{"role": "system", "content": request.system}] if request.system else []
        for message, native in zip(request.messages, natives, strict=True):
            if isinstance(message, UserMessage):
                # Many chat templates demand that the roles alternate.
                if messages and messages[-1]["role"] == "user":
                    messages[-1]["content"] += "\n\n" + user_text(message)
                else:
                    messages.append({"role": "user", "content": user_text(message)})
            elif not isinstance(message, AssistantMessage):
                messages += ({"role": "tool", "tool_call_id": r.call_id, "content": r.text} for r in message.results)
            elif message.text or message.calls:
                calls = {"tool_calls": [_tool_call(call) for call in message.calls]} if message.calls else {}
                messages.append({"role": "assistant", "content": message.text or None, **calls, **(native or {})})
        body: JsonObject = {"messages": messages, "stream_options": {"include_usage": True}}
        if request.tools:
            body["tools"] = self.tools(request.tools)
            if not request.may_call_tools:
                body["tool_choice"] = "none"
        return body


def _starts_another(draft: CallDraft, call_id: str, name: str, arguments: str) -> bool:
    """McpServers put several calls at one index, with ids that differ, repeat or are missing."""
    if not name or not draft.name:
        return False
    if name != draft.name or (call_id and draft.id and call_id != draft.id):
        return True
    # Others repeat the name with each piece of one call's arguments.
    return arguments.startswith("{") and bool(draft.arguments) and draft.arguments[-1].rstrip().endswith("}")


def _tool_call(call: ToolCall) -> JsonObject:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": compact(call.args)}}
