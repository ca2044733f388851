"""The WhatsApp Cloud API on loopback: sending, media, signed webhooks, and Meta's refusals."""

import asyncio
import hashlib
import hmac
import itertools
import json
import re
import time
from collections import deque
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

ACCESS_TOKEN, APP_SECRET, VERIFY_TOKEN = "EAAfake0123456789", "fake-app-secret", "fake-verify-token"
NUMBER_ID = "106540000000001"
WINDOW_SECONDS = 24 * 3600
USER_ID = re.compile(r"[A-Z]{2}\.[A-Za-z0-9]{1,128}")
ACCOUNT_ID, APP_ID = "102280000000001", "670840000000001"
MEDIA_BYTES = {
    "image/png": 5 * 2**20,
    "image/jpeg": 5 * 2**20,
    "text/plain": 100 * 2**20,
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": 100 * 2**20,
    "application/pdf": 100 * 2**20,
}


class Refused(Exception):
    def __init__(self, code, message):
        self.code, self.message = code, message


def require(condition, message, code=100):
    if not condition:
        raise Refused(code, message)


@dataclass
class Message:
    id: str
    to: str
    kind: str
    text: str = ""
    # Each as {"id": …, "title": …}.
    buttons: list = field(default_factory=list)
    file: tuple[str, bytes] | None = None
    link: str | None = None
    previews: bool = False


