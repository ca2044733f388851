"""A real agent on one chat channel, with the people of a harness around it."""

import asyncio
from dataclasses import replace

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from tests.turns import until

PER_USER = {
    "agent_auth_mode": "per-user",
    "agent_link_base_url": "https://agent.example.com",
    "agent_session_secret": "a-session-secret-of-more-than-32-characters",
    "davepi_bearer": None,
}


def words(messages):
    return "\n".join(message.text for message in messages)


def asked(request):
    """What the person wrote, without the note that precedes it."""
    return request.user_text.rsplit("\n", 1)[-1]


class Stage:
    def __init__(self, chat, settings):
        self.chat, self.settings = chat, settings
        self.ann, self.bob, self.stranger = (chat.user(number) for number in (1, 2, 3))
        self.app = None
        self.lost = []

    async def start(self, **overrides):
        """Ann and Bob are on the allow-list, unless `allowed` says otherwise."""
        allowed = {f"{self.chat.name}_allowed_users": overrides.pop("allowed", f"{self.ann},{self.bob}")}
        settings = self.settings | self.chat.settings() | allowed | overrides
        self.app = await App.create(Environment(settings, env_file=None))
        self.app.delivery_failed = self.lost.append
        self.channel = self.app.load_channel(self.chat.name)
        self.channel.limits = quick(self.channel.limits)
        await self.app.start()
        await self.chat.ready()

    async def stop(self):
        app, self.app = self.app, None
        if app:
            await app.close()

    async def hears(self, user, text):
        """Wait for `text` in the person's private chat, or with None for `user`, in the room."""
        seen = (lambda: self.chat.private(user)) if user else self.chat.room
        try:
            return await until(lambda: next((message for message in seen() if text in message.text), None))
        except TimeoutError:
            raise AssertionError(f"{text!r} never came. The chat has: {words(seen())[-1500:]!r}") from None

    async def idle(self):
        """Wait until every message taken so far has been dealt with."""
        async with asyncio.timeout(30):
            while await self.app.store.ranked(f"inbox:{self.chat.name}"):  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    async def exchange(self, user, text, **where):
        """Say something, and return the messages that it added to the person's private chat."""
        before = len(self.chat.private(user))
        await self.chat.say(user, text, **where)
        await self.idle()
        return self.chat.private(user)[before:]


def quick(limits):
    return replace(
        limits,
        preview_seconds=limits.preview_seconds and 0.02,
        room_preview_seconds=limits.room_preview_seconds and 0.02,
        previews_per_minute=60_000,
        retry_seconds=0.01,
        sweep_seconds=0.1,
        gather_seconds=0,
        unfinished_seconds=0,
    )
