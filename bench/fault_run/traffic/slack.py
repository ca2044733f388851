"""Direct messages on Slack."""

import asyncio
import contextlib

import aiohttp

from tests.channels.slack.harness import is_draft
from tests.fakes.slack import dm_of

from ..world import Traffic
from .chat import ChatPerson

ACK_SECONDS = 3


class SlackPerson(ChatPerson):
    channel = group = "slack"

    @property
    def user(self):
        return f"U{self.number:05}"

    def chat(self):
        return self.world.slack.chats[dm_of(self.user), None]

    def is_lasting(self, shown):
        return not shown.only_for and not is_draft(shown)

    def compose(self, text):
        return self.world.slack.dm(self.user, text)

    def address(self, text):
        return self.compose(text), dm_of(self.user)

    async def send(self, event):
        retry = 0
        while not await self._deliver(event, retry):
            retry += 1
            await asyncio.sleep(1)

    async def press(self, presser, question, button):
        await self._deliver(self.world.slack.press(presser.user, question, button))

    async def _deliver(self, event, retry=0):
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            return await asyncio.wait_for(self.world.slack.deliver(event, retry), ACK_SECONDS)
        return False


class SlackChats(Traffic):
    async def prepare(self):
        world = self.world
        world.slack.events_url = f"{await world.balance('slack')}/slack/events"
        world.settings |= world.slack.settings()
        world.populate(SlackPerson)
