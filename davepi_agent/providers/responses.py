"""OpenAI's Responses format, with nothing stored at OpenAI."""

from collections.abc import Callable, Sequence

from davepi_agent.core.messages import AssistantMessage, ToolCall, UserMessage
from davepi_agent.core.model import Media
from davepi_agent.core.storage.codec import Json, JsonObject, compact

from .failures import Fault
from .wire import (
    PDF,
    CallDraft,
    Reader,
    Wire,
    WireRequest,
    data_url,
    length_stop,
    pdf_name,
    refusal,
    usage_of,
    user_text,
)


class ResponsesReader(Reader):
    def __init__(self, attempt: WireRequest, on_text: Callable[[str], None]) -> None:
        super().__init__(attempt, on_text)
        self._items: list[JsonObject] = []

    def read(self, event: JsonObject) -> None:
        if usage := (event.get("response") or {}).get("usage"):
            counts = (usage.get("input_tokens"), usage.get("output_tokens"))
            self.usage = usage_of(*counts, usage.get("input_tokens_details"))
        match event.get("type"):
            case "response.output_text.delta":
                self.say(event["delta"])
            case "response.output_item.added" if event["item"]["type"] == "message":
                self.new_paragraph()
            case "response.output_item.done":
                self._keep(event["item"])
            case "response.completed":
                self.complete = True
            case "response.refusal.done":
                self.failure = refusal()
            case "response.incomplete":
                reason = (event["response"].get("incomplete_details") or {}).get("reason")
                raise refusal() if reason == "content_filter" else length_stop()
            case "response.failed" | "error":
                raise Fault.of_event(event.get("response", event))

    def native(self, calls: Sequence[ToolCall]) -> Json:
        if not any(item["type"] == "reasoning" or item.get("phase") for item in self._items):
            return None
        finished = map(_function_call, calls)
        return [item | next(finished) if item["type"] == "function_call" else item for item in self._items]

    def _keep(self, item: JsonObject) -> None:
        if item["type"] == "function_call":
            self.calls.append(CallDraft(item["call_id"], item["name"], [item.get("arguments") or ""]))
        if item["type"] != "reasoning" or item.get("encrypted_content"):
            self._items.append(item)


class ResponsesWire(Wire):
    path = "/responses"
    reader = ResponsesReader

    def tool(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        # Left to be strict, the model fills optional fields with "" and 0, and an update would write them.
        return {
            "type": "function",
            "name": name,
            "description": description,
            "parameters": schema or None,
            "strict": False,
        }

    def body(self, attempt: WireRequest) -> JsonObject:
        request = attempt.request
        items: list[JsonObject] = []
        for message, native in zip(request.messages, attempt.natives, strict=True):
            if isinstance(message, UserMessage):
                text, attached = user_text(message), list(attempt.attachments(message))
                items.append({"role": "user", "content": list(map(_input, [*attached, text])) if attached else text})
            elif not isinstance(message, AssistantMessage):
                items += (
                    {"type": "function_call_output", "call_id": r.call_id, "output": r.text} for r in message.results
                )
            elif native and (message.text or message.calls):
                items += native
            else:
                items += [{"role": "assistant", "content": message.text}] if message.text else []
                items += map(_function_call, message.calls)
        body: JsonObject = {"instructions": request.system, "input": items, "store": False}
        if attempt.output_tokens:
            body["max_output_tokens"] = attempt.output_tokens
        if request.tools:
            body["tools"] = self.tools(attempt)
            if not request.may_call_tools:
                body["tool_choice"] = "none"
        return body


def _input(part: Media | str) -> JsonObject:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.media_type == PDF:
        return {"type": "input_file", "filename": pdf_name(part), "file_data": data_url(part)}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


def _function_call(call: ToolCall) -> JsonObject:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": compact(call.args)}
