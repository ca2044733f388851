"""A Slack workspace on loopback: the Web API, event delivery over HTTP and socket mode, and Slack's refusals."""

import asyncio
import hashlib
import hmac
import itertools
import json
import math
import re
import time
from collections import defaultdict, deque
from copy import copy
from dataclasses import dataclass, field
from urllib.parse import urlencode

import aiohttp
from aiohttp import web

from .slack_blocks import TOKEN, Refused, check_blocks, decoded, live_markup, require, visible

BOT_TOKEN, APP_TOKEN, SIGNING_SECRET = "xoxb-fake-0123456789", "xapp-fake-0123456789", "fake-signing-secret"
TEAM, BOT_USER = "T0HOME", "U0BOT"
BASIC_SCOPES = frozenset({"app_mentions:read", "chat:write", "im:history", "im:write", "users:read"})
READING_SCOPES = frozenset(
    {"files:read", "channels:history", "groups:history", "mpim:history", "channels:read", "groups:read"}
)
SCOPE_OF = {
    "files.info": "files:read",
    # It goes by the kind of conversation.
    "conversations.replies": None,
    "conversations.history": None,
    "conversations.info": "channels:read",
    "chat": "chat:write",
    "assistant": "chat:write",
    "files": "files:write",
    "users": "users:read",
    "conversations": "im:write",
}
# Nothing says that a stream or an edit can be kept from unfurling one.
LINK = re.compile(r"https?://")
# (burst, calls a second). Posts are counted for each channel, and the others for the whole workspace.
RATES = {
    "chat.postMessage": (10, 1),
    "chat.update": (50, 50 / 60),
    "chat.delete": (50, 50 / 60),
    "chat.startStream": (20, 20 / 60),
    "chat.appendStream": (100, 100 / 60),
    "chat.stopStream": (20, 20 / 60),
    "conversations.open": (50, 50 / 60),
    "users.info": (100, 100 / 60),
}


@dataclass(eq=False)
class Message:
    channel: str
    ts: str
    thread_ts: str | None = None
    raw_text: str = ""
    blocks: list = field(default_factory=list)
    # What a stream has added, and when it began; None once it has ended.
    streamed: str = ""
    streaming_since: float | None = None
    file: tuple[str, bytes] | None = None
    # The one person who sees an ephemeral message.
    only_for: str | None = None
    unfurls: bool = False
    # Whether `raw_text` is read as mrkdwn.
    formatted: bool = True
    edits: int = 0

    @property
    def text(self):
        """What a reader sees."""
        if self.streamed or self.blocks:
            return "\n".join(filter(None, (decoded(self.streamed), visible(self.blocks))))
        return decoded(self.raw_text)

    @property
    def buttons(self):
        return [button for block in self.blocks if block["type"] == "actions" for button in block["elements"]]


