"""Text on its way into and out of Slack's markup."""

import html
import re

# `<!here>`, `<@U1>`, `<#C1>` and `<https://…|label>`. Any other bracket is left alone, so that code reads as written.
_TOKEN = re.compile(r"<(?=[!@#]|[A-Za-z][\w+.-]*:(?![^\s<>|]*>))")
_BARE_PING = re.compile(r"(?<![^\W_])@(?=channel|here|everyone)", re.IGNORECASE)
# An ending whose escaping depends on what comes next.
_UNDECIDED = re.compile(r"<[^\s<>]*\Z|@[A-Za-z]*\Z")
# An address, a Markdown link, or a bare domain that is not part of an email address.
_LINK = re.compile(r"://|\]\(|(?<![\w.+@-])(?![\w.+-]*@)[\w.+-]*\w\.[A-Za-z]{2}")
_INBOUND_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_ENTITY = re.compile(r"&(?:amp|lt|gt);")
USER_MENTION = re.compile(r"<@([UW][A-Z0-9]+)>")


def escape_text(text: str) -> str:
    """For the `text` field, in which only these three characters are Slack's own."""
    return html.escape(text, quote=False)


def escape_markdown(markdown: str) -> str:
    return _BARE_PING.sub("@\u200b", _TOKEN.sub("&lt;", markdown))


def escape_unfinished(markdown: str) -> str:
    """As much of a text as can be streamed: however it goes on, its escaped form will start with this."""
    return escape_markdown(_UNDECIDED.sub("", markdown))


def has_link(text: str) -> bool:
    """Also one that is spelled with Markdown's entities or backslashes."""
    return _LINK.search(html.unescape(text).replace("\\", "")) is not None


def read(text: str, bot_user: str) -> str:
    """A person's message as they typed it, less the bot's mention. Other people stay as `USER_MENTION`s."""

    def spell(token: re.Match[str]) -> str:
        target, label = token[1], token[2]
        if target.startswith("@"):
            return "" if target[1:] == bot_user else f"<{target}>"
        if target.startswith("#"):
            return f"#{label or target[1:]}"
        if target.startswith("!"):
            return label or f"@{target[1:]}"
        # Slack makes links of what looks like one, and keeps what was typed as the label.
        return label if label and target.endswith(label) else f"{label} ({target})" if label else target

    return unescape(_INBOUND_TOKEN.sub(spell, text)).strip()


def unescape(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
