"""The fake model's three wire formats: what each refuses, and the events that it streams."""

import base64
import hashlib
import json
import uuid

from .llm_rules import NAME, Refused, check_pairs, check_tools, require
from .llm_servers import SERVERS


def data(payload):
    return b"data: " + json.dumps(payload, ensure_ascii=False).encode() + b"\n\n"


def event(kind, **fields):
    return f"event: {kind}\n".encode() + data({"type": kind, **fields})


def digest(*values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


class Wire:
    """One request. Building it checks the body, and sets `system`, `tools`, `lines` and `may_call_tools`."""

    ping = b": keep-alive\n\n"

    def __init__(self, body, llm):
        require(body.get("model") and body.get("stream") is True, "The fake needs a model and stream: true.")
        require("tools" not in body or body["tools"], "tools must not be empty.")
        require("tool_choice" not in body or "tools" in body, "tool_choice needs tools.")
        self.body, self.llm, self.calls, self.media = body, llm, 0, []
        self.input_tokens = len(json.dumps(body)) // 4
        self.may_call_tools = body.get("tool_choice") not in ("none", {"type": "none"})
        schemas = self.read(body)
        self.tools = [name for name, _ in schemas]
        check_tools(schemas)
        check_pairs(self.lines)

    def attach(self, media_type, encoded):
        magic = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8", "application/pdf": b"%PDF"}[media_type]
        if media_type in self.llm.refuses_media:
            raise self.llm.refuses_media[media_type]
        require(base64.b64decode(encoded, validate=True).startswith(magic), "Could not process image")
        self.media.append(media_type)

    def words(self, content):
        """The text of a message in either of OpenAI's formats."""
        if isinstance(content, str):
            return content
        for part in content:
            match part:
                case {"type": "text" | "input_text" | "output_text", "text": str()}:
                    pass
                case (
                    {"type": "image_url", "image_url": {"url": url}}
                    | {"type": "input_image", "image_url": url}
                    | {"type": "file", "file": {"file_data": url, "filename": _}}
                    | {"type": "input_file", "file_data": url, "filename": _}
                ):
                    self.attach(*url.removeprefix("data:").split(";base64,"))
                case _:
                    raise Refused(f"Unknown content part {part}.")
        return "\n\n".join(part["text"] for part in content if "text" in part)

    @staticmethod
    def error_body(kind, message):
        return {"error": {"message": message, "type": kind, "code": kind}}


class Messages(Wire):
    ping = event("ping")
    overflow = Refused("prompt is too long: 1000001 tokens > 1000000 maximum")

    def read(self, body):
        require(body.get("max_tokens"), "max_tokens: Field required")
        for name in ("temperature", "top_p", "top_k"):
            require(name not in body, f"`{name}` is deprecated for this model.")
        require(body.get("thinking", {"type": "adaptive"})["type"] == "adaptive", "Thinking cannot be changed.")
        require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "Forced tool use is not supported.")
        system = body.get("system", [])
        self.system = "".join(block["text"] for block in system)
        self.marks = sum("cache_control" in block for block in system)
        self.prefix = digest(self.system, body.get("tools"))
        self.cache_key, self.lines, self.index, self.open = self.prefix, [], -1, False
        for message in body["messages"]:
            require(message["content"], "Messages must have non-empty content.")
            for block in message["content"]:
                self.read_block(message["role"], block)
        require(self.marks <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        return [(tool["name"], tool["input_schema"]) for tool in body.get("tools", ())]

    def read_block(self, role, block):
        self.marks += "cache_control" in block
        match block["type"]:
            case "thinking":
                require("cache_control" not in block, "A thinking block cannot be marked.")
                signature = digest(self.prefix, block["thinking"])
                require(block["signature"] == signature, "This thinking block is bound to a different conversation.")
                return
            case "text":
                require(block["text"].strip(), "Text content blocks must contain non-whitespace text.")
                self.lines.append((role, "", block["text"]))
            case "image" | "document":
                source = block["source"]
                require((block["type"] == "image") == source["media_type"].startswith("image/"), "Wrong media_type.")
                self.attach(source["media_type"], source["data"])
            case "tool_use":
                require(isinstance(block["input"], dict) and NAME.fullmatch(block["name"]), "Invalid tool_use.")
                self.lines.append(("call", block["id"], block["name"]))
            case "tool_result":
                require(block["content"] or not block.get("is_error"), "Content cannot be empty if is_error is true.")
                require(not block["content"].isspace(), "Text content blocks must contain non-whitespace text.")
                self.lines.append(("tool", block["tool_use_id"], block["content"]))
            case other:
                raise Refused(f"Unknown block type {other}.")
        self.prefix = digest(self.prefix, role, {key: value for key, value in block.items() if key != "cache_control"})

    @staticmethod
    def error_body(kind, message):
        return {"type": "error", "error": {"type": kind, "message": message}}

    def begin(self):
        cached = len(self.system) // 4 if self.marks else 0
        hit = self.cache_key in self.llm.cached
        self.llm.cached.add(self.cache_key)
        usage = {"input_tokens": self.input_tokens - cached, "output_tokens": 1}
        usage |= {"cache_read_input_tokens": cached * hit, "cache_creation_input_tokens": cached * (not hit)}
        start = event("message_start", message={"id": new_id("msg"), "content": [], "usage": usage})
        thinking = self.block(type="thinking", thinking="", signature="")
        return start + thinking + self.delta(type="signature_delta", signature=digest(self.prefix, ""))

    def block(self, **block):
        before = self.close()
        self.index, self.open = self.index + 1, block["type"]
        return before + event("content_block_start", index=self.index, content_block=block)

    def close(self):
        return event("content_block_stop", index=self.index) if self.open else b""

    def delta(self, **delta):
        return event("content_block_delta", index=self.index, delta=delta)

    def text(self, text):
        start = b"" if self.open == "text" else self.block(type="text", text="")
        return start + self.delta(type="text_delta", text=text)

    def call(self, name, arguments, id):
        start = self.block(type="tool_use", id=id or new_id("toolu"), name=name, input={})
        pieces = [""] if arguments == "{}" else halves(arguments)
        return start + b"".join(self.delta(type="input_json_delta", partial_json=piece) for piece in pieces)

    def error(self, message):
        return event("error", error={"type": "overloaded_error", "message": message})

    def end(self, reason, tokens):
        reason = {None: "tool_use" if self.calls else "end_turn", "length": "max_tokens"}.get(reason, reason)
        last = event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": tokens})
        return self.close() + last + event("message_stop")


class Responses(Wire):
    overflow = Refused("Your input exceeds the limit of this model.", kind="context_length_exceeded")

    def read(self, body):
        for name in ("temperature", "max_tokens", "messages"):
            require(name not in body, f"Unsupported parameter: '{name}'.")
        # The real service takes these two, and then keeps the data or fills optional fields.
        require(body.get("store") is False, "The fake demands store: false.")
        require(all(tool.get("strict") is False for tool in body.get("tools", ())), "The fake demands strict: false.")
        self.system, self.lines, self.said = body.get("instructions", ""), [], None
        for item in body["input"]:
            match item.get("type", "message"):
                case "reasoning":
                    if item.get("encrypted_content") != digest(item["id"], self.llm.salt):
                        raise Refused("The content could not be verified.", kind="invalid_encrypted_content")
                case "function_call":
                    require(NAME.fullmatch(item["name"]), "Invalid function name.")
                    self.lines.append(("call", item["call_id"], item["name"]))
                case "function_call_output":
                    self.lines.append(("tool", item["call_id"], item["output"]))
                case "message":
                    require("id" not in item or item.get("phase"), "A replayed message must keep its phase.")
                    self.lines.append((item["role"], "", self.words(item["content"])))
                case other:
                    raise Refused(f"Unknown item type {other}.")
        return [(tool["name"], tool["parameters"]) for tool in body.get("tools", ())]

    def begin(self):
        item = {"type": "reasoning", "id": new_id("rs"), "summary": []}
        added = event("response.output_item.added", item=item | {"encrypted_content": "partial"})
        item["encrypted_content"] = digest(item["id"], self.llm.salt)
        return event("response.created", response={}) + added + event("response.output_item.done", item=item)

    def text(self, text):
        start = b"" if self.said else event("response.output_item.added", item={"type": "message", "content": []})
        self.said = [*(self.said or ()), text]
        return start + event("response.output_text.delta", delta=text)

    def close(self, phase):
        said, self.said = self.said, None
        content = [{"type": "output_text", "text": "".join(said or ()), "annotations": [], "logprobs": []}]
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "phase": phase, "content": content}
        return self.done(item) if said else b""

    def call(self, name, arguments, id):
        item = {"type": "function_call", "id": new_id("fc"), "call_id": id or new_id("call"), "name": name}
        added = event("response.output_item.added", item=item | {"arguments": ""})
        return self.close("commentary") + added + self.done(item | {"arguments": arguments})

    def done(self, item):
        return event("response.output_item.done", item=item | {"status": "completed"})

    def error(self, message):
        return event("response.failed", response={"error": {"code": "server_error", "message": message}})

    def end(self, reason, tokens):
        usage = {"input_tokens": self.input_tokens, "output_tokens": tokens}
        if reason:
            details = {"reason": {"length": "max_output_tokens", "refusal": "content_filter"}.get(reason, reason)}
            return event("response.incomplete", response={"incomplete_details": details, "usage": usage})
        return self.close("final_answer") + event("response.completed", response={"usage": usage})


