"""Gets each part of an answer through: in pieces, after a wait, or in a plainer form."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.errors import AgentError
from davepi_agent.core.visuals import Chart, Table
from davepi_agent.core.writes import fenced
from davepi_agent.render.splitting import cut_markdown, cut_text, utf16_length
from davepi_agent.render.tables import chart_as_table, clip, monospace
from davepi_agent.render.xlsx import to_xlsx

from .errors import Refused, Throttled, TooLong, Unreachable
from .reply import Limits, Reply

Send = Callable[[str], Awaitable[None]]
log = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 30
# A form that has a fallback is given up sooner than text is.
RICH_ATTEMPTS = 3
SHORTEST_PIECE = 100
TITLE_WIDTH = 150


async def persist[T](limits: Limits, call: Callable[[], Awaitable[T]], attempts: int | None = None) -> T:
    """Make a call to the platform, waiting out rate limits and outages. Only outages count as attempts."""
    give_up, outages = time.monotonic() + limits.patience_seconds, 0
    while True:
        try:
            return await call()
        except (Throttled, Unreachable) as error:
            backoff = min(limits.retry_seconds * 2**outages, LONGEST_PAUSE_SECONDS)
            pause = max(error.seconds, limits.retry_seconds) if isinstance(error, Throttled) else backoff
            outages += isinstance(error, Unreachable)
            if outages == attempts or time.monotonic() + pause > give_up:
                raise
            log.debug("Trying the platform again in %.1f s: %s", pause, error)
        await asyncio.sleep(pause)


@dataclass
class MessageSender:
    """Each method raises `PlatformError` only when not even plain text got through."""

    reply: Reply
    limits: Limits
    host: Host

    async def text(self, text: str) -> None:
        await self._in_pieces(text, self.limits.text, cut_text, self.reply.send_text)

    async def markdown(self, markdown: str, turn_id: str = "") -> None:
        """With a `turn_id`, this is the end of an answer, which can be rated."""
        last = partial(self._styled_or_not, turn_id=turn_id)
        await self._in_pieces(markdown, self.limits.text, cut_markdown, self._styled_or_not, last)

    async def table(self, table: Table, caller: Caller) -> None:
        shown = await self._rows(table)
        notes = [table.note]
        if shown < table.total_rows:
            rest = "The file has them all." if await self._attach(table, caller) else "Ask for fewer to see the rest."
            notes.insert(0, f"Showing the first {shown:,} of {table.total_rows:,} rows. {rest}")
        elif table.xlsx and not await self._attach(table, caller):
            notes.insert(0, "The Excel file could not be sent here.")
        await self.text(" ".join(notes))

    async def chart(self, chart: Chart, caller: Caller) -> None:
        if await self.offer(partial(self.reply.chart, chart)) or await self._picture(chart):
            await self.text(chart.note)
        else:
            await self.table(chart_as_table(chart), caller)

    async def offer(self, call: Callable[[], Awaitable[None]]) -> bool:
        """Try a form that has a fallback."""
        try:
            await persist(self.limits, call, RICH_ATTEMPTS)
        except (Refused, Unreachable) as error:
            log.debug("Falling back to a plainer form: %s", error)
            return False
        return True

    async def _in_pieces(
        self, rest: str, limit: int, cut: Callable[[str, int], tuple[str, str]], send: Send, last: Send | None = None
    ) -> None:
        while rest:
            piece, after = cut(rest, limit)
            try:
                if piece.strip():
                    await persist(
                        self.limits, partial(last if last and not after.strip() else send, piece.lstrip("\n").rstrip())
                    )
                rest = after
            except TooLong:
                if (limit := utf16_length(piece) // 2) < SHORTEST_PIECE:
                    raise

    async def _styled_or_not(self, markdown: str, turn_id: str = "") -> None:
        try:
            await (self.reply.send_last(markdown, turn_id) if turn_id else self.reply.send(markdown))
        except Refused as error:
            if isinstance(error, TooLong) and utf16_length(markdown) >= SHORTEST_PIECE * 2:
                raise
            log.warning("The platform refused formatted text, so it goes unformatted: %s", error)
            await self.reply.send_text(markdown)

    async def _rows(self, table: Table) -> int:
        """Show the first rows, and return how many."""
        limits = self.limits
        rows = table.rows[: limits.native_table_rows]

        async def as_many_as_fit() -> None:
            nonlocal rows
            while True:
                try:
                    return await self.reply.table(replace(table, rows=rows))
                except TooLong:
                    if not (rows := rows[: len(rows) // 2]) or not table.export_id:
                        raise

        if rows and await self.offer(as_many_as_fit):
            return len(rows)
        # Without a CSV there is no other way to the rest.
        count = min(len(table.rows), limits.text_table_rows) if table.export_id else len(table.rows)
        title = f"{clip(table.title, TITLE_WIDTH)}\n\n" if table.title else ""
        await self.markdown(fenced(title + monospace(table, limits.text_table_width, count)))
        return count

    async def _attach(self, table: Table, caller: Caller) -> bool:
        exports = self.host.exports
        try:
            if table.xlsx:
                data = await asyncio.to_thread(to_xlsx, *await exports.rows(caller, table.export_id))
            else:
                data = await exports.read(caller, table.export_id)
        except AgentError:
            return False
        name = "-".join(re.findall(r"\w+", (table.title or "").lower()))[:60] or "table"
        return await self.offer(partial(self.reply.file, f"{name}.{'xlsx' if table.xlsx else 'csv'}", data))

    async def _picture(self, chart: Chart) -> bool:
        title = clip(chart.title or "Chart", TITLE_WIDTH)
        if (url := self.host.chart_renderer.url(chart)) and await self.offer(
            partial(self.reply.image_link, url, title)
        ):
            return True
        if type(self.reply).image is Reply.image:
            return False
        try:
            png = await self.host.chart_renderer.png(chart)
        except AgentError as error:
            log.warning("A chart goes as a table: %s", error)
            return False
        return await self.offer(partial(self.reply.image, png, title))
