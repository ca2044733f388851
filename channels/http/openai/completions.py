"""POST /v1/chat/completions and GET /v1/models, and the links that their answers hold."""

import asyncio
import contextlib
import secrets
import time
from dataclasses import replace
from functools import partial

from aiohttp import web

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.errors import AgentError, InvalidRequest, NotFound, Unavailable
from davepi_agent.core.events import Done, Failed
from davepi_agent.core.feeds import Feed
from davepi_agent.core.messages import DialogueLine
from davepi_agent.core.requests import MAX_FILES, ConversationRef, TurnRequest
from davepi_agent.core.storage.codec import JsonObject, encode
from davepi_agent.core.storage.store import key
from davepi_agent.core.visuals import Table, Visual
from davepi_agent.render.answers import MAX_ROWS, MarkdownAnswer, captioned, markdown_table
from davepi_agent.render.evidence import without_footer
from davepi_agent.render.tables import chart_as_table, markdown_line

from ..api.streams import TURN_HEADER, event_stream
from ..auth import Auth
from ..responses import MAX_BODY_BYTES, STATUSES, Refusal, json_reply, read_body
from .messages import Chat, CompletionBody, Line, read_chat

MODEL = "davepi-agent"
# Neither this model nor a request with this header gets tools or memory.
TASK_MODEL, TASK_HEADER = "davepi-agent-tasks", "X-Agent-Task"
SESSION_SECONDS = 3600
# A request holds every picture of its chat.
BODY_BYTES = 64 * 2**20
# Open WebUI drops a line of over 128 KiB, and JSON may need six bytes for a character.
CHUNK_LENGTH = 16_000
LINK_TYPES = {"chart.png": "image/png", "table.csv": "text/csv; charset=utf-8"}


class Completions:
    def __init__(self, host: Host, auth: Auth, base_url: str | None) -> None:
        self._host, self._auth, self._base_url = host, auth, base_url
        self._model = {"id": MODEL, "object": "model", "created": int(time.time()), "owned_by": MODEL}

    async def models(self, request: web.Request) -> web.Response:
        await self._auth.caller(request)
        model = self._model | {"name": self._host.branding.name}
        if name := request.match_info.get("model"):
            _require_model(name)
            return json_reply(model | {"id": name})
        return json_reply({"object": "list", "data": [model]})

    async def download(self, request: web.Request) -> web.Response:
        """An image tag sends no credential, so the link itself is the secret."""
        data = await self._host.exports.read_link(request.match_info["token"])
        return web.Response(body=data, headers={"Content-Type": LINK_TYPES[request.match_info["name"]]})

    async def complete(self, request: web.Request) -> web.StreamResponse:
        caller = await self._auth.caller(request)
        body, chat = await _read(request, MAX_BODY_BYTES if caller.kind == "visitor" else BODY_BYTES)
        _require_model(body.model)
        # An empty line would be refused by some models.
        history = tuple(
            DialogueLine.of(line.role, without_footer(line.text).strip() or "(no text)") for line in chat.earlier
        )
        address = await self._auth.count_message(request, caller)
        asked = TurnRequest(caller, chat.question.text, history=history, resumable=False, address=address)
        if chat.is_task or body.model == TASK_MODEL or request.headers.get(TASK_HEADER):
            asked = replace(asked, attached=chat.instructions, plain=True)
        else:
            _require_text(body)
            asked = await self._in_session(asked, chat)
        answer = MarkdownAnswer(partial(self._show, request, caller))
        async with self._host.agent.turn(asked) as feed:
            head = {"id": f"chatcmpl-{feed.turn_id}", "created": int(time.time()), "model": body.model}
            if not body.stream:
                text = await answer.write([event async for event in feed])
                await self._remember(feed, chat, text)
                return _whole(head, feed, text)
            head["object"] = "chat.completion.chunk"
            async with event_stream(request, feed.turn_id) as response:
                await self._remember(feed, chat, await _relay(head, feed, answer, response))
                with_usage = bool(body.stream_options and body.stream_options.include_usage)
                await response.write_eof(_last_chunks(head, feed, with_usage) + b"data: [DONE]\n\n")
            return response

    async def _in_session(self, asked: TurnRequest, chat: Chat) -> TurnRequest:
        """A chat that goes on from our last answer keeps its results and files. An edited one starts from its text."""
        caller, files = asked.caller, chat.question.files
        if chat.earlier and (found := await self._host.store.take(_session_key(caller, chat.digest()))):
            ref = ConversationRef(caller, found.decode(), session_seconds=SESSION_SECONDS)
            if await self._host.agent.conversations.exists(ref):
                return replace(asked, conversation=ref, attached=chat.passages, files=files)
        ref = ConversationRef(caller, f"openai-{secrets.token_hex(12)}", session_seconds=SESSION_SECONDS)
        earlier = [file for line in chat.earlier for file in line.files]
        files = (*earlier[max(len(earlier) + len(files) - MAX_FILES, 0) :], *files)
        return replace(asked, conversation=ref, attached=(*chat.passages, *chat.instructions), files=files)

    async def _remember(self, feed: Feed, chat: Chat, text: str) -> None:
        if feed.request and (ref := feed.request.conversation) and isinstance(feed.events[-1], Done):
            name = _session_key(ref.caller, chat.digest(chat.question, Line("assistant", text)))
            with contextlib.suppress(Unavailable):
                await self._host.store.put(name, ref.id.encode(), SESSION_SECONDS)

    async def _show(self, request: web.Request, caller: Caller, visual: Visual) -> str:
        exports, base = self._host.exports, f"{self._base_url or request.url.origin()}/v1/links"
        # What is stored here is outside the turn, and so outside a visitor's quota.
        if caller.kind != "visitor":
            with contextlib.suppress(AgentError):
                if not isinstance(visual, Table):
                    picture = await exports.save(caller, await self._host.chart_renderer.png(visual))
                    url = f"{base}/{await exports.link(caller, picture)}/chart.png"
                    label = markdown_line(visual.title or "Chart").replace("]", r"\]")
                    return captioned(replace(visual, title=None), f"![{label}]({url})")
                if visual.export_id and visual.total_rows > MAX_ROWS:
                    return markdown_table(visual, f"{base}/{await exports.link(caller, visual.export_id)}/table.csv")
        return markdown_table(visual if isinstance(visual, Table) else chart_as_table(visual))