class FakeWhatsApp:
    def __init__(self):
        self.messages = []
        # Why each call that broke a rule was refused, as (code, message).
        self.refused = []
        # The ids of the messages that were marked read with a typing indicator.
        self.typing = []
        self.webhook_url = None
        # The apps that the business account sends its notifications to.
        self.subscribed = [APP_ID]
        # When each person last wrote, which opens their 24-hour window.
        self.last_heard = {}
        # Outside the window: True answers 200 and reports the failure by webhook; False refuses at once.
        self.fails_late = False
        # Kinds of message ("interactive", "image", "media" for uploads, …) that are always refused.
        self.broken = set()
        # For each recipient: (burst, messages a second).
        self.rate = (45, 1 / 6)
        # When each person first saw a typing indicator or a message.
        self.first_act = {}
        self._faults, self._media, self._buckets, self._received, self._late = deque(), {}, {}, {}, set()
        self._counter = itertools.count(1)

    async def start(self):
        app = web.Application(client_max_size=2**27, middlewares=[self._graph])
        stem = r"/{version:v\d+\.0}/{number}"
        app.router.add_get(r"/{version:v\d+\.0}/{media:media\d+}", self._media_url)
        app.router.add_get("/attachments/{media}", self._download)
        app.router.add_get(stem, self._number)
        app.router.add_get(r"/{version:v\d+\.0}/{account}/subscribed_apps", self._subscriptions)
        app.router.add_post(f"{stem}/messages", self._send)
        app.router.add_post(f"{stem}/media", self._upload)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._http = aiohttp.ClientSession()

    async def stop(self):
        await asyncio.gather(*self._late, return_exceptions=True)
        await self._http.close()
        await self._runner.cleanup()

    def settings(self):
        return {
            "whatsapp_api_url": self.url,
            "whatsapp_access_token": ACCESS_TOKEN,
            "whatsapp_phone_number_id": NUMBER_ID,
            "whatsapp_app_secret": APP_SECRET,
            "whatsapp_verify_token": VERIFY_TOKEN,
            "whatsapp_host": "127.0.0.1",
            "whatsapp_port": 0,
        }

    def fail(self, code, times=1, status=400):
        """Fail the next messages with one of Meta's error codes."""
        self._faults.extend([(code, status)] * times)

    # What people do. A `user` is a phone number, or the id of someone who shows only a username.

    def open_window(self, user):
        self.last_heard[user] = time.time()

    def text(self, user, body):
        return self.message(user, "text", {"body": body})

    def media(self, data, mime_type, **fields):
        self._media[name := f"media{next(self._counter)}"] = (mime_type, data)
        return {"id": name, "mime_type": mime_type, **fields}

    def press(self, user, message, button):
        reply = {"type": "button_reply", "button_reply": button}
        return self.message(user, "interactive", reply, context={"id": message.id})

    def message(self, user, kind, content, **fields):
        name = f"wamid.IN{next(self._counter)}"
        self._received[name] = user
        self.open_window(user)
        if USER_ID.fullmatch(user):
            sender, contact = {"from_user_id": user}, {"user_id": user}
        else:
            sender = {"from": user, "from_user_id": f"US.{user[::-1]}"}
            contact = {"wa_id": user, "user_id": sender["from_user_id"]}
        message = sender | {"id": name, "timestamp": str(int(time.time())), "type": kind, kind: content} | fields
        return self.notification(contacts=[contact | {"profile": {"name": f"Person {user}"}}], messages=[message])

    def notification(self, number=NUMBER_ID, **value):
        value = {"messaging_product": "whatsapp", "metadata": {"phone_number_id": number}} | value
        entry = {"id": "1", "changes": [{"field": "messages", "value": value}]}
        return {"object": "whatsapp_business_account", "entry": [entry]}

    async def deliver(self, body, secret=APP_SECRET):
        """Post a webhook once, and return its status."""
        raw = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        headers = {"Content-Type": "application/json"}
        if secret:
            headers["X-Hub-Signature-256"] = "sha256=" + hmac.new(secret.encode(), raw, hashlib.sha256).hexdigest()
        async with self._http.post(self.webhook_url, data=raw, headers=headers) as response:
            return response.status

    async def verify(self, token=VERIFY_TOKEN, challenge="1158201444"):
        query = {"hub.mode": "subscribe", "hub.verify_token": token, "hub.challenge": challenge}
        async with self._http.get(self.webhook_url, params=query) as response:
            return response.status, await response.text()

    # The Graph API.

    @web.middleware
    async def _graph(self, request, handler):
        try:
            require(request.headers.get("Authorization") == f"Bearer {ACCESS_TOKEN}", "Invalid OAuth access token", 190)
            node = request.match_info
            require(
                node.get("number") == NUMBER_ID
                or node.get("account") == ACCOUNT_ID
                or node.get("media") in self._media,
                "Unsupported request. Object does not exist",
            )
            return await handler(request)
        except Refused as refusal:
            self.refused.append((refusal.code, refusal.message))
            return _error(refusal.code, refusal.message, 401 if refusal.code == 190 else 400)

    async def _subscriptions(self, _):
        return web.json_response({"data": [{"whatsapp_business_api_data": {"id": app}} for app in self.subscribed]})

    async def _number(self, request):
        if request.query.get("fields") == "health_status":
            nodes = {"PHONE_NUMBER": NUMBER_ID, "WABA": ACCOUNT_ID, "APP": APP_ID}
            entities = [{"entity_type": kind, "id": id, "can_send_message": "AVAILABLE"} for kind, id in nodes.items()]
            return web.json_response({"health_status": {"can_send_message": "AVAILABLE", "entities": entities}})
        return web.json_response({"id": NUMBER_ID, "display_phone_number": "+1 555-0100", "verified_name": "Acme"})

    async def _media_url(self, request):
        kind, data = self._media[name := request.match_info["media"]]
        return web.json_response({"url": f"{self.url}/attachments/{name}", "mime_type": kind, "file_size": len(data)})

    async def _download(self, request):
        return web.Response(body=self._media[request.match_info["media"]][1])

    async def _upload(self, request):
        form = await request.post()
        require(form.get("messaging_product") == "whatsapp", "messaging_product is required")
        file = form["file"]
        with file.file:
            data = file.file.read()
        require(file.content_type in MEDIA_BYTES, f"Param file must not be of type {file.content_type}")
        require(0 < len(data) <= MEDIA_BYTES[file.content_type] and "media" not in self.broken, "Upload error", 131053)
        self._media[name := str(next(self._counter))] = (file.content_type, data)
        return web.json_response({"id": name})

    async def _send(self, request):
        body = await request.json()
        require(body.get("messaging_product") == "whatsapp", "messaging_product is required")
        if body.get("status") == "read":
            require(body["message_id"] in self._received, "Invalid message id", 131009)
            if body.get("typing_indicator") == {"type": "text"}:
                self.typing.append(body["message_id"])
                self.first_act.setdefault(self._received[body["message_id"]], time.monotonic())
            return web.json_response({"success": True})
        if self._faults:
            code, status = self._faults.popleft()
            return _error(code, "The fake failed.", status)
        to = body.get("to") or body.get("recipient", "")
        require(to.lstrip("+").isdigit() if "to" in body else USER_ID.fullmatch(to), "Invalid recipient")
        message = Message(f"wamid.OUT{next(self._counter)}", to.lstrip("+"), body["type"])
        require(message.kind not in self.broken, "Unsupported message type", 131051)
        fill = {"text": self._text, "interactive": self._buttons, "image": self._file, "document": self._file}
        fill[message.kind](message, body[message.kind])
        self._count(message.to)
        if time.time() - self.last_heard.get(message.to, 0) < WINDOW_SECONDS:
            self.messages.append(message)
            self.first_act.setdefault(message.to, time.monotonic())
        else:
            require(self.fails_late, "Re-engagement message", 131047)
            status = {"id": message.id, "status": "failed", "recipient_id": to, "errors": [{"code": 131047}]}
            self._late.add(asyncio.create_task(self.deliver(self.notification(statuses=[status]))))
        return web.json_response({"messaging_product": "whatsapp", "messages": [{"id": message.id}]})

    def _count(self, to):
        (burst, rate), now = self.rate, time.monotonic()
        left, at = self._buckets.get(to, (burst, now))
        left = min(burst, left + (now - at) * rate)
        require(left >= 1, "Pair rate limit hit", 131056)
        self._buckets[to] = (left - 1, now)

    def _text(self, message, text):
        require(text["body"].strip() and len(text["body"]) <= 4096, "text.body must be 1 to 4096 characters")
        message.text, message.previews = text["body"], bool(text.get("preview_url"))

    def _buttons(self, message, interactive):
        require(interactive["type"] == "button", "Unsupported interactive type")
        message.text = interactive["body"]["text"]
        message.buttons = [button["reply"] for button in interactive["action"]["buttons"] if button["type"] == "reply"]
        require(0 < len(message.text) <= 1024, "body must be 1 to 1024 characters", 131009)
        require(1 <= len(message.buttons) <= 3, "There must be 1 to 3 buttons", 131009)
        for part, most in (("id", 256), ("title", 20)):
            values = [button[part] for button in message.buttons]
            require(len(set(values)) == len(values) and all(0 < len(v) <= most for v in values), f"Bad {part}", 131009)

    def _file(self, message, media):
        message.text, message.link = media.get("caption", ""), media.get("link")
        require(len(message.text) <= 1024, "caption must be at most 1024 characters")
        if not message.link:
            require(media.get("id") in self._media, "Invalid media id")
            kind, data = self._media[media["id"]]
            require(message.kind == "document" or kind.startswith("image/"), "Not an image", 131053)
            require(message.kind == "document" or "filename" not in media, "Unexpected key filename")
            message.file = (media.get("filename", "image.png"), data)


def _error(code, message, status):
    return web.json_response({"error": {"message": message, "type": "OAuthException", "code": code}}, status=status)
