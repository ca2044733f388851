"""Private chats on Telegram."""

from tests.fakes.telegram import TOKEN

from ..world import Traffic
from .chat import ChatPerson


class TelegramPerson(ChatPerson):
    channel = group = "telegram"

    @property
    def user(self):
        return str(1000 + self.number)

    def chat(self):
        return self.world.telegram.messages[int(self.user)]

    def compose(self, text):
        return self.world.telegram.message(int(self.user), text)

    async def send(self, event):
        self.world.telegram.push(message=event)

    async def press(self, presser, question, button):
        self.world.telegram.press(int(presser.user), int(self.user), question.id, button[1])


class TelegramChats(Traffic):
    async def prepare(self):
        world = self.world
        world.settings |= {
            "telegram_bot_token": TOKEN,
            "telegram_api_url": world.telegram.url,
            "telegram_poll_backoff_ms": 200,
        }
        world.populate(TelegramPerson)