async def _read(request: web.Request, limit: int) -> tuple[CompletionBody, Chat]:
    try:
        body = await read_body(request.clone(client_max_size=limit), CompletionBody)
    except web.HTTPRequestEntityTooLarge:
        raise Refusal("PAYLOAD_TOO_LARGE", f"The chat is over {limit // 1024:,} KB. Start a new one.") from None
    small = request.content.total_bytes <= MAX_BODY_BYTES
    return body, read_chat(body) if small else await asyncio.to_thread(read_chat, body)


def _require_model(name: str) -> None:
    if name not in (MODEL, TASK_MODEL):
        raise NotFound(f"There is no model {name[:100]!r} here. Use {MODEL}.")


def _require_text(body: CompletionBody) -> None:
    if body.response_format and body.response_format.type != "text":
        raise InvalidRequest("response_format: the agent answers only in Markdown")
    if body.tool_choice not in (None, "auto", "none"):
        raise InvalidRequest("tool_choice: the agent runs its own tools, and never calls the client's")


def _session_key(caller: Caller, digest: str) -> str:
    return key("openai-chat", caller.identity, digest)


def _whole(head: JsonObject, feed: Feed, text: str) -> web.Response:
    ending = feed.events[-1]
    if isinstance(ending, Done):
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        reply = json_reply(head | {"object": "chat.completion", "choices": [choice], "usage": _usage(ending)})
    else:
        assert isinstance(ending, Failed)
        reply = json_reply(_error(ending), STATUSES.get(ending.code, 502))
        # OpenAI's SDKs send a failed request again by themselves, which would repeat the turn's writes.
        reply.headers["X-Should-Retry"] = "false"
    reply.headers[TURN_HEADER] = feed.turn_id
    return reply


async def _relay(head: JsonObject, feed: Feed, answer: MarkdownAnswer, response: web.StreamResponse) -> str:
    await response.write(_chunk(head, {"role": "assistant", "content": ""}))
    count, pieces = 0, []
    while batch := await feed.after(count):
        count += len(batch)
        pieces.append(text := await answer.write(batch))
        for start in range(0, len(text), CHUNK_LENGTH):
            await response.write(_chunk(head, {"content": text[start : start + CHUNK_LENGTH]}))
    return "".join(pieces)


def _last_chunks(head: JsonObject, feed: Feed, with_usage: bool) -> bytes:
    ending = feed.events[-1]
    if isinstance(ending, Failed):
        return _data(_error(ending))
    assert isinstance(ending, Done)
    return _chunk(head, {}, "stop") + _data(head | {"choices": [], "usage": _usage(ending)}) * with_usage


def _chunk(head: JsonObject, delta: JsonObject, finish_reason: str | None = None) -> bytes:
    return _data(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


def _data(value: JsonObject) -> bytes:
    return b"data: " + encode(value) + b"\n\n"


def _error(ending: Failed) -> JsonObject:
    return {"error": {"code": ending.code, "message": ending.message}}


def _usage(ending: Done) -> JsonObject:
    usage = ending.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
    }
