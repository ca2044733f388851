"""Chats on WhatsApp, where presses come by the same webhook as messages, and are sent again like them."""

import asyncio
import contextlib

import aiohttp

from ..world import Traffic
from .chat import ChatPerson

ACK_SECONDS = 5


class WhatsAppPerson(ChatPerson):
    channel = group = "whatsapp"

    @property
    def user(self):
        return f"1555010{self.number:04}"

    def chat(self):
        return self.world.whatsapp.chat(self.user)

    def compose(self, text):
        return self.world.whatsapp.text(self.user, text)

    async def send(self, event):
        while True:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                if await asyncio.wait_for(self.world.whatsapp.deliver(event), ACK_SECONDS) == 200:
                    return
            await asyncio.sleep(1)

    async def press(self, presser, question, button):
        await self.send(self.world.whatsapp.press(presser.user, question, button))


class WhatsAppChats(Traffic):
    async def prepare(self):
        world = self.world
        world.whatsapp.webhook_url = f"{await world.balance('whatsapp')}/whatsapp/webhook"
        world.settings |= world.whatsapp.settings()
        world.populate(WhatsAppPerson)
