"""One answer in Slack: streamed in a thread, and edited in place elsewhere."""

import contextlib

from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Chart, Table
from davepi_agent.render.markdown import plain
from davepi_agent.render.tables import clip

from ..delivery import Incoming, PlatformError, Question, Refused, Reply, Report, Throttled, TooLong
from . import blocks, markup
from .api import SlackApi
from .draft import Draft
from .receipts import Receipts

# Slack silently cuts `text` here.
TEXT_LENGTH = 40_000
NOTIFICATION_LENGTH = 300
WRITING = "Writing…"
ASKING = "This needs your approval."


class SlackReply(Reply):
    def __init__(self, api: SlackApi, draft: Draft, asked: Incoming | None) -> None:
        self._api, self._draft = api, draft
        # Streams live in threads, and have a recipient.
        self._stream_for = asked if draft.thread else None
        self._has_thread_status, self._status_is_set = bool(draft.thread), False
        # The escaped text that the draft previews.
        self._preview = ""
        self._questions: dict[str, str] = {}
        self._receipts: Receipts | None = None

    def begin_post(self, post_id: str, again: bool) -> None:
        self._receipts = Receipts(self._api, self._draft, post_id, again)

    async def working(self, status: str) -> None:
        if self._has_thread_status:
            try:
                await self._set_status(status)
            except Refused:
                self._has_thread_status = False
        if not self._has_thread_status and not self._draft.streaming:
            await self._show(status)

    async def preview(self, markdown: str) -> None:
        escaped = markup.escape_unfinished(markdown)
        if not escaped.strip() or markup.has_link(markdown):
            return
        begun, self._preview = bool(self._preview), escaped
        if self._stream_for and not begun:
            with contextlib.suppress(Refused, Throttled):
                await self._draft.start_stream(escaped, self._stream_for.team, self._stream_for.user_id)
        if not (self._draft.streaming and await self._draft.stream(escaped)):
            await self._show(WRITING)

    async def send(self, markdown: str) -> None:
        await self._send(markdown, [])

    async def send_last(self, markdown: str, turn_id: str) -> None:
        try:
            await self._send(markdown, [blocks.thumbs(turn_id)])
        except Refused:
            await self._send(markdown, [])

    async def _send(self, markdown: str, below: list[JsonObject]) -> None:
        escaped = markup.escape_markdown(markdown)
        content = [blocks.markdown(escaped), *below]
        summary = _notification(plain(markdown[: NOTIFICATION_LENGTH * 2]))
        # Only a new message can be told not to unfurl, so no link goes into a stream or an edit.
        if markup.has_link(markdown):
            await self._draft.replace(summary, blocks=content)
        elif not (self._draft.streaming and await self._draft.stream(escaped, last=True, below=below)):
            await self._draft.become(summary, content)
        self._preview = ""

    async def send_text(self, text: str) -> None:
        escaped = markup.escape_text(text)
        if len(escaped) > TEXT_LENGTH:
            raise TooLong("text")
        # An edit would read it as mrkdwn.
        await self._draft.replace(escaped)
        self._preview = ""

    async def table(self, table: Table) -> None:
        text, block = _notification(table.title or "Table"), blocks.table(table)
        await (self._receipts.send(text, block) if self._receipts else self._draft.become(text, [block]))

    async def chart(self, chart: Chart) -> None:
        await self._draft.become("Chart", [blocks.chart(chart)])

    async def image_link(self, url: str, title: str) -> None:
        await self._draft.become("Chart", [blocks.image(url, title)])

    async def image(self, png: bytes, title: str) -> None:
        label = clip(title, NOTIFICATION_LENGTH) or "Chart"
        await self._upload("chart.png", png, title=label, alt_txt=label)

    async def file(self, name: str, data: bytes) -> None:
        await self._upload(name, data)

    async def ask(self, question: Question) -> str:
        content = [blocks.verbatim(question.text), blocks.buttons(question)]
        self._questions[question.id] = await self._draft.become(ASKING, content)
        return self._questions[question.id]

    async def settle(self, question: Question, outcome: str) -> None:
        content = [blocks.verbatim(question.text), blocks.footnote(outcome)]
        await self._draft.edit(self._questions[question.id], _notification(outcome), content)

    async def report(self, report: Report) -> None:
        content = [blocks.verbatim(report.text), blocks.footnote(report.status)]
        content += [blocks.undo_button(report.id)] if report.undo else []
        if report.message:
            await self._draft.edit(report.message, _notification(report.status), content)
        else:
            await self._draft.become(_notification(report.status), content)

    async def close(self) -> None:
        with contextlib.suppress(PlatformError):
            await self._draft.end_stream()
        await self._draft.discard()
        if self._status_is_set:
            await self._set_status("")

    async def _set_status(self, status: str) -> None:
        where = {"channel_id": self._draft.chat, "thread_ts": self._draft.thread}
        await self._api.call("assistant_threads_setStatus", status=markup.escape_text(status), **where)
        self._status_is_set = True

    async def _show(self, status: str) -> None:
        written = [blocks.markdown(self._preview)] if self._preview else []
        await self._draft.show(WRITING, [*written, blocks.footnote(status)])

    async def _upload(self, name: str, data: bytes, **labels: str) -> None:
        where = {"channel": self._draft.chat, "thread_ts": self._draft.thread}
        await self._api.call("files_upload_v2", filename=name, file=data, **where, **labels)
        await self._draft.discard()


def _notification(text: str) -> str:
    """What stands for a message's blocks in notifications."""
    return markup.escape_text(clip(text, NOTIFICATION_LENGTH))
