"""A scripted model server that speaks Messages, Responses and Chat Completions, and refuses what they refuse.

Like the real models, it reasons before each reply and checks that reasoning when it is replayed. The steps are
described in `llm_steps.py`.
"""

import asyncio
import inspect
import json
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from .llm_rules import Refused
from .llm_steps import Step, call, cut, fail, hold, overflow, raw, say, stall, stop, stream_error
from .llm_wires import Chat, Messages, Responses, data

__all__ = [
    "KEY",
    "FakeLLM",
    "Step",
    "call",
    "cut",
    "fail",
    "hold",
    "overflow",
    "raw",
    "say",
    "stall",
    "stop",
    "stream_error",
]
KEY = "sk-fake-0123456789abcdef"


@dataclass
class Request:
    system: str
    tools: list
    # The last user message, with the note that precedes it, and the tool results since.
    user_text: str
    tool_results: list
    # The whole conversation as (role, text). Roles are user, assistant, call (the text is the tool's name) and tool.
    messages: list
    may_call_tools: bool
    body: dict
    size: int
    headers: dict
    # The media type of each image and PDF.
    media: list


class FakeLLM:
    def __init__(self):
        self.requests = []
        # Why each malformed request was refused. Those are not in `requests`, and use up no step.
        self.refused = []
        self.responder = lambda request: say("ok")
        # Replies being streamed now, and those that the client hung up on.
        self.active = self.abandoned = 0
        # For a media type, the `Refused` that it gets.
        self.refuses_media = {}
        # What llama.cpp's /props says of a slot. With None, it answers 404.
        self.slot_tokens = None
        # Which Chat Completions server this is: openai, ollama, sloppy, or one in `llm_servers.py`.
        self.dialect = "openai"
        # The window that Ollama's own API reports. With None, that API answers 404.
        self.ollama_window = None
        self.ollama_requests = 0
        self.key, self.cached, self.salt = KEY, set(), ""
        self._steps, self._loaded = deque(), []

    async def start(self, port=0):
        app = web.Application(client_max_size=2**25)
        for path, wire in (("messages", Messages), ("responses", Responses), ("chat/completions", Chat)):
            app.router.add_post(f"/v1/{path}", partial(self._serve, wire))
        app.add_routes([web.post("/api/generate", self._ollama), web.get("/api/ps", self._ollama)])
        app.add_routes([web.get("/v1/health", _ready), web.get("/v1/models", _ready), web.get("/props", self._props)])
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def stop(self):
        await self._runner.cleanup()

    def settings(self, provider="anthropic"):
        prefix = provider if provider in ("anthropic", "openai", "openrouter", "ollama") else "llm"
        url = self.url if provider == "anthropic" else f"{self.url}/v1"
        return {"llm_provider": provider, "llm_model": "fake", f"{prefix}_base_url": url, f"{prefix}_api_key": KEY}

    def script(self, *steps):
        self._steps.extend(steps)

    async def _props(self, request):
        if self.slot_tokens is None:
            raise web.HTTPNotFound
        slot = {"default_generation_settings": {"n_ctx": self.slot_tokens}, "modalities": {"vision": False}}
        return web.json_response(slot)

    async def _ollama(self, request):
        self.ollama_requests += 1
        if self.ollama_window is None:
            raise web.HTTPNotFound
        if request.method == "POST":
            self._loaded = [(await request.json())["model"] + ":latest"]
            return web.json_response({"done": True, "done_reason": "load"})
        models = [{"name": name, "model": name, "context_length": self.ollama_window} for name in self._loaded]
        return web.json_response({"models": [{"name": "other:1b", "model": "other:1b", "context_length": 9}, *models]})

    async def _serve(self, shape, request):
        content = await request.read()
        try:
            _check_headers(shape, request.headers, self.key)
            wire = shape(json.loads(content), self)
        except Refused as refused:
            self.refused.append(refused.message)
            return _error(shape, refused.status, refused.kind, refused.message)
        self.requests.append(view := _view(wire, len(content), request.headers))
        self.active += 1
        try:
            step = self._steps.popleft() if self._steps else self.responder(view)
            return await self._play(await step if inspect.isawaitable(step) else step, wire, request)
        except asyncio.CancelledError, ConnectionError:
            self.abandoned += 1
            raise asyncio.CancelledError from None
        finally:
            self.active -= 1

    async def _play(self, step, wire, request):
        parts = list(step.parts)
        while parts and parts[0][0] == "hold":
            await parts.pop(0)[1]["event"].wait()
        parts = parts or say("ok").parts
        kind, fields = parts[0]
        if kind == "fail":
            return _error(type(wire), fields["status"], fields["type"], fields["message"], fields["retry_after"])
        if kind == "overflow":
            return _error(type(wire), wire.overflow.status, wire.overflow.kind, wire.overflow.message)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        if kind == "raw":
            frames = [item if isinstance(item, bytes) else data(item) for item in fields["events"]]
            await response.write(b"".join(frames))
        else:
            await _stream(parts, wire, response.write, request)
        with suppress(ConnectionError):
            await response.write_eof()
        return response


async def _ready(request):
    return web.json_response({"status": "ok", "data": []})


async def _stream(parts, wire, write, request):
    await write(wire.begin())
    reason, tokens = None, 0
    for kind, fields in parts:
        if kind == "say":
            tokens += len(fields["deltas"])
            await _say(wire, write, **fields)
        elif kind == "call":
            await write(wire.call(**fields))
            wire.calls, tokens = wire.calls + 1, tokens + 1
        elif kind == "hold":
            await fields["event"].wait()
        elif kind == "stop":
            reason = fields["reason"]
        elif kind == "stall":
            while True:
                await asyncio.sleep(0.02 if fields["pings"] else 3600)
                await write(wire.ping)
        elif kind == "stream_error":
            return await write(wire.error(fields["message"]))
        else:
            return request.transport.close() if fields["abort"] else None
    return await write(wire.end(reason, tokens))


async def _say(wire, write, deltas, gap):
    for delta in deltas:
        await write(wire.text(delta))
        if gap:
            await asyncio.sleep(gap)


def _check_headers(shape, headers, wanted):
    key = headers.get("Authorization", "").removeprefix("Bearer ")
    if key != wanted:
        raise Refused(f"Incorrect API key provided: {key}", 401, "authentication_error")
    if headers.get("Content-Type") != "application/json" or (shape is Messages and "anthropic-version" not in headers):
        raise Refused("A required header is missing.")


def _error(shape, status, kind, message, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response(shape.error_body(kind, message), status=status, headers=headers)


def _view(wire, size, headers):
    messages = [(role, text) for role, _, text in wire.lines]
    last = max((place for place, (role, _) in enumerate(messages) if role == "user"), default=0)
    results = [text for role, text in messages[last:] if role == "tool"]
    return Request(
        wire.system,
        wire.tools,
        messages[last][1],
        results,
        messages,
        wire.may_call_tools,
        wire.body,
        size,
        headers,
        wire.media,
    )
