"""People of several tenants who ask in one Slack channel or Telegram group, and must be answered in private."""

from tests.fakes.telegram import BOT

from ..script import SECRET, TAKE
from ..world import Traffic
from .slack import SlackPerson
from .telegram import TelegramPerson

CHANNEL, GROUP = "C0ROOM", -1005000


class InSlackRoom(SlackPerson):
    group, _thread = "slack room", None

    def address(self, text):
        event = self.world.slack.mention(self.user, text, CHANNEL)
        self._thread = event["event"]["ts"]
        return event, f"{CHANNEL}/{self._thread}"

    def chat(self):
        return [*super().chat(), *(self.world.slack.chats[CHANNEL, self._thread] if self._thread else ())]


class InTelegramGroup(TelegramPerson):
    group, _asked = "telegram group", frozenset()

    def address(self, text):
        event = self.world.telegram.message(int(self.user), f"@{BOT['username']} {text}", GROUP)
        self._asked |= {event["message_id"]}
        return event, str(GROUP)

    def chat(self):
        return [*super().chat(), *(sent for sent in self.world.telegram.messages[GROUP] if sent.quotes in self._asked)]


class Rooms(Traffic):
    async def prepare(self):
        for kind in (InSlackRoom, InTelegramGroup):
            self.world.populate(kind, sharing=1, count=max(self.world.people_each // 2, 2))

    def violations(self):
        slack = [shown for shown in self.world.slack.history if shown.channel == CHANNEL]
        for shown in (*slack, *self.world.telegram.messages[GROUP]):
            if TAKE.search(shown.text) or SECRET.search(shown.text) or shown.buttons:
                yield "crossed", f"a room was shown {shown.text!r}"
