"""Which messages are for the bot, and what they say."""

import re

from cachetools import TTLCache
from telegram import User

from davepi_agent.core.parts import Quote
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.render.splitting import utf16_length

from ..delivery import Attachment, Incoming
from ..delivery.incoming import EDIT_SECONDS, label
from . import content

_COMMAND = re.compile(r"/(\w+)(?:@(\w+))?\s*(.*)", re.DOTALL)
COMMANDS = ("ask", "new", "stop", "help", "start", "unlink")
# The apps split a long text at a line break or a space in the second half of a message.
SPLIT_LENGTH, TEXT_LENGTH = 2000, 4096
FOLLOW_SECONDS = 3


class Parser:
    def __init__(self, bot: User) -> None:
        self._bot = bot
        # In a group, only the first piece of a long text or of an album has the mention.
        self._unfinished: TTLCache[tuple[str, str], bool] = TTLCache(10_000, FOLLOW_SECONDS)

    def incoming(self, update: JsonObject) -> Incoming | None:
        if stopped := update.get("stopped_message_generation"):
            # Drafts are only shown in private chats, whose id is the person's.
            chat, topic = str(stopped["chat"]["id"]), stopped.get("message_thread_id")
            return Incoming(
                f"{self._bot.id}/stop/{update['update_id']}", chat, chat, "/stop", thread=topic and str(topic)
            )
        message = update.get("message") or update.get("edited_message")
        # Anonymous admins and channels share their ids, so they cannot be told apart.
        if not message or "from" not in message or message["from"]["is_bot"] or "sender_chat" in message:
            return None
        edited = "edited_message" in update
        # A reaction to a message is reported as an edit too, but gives it no `edit_date`.
        if edited and not 0 <= message.get("edit_date", 0) - message["date"] <= EDIT_SECONDS:
            return None
        return self._read(message, edited)

    def _read(self, message: JsonObject, edited: bool) -> Incoming | None:
        chat, user, room = str(message["chat"]["id"]), str(message["from"]["id"]), message["chat"]["type"] != "private"
        written, things = content.written(message), content.shared(message)
        passed_on = "forward_origin" in message or "via_bot" in message
        text, addressed = ("", False) if passed_on else _for_the_bot(written, self._bot.username or "")
        files = content.files(message, passed_on)
        unreadable = not files and any(kind in message for kind in content.UNREADABLE)
        if text is None or not (written or things or files or unreadable):
            return None
        continues = not edited and self._unfinished.pop((chat, user), False)
        if room and not (addressed or continues or self._is_own(_replied_to(message))):
            return None
        if unfinished := len(written) > SPLIT_LENGTH or "media_group_id" in message:
            self._unfinished[chat, user] = True
        author = content.origin_name(message.get("forward_origin", {}))
        own = (
            Quote(f"{written}\n{things}".strip(), label("Forwarded message", author))
            if passed_on
            else Quote(things, "Shared")
        )
        replied, their_files = self._reply_context(message)
        return Incoming(
            id=f"{self._bot.id}/{chat}/{message['message_id']}",
            user_id=user,
            chat=chat,
            text=text,
            name=content.name_of(message["from"]),
            # An ordinary reply has a thread id too, which Telegram refuses if it is sent back.
            thread=str(message["message_thread_id"]) if message.get("is_topic_message") else None,
            message_id=str(message["message_id"]),
            room=room,
            attachment=unreadable,
            quotes=tuple(quote for quote in (own, *replied) if quote.text),
            files=files + their_files,
            edited=edited,
            unfinished=unfinished,
            cut_short=utf16_length(message.get("text", "")) >= TEXT_LENGTH and text[-1:] == written[-1:],
        )

    def _reply_context(self, message: JsonObject) -> tuple[list[Quote], tuple[Attachment, ...]]:
        highlighted = Quote(content.written(message.get("quote", {})), "The part of it that the speaker highlighted")
        if earlier := _replied_to(message):
            author = content.name_of(earlier.get("sender_chat") or earlier.get("from", {}))
            what = "In reply to your message" if self._is_own(earlier) else label("In reply to a message", author)
        elif earlier := message.get("external_reply", {}):
            what = label("In reply to a message in another chat", content.origin_name(earlier["origin"]))
        elif "reply_to_story" in message:
            what = "In reply to a story"
        else:
            return [], ()
        files = content.files(earlier, quoted=True)
        text = f"{content.written(earlier)}\n{content.shared(earlier)}".strip()
        instead = "(It is the attached file.)" if files else "(Its text cannot be read.)"
        return [Quote(text or instead, what), highlighted], files

    def _is_own(self, message: JsonObject) -> bool:
        return bool(message.get("from", {}).get("id") == self._bot.id)


def _replied_to(message: JsonObject) -> JsonObject:
    earlier: JsonObject = message.get("reply_to_message", {})
    # Every message in a topic counts as a reply to the one that created it.
    return {} if "forum_topic_created" in earlier else earlier


def _for_the_bot(text: str, username: str) -> tuple[str | None, bool]:
    """The text without the bot's name (None if it is another bot's command), and whether it called on the bot."""
    if command := _COMMAND.fullmatch(text):
        name, bot, rest = command.groups()
        if bot and bot.lower() != username.lower():
            return None, False
        if name.lower() in COMMANDS:
            return rest if name.lower() == "ask" else f"/{name}", True
        if bot:
            return f"/{name} {rest}", True
    text, mentions = re.subn(rf"(?<!\w)@{re.escape(username)}\b[,:]? ?", "", text, flags=re.IGNORECASE)
    return text.strip(), mentions > 0
