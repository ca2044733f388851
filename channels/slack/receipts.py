"""Keeps a post's table from being sent twice, when a crash or a lost reply hid that it had arrived."""

from dataclasses import dataclass

from davepi_agent.core.storage.codec import JsonObject

from ..delivery import Refused
from .api import SlackApi
from .draft import Draft

PAGE, MAX_PAGES = 200, 5


@dataclass
class Receipts:
    api: SlackApi
    draft: Draft
    post_id: str
    in_doubt: bool
    sent: int = 0

    async def send(self, text: str, block: JsonObject) -> None:
        block_id = f"post-{self.post_id}-{self.sent}"
        if not (self.in_doubt and await self._has_arrived(block_id)):
            doubted, self.in_doubt = self.in_doubt, True
            await self.draft.become(text, [block | {"block_id": block_id}])
            self.in_doubt = doubted
        self.sent += 1

    async def _has_arrived(self, block_id: str) -> bool:
        thread, cursor = self.draft.thread, None
        method, where = ("conversations_replies", {"ts": thread}) if thread else ("conversations_history", {})
        for _ in range(MAX_PAGES):
            try:
                page = await self.api.call(method, channel=self.draft.chat, limit=PAGE, cursor=cursor, **where)
            except Refused:  # Without the scope, a repeat is better than a loss.
                break
            if any(
                block.get("block_id") == block_id for post in page["messages"] for block in post.get("blocks") or ()
            ):
                return True
            if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
                break
        return False
