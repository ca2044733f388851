"""People in a fake Slack workspace."""

import asyncio
import json

import aiohttp

from davepi_agent.render.markdown import plain
from tests.channels.harness import Seen
from tests.fakes.ports import reserve_port
from tests.fakes.slack import RATES, FakeSlack, dm_of
from tests.fakes.slack_blocks import CHECKS, visible
from tests.turns import until

ROOM = "C0ROOM"
KINDS = {"data_table": "table", "data_visualization": "chart", "image": "image"}


class SlackHarness:
    name = "slack"
    features = frozenset({"rooms", "previews", "buttons", "images", "files"})
    socket_mode = False

    def __init__(self):
        self.slack = FakeSlack()
        self.slack.rates = {}
        self._port = reserve_port(self)
        self._threads = {}
        self._expected = set()

    @property
    def violations(self):
        refused = [f"{method}: {error}" for method, error in self.slack.refused if error not in self._expected]
        return [*self.slack.pings, *(f"unfurled: {m.text}" for m in self.slack.messages if m.unfurls), *refused]

    async def start(self):
        await self.slack.start()
        if not self.socket_mode:
            self.slack.events_url = f"http://127.0.0.1:{self._port}/slack/events"

    async def stop(self):
        await self.slack.stop()

    def settings(self):
        return self.slack.settings(self.socket_mode) | {"slack_port": self._port}

    async def ready(self):
        if self.socket_mode:
            await until(lambda: self.slack.sockets)
            return
        async with asyncio.timeout(30):
            while True:
                try:
                    await self.slack.post({"type": "url_verification", "challenge": "ready"})
                    return
                except aiohttp.ClientError:
                    await asyncio.sleep(0.02)

    def user(self, number):
        return f"U{number:05}"

    async def say(self, user, text, *, thread=None, attachment=False):
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        fields = {"files": [self.slack.file("Plan", b"", is_external=True)]} if attachment else {}
        if thread is None:
            event = self.slack.dm(user, text, **fields, **({"subtype": "file_share"} if attachment else {}))
        else:
            event = self.slack.mention(user, text, ROOM, **fields)
            if (parent := self._threads.setdefault(thread, event["event"]["ts"])) != event["event"]["ts"]:
                event["event"]["thread_ts"] = parent
        await self._deliver(event)
        return event

    async def send(self, user, name, data, caption="", *, voice=False):
        file = self.slack.file(name, data, **({"subtype": "slack_audio"} if voice else {}))
        await self._deliver(event := self.slack.dm(user, caption, subtype="file_share", files=[file]))
        return event

    async def reply(self, user, text, to=None):
        parent = to["event"]["ts"] if to else [m.ts for m in self.slack.messages if m.channel == dm_of(user)][-1]
        await self._deliver(event := self.slack.dm(user, text, thread_ts=parent))
        return event

    async def edit(self, event, text):
        (message := event["event"]).update(text=text, edited={"user": message["user"], "ts": self.slack.next_ts()})
        change = {name: message[name] for name in ("type", "channel", "channel_type")}
        await self._deliver(self.slack.envelope(change | {"subtype": "message_changed", "message": message}))

    async def redeliver(self, event):
        await self._deliver(event, 1)
        await self._deliver(self.slack.twin(event))

    async def press(self, user, message, approve):
        shown, buttons = message.buttons
        button = next(
            each for each in buttons if each["text"]["text"] in (("Approve", "Undo") if approve else ("Reject",))
        )
        await self._deliver(self.slack.press(user, shown, button))

    async def rate(self, user, message, up):
        shown, element = message.thumbs
        action = {name: element[name] for name in ("type", "action_id")} | element[
            "positive_button" if up else "negative_button"
        ]
        await self._deliver(self.slack.press(user, shown, action))

    def private(self, user):
        return self._seen(dm_of(user))

    def room(self):
        return self._seen(ROOM)

    def notices(self, user):
        return [message.text for message in self.slack.messages if message.only_for == user]

    def previews(self, user):
        drafts = [state for state in self.slack.history if state.channel == dm_of(user) and is_draft(state)]
        return [text for state in drafts if (text := _read(state, state.blocks[:-1]))]

    def reacted_at(self, user):
        return self.slack.first_act.get(dm_of(user))

    def throttle(self, count):
        self.slack.fail("*", 429, count)

    def refuse_rich(self):
        self.slack.unknown_blocks = set(CHECKS)
        self.slack.broken["chat.startStream"] = "feature_not_enabled"
        self.slack.scopes.discard("files:write")
        self._expected |= {"invalid_blocks", "missing_scope"}

    def enforce_rates(self):
        self.slack.rates = dict(RATES)

    async def _deliver(self, event, first_try=0):
        for retry in range(first_try, first_try + 4):
            if await self.slack.deliver(event, retry):
                return
        raise AssertionError("The event was never acknowledged")

    def _seen(self, channel):
        names = {ts: name for name, ts in self._threads.items()}
        lasting = (m for m in self.slack.messages if m.channel == channel and not m.only_for and not is_draft(m))
        return [_as_seen(message, names.get(message.thread_ts)) for message in lasting]


class SocketModeHarness(SlackHarness):
    socket_mode = True


def is_draft(message):
    kinds = [block["type"] for block in message.blocks]
    return message.streaming_since is not None or kinds in (["context"], ["markdown", "context"])


def _as_seen(message, thread):
    if message.file:
        name, data = message.file
        return Seen(name, "image" if name.endswith(".png") else "file", data, thread=thread)
    kind = next((KINDS[block["type"]] for block in message.blocks if block["type"] in KINDS), "text")
    text = _read(message, message.blocks) if message.blocks or message.streamed else message.text
    link = "".join(block.get("image_url", "") for block in message.blocks)
    thumbs = next(
        ((message, block["elements"][0]) for block in message.blocks if block["type"] == "context_actions"), ()
    )
    return Seen(text, kind, link.encode(), (message, message.buttons) if message.buttons else (), thread, thumbs)


def _read(message, blocks):
    parts = [_rendered(message.streamed), *map(_block_text, blocks)]
    return "\n".join(filter(None, parts))


def _block_text(block):
    if block["type"] == "data_visualization":
        return f"{block['title']}\n{json.dumps(block['chart'], ensure_ascii=False)}"
    return _rendered(block["text"]) if block["type"] == "markdown" else visible([block])


def _rendered(markdown):
    return plain(markdown).replace("&lt;", "<").replace("\u200b", "")
