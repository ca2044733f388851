"""The one message of an answer that is still changing: a status, a stream, or a preview that is edited."""

import contextlib
from collections.abc import Sequence

from aiolimiter import AsyncLimiter

from davepi_agent.core.channel import Destination
from davepi_agent.core.storage.codec import Json, JsonObject

from ..delivery import PlatformError, Refused, Unreachable
from .api import SlackApi

# Slack allows the whole app 50 edits, 50 deletions and 20 streams.
EDITS_PER_MINUTE, STREAMS_PER_MINUTE = 45, 15
# Previews leave this many, so that a new conversation can still get its first reaction.
HEADROOM = 15


class Budget:
    """Shares out Slack's rate limits. Every draft is owed the edit or deletion that ends it, so no answer waits."""

    def __init__(self) -> None:
        self.edits, self.streams = AsyncLimiter(EDITS_PER_MINUTE), AsyncLimiter(STREAMS_PER_MINUTE)
        self.owed = 0

    def spare(self, count: int) -> bool:
        return self.edits.has_capacity(self.owed + count)


class Draft:
    def __init__(self, api: SlackApi, budget: Budget, to: Destination) -> None:
        self._api, self._budget = api, budget
        self.chat, self.thread = to.chat, to.thread
        # None while no draft is showing.
        self.ts: str | None = None
        self.streaming = False
        # What the stream holds. None after a call that may or may not have reached it.
        self._streamed: str | None = None
        self._owed = False
        self._discarded: list[str] = []

    async def post(self, text: str, **content: Json) -> str:
        """Send a message of its own, and return its `ts`."""
        sent = await self._api.call(
            "chat_postMessage",
            channel=self.chat,
            thread_ts=self.thread,
            text=text,
            mrkdwn=False,
            unfurl_links=False,
            unfurl_media=False,
            **content,
        )
        # A schedule may name its channel, but the other methods take only an id.
        self.chat = sent["channel"]
        return str(sent["ts"])

    async def edit(self, ts: str, text: str, blocks: Sequence[JsonObject]) -> None:
        await self._budget.edits.acquire()
        await self._api.call("chat_update", channel=self.chat, ts=ts, text=text, blocks=blocks, parse="none")

    async def show(self, text: str, blocks: Sequence[JsonObject]) -> None:
        """Show passing content, if an edit can be spared."""
        if self.ts:
            if self._budget.spare(HEADROOM):
                await self.edit(self.ts, text, blocks)
        elif self._budget.spare(1):
            self._owe(True)
            try:
                self.ts = await self.post(text, blocks=blocks)
            finally:
                self._owe(self.ts is not None)

    async def start_stream(self, escaped: str, team: str, user: str) -> None:
        """Does nothing if no stream can be spared: ending one has the same limit, and would hold up the answer."""
        if not self._budget.streams.has_capacity():
            return
        await self._budget.streams.acquire()
        started = await self._api.call(
            "chat_startStream",
            channel=self.chat,
            thread_ts=self.thread,
            markdown_text=escaped,
            recipient_team_id=team,
            recipient_user_id=user,
        )
        await self.discard()
        self.ts, self.streaming, self._streamed = started["ts"], True, escaped

    async def stream(self, escaped: str, last: bool = False, below: Sequence[JsonObject] = ()) -> bool:
        """Bring the stream up to `escaped`. If that cannot be done, it is ended and left to be edited."""
        before = self._streamed
        if before is not None and escaped.startswith(before):
            if escaped == before and not last:
                return True
            method = "chat_stopStream" if last else "chat_appendStream"
            try:
                added: JsonObject = {"markdown_text": escaped[len(before) :] or None} | (
                    {"blocks": below} if below else {}
                )
                await self._api.call(method, channel=self.chat, ts=self.ts, **added)
            except Unreachable:
                self._streamed = None
                raise
            except Refused:  # It has expired, or was stopped by its reader.
                pass
            else:
                self._streamed = escaped
                if last:
                    self.keep()
                return True
        await self.end_stream()
        return False

    async def end_stream(self) -> None:
        if self.streaming:
            self._streamed = None
            with contextlib.suppress(Refused):
                await self._api.call("chat_stopStream", channel=self.chat, ts=self.ts)
            self.streaming = False
            self._owe(True)

    async def become(self, text: str, blocks: Sequence[JsonObject]) -> str:
        """Turn the draft into a lasting message, or send one if there is no draft. Returns its `ts`."""
        await self.end_stream()
        if ts := self.ts:
            # Someone may have deleted it. If the blocks are at fault, the post will say so too.
            with contextlib.suppress(Refused):
                await self.edit(ts, text, blocks)
                self.keep()
                return ts
        return await self.replace(text, blocks=blocks)

    async def replace(self, text: str, **content: Json) -> str:
        """Send a new message, and then take the draft away."""
        await self.end_stream()
        ts = await self.post(text, **content)
        await self.discard()
        return ts

    def keep(self) -> None:
        self.ts, self.streaming = None, False
        self._owe(False)

    async def discard(self) -> None:
        """Delete the draft. Never fails: one that cannot be deleted now is tried again with the next."""
        if self.ts:
            self._discarded.append(self.ts)
        self.keep()
        with contextlib.suppress(PlatformError):
            while self._discarded:
                await self._budget.edits.acquire()
                with contextlib.suppress(Refused):
                    await self._api.call("chat_delete", channel=self.chat, ts=self._discarded[-1])
                self._discarded.pop()

    def _owe(self, owed: bool) -> None:
        self._budget.owed += owed - self._owed
        self._owed = owed