class FakeSlack:
    def __init__(self):
        self.scopes = {*BASIC_SCOPES, *READING_SCOPES, "files:write"}
        # The channels that are shared with another organisation.
        self.shared = set()
        self.messages = []
        # What people have written, as events, and the files that they have shared, by id.
        self.posts, self.files = [], {}
        # Every call as (method, arguments), and each that broke a rule as (method, error).
        self.calls, self.refused = [], []
        # Every mention or disguised link that was ever shown, in a preview too.
        self.pings = []
        # Each status that was set, as (channel, thread, text).
        self.statuses = []
        # Profiles that differ from a full member's, by user id.
        self.users = {}
        self.closed_channels = set()
        # Errors that a method always gives, and block types that this workspace does not have.
        self.broken, self.unknown_blocks = {}, set()
        self.stream_seconds = 300
        self.rates = dict(RATES)
        # Where HTTP events go. With None they go down a socket.
        self.events_url = None
        self.sockets, self.connections = [], 0
        # Each state that a message has been in, and when each channel was first written to.
        self.history, self.first_act = [], {}
        self._connected = asyncio.Event()
        self._faults = defaultdict(deque)
        self._buckets, self._uploads, self._acks, self._tickets, self._threads = {}, {}, {}, set(), set()
        self._counter = itertools.count(1)

    async def start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/api/{method}", self._api)
        app.router.add_post("/upload/{file}", self._upload)
        app.router.add_get("/files-pri/{file}", self._download)
        app.router.add_get("/link/{ticket}", self._socket)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._http = aiohttp.ClientSession()

    async def stop(self):
        await self._http.close()
        await self.drop_sockets()
        await self._runner.cleanup()

    def settings(self, socket_mode=False):
        common = {"slack_bot_token": BOT_TOKEN, "slack_api_url": f"{self.url}/api/"}
        if socket_mode:
            return common | {"slack_socket_mode": "true", "slack_app_token": APP_TOKEN}
        return common | {"slack_signing_secret": SIGNING_SECRET, "slack_host": "127.0.0.1", "slack_port": 0}

    def fail(self, method, error, times=1, retry_after=0):
        """Fail the next calls of a method (or of any `chat.` one, for "*") with an error name or an HTTP status."""
        self._faults[method].extend([(error, retry_after)] * times)

    def called(self, method):
        return [arguments for name, arguments in self.calls if name == method]

    # What people do.

    def next_ts(self):
        return f"1800000000.{next(self._counter):06}"

    def dm(self, user, text, **fields):
        event = {"type": "message", "channel_type": "im", "channel": dm_of(user), "user": user, "text": text}
        return self.envelope(event | fields)

    def mention(self, user, text, channel="C0ROOM", shared=False, **fields):
        event = {"type": "app_mention", "channel": channel, "user": user, "text": f"<@{BOT_USER}> {text}"}
        return self.envelope(event | fields) | {"is_ext_shared_channel": shared}

    def twin(self, body):
        """The same message under its other event type, as Slack sends for a mention."""
        other = "message" if body["event"]["type"] == "app_mention" else "app_mention"
        event = {name: value for name, value in body["event"].items() if name != "channel_type"} | {"type": other}
        if other == "message":
            event["channel_type"] = "im" if event["channel"].startswith("D") else "channel"
        return body | {"event": event, "event_id": f"Ev{next(self._counter)}"}

    def file(self, name, data, **fields):
        file_id = f"F{next(self._counter)}"
        file = {"id": file_id, "name": name, "size": len(data), "url_private": f"{self.url}/files-pri/{file_id}"}
        self.files[file_id] = (file | fields, data)
        return file | fields

    def envelope(self, event):
        self.posts.append(event := {"ts": self.next_ts()} | event)
        return {
            "type": "event_callback",
            "team_id": TEAM,
            "event_id": f"Ev{next(self._counter)}",
            "authorizations": [{"team_id": TEAM, "user_id": BOT_USER, "is_bot": True}],
            "is_ext_shared_channel": False,
            "event": event,
        }

    def press(self, user, message, button):
        where = {"ts": message.ts} | ({"thread_ts": message.thread_ts} if message.thread_ts else {})
        return {
            "type": "block_actions",
            "team": {"id": TEAM},
            "user": {"id": user, "team_id": TEAM},
            "channel": {"id": message.channel},
            "container": {"type": "message", "message_ts": message.ts, "channel_id": message.channel},
            "message": where,
            "actions": [button | {"action_ts": self.next_ts()}],
        }

    async def deliver(self, body, retry=0):
        """Send an event or a press once. True if it was acknowledged."""
        if self.events_url:
            return (await self.post(body, retry=retry))[0] == 200
        while not self.sockets:
            self._connected.clear()
            await self._connected.wait()
        name = f"envelope-{next(self._counter)}"
        kind = "events_api" if body["type"] == "event_callback" else "interactive"
        self._acks[name] = acked = asyncio.Event()
        await self.sockets[-1].send_json({"type": kind, "envelope_id": name, "payload": body, "retry_attempt": retry})
        try:
            await asyncio.wait_for(acked.wait(), 3)
        except TimeoutError:
            return False
        return True

    async def post(self, body, retry=0, secret=SIGNING_SECRET, age=0):
        raw = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
        kind = "application/json"
        if isinstance(body, dict) and body["type"] == "block_actions":
            raw, kind = urlencode({"payload": raw}), "application/x-www-form-urlencoded"
        at = str(int(time.time() - age))
        signature = hmac.new(secret.encode(), f"v0:{at}:{raw}".encode(), hashlib.sha256).hexdigest()
        headers = {"Content-Type": kind, "X-Slack-Request-Timestamp": at, "X-Slack-Signature": f"v0={signature}"}
        if retry:
            headers["X-Slack-Retry-Num"] = str(retry)
        async with self._http.post(self.events_url, data=raw.encode(), headers=headers) as response:
            return response.status, await response.text()

    async def drop_sockets(self, warn=False):
        """Close the sockets, or only send the frame that asks the app to move to a new one."""
        sockets, self.sockets = self.sockets, []
        for socket in sockets:
            await (socket.send_json({"type": "disconnect", "reason": "refresh_requested"}) if warn else socket.close())

    # The transport.

    async def _socket(self, request):
        if request.match_info["ticket"] not in self._tickets:
            raise web.HTTPUnauthorized
        self._tickets.remove(request.match_info["ticket"])
        socket = web.WebSocketResponse(timeout=0.1)
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self.sockets.append(socket)
        self.connections += 1
        self._connected.set()
        try:
            async for frame in socket:
                self._acks.pop(frame.json()["envelope_id"]).set()
        finally:
            self.sockets = [other for other in self.sockets if other is not socket]
        return socket

    async def _upload(self, request):
        upload = self._uploads[request.match_info["file"]]
        upload["data"] = await request.read()
        return web.Response(text=f"OK - {len(upload['data'])}")

    async def _download(self, request):
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}" or "files:read" not in self.scopes:
            return web.Response(text="<!DOCTYPE html><title>Slack</title>", content_type="text/html")
        return web.Response(body=self.files[request.match_info["file"]][1])

    async def _api(self, request):
        method = request.match_info["method"]
        body = await request.json() if request.content_type == "application/json" else await request.post()
        arguments = {**request.query, **body}
        self.calls.append((method, arguments))
        faults = self._faults[method] or (self._faults["*"] if method.startswith("chat.") else None)
        error, wait = faults.popleft() if faults else (self.broken.get(method), 0)
        if not error and (wait := self._wait_for(method, arguments)):
            error = 429
            self.refused.append((method, "ratelimited"))
        if error == 429:
            answer = {"ok": False, "error": "ratelimited"}
            return web.json_response(answer, status=429, headers={"Retry-After": str(wait)})
        if isinstance(error, int):
            return web.Response(status=error, text="<h1>Server error</h1>", content_type="text/html")
        answer = {"ok": False, "error": error} if error else self._run(request, method, arguments)
        return web.json_response(answer, headers={"X-OAuth-Scopes": ",".join(sorted(self.scopes))})

    def _run(self, request, method, arguments):
        try:
            token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
            require(request.headers.get("Authorization") == f"Bearer {token}", "invalid_auth")
            scope = SCOPE_OF.get(method, SCOPE_OF.get(method.split(".")[0]))
            require(scope is None or scope in self.scopes, "missing_scope")
            handler = getattr(self, "_" + method.replace(".", "_").lower(), None)
            require(handler, "unknown_method")
            answer = handler(arguments) or {}
        except Refused as refusal:
            self.refused.append((method, str(refusal)))
            return {"ok": False, "error": str(refusal)}
        if not method.startswith("conversations.") and (
            channel := arguments.get("channel") or arguments.get("channel_id")
        ):
            self.first_act.setdefault(channel, time.monotonic())
        return {"ok": True} | answer

    def _wait_for(self, method, arguments):
        if method not in self.rates:
            return 0
        (burst, rate), now = self.rates[method], time.monotonic()
        bucket = (method, arguments.get("channel") if method == "chat.postMessage" else None)
        left, at = self._buckets.get(bucket, (burst, now))
        left = min(burst, left + (now - at) * rate)
        self._buckets[bucket] = (left - 1 if left >= 1 else left, now)
        return 0 if left >= 1 else math.ceil((1 - left) / rate)

    # The methods.

    def _auth_test(self, _):
        return {"team": "Home", "team_id": TEAM, "user": "davepi", "user_id": BOT_USER, "bot_id": "B0BOT"}

    def _apps_connections_open(self, _):
        self._tickets.add(ticket := self.next_ts())
        return {"url": f"{self.url.replace('http', 'ws')}/link/{ticket}"}

    def _users_info(self, arguments):
        user = arguments["user"]
        require(self.users.get(user, {}) is not None, "user_not_found")
        profile = {"display_name": "", "real_name": f"Person {user}"}
        return {"user": {"id": user, "team_id": TEAM, "name": user, "profile": profile} | self.users.get(user, {})}

    def _conversations_open(self, arguments):
        return {"channel": {"id": dm_of(arguments["users"])}}

    def _conversations_info(self, arguments):
        return {"channel": {"id": arguments["channel"], "is_ext_shared": arguments["channel"] in self.shared}}

    def _conversations_history(self, arguments):
        channel = arguments["channel"]
        require({"C": "channels", "G": "groups", "D": "im"}[channel[0]] + ":history" in self.scopes, "missing_scope")
        own = [{"ts": m.ts, "blocks": m.blocks} for m in self.messages if (m.channel, m.thread_ts) == (channel, None)]
        return {"messages": own[::-1][: int(arguments["limit"])]}

    def _conversations_replies(self, arguments):
        channel, start = arguments["channel"], int(arguments.get("cursor", 0))
        require({"C": "channels", "G": "groups", "D": "im"}[channel[0]] + ":history" in self.scopes, "missing_scope")
        own = (
            {"channel": m.channel, "ts": m.ts, "thread_ts": m.thread_ts, "user": BOT_USER, "bot_id": "B0BOT"}
            | {"text": m.streamed or m.raw_text, "blocks": m.blocks}
            for m in self.messages
            if not m.only_for
        )
        here = (post for post in (*self.posts, *own) if post.get("channel") == channel)
        thread = sorted((p for p in here if arguments["ts"] in (p["ts"], p.get("thread_ts"))), key=lambda p: p["ts"])
        require(thread, "thread_not_found")
        end = start + int(arguments["limit"])
        more = {"next_cursor": str(end) if end < len(thread) - 1 else ""}
        return {"messages": [thread[0], *thread[1:][start:end]], "response_metadata": more}

    def _files_info(self, arguments):
        require(arguments["file"] in self.files, "file_not_found")
        return {"file": self.files[arguments["file"]][0]}

    def _assistant_threads_setstatus(self, arguments):
        require(arguments.get("thread_ts"), "invalid_thread_ts")
        self.statuses.append((arguments["channel_id"], arguments["thread_ts"], arguments["status"]))

    def _chat_postmessage(self, arguments):
        message = self._new(arguments["channel"], arguments.get("thread_ts"))
        self._fill(message, arguments)
        message.raw_text = message.raw_text[:40_000]
        message.unfurls = arguments.get("unfurl_links") is not False or arguments.get("unfurl_media") is not False
        return self._show(message)

    def _chat_postephemeral(self, arguments):
        message = self._new(arguments["channel"], arguments.get("thread_ts"))
        self._fill(message, arguments)
        message.only_for = arguments["user"]
        # In a thread that has no replies yet, Slack accepts the message and shows it to nobody.
        if not message.thread_ts or (message.channel, message.thread_ts) in self._threads:
            self._show(message)
        return {"message_ts": message.ts}

    def _chat_update(self, arguments):
        message = self._find(arguments)
        require(not self._is_live(message), "streaming_state_conflict")
        require(len(arguments.get("text", "")) <= 4000, "msg_too_long")
        self._fill(message, arguments)
        message.streamed, message.streaming_since = "", None
        message.edits += 1
        message.unfurls |= bool(LINK.search(json.dumps([b for b in message.blocks if b["type"] == "markdown"])))
        return {"channel": message.channel, "ts": message.ts}

    def _chat_delete(self, arguments):
        self.messages.remove(self._find(arguments))

    def _chat_startstream(self, arguments):
        require(arguments.get("thread_ts"), "invalid_arguments")
        if not arguments["channel"].startswith("D"):
            require(arguments.get("recipient_team_id"), "missing_recipient_team_id")
            require(arguments.get("recipient_user_id"), "missing_recipient_user_id")
        message = self._new(arguments["channel"], arguments["thread_ts"])
        message.streaming_since = time.monotonic()
        self._append(message, arguments)
        return self._show(message)

    def _chat_appendstream(self, arguments):
        require(arguments.get("markdown_text") or arguments.get("chunks"), "invalid_arguments")
        self._append(self._find(arguments), arguments)

    def _chat_stopstream(self, arguments):
        message, blocks = self._find(arguments), self._checked(arguments.get("blocks", []))
        self._append(message, arguments)
        message.streaming_since, message.blocks = None, blocks

    def _files_getuploadurlexternal(self, arguments):
        require(arguments.get("filename") and int(arguments["length"]) > 0, "invalid_arguments")
        self._uploads[name := f"F{next(self._counter)}"] = dict(arguments)
        return {"file_id": name, "upload_url": f"{self.url}/upload/{name}"}

    def _files_completeuploadexternal(self, arguments):
        files = json.loads(arguments["files"])
        upload = self._uploads.pop(files[0]["id"])
        require(len(upload.get("data", b"")) == int(upload["length"]), "file_not_found")
        if channel := arguments.get("channel_id"):
            require(channel[0] in "CGD", "invalid_arguments")
            message = self._new(channel, arguments.get("thread_ts"))
            message.file, message.raw_text = (upload["filename"], upload["data"]), arguments.get("initial_comment", "")
            self.pings += TOKEN.findall(message.raw_text)
            self._show(message)
        return {"files": files}

    def _new(self, channel, thread_ts):
        require(channel not in self.closed_channels, "not_in_channel")
        require(channel[0] in "CGDUW", "channel_not_found")
        return Message(dm_of(channel) if channel[0] in "UW" else channel, self.next_ts(), thread_ts)

    def _show(self, message):
        self.messages.append(message)
        if message.thread_ts and not message.only_for:
            self._threads.add((message.channel, message.thread_ts))
        return {"channel": message.channel, "ts": message.ts}

    def _find(self, arguments):
        where = (arguments["channel"], arguments["ts"], None)
        found = next((m for m in reversed(self.messages) if (m.channel, m.ts, m.only_for) == where), None)
        require(found, "message_not_found")
        return found

    def _checked(self, blocks):
        require(not any(block["type"] in self.unknown_blocks for block in blocks))
        check_blocks(blocks)
        self.pings += live_markup(blocks)
        return blocks

    def _fill(self, message, arguments):
        text, blocks = arguments.get("text", ""), arguments.get("blocks")
        if "markdown_text" in arguments:
            require(not text and blocks is None, "markdown_text_conflict")
            blocks = [{"type": "markdown", "text": arguments["markdown_text"]}]
        require(text.strip() or blocks, "no_text")
        # An update that names no blocks keeps the old ones.
        if blocks is not None:
            message.blocks = self._checked(blocks)
        message.raw_text = text
        message.formatted = arguments.get("mrkdwn") is not False
        self.pings += TOKEN.findall(text)
        self.history.append(copy(message))

    def _is_live(self, message):
        return message.streaming_since is not None and time.monotonic() - message.streaming_since < self.stream_seconds

    def _append(self, message, arguments):
        require(
            not ("markdown_text" in arguments and "chunks" in arguments), "cannot_provide_both_markdown_text_and_chunks"
        )
        require(message not in self.messages or self._is_live(message), "message_not_in_streaming_state")
        if mode := next((name for name in ("markdown_text", "chunks") if name in arguments), None):
            require(vars(message).setdefault("mode", mode) == mode, "streaming_mode_mismatch")
        added = arguments.get("markdown_text", "") + "".join(c.get("text", "") for c in arguments.get("chunks", ()))
        require(len(message.streamed + added) <= 12_000, "msg_too_long")
        message.streamed += added
        self.pings += live_markup({"type": "markdown", "text": message.streamed})
        message.unfurls |= bool(LINK.search(message.streamed))
        self.history.append(copy(message))


def dm_of(user):
    return f"D{user}"
