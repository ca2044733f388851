"""The Slack channel: takes events, keeps its connection up, and opens replies."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from pydantic import SecretStr

from davepi_agent.core.channel import Check, Destination, Health, Host
from davepi_agent.core.concurrency.tasks import import_late
from davepi_agent.core.storage.codec import JsonObject

from ..delivery import (
    Attachment,
    ChatChannel,
    Earlier,
    Incoming,
    Limits,
    PlatformError,
    Refused,
    Reply,
    Throttled,
    Undeliverable,
)
from ..webhook import Webhook
from . import blocks, doctor, events, history, markup
from .api import SlackApi
from .draft import Budget, Draft
from .people import People, Person
from .reply import SlackReply
from .settings import SlackSettings

log = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 30


class SlackChannel(ChatChannel):
    limits = Limits(
        text=10_000,
        question=3000,
        preview_seconds=1.2,
        room_preview_seconds=1,
        # Slack allows the whole app 100 appends. Edits have a smaller budget of their own.
        previews_per_minute=90,
        native_table_rows=100,
        text_table_width=72,
    )

    def __init__(self, host: Host, settings: SlackSettings, token: SecretStr) -> None:
        super().__init__(host, "slack", settings.slack_allowed_users)
        self._settings = settings
        self._api = SlackApi(token, settings.slack_api_url)
        self._people, self._budget = People(self._api), Budget()
        self._webhook: Webhook | None = None
        self._health = Health("starting") if settings.listens else Health("up", "scheduled posts only")

    def health(self) -> Health:
        if self._api.token_fault:
            return Health("down", f"Slack refused SLACK_BOT_TOKEN ({self._api.token_fault})")
        return self._health

    async def check(self) -> list[Check]:
        return await doctor.check(self._api, self._settings)

    async def start(self) -> None:
        if self._settings.listens:
            await super().start()

    async def connect(self) -> None:
        settings, secret = self._settings, self._settings.listening_secret()
        await import_late(".bolt", __package__)
        from . import bolt

        app = bolt.build_app(await self._api.client(), self._on_event, self._on_press)

        async def hold_socket() -> None:
            opened = await self._api.call("apps_connections_open", app_token=secret)
            await bolt.hold_socket(app, secret, opened["url"], partial(self._now, Health("up", "socket mode")))

        async def hold_webhook(url: str) -> None:
            self._now(Health("up", url))
            await asyncio.Event().wait()

        if settings.slack_socket_mode:
            self._health = Health("starting", "socket mode")
            self.tasks.spawn(self._stay_up(hold_socket))
        else:
            self._webhook = Webhook(bolt.routes(app, secret))
            await self._webhook.listen(self.name, settings.slack_host, settings.slack_port)
            self._health = Health("starting", self._webhook.url)
            self.tasks.spawn(self._stay_up(partial(hold_webhook, self._webhook.url)))

    async def disconnect(self) -> None:
        if self._webhook:
            await self._webhook.close()
        await self._api.close()

    async def reply(self, to: Destination, asked: Incoming | None) -> Reply:
        return SlackReply(self._api, Draft(self._api, self._budget, to), asked)

    async def private_chat(self, message: Incoming) -> Destination:
        try:
            return Destination(await self._people.direct_chats.get(message.user_id))
        except Refused as error:
            raise Undeliverable(str(error)) from None

    async def has_outsiders(self, chat: str) -> bool:
        try:
            room = (await self._api.call("conversations_info", channel=chat))["channel"]
        except Refused:  # Without the scope, the room is taken to be as it was when the schedule was made.
            return False
        return bool(room.get("is_ext_shared") or room.get("is_pending_ext_shared"))

    async def is_member(self, user_id: str) -> bool:
        return (await self._people.by_id.get(user_id)).member

    async def complete(self, message: Incoming) -> Incoming:
        try:
            sender = await self._people.by_id.get(message.user_id)
        except PlatformError:
            # Unless membership decides who is served, only a name is missed.
            if not (self.allowed_users or self.host.linking):
                raise
            sender = Person()
        text = await self._people.named(message.text)
        quotes = tuple(
            [dataclasses.replace(quote, text=await self._people.named(quote.text)) for quote in message.quotes]
        )
        return dataclasses.replace(
            message, text=text, quotes=quotes, name=sender.name, member=sender.member, team=sender.team or message.team
        )

    async def earlier(self, message: Incoming) -> list[Earlier]:
        return await history.thread_above(self._api, self._people, message)

    async def download(self, file: Attachment) -> bytes:
        return await history.download(self._api, file)

    async def _on_event(self, body: JsonObject) -> None:
        if message := events.message_in(body):
            await self.receive(message)

    async def _on_press(self, body: JsonObject) -> None:
        press, action = events.press_in(body), body["actions"][0]
        notice: str | None
        if action["action_id"] == blocks.RATE:
            thumb, _, turn_id = action["value"].partition(":")
            notice = await self.rate(press.user_id, turn_id, "up" if thumb == "up" else "down")
        elif action["action_id"] == blocks.UNDO:
            notice = await self.press_undo(press.user_id, press.question_id, action["action_ts"])
        else:
            notice = await self.press(press.user_id, press.question_id, press.approved)
        if notice:
            self.tasks.spawn(self._tell(press, notice))

    async def _tell(self, press: events.Press, text: str) -> None:
        where = {"channel": press.where.chat, "thread_ts": press.where.thread, "user": press.user_id}
        with contextlib.suppress(PlatformError):
            await self._api.call("chat_postEphemeral", text=markup.escape_text(text), **where)

    async def _stay_up(self, serve: Callable[[], Awaitable[None]]) -> None:
        """Try the token and serve, again and again, with growing pauses while that fails."""
        pause = self.limits.retry_seconds
        while True:
            try:
                await self._people.home.get()
                await serve()
                self._now(Health("starting", "reconnecting"))
                pause = self.limits.retry_seconds
            except Exception as error:
                self._now(Health("down", str(error) if isinstance(error, PlatformError) else type(error).__name__))
                asked = error.seconds if isinstance(error, Throttled) else 0
                pause = max(asked, min(pause * 2, LONGEST_PAUSE_SECONDS))
            await asyncio.sleep(pause)

    def _now(self, health: Health) -> None:
        if health != self._health:
            level = logging.WARNING if health.state == "down" else logging.INFO
            advice = ". `davepi-agent doctor` gives the fix" if health.state == "down" else ""
            log.log(level, "Slack is %s: %s%s", health.state, health.detail, advice)
        self._health = health
