"""What `davepi-agent doctor` finds out about the bot."""

from telegram import User

from davepi_agent.core.channel import Check

from ..delivery import PlatformError
from .api import Api, translated


async def check_bot(api: Api) -> list[Check]:
    try:
        with translated():
            bot, webhook = await api.bot.get_me(), await api.bot.get_webhook_info()
    except PlatformError as error:
        return [Check("Telegram token", False, str(error))]
    # Not a failure: privacy mode is the default, and private chats do not depend on it.
    reads_all = bot.can_read_all_group_messages
    privacy = "Off: @mentions reach the bot in groups." if reads_all else f"On: {privacy_advice(bot)}"
    polling = (
        "One is set, so Telegram refuses polling. Remove it with the Bot API's deleteWebhook, or use another bot."
        if webhook.url
        else "None is set, so polling works."
    )
    return [
        Check("Telegram token", True, f"It belongs to @{bot.username}."),
        Check("Telegram privacy mode", True, privacy),
        Check("Telegram webhook", not webhook.url, polling),
    ]


def privacy_advice(bot: User) -> str:
    return (
        f"in groups, use /ask@{bot.username} or reply to the bot. For @mentions, send /setprivacy to "
        "@BotFather, choose Disable, and add the bot to the group again."
    )
