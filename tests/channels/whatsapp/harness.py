"""People who write to a fake WhatsApp number."""

import asyncio
import re

import aiohttp

from tests.channels.harness import Seen
from tests.fakes.ports import reserve_port
from tests.fakes.whatsapp import FakeWhatsApp

BLOCK = re.compile(r"```\n?(.+?)\n?```", re.DOTALL)
ADDRESS_OR_STYLE = re.compile(r"https?://[^\s`*]+|(?<![^\W_])([*_~`])(\S(?:[^\n]*?\S)??)\1(?![^\W_])")


class WhatsAppHarness:
    name = "whatsapp"
    features = frozenset({"buttons", "images", "files"})

    def __init__(self):
        self.meta = FakeWhatsApp()
        self._real_rate, self.meta.rate = self.meta.rate, (10**9, 1)
        self._port = reserve_port(self)
        self._expected = set()
        # WhatsApp has no passing notices, so these are the ordinary messages that follow a press.
        self._pressed_at = {}

    @property
    def violations(self):
        refused = [f"{code}: {reason}" for code, reason in self.meta.refused if code not in self._expected]
        return [*refused, *(f"unfurled: {message.text}" for message in self.meta.messages if message.previews)]

    async def start(self):
        await self.meta.start()
        self.meta.webhook_url = f"http://127.0.0.1:{self._port}/whatsapp/webhook"

    async def stop(self):
        await self.meta.stop()

    def settings(self):
        return self.meta.settings() | {"whatsapp_port": self._port}

    async def ready(self):
        async with asyncio.timeout(30):
            while True:
                try:
                    await self.meta.verify()
                    return
                except aiohttp.ClientError:
                    await asyncio.sleep(0.02)

    def user(self, number):
        user = f"1555{number:07}"
        self.meta.open_window(user)
        return user

    async def say(self, user, text, *, thread=None, attachment=False):
        return await self._write(user, *(("unsupported", {}) if attachment else ("text", {"body": text})))

    async def send(self, user, name, data, caption="", *, voice=False):
        if voice:
            return await self._write(user, "audio", self.meta.media(data, "audio/ogg; codecs=opus", voice=True))
        return await self._write(user, "document", self.meta.media(data, "text/plain", filename=name, caption=caption))

    async def reply(self, user, text, to=None):
        earlier = _message_in(to)["id"] if to else [each.id for each in self.meta.messages if each.to == user][-1]
        return await self._write(user, "text", {"body": text}, context={"id": earlier})

    async def edit(self, event, text):
        change = {"original_message_id": _message_in(event)["id"], "message": {"type": "text", "text": {"body": text}}}
        await self._write(_message_in(event)["from"], "edit", change)

    async def _write(self, user, kind, content, **fields):
        await self.redeliver(event := self.meta.message(user, kind, content, **fields))
        return event

    async def redeliver(self, event):
        assert await self.meta.deliver(event) == 200

    async def press(self, user, message, approve):
        shown, buttons = message.buttons
        button = next(each for each in buttons if each["title"] in (("Approve", "Undo") if approve else ("Reject",)))
        self._pressed_at.setdefault(user, len(self.meta.messages))
        await self.redeliver(self.meta.press(user, shown, button))

    async def rate(self, user, message, up):
        """None takes the reaction away."""
        self._pressed_at.setdefault(user, len(self.meta.messages))
        emoji = {} if up is None else {"emoji": "👍🏽" if up else "👎"}
        await self._write(user, "reaction", {"message_id": message.thumbs[0].id} | emoji)

    def private(self, user):
        return [_as_seen(message) for message in self.meta.messages if message.to == user]

    def room(self):
        return []

    def notices(self, user):
        since = self.meta.messages[self._pressed_at.get(user, len(self.meta.messages)) :]
        return [as_read(message.text) for message in since if message.to == user]

    def previews(self, user):
        return []

    def reacted_at(self, user):
        return self.meta.first_act.get(user)

    def throttle(self, count):
        self.meta.fail(130429, count)

    def refuse_rich(self):
        self.meta.broken = {"interactive", "image", "document", "media"}
        self._expected |= {131051, 131053}

    def enforce_rates(self):
        self.meta.rate = self._real_rate


def _message_in(event):
    return event["entry"][0]["changes"][0]["value"]["messages"][0]


def as_read(text):
    """What a reader sees: the marks that take effect are gone, and a hair space is too thin to notice."""
    parts = BLOCK.split(text)
    return "".join(part if n % 2 else _unstyled(part) for n, part in enumerate(parts)).replace("\u200a", "")


def _unstyled(text):
    return ADDRESS_OR_STYLE.sub(lambda m: m[0] if not m[1] else m[2] if m[1] == "`" else _unstyled(m[2]), text)


def _as_seen(message):
    kind = {"image": "image", "document": "file"}.get(message.kind, "text")
    name, data = message.file or ("", b"")
    text = name if kind == "file" else as_read(message.text)
    return Seen(text, kind, data, (message, message.buttons) if message.buttons else (), thumbs=(message,))
