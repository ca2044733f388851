"""The long poll. Telegram allows one at a time, so it runs under a lease."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict

from telegram import CallbackQuery, User

from davepi_agent.core.channel import Health
from davepi_agent.core.concurrency.leases import holding, is_held
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import AgentError
from davepi_agent.core.storage.codec import JsonObject

from ..delivery import ChatChannel, Incoming, PlatformError, Throttled
from .api import Api, translated
from .doctor import privacy_advice
from .parsing import Parser
from .settings import TelegramSettings

log = logging.getLogger(__name__)

# For servers that answer an empty poll at once, and for TELEGRAM_POLL_TIMEOUT=0.
SHORTEST_POLL_SECONDS = 0.2


class Poller:
    def __init__(self, channel: ChatChannel, api: Api, settings: TelegramSettings) -> None:
        self.health = Health("starting")
        self._channel, self._api, self._settings = channel, api, settings
        self._warned = False

    async def run(self) -> None:
        while True:
            pause = self._settings.telegram_poll_backoff_ms / 1000
            try:
                with translated():
                    bot = await self._api.bot.get_me()
                store, lease = self._channel.host.store, f"telegram-poll:{bot.id}"
                if await is_held(store, lease):
                    self.health = Health("up", f"@{bot.username}, standing by while another instance polls")
                async with holding(store, lease):
                    await self._poll(bot)
            except (PlatformError, AgentError) as error:
                self._down(str(error))
                pause = max(pause, error.seconds if isinstance(error, Throttled) else 0)
            except Exception:
                log.exception("Polling Telegram failed")
                self._down("Polling failed. The log says why.")
            await asyncio.sleep(pause)

    async def _poll(self, bot: User) -> None:
        # The first poll is not held, so that its outcome is known at once.
        updates = await self._api.updates(None, 0)
        self.health = Health("up", f"polling as @{bot.username}")
        log.info("Telegram is up: %s", self.health.detail)
        if not (bot.can_read_all_group_messages or bot.can_join_groups is False or self._warned):
            self._warned = True
            log.warning("Telegram's privacy mode withholds @mentions from the bot: %s", privacy_advice(bot))
        parser = Parser(bot)
        while True:
            await self._take(updates, parser)
            # The offset is the acknowledgement. It is not kept, since ids start anew after a quiet week.
            offset, began = updates[-1]["update_id"] + 1 if updates else None, time.monotonic()
            if not (updates := await self._api.updates(offset, self._settings.telegram_poll_timeout)):
                await asyncio.sleep(began + SHORTEST_POLL_SECONDS - time.monotonic())

    async def _take(self, updates: list[JsonObject], parser: Parser) -> None:
        chats: dict[str, list[Incoming]] = defaultdict(list)
        for update in updates:
            try:
                if press := update.get("callback_query"):
                    self._channel.tasks.spawn(self._pressed(CallbackQuery.de_json(press, self._api.bot)))
                elif message := parser.incoming(update):
                    chats[message.chat].append(message)
            except Exception as error:
                log.error("Skipped a Telegram update that cannot be read: %s", type(error).__name__)
        await together(self._take_in_order(chat) for chat in chats.values())

    async def _take_in_order(self, messages: list[Incoming]) -> None:
        for message in messages:
            await self._channel.receive(message)

    async def _pressed(self, query: CallbackQuery) -> None:
        answer, _, question_id = (query.data or "").partition(":")
        notice: str | None
        if answer in ("up", "down"):
            notice = await self._channel.rate(str(query.from_user.id), question_id, "up" if answer == "up" else "down")
        elif answer == "undo":
            notice = await self._channel.press_undo(str(query.from_user.id), question_id, query.id)
        else:
            notice = await self._channel.press(str(query.from_user.id), question_id, answer == "yes")
        with contextlib.suppress(PlatformError), translated():
            await query.answer(notice, show_alert=bool(notice))

    def _down(self, reason: str) -> None:
        if reason != self.health.detail:
            log.warning("Telegram is down, and will be tried again: %s", reason)
        self.health = Health("down", reason)
