"""An answer in a Telegram chat: a draft and then a message in private, and an edited message elsewhere."""

import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Any

from telegram import InlineKeyboardButton, InlineKeyboardMarkup, LinkPreviewOptions, ReplyParameters
from telegram.constants import ChatAction
from telegram.error import ChatMigrated

from davepi_agent.core.channel import Destination
from davepi_agent.render.markdown import Span, Styled, styled

from ..delivery import Incoming, Limits, Question, Refused, Reply, Report
from .api import Api, translated
from .formatting import with_entities

NO_LINK_PREVIEW = LinkPreviewOptions(is_disabled=True)
GENERAL_TOPIC = "1"
THUMBS = {"up": "👍", "down": "👎"}
# On Android a draft blocks the message box, so /stop cannot be typed.
STOP_BUTTON = {"can_stop": True}


class TelegramReply(Reply):
    def __init__(self, api: Api, to: Destination, asked: Incoming | None, limits: Limits) -> None:
        self._api, self._bot, self._chat, self._width = api, api.bot, to.chat, limits.text_table_width
        if to.thread and not to.thread.isdigit():
            raise Refused("A Telegram topic is a number.")
        self._thread = int(to.thread) if to.thread and to.thread != GENERAL_TOPIC else None
        self._private = to.chat.isdigit()
        self._quote: ReplyParameters | None = None
        if asked and asked.room:
            self._quote = ReplyParameters(int(asked.message_id), allow_sending_without_reply=True)
        self._reacted = False
        self._draft_id, self._drafted = _draft_id(), Styled()
        self._preview_id: int | None = None
        self._questions: dict[str, int] = {}

    async def working(self, status: str) -> None:
        reacted, self._reacted = self._reacted, True
        if self._private and reacted:
            # This also keeps the draft alive: it lasts 30 seconds.
            above = f"{self._drafted.text}\n\n".lstrip()
            italic = Span("italic", len(above), len(above + status))
            with contextlib.suppress(Refused):
                return await self._draft(Styled(above + status, [*self._drafted.spans, italic]))
        with translated():
            await self._bot.send_chat_action(self._chat, ChatAction.TYPING, self._thread)
        return None

    async def preview(self, markdown: str) -> None:
        content = styled(markdown, self._width)
        if self._private:
            await self._draft(content)
            self._drafted = content
        else:
            self._preview_id = await self._put(content, self._preview_id)

    async def send(self, markdown: str) -> None:
        await self._finish(styled(markdown, self._width))

    async def send_last(self, markdown: str, turn_id: str) -> None:
        thumbs = [InlineKeyboardButton(sign, callback_data=f"{rating}:{turn_id}") for rating, sign in THUMBS.items()]
        await self._finish(styled(markdown, self._width), InlineKeyboardMarkup([thumbs]))

    async def send_text(self, text: str) -> None:
        await self._finish(Styled(text))

    async def image_link(self, url: str, title: str) -> None:
        await self._photo(url, title)

    async def image(self, png: bytes, title: str) -> None:
        await self._photo(png, title)

    async def file(self, name: str, data: bytes) -> None:
        async with self._sending():
            await self._bot.send_document(document=data, filename=name, **self._place())

    async def ask(self, question: Question) -> str:
        buttons = [
            InlineKeyboardButton("Approve", callback_data=f"yes:{question.id}"),
            InlineKeyboardButton("Reject", callback_data=f"no:{question.id}"),
        ]
        self._questions[question.id] = await self._put(Styled(question.text), None, InlineKeyboardMarkup([buttons]))
        return str(self._questions[question.id])

    async def settle(self, question: Question, outcome: str) -> None:
        await self._put(_with_status(question.text, outcome), self._questions[question.id])

    async def report(self, report: Report) -> None:
        undo = InlineKeyboardMarkup([[InlineKeyboardButton("Undo", callback_data=f"undo:{report.id}")]])
        replacing = int(report.message) if report.message else None
        await self._put(_with_status(report.text, report.status), replacing, undo if report.undo else None)

    async def _finish(self, content: Styled, buttons: InlineKeyboardMarkup | None = None) -> None:
        await self._put(content, self._preview_id, buttons)
        self._preview_id, self._quote, self._draft_id, self._drafted = None, None, _draft_id(), Styled()

    async def _put(self, content: Styled, replacing: int | None, buttons: InlineKeyboardMarkup | None = None) -> int:
        """Edit a message, or send a new one if there is none to edit. Returns its id."""
        text, entities = with_entities(content)
        body: dict[str, Any] = {"text": text, "entities": entities or None, "link_preview_options": NO_LINK_PREVIEW}
        if replacing:
            try:
                async with self._sending():
                    await self._bot.edit_message_text(
                        chat_id=self._chat, message_id=replacing, reply_markup=buttons, **body
                    )
                return replacing
            except Refused as refusal:
                if "not modified" in str(refusal):
                    return replacing
                if "to edit not found" not in str(refusal) and "can't be edited" not in str(refusal):
                    raise
        async with self._sending():
            return (await self._bot.send_message(reply_markup=buttons, **body, **self._place())).message_id

    async def _draft(self, content: Styled) -> None:
        text, entities = with_entities(content)
        async with self._sending():
            await self._bot.send_message_draft(
                int(self._chat), self._draft_id, text, self._thread, entities=entities or None, api_kwargs=STOP_BUTTON
            )

    async def _photo(self, photo: str | bytes, title: str) -> None:
        async with self._sending():
            await self._bot.send_photo(photo=photo, caption=with_entities(Styled(title))[0], **self._place())

    def _place(self) -> dict[str, Any]:
        return {"chat_id": self._chat, "message_thread_id": self._thread, "reply_parameters": self._quote}

    @contextlib.asynccontextmanager
    async def _sending(self) -> AsyncIterator[None]:
        await self._api.pace.acquire()
        with translated():
            try:
                yield
            except ChatMigrated as moved:
                # The group became a supergroup. The next attempt goes there, where the old message ids mean nothing.
                self._chat, self._quote, self._preview_id = str(moved.new_chat_id), None, None
                raise


def _with_status(text: str, status: str) -> Styled:
    whole = f"{text}\n\n{status}"
    return Styled(whole, [Span("bold", len(whole) - len(status), len(whole))])


def _draft_id() -> int:
    return 1 + secrets.randbelow(2**31 - 1)