class Chat(Wire):
    overflow = Refused("The request exceeds the available size.", status=500, kind="exceed_context_size_error")

    def read(self, body):
        require(len(body.get("tools", ())) <= 128, "At most 128 tools.")
        if self.llm.dialect in SERVERS:
            SERVERS[self.llm.dialect](body)
        self.system, self.lines, previous = "", [], None
        for message in body["messages"]:
            role = message["role"]
            require(role != "system" or previous is None, "The system message must be first.")
            require(role == "tool" or role != previous, "Conversation roles must alternate.")
            require(role != "assistant" or previous in ("user", "tool"), "Conversation roles must alternate.")
            require((previous, role) != ("tool", "user"), "Unexpected role 'user' after role 'tool'")
            require(role != "assistant" or message["content"] or message.get("tool_calls"), "Empty assistant message.")
            previous = role
            if role == "system":
                self.system = self.words(message["content"])
            elif role == "tool" or message["content"]:
                self.lines.append((role, message.get("tool_call_id", ""), self.words(message["content"])))
            for made in message.get("tool_calls", ()):
                self.read_call(made)
        # Only Gemini takes a function with no parameters at all.
        absent = {"type": "object", "properties": {}} if self.llm.dialect == "gemini" else {}
        return [
            (tool["function"]["name"], tool["function"].get("parameters", absent)) for tool in body.get("tools", ())
        ]

    def read_call(self, made):
        require(isinstance(json.loads(made["function"]["arguments"]), dict), "Invalid tool call arguments.")
        require(NAME.fullmatch(made["function"]["name"]), "Invalid function name.")
        if self.llm.dialect == "gemini":
            unsigned = {"google": {"thought_signature": "skip_thought_signature_validator"}}
            signed = made.get("extra_content") in (self.signature(made["function"]["name"]), unsigned)
            require(signed, "Function call is missing a thought_signature in functionCall parts.")
        self.lines.append(("call", made["id"], made["function"]["name"]))

    def signature(self, name):
        return {"google": {"thought_signature": digest(name)}}

    def chunk(self, finish=None, **delta):
        return data(
            {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        )

    def begin(self):
        first = {
            "azure": data({"choices": [], "prompt_filter_results": [{"prompt_index": 0}]}),
            "deepseek": self.chunk(content=None, reasoning_content="Hmm."),
            "groq": self.chunk(reasoning="Hmm."),
            "mistral": self.chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}]),
        }
        return self.ping + first.get(self.llm.dialect, b"") + self.chunk(role="assistant", content="")

    def text(self, text):
        return self.chunk(content=[{"type": "text", "text": text}] if self.llm.dialect == "mistral" else text)

    def call(self, name, arguments, id):
        whole = {"id": id or new_id("call"), "type": "function", "function": {"name": name, "arguments": arguments}}
        match self.llm.dialect:
            case "gemini":
                parts = [whole, {"extra_content": self.signature(name)}]
            case "ollama":
                parts = [whole | {"index": 0}]
            case "sloppy":
                parts = [
                    {"index": 0, "function": {"name": name, "arguments": None if arguments == "{}" else arguments}}
                ]
            case _:
                parts = [whole | {"index": self.calls, "function": {"name": name, "arguments": ""}}]
                parts += [{"index": self.calls, "function": {"arguments": piece}} for piece in halves(arguments)]
        return b"".join(self.chunk(tool_calls=[part]) for part in parts)

    def error(self, message):
        return data({"error": {"code": 502, "message": message}, "choices": [{"delta": {}, "finish_reason": "error"}]})

    def end(self, reason, tokens):
        usual = {"gemini": "stop", "sloppy": None}.get(self.llm.dialect, "tool_calls" if self.calls else "stop")
        finish = self.chunk({None: usual, "refusal": "content_filter"}.get(reason, reason))
        counts = {"usage": {"prompt_tokens": self.input_tokens, "completion_tokens": tokens}}
        usage = data({"choices": [], **({"x_groq": counts} if self.llm.dialect == "groq" else counts)})
        return finish + usage * ("stream_options" in self.body or self.llm.dialect == "mistral") + b"data: [DONE]\n\n"
