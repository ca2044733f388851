"""The channel itself. The modules that need the SDK are loaded on first use, away from the event loop."""

from typing import TYPE_CHECKING

from davepi_agent.core.channel import Check, Destination, Health, Host
from davepi_agent.core.concurrency.tasks import import_late

from ..delivery import Attachment, ChatChannel, Incoming, Limits, Reply
from .settings import TelegramSettings

if TYPE_CHECKING:
    from .api import Api
    from .polling import Poller


class TelegramChannel(ChatChannel):
    limits = Limits(
        text=4000,
        question=3800,
        # About one message a second in a chat, and twenty a minute in a group.
        preview_seconds=1.1,
        room_preview_seconds=4,
        previews_per_minute=600,
        status_seconds=4.5,
        text_table_width=42,
        file_bytes=20 * 2**20,
    )

    def __init__(self, host: Host, settings: TelegramSettings, token: str) -> None:
        super().__init__(host, "telegram", settings.telegram_allowed_users)
        self._settings, self._token = settings, token
        self._api: Api | None = None
        self._poller: Poller | None = None

    async def connect(self) -> None:
        self.tasks.spawn(self._poll())

    async def disconnect(self) -> None:
        if self._api:
            await self._api.close()

    def health(self) -> Health:
        return self._poller.health if self._poller else Health("starting", "connecting")

    async def reply(self, to: Destination, asked: Incoming | None) -> Reply:
        api = await self._loaded()
        from .reply import TelegramReply

        return TelegramReply(api, to, asked, self.limits)

    async def private_chat(self, message: Incoming) -> Destination:
        # A bot may not write first. This fails if they never opened a chat with it, before any work is done.
        await (await self.reply(to := Destination(message.user_id), None)).working("")
        return to

    async def download(self, file: Attachment) -> bytes:
        return await (await self._loaded()).download(file.handle)

    async def check(self) -> list[Check]:
        api = await self._loaded()
        from .doctor import check_bot

        return await check_bot(api) + await self.check_audience()

    async def _poll(self) -> None:
        api = await self._loaded()
        from .polling import Poller

        self._poller = Poller(self, api, self._settings)
        await self._poller.run()

    async def _loaded(self) -> Api:
        if self._api is None:
            module = await import_late(".api", __package__)
            self._api = self._api or module.Api(self._settings.telegram_api_url, self._token)
        return self._api
