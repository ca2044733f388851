"""People on the fake Telegram."""

from tests.channels.harness import Seen
from tests.fakes.telegram import BOT, SENDS, TOKEN, FakeTelegram
from tests.turns import until

GROUP = -1005000


class TelegramHarness:
    name = "telegram"
    features = frozenset({"rooms", "previews", "buttons", "images", "files"})

    def __init__(self):
        self.fake = FakeTelegram()
        self.violations = self.fake.violations
        self._topics = {}

    async def start(self):
        await self.fake.start()

    async def stop(self):
        await self.fake.stop()

    def settings(self):
        return {"telegram_bot_token": TOKEN, "telegram_api_url": self.fake.url, "telegram_poll_backoff_ms": 20}

    async def ready(self):
        await until(lambda: self.fake.polling, 60)

    def user(self, number):
        return str(1000 + number)

    async def say(self, user, text, *, thread=None, attachment=False):
        fields = {}
        if thread:
            topic = self._topics.setdefault(thread, len(self._topics) + 2)
            self.fake.topics[GROUP].add(topic)
            fields = {"chat": GROUP, "message_thread_id": topic, "is_topic_message": True}
            text = f"@{BOT['username']} {text}"
        return await self._write(user, **fields, **({"story": {"id": 1}} if attachment else {"text": text}))

    async def send(self, user, name, data, caption="", *, voice=False):
        file = {"voice": self.fake.file(data)} if voice else {"document": self.fake.file(data, file_name=name)}
        return await self._write(user, **file, **({"caption": caption} if caption else {}))

    async def reply(self, user, text, to=None):
        to = to or self.fake.message(int(user), self.fake.messages[int(user)][-1].text) | {"from": BOT}
        return await self._write(user, text=text, reply_to_message=to)

    async def edit(self, event, text):
        await self._confirmed(self.fake.push(edited_message=event | {"text": text, "edit_date": event["date"] + 1}))

    async def _write(self, user, **fields):
        await self.redeliver(message := self.fake.message(int(user), **fields))
        return message

    async def redeliver(self, event):
        await self._confirmed(self.fake.push(message=event))

    async def press(self, user, message, approve):
        chat, message_id, data = message.buttons[0 if approve else 1]
        await self._confirmed(self.fake.press(int(user), chat, message_id, data))

    async def rate(self, user, message, up):
        await self._confirmed(self.fake.press(int(user), *message.thumbs[0 if up else 1]))

    def private(self, user):
        return self._seen(int(user))

    def room(self):
        return self._seen(GROUP)

    def notices(self, user):
        return self.fake.alerts[int(user)]

    def previews(self, user):
        return self.fake.drafts[int(user)]

    def reacted_at(self, user):
        return self.fake.first_act.get(int(user))

    def throttle(self, count):
        self.fake.fail_next(SENDS, 429, "Too Many Requests", count, retry_after=0.01)

    def refuse_rich(self):
        self.fake.plain_only = True

    def enforce_rates(self):
        self.fake.rates = True

    async def _confirmed(self, update):
        await until(lambda: not self.fake.pending or self.fake.pending[0]["update_id"] > update["update_id"])

    def _seen(self, chat):
        names = {topic: name for name, topic in self._topics.items()}
        return [
            Seen(
                sent.text.replace("\u2060", ""),
                sent.kind,
                sent.data,
                tuple((chat, sent.id, data) for label, data in sent.buttons if label not in "👍👎"),
                names.get(sent.thread),
                tuple((chat, sent.id, data) for label, data in sent.buttons if label in "👍👎"),
            )
            for sent in self.fake.messages[chat]
        ]
