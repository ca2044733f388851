"""The WhatsApp channel: its webhook, and the state of its token."""

import asyncio
import contextlib
import hmac
import logging
import time

from aiohttp import web
from pydantic import ValidationError

from davepi_agent.core.channel import Check, Destination, Health, Host
from davepi_agent.core.errors import ConfigError, Unavailable
from davepi_agent.core.parts import Quote, text_of
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.schedules import Place
from davepi_agent.core.storage.store import key

from ..delivery import (
    Attachment,
    ChatChannel,
    Earlier,
    Incoming,
    Limits,
    PlatformError,
    Refused,
    Reply,
    Unreachable,
    thumb_in,
)
from ..webhook import Webhook, check_port
from .api import CloudApi, failure
from .doctor import check_account
from .events import Notification, Reaction, Value
from .history import History, Said
from .markup import TABLE_WIDTH
from .reply import APPROVE, UNDO, WhatsAppReply
from .settings import WhatsAppSettings
from .window import NOTE, Window

log = logging.getLogger(__name__)

PATH = "/whatsapp/webhook"
REDELIVERY_SECONDS = 7 * 86_400
RECHECK_SECONDS = 30


class WhatsAppChannel(ChatChannel):
    # The typing indicator lasts 25 seconds.
    limits = Limits(text=4000, question=900, status_seconds=20, text_table_rows=10, text_table_width=TABLE_WIDTH)

    def __init__(self, host: Host, settings: WhatsAppSettings, api: CloudApi) -> None:
        super().__init__(host, "whatsapp", settings.whatsapp_allowed_users)
        self._settings, self._api, self._history = settings, api, History(host)
        self._webhook = Webhook([web.get(PATH, self._verify), web.post(PATH, self._notified)])
        self._window, self._health = Window(host, api), Health("starting")

    def health(self) -> Health:
        return Health("down", "Meta refused WHATSAPP_ACCESS_TOKEN") if self._api.token_refused else self._health

    async def check(self) -> list[Check]:
        settings = self._settings
        try:
            number = Check("WhatsApp number", True, await self._api.describe())
        except Unreachable as error:
            number = Check("WhatsApp number", False, f"{error}. Check the network and WHATSAPP_API_URL.")
        except PlatformError as error:
            fix = "Use a system user's token, and the number's id (not the number) as WHATSAPP_PHONE_NUMBER_ID."
            number = Check("WhatsApp number", False, f"{error}. {fix}")
        try:
            self._settings.webhook_secrets()
        except ConfigError as error:
            return [number, Check("WhatsApp webhook", False, str(error))]
        return [
            number,
            await check_port("WhatsApp webhook", self.name, settings.whatsapp_host, settings.whatsapp_port, PATH),
            *(await check_account(self._api) if number.ok else ()),
            *await self.check_audience(),
        ]

    async def connect(self) -> None:
        self._app_secret, self._verify_token = self._settings.webhook_secrets()
        await self._webhook.listen(self.name, self._settings.whatsapp_host, self._settings.whatsapp_port)
        self._health = Health("starting", self._webhook.url)
        self.tasks.spawn(self._try_number())

    async def disconnect(self) -> None:
        await self._webhook.close()
        await self._api.close()

    async def reply(self, to: Destination, asked: Incoming | None) -> Reply:
        return WhatsAppReply(self._window, self._history, to.chat, asked)

    async def place_of(self, ref: ConversationRef) -> Place:
        return Place("Your chat on WhatsApp", NOTE)

    async def require_reachable(self, ref: ConversationRef) -> None:
        await self._window.require_open(ref.caller.user_id)

    async def earlier(self, message: Incoming) -> list[Earlier]:
        if not message.reply_to:
            return []
        if (said := await self._history.find(message.reply_to)) is None:
            raise Refused("the message that was replied to is no longer stored")
        return [Earlier(said.quote.label, said.quote.text, said.files, chosen=True)]

    async def download(self, file: Attachment) -> bytes:
        return await self._api.download(file.handle)

    async def _try_number(self) -> None:
        while self._health.state != "up":
            try:
                await self._api.describe()
                self._health = Health("up", self._webhook.url)
            except PlatformError as error:
                if self._health.state != "down":
                    log.warning("WhatsApp is down: %s", error)
                self._health = Health("down", "The number cannot be reached. Run davepi-agent doctor.")
                await asyncio.sleep(RECHECK_SECONDS)

    async def _verify(self, request: web.Request) -> web.Response:
        token = request.query.get("hub.verify_token", "").encode(errors="replace")
        if request.query.get("hub.mode") != "subscribe" or not hmac.compare_digest(token, self._verify_token):
            return web.Response(status=403, text="The token does not match WHATSAPP_VERIFY_TOKEN.")
        return web.Response(text=request.query.get("hub.challenge", ""))

    async def _notified(self, request: web.Request) -> web.Response:
        body = await request.read()
        expected = f"sha256={hmac.digest(self._app_secret, body, 'sha256').hex()}".encode()
        if not hmac.compare_digest(request.headers.get("X-Hub-Signature-256", "").encode(errors="replace"), expected):
            return web.Response(status=401, text="The signature does not match WHATSAPP_APP_SECRET.")
        try:
            for value in Notification.model_validate_json(body).about(self._api.number_id):
                await self._take(value)
        except ValidationError:
            log.warning("A WhatsApp notification had an unknown shape")
            return web.Response(status=400, text="The body is not a WhatsApp notification.")
        except Unavailable as error:
            return web.Response(status=503, text=str(error))
        return web.Response()

    async def _take(self, value: Value) -> None:
        for message in value.spoken():
            sender = message.sender(self.allowed_users)
            if sender and self._is_allowed(sender):
                await self._window.heard(sender, message.timestamp or time.time())
                self.tasks.spawn(self._send_again(sender))
            if button := message.interactive.button_reply:
                await self._pressed(message.id, sender, button.id)
            elif sender and (incoming := value.incoming(message, sender)):
                await self._note(incoming)
                await self.receive(incoming)
        for message in value.messages:
            if message.reaction:
                await self._reacted(message.id, message.sender(self.allowed_users), message.reaction)
        # Meta can accept a message and only later report that it was not delivered.
        for status in value.statuses:
            if status.status == "failed":
                log.error("A WhatsApp message was not delivered: %s", "; ".join(str(failure(e)) for e in status.errors))
                self.host.delivery_failed(self.name)
                await self._window.failed(status.id)
        for error in value.errors:
            log.error("%s", failure(error))

    async def _send_again(self, person: str) -> None:
        with contextlib.suppress(Unavailable):
            await self._window.send_again(person)

    def _is_allowed(self, person: str) -> bool:
        return not self.allowed_users or bool({"*", person} & set(self.allowed_users))

    async def _note(self, message: Incoming) -> None:
        if self._is_allowed(message.user_id):
            text = f"{message.text}\n{text_of(message.quotes)}".strip() or "(It is the attached file.)"
            await self._history.note(message.id, Said(Quote(text, "In reply to the speaker's message"), message.files))

    async def _pressed(self, message_id: str, sender: str, button_id: str) -> None:
        choice, _, question_id = button_id.partition(":")
        if choice == UNDO:
            why_not = await self.press_undo(sender, question_id, message_id)
        else:
            why_not = await self.press(sender, question_id, choice == APPROVE)
        # A press that Meta sends again decides nothing, and must not be told so.
        first = await self.host.store.swap(key("whatsapp-press", message_id), None, b"1", REDELIVERY_SECONDS)
        if why_not and first:
            self.tasks.spawn(self._tell(sender, why_not))

    async def _reacted(self, message_id: str, sender: str, reaction: Reaction) -> None:
        said = await self._history.find(reaction.message_id)
        once = key("whatsapp-press", message_id), None, b"1", REDELIVERY_SECONDS
        # A message has one reaction, so any other takes a thumb's place.
        if said and said.turn_id and await self.host.store.swap(*once):
            notice = await self.rate(sender, said.turn_id, thumb_in(reaction.emoji)[0])
            if notice:
                self.tasks.spawn(self._tell(sender, notice))

    async def _tell(self, person: str, text: str) -> None:
        with contextlib.suppress(PlatformError):
            await WhatsAppReply(self._window, self._history, person, None).send_text(text)
