"""One answer on WhatsApp, where a message cannot be edited and so is sent only when it is whole."""

from davepi_agent.core.parts import Quote
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.render.splitting import utf16_length
from davepi_agent.render.tables import clip
from davepi_agent.render.xlsx import XLSX_TYPE

from ..delivery import Incoming, Question, Refused, Reply, Report, TooLong
from ..delivery.incoming import without_link
from . import markup
from .history import History, Said
from .settings import as_id
from .window import Window

TEXT_LENGTH, BODY_LENGTH, CAPTION_WIDTH = 4096, 1024, 200
IMAGE_BYTES = 5 * 2**20
APPROVE, REJECT, UNDO = "approve", "reject", "undo"


class WhatsAppReply(Reply):
    def __init__(self, window: Window, history: History, person: str, asked: Incoming | None) -> None:
        self._api, self._window, self._history, self._asked = window.api, window, history, asked
        self._person = person = as_id(person)
        self._is_post = False
        # Without the plus, Meta may put the business's own country code in front.
        self._address = {"to": f"+{person}"} if person.isdigit() else {"recipient": person}

    def begin_post(self, post_id: str, again: bool) -> None:
        self._is_post = True

    async def working(self, status: str) -> None:
        if self._asked:
            typing = {"type": "text"}
            await self._api.send({"status": "read", "message_id": self._asked.message_id, "typing_indicator": typing})

    async def send(self, markdown: str) -> None:
        await self._text(markup.from_markdown(markdown))

    async def send_last(self, markdown: str, turn_id: str) -> None:
        await self._text(markup.from_markdown(markdown), turn_id)

    async def send_text(self, text: str) -> None:
        await self._text(markup.literal(text))

    async def image(self, png: bytes, title: str) -> None:
        if len(png) > IMAGE_BYTES:
            raise Refused("the image is over 5 MB")
        caption = {"caption": markup.literal(clip(title, CAPTION_WIDTH))} if title else {}
        await self._send(
            "image", {"id": await self._api.upload("chart.png", "image/png", png)} | caption, f"Chart: {title}"
        )

    async def file(self, name: str, data: bytes) -> None:
        # text/csv is not among the types that WhatsApp takes.
        media_id = await self._api.upload(name, XLSX_TYPE if name.endswith(".xlsx") else "text/plain", data)
        await self._send("document", {"id": media_id, "filename": name}, f"File: {name}")

    async def ask(self, question: Question) -> None:
        await self._with_buttons(question.text, question.id, APPROVE, REJECT)

    async def report(self, report: Report) -> None:
        text = f"{report.text}\n\n{report.status}"
        await (self._with_buttons(text, report.id, UNDO) if report.undo else self.send_text(text))

    async def _with_buttons(self, text: str, set_id: str, *choices: str) -> None:
        buttons = [
            {"type": "reply", "reply": {"id": f"{each}:{set_id}", "title": each.capitalize()}} for each in choices
        ]
        body = {"text": _within(BODY_LENGTH, markup.literal(text))}
        await self._send("interactive", {"type": "button", "body": body, "action": {"buttons": buttons}}, text)

    async def _text(self, text: str, turn_id: str = "") -> None:
        await self._send("text", {"body": _within(TEXT_LENGTH, text), "preview_url": False}, text, turn_id)

    async def _send(self, kind: str, content: JsonObject, shown: str, turn_id: str = "") -> None:
        message = self._address | {"type": kind, kind: content}
        message_id = await (self._window.post(self._person, message) if self._is_post else self._api.send(message))
        await self._history.note(
            message_id, Said(Quote(without_link(shown), "In reply to your message"), turn_id=turn_id)
        )


def _within(limit: int, text: str) -> str:
    if utf16_length(text) > limit:
        raise TooLong(f"over {limit} characters")
    return text
