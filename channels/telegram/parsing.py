"""Which messages are for the bot, and what they say."""

import re

from telegram import Message, User

from davepi_agent.core.parts import Quote

from ..delivery import Incoming

_COMMAND = re.compile(r"/(\w+)(?:@(\w+))?\s*(.*)", re.DOTALL)
COMMANDS = ("ask", "new", "stop", "help", "start", "unlink")


def incoming(message: Message, bot: User) -> Incoming | None:
    sender = message.from_user
    # Anonymous admins and channels share their ids, so they cannot be told apart.
    if sender is None or sender.is_bot or message.sender_chat:
        return None
    room, attachment = message.chat.type != "private", bool(message.effective_attachment)
    written, name = message.text or message.caption or "", bot.username or ""
    text, addressed = ("", False) if message.forward_origin else _for_the_bot(written, name)
    if text is None or not (written or attachment) or (room and not addressed and not _answers(message, bot)):
        return None
    # The uncaptioned photos of an album count as one message.
    number = message.media_group_id if message.media_group_id and not written else message.message_id
    return Incoming(
        id=f"{bot.id}/{message.chat_id}/{number}",
        user_id=str(sender.id),
        chat=str(message.chat_id),
        text=text,
        name=sender.full_name,
        # An ordinary reply has a thread id too, which Telegram refuses if it is sent back.
        thread=str(message.message_thread_id) if message.is_topic_message else None,
        message_id=str(message.message_id),
        room=room,
        attachment=attachment,
        quotes=(Quote(written),) if message.forward_origin and written else (),
    )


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


def _answers(message: Message, bot: User) -> bool:
    earlier = message.reply_to_message
    # Every message in a topic counts as a reply to the one that created it.
    return bool(earlier and earlier.from_user and earlier.from_user.id == bot.id and not earlier.forum_topic_created)
