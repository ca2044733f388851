"""A Bot API that refuses what Telegram refuses, and keeps each chat as its people would see it."""

import asyncio
import contextlib
import itertools
import json
import math
import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from aiohttp import web

TOKEN = "7001:AAF-fake_token-0123456789"
BOT = {"id": 7001, "is_bot": True, "first_name": "Agent", "username": "AcmeAgentBot"}
SENDS = ("sendMessage", "editMessageText", "sendPhoto", "sendDocument")
ENTITY_TYPES = {"bold", "italic", "strikethrough", "code", "pre", "blockquote", "text_link"}
MENTION = re.compile(r"https?://\S+|(?<!\w)(@[A-Za-z0-9_]{3,32})")


class ApiError(Exception):
    def __init__(self, status, description, **parameters):
        self.status, self.description, self.parameters = status, description, parameters


@dataclass
class Sent:
    id: int
    text: str
    kind: str = "text"
    data: bytes = b""
    entities: list = field(default_factory=list)
    buttons: tuple = ()
    thread: int | None = None
    quotes: int | None = None


class FakeTelegram:
    def __init__(self):
        self.messages, self.drafts, self.alerts = defaultdict(list), defaultdict(list), defaultdict(list)
        self.first_act, self.calls, self.violations = {}, [], []
        # Private chats that were never opened, each group's topics, and groups that became supergroups.
        self.unopened, self.topics, self.migrated = set(), defaultdict(set), {}
        self.privacy_mode, self.webhook, self.plain_only, self.rates = False, "", False, False
        self.conflicts = self.rate_limited = 0
        self.pending, self.polling = [], False
        self._ids, self._presses, self._faults = itertools.count(1), {}, []
        self.files, self.stoppable = {}, set()
        self._wanted = ["message"]
        self._wake, self._recent = None, defaultdict(deque)

    async def start(self, port=0):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/bot{token}/{method}", self._serve)
        app.router.add_get(f"/file/bot{TOKEN}/documents/{{file}}", self._download)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"

    async def stop(self):
        await self._runner.cleanup()

    def fail_next(self, methods, status, description, times=1, **parameters):
        self._faults += [(methods, ApiError(status, description, **parameters))] * times

    def message(self, user, text=None, chat=None, **fields):
        """A message as Telegram sends it. A negative `chat` is a group."""
        chat = chat or user
        return {
            "message_id": next(self._ids),
            "date": int(time.time()),
            "from": {"id": user, "is_bot": False, "first_name": f"Person {user}"},
            "chat": {"id": chat, "type": "private" if chat > 0 else "supergroup"},
            **({"text": text} if text is not None else {}),
            **fields,
        }

    def file(self, data, **fields):
        self.files[name := f"file{next(self._ids)}"] = data
        return {"file_id": name, "file_unique_id": f"unique-{name}", "file_size": len(data), **fields}

    def push(self, **update):
        """Queue an update. It stays in `pending` until the bot confirms it."""
        self.pending.append(update := {"update_id": next(self._ids), **update})
        self._end_poll("update")
        return update

    def press(self, user, chat, message_id, data):
        self._presses[query := str(next(self._ids))] = user
        about = self.message(user, "", chat) | {"message_id": message_id, "from": BOT}
        sender = self.message(user)["from"]
        return self.push(
            callback_query={"id": query, "from": sender, "chat_instance": "1", "data": data, "message": about}
        )

    async def _serve(self, request):
        method, form = request.match_info["method"], dict(await request.post())
        self.calls.append(method)
        try:
            if request.match_info["token"] != TOKEN:
                raise ApiError(401, "Unauthorized")
            if fault := next((fault for fault in self._faults if method in fault[0]), None):
                self._faults.remove(fault)
                raise fault[1]
            if not hasattr(self, f"_{method}"):
                raise ApiError(404, "Not Found")
            return web.json_response({"ok": True, "result": await getattr(self, f"_{method}")(form)})
        except ApiError as error:
            body = {"ok": False, "error_code": error.status, "description": error.description}
            body |= {"parameters": error.parameters} if error.parameters else {}
            return web.json_response(body, status=error.status)

    async def _getMe(self, form):
        return BOT | {"can_read_all_group_messages": not self.privacy_mode}

    async def _getWebhookInfo(self, form):
        return {"url": self.webhook, "has_custom_certificate": False, "pending_update_count": len(self.pending)}

    async def _getUpdates(self, form):
        if self.webhook:
            raise ApiError(409, "Conflict: can't use getUpdates method while webhook is active")
        self._end_poll("conflict")
        self._wanted = json.loads(form.get("allowed_updates", "null")) or self._wanted
        self.pending = [update for update in self.pending if update["update_id"] >= int(form.get("offset", 0))]
        if not self.pending and (hold := int(form.get("timeout", 0))):
            self._wake, self.polling = (wake := asyncio.get_running_loop().create_future()), True
            try:
                with contextlib.suppress(TimeoutError):
                    if await asyncio.wait_for(wake, hold) == "conflict":
                        self.conflicts += 1
                        raise ApiError(409, "Conflict: terminated by other getUpdates request")
            finally:
                self.polling = self._wake is not wake
        self.pending = [update for update in self.pending if update.keys() & self._wanted]
        return self.pending[:100]

    async def _getFile(self, form):
        if len(self.files.get(form["file_id"], b"")) not in range(1, 20 * 2**20 + 1):
            raise ApiError(400, "Bad Request: wrong file_id, or the file is too big")
        return {"file_id": form["file_id"], "file_unique_id": "u", "file_path": f"documents/{form['file_id']}"}

    async def _download(self, request):
        return web.Response(body=self.files[request.match_info["file"]])

    def _end_poll(self, why):
        if self._wake and not self._wake.done():
            self._wake.set_result(why)

    async def _sendChatAction(self, form):
        self._chat(form, counts=False)
        return True

    async def _sendMessageDraft(self, form):
        chat = self._chat(form)
        if chat < 0 or not int(form["draft_id"]):
            raise self._broken("a draft needs a private chat and a draft_id")
        self.stoppable |= {chat} if form.get("can_stop") == "true" else set()
        self.drafts[chat].append(self._text(form, previews_links=False)[0])
        return True

    async def _sendMessage(self, form):
        chat, (text, entities) = self._chat(form), self._text(form)
        return self._keep(chat, form, text, entities=entities, buttons=self._buttons(form))

    async def _editMessageText(self, form):
        chat, (text, entities), buttons = self._chat(form), self._text(form), self._buttons(form)
        sent = next((sent for sent in self.messages[chat] if sent.id == int(form["message_id"])), None)
        if sent is None:
            raise ApiError(400, "Bad Request: message to edit not found")
        if (sent.text, sent.entities, sent.buttons) == (text, entities, buttons):
            raise ApiError(400, "Bad Request: message is not modified")
        sent.text, sent.entities, sent.buttons = text, entities, buttons
        return self._as_json(chat, sent)

    async def _sendPhoto(self, form):
        photo = form["photo"]
        data = photo.encode() if isinstance(photo, str) else photo.file.read()
        if self.plain_only or not data.startswith((b"\x89PNG", b"http")):
            raise ApiError(400, "Bad Request: IMAGE_PROCESS_FAILED")
        if len(caption := form.get("caption", "")) > 1024:
            raise self._broken("message caption is too long")
        self._note_pings(caption)
        return self._keep(self._chat(form), form, caption, kind="image", data=data)

    async def _sendDocument(self, form):
        if self.plain_only:
            raise ApiError(400, "Bad Request: not enough rights to send documents to the chat")
        document = form["document"]
        return self._keep(self._chat(form), form, document.filename, kind="file", data=document.file.read())

    async def _answerCallbackQuery(self, form):
        if form["callback_query_id"] not in self._presses:
            raise ApiError(400, "Bad Request: query is too old and response timeout expired or query ID is invalid")
        if len(text := form.get("text", "")) > 200:
            raise self._broken("MESSAGE_TOO_LONG")
        user = self._presses.pop(form["callback_query_id"])
        self.alerts[user] += [text] if text else []
        return True

    def _chat(self, form, counts=True):
        chat = int(form["chat_id"])
        if chat in self.unopened:
            raise ApiError(403, "Forbidden: bot can't initiate conversation with a user")
        if chat in self.migrated:
            raise ApiError(400, "Bad Request: group chat was upgraded", migrate_to_chat_id=self.migrated[chat])
        if "message_thread_id" in form and int(form["message_thread_id"]) not in self.topics[chat]:
            raise self._broken("message thread not found")
        if counts and self.rates:
            # Telegram's "one a second" in a chat allows short bursts.
            self._spend([("all", 30, 1), (chat, 3, 3) if chat > 0 else (chat, 20, 60)])
        self.first_act.setdefault(chat, time.monotonic())
        return chat

    def _spend(self, allowances):
        now = time.monotonic()
        for name, count, seconds in allowances:
            recent = self._recent[name]
            if len(recent) >= count and (wait := recent[-count] + seconds - now) > 0:
                self.rate_limited += 1
                raise ApiError(429, "Too Many Requests", retry_after=math.ceil(wait))
        for name, _, _ in allowances:
            self._recent[name].append(now)

    def _text(self, form, previews_links=True):
        text, entities = form.get("text", ""), json.loads(form.get("entities", "[]"))
        units = text.encode("utf-16-le")
        if not text.strip():
            raise self._broken("message text is empty")
        if len(units) > 4096 * 2:
            raise self._broken("message is too long")
        if "parse_mode" in form or len(entities) > 100:
            raise self._broken("markup is not modelled, and entities beyond 100 are lost")
        if entities and self.plain_only:
            raise ApiError(400, "Bad Request: can't parse entities")
        outside_code = bytearray(units)
        for entity in entities:
            start, end = entity["offset"] * 2, (entity["offset"] + entity["length"]) * 2
            if entity["type"] not in ENTITY_TYPES or not 0 <= start < end <= len(units):
                raise self._broken(f"bad entity {entity}")
            if "\ufffd" in units[start:end].decode("utf-16-le", "replace") and "\ufffd" not in text:
                raise self._broken("entity splits a UTF-16 symbol")
            if not entity.get("url", "http").lower().startswith("http"):
                self.violations.append(f"pinged through {entity['url']}")
            if entity["type"] in ("code", "pre"):
                outside_code[start:end] = b" \0" * entity["length"]
        self._note_pings(outside_code.decode("utf-16-le"))
        if previews_links and not json.loads(form.get("link_preview_options", "{}")).get("is_disabled"):
            self.violations.append("link previews were left on")
        return text, entities

    def _buttons(self, form):
        rows = json.loads(form.get("reply_markup", "{}")).get("inline_keyboard", [])
        buttons = tuple((button["text"], button["callback_data"]) for row in rows for button in row)
        if buttons and self.plain_only:
            raise ApiError(400, "Bad Request: REPLY_MARKUP_INVALID")
        if not all(1 <= len(data.encode()) <= 64 for _, data in buttons):
            raise self._broken("BUTTON_DATA_INVALID")
        return buttons

    def _note_pings(self, text):
        self.violations += [f"pinged {name}" for name in MENTION.findall(text) if name]

    def _broken(self, rule):
        self.violations.append(rule)
        return ApiError(400, f"Bad Request: {rule}")

    def _keep(self, chat, form, text, **fields):
        thread = int(form.get("message_thread_id", 0)) or None
        quotes = json.loads(form.get("reply_parameters", "{}")).get("message_id")
        self.messages[chat].append(sent := Sent(next(self._ids), text, thread=thread, quotes=quotes, **fields))
        return self._as_json(chat, sent)

    def _as_json(self, chat, sent):
        return self.message(chat, sent.text) | {"message_id": sent.id, "from": BOT}
