"""What a Slack message shows, as text and files: a person's, another app's or the bot's own."""

from davepi_agent.core.parts import Quote
from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.render.markdown import plain

from ..delivery import Attachment
from ..delivery.incoming import label
from . import markup

# The fields of blocks and their elements that hold what is shown, in the order of reading.
_SHOWN = ("title", "caption", "text", "alt_text", "fields", "elements", "chart", "series", "data", "segments")
_INLINE = ("rich_text_section", "rich_text_quote", "rich_text_preformatted")
_MENTIONS = {"user": "<@{user_id}>", "channel": "#{channel_id}", "emoji": ":{name}:", "broadcast": "@{range}"}


def written(message: JsonObject, bot_user: str) -> str:
    """A person's `text` repeats their rich text, though not a table. An app's only stands in for its blocks."""
    blocks, text = message.get("blocks") or (), markup.read(message.get("text") or "", bot_user)
    if message.get("bot_id"):
        return _shown(blocks, bot_user) or text
    return f"{text}\n{_shown([block for block in blocks if block['type'] != 'rich_text'], bot_user)}".strip()


def quotes(message: JsonObject, bot_user: str) -> tuple[Quote, ...]:
    """Shared messages, link previews, pasted tables and apps' cards."""
    found = []
    for card in message.get("attachments") or ():
        fields = (f"{field.get('title', '')}: {field.get('value', '')}" for field in card.get("fields") or ())
        lines = (*(card.get(part) for part in ("pretext", "title", "text")), *fields, card.get("footer"))
        text = markup.read("\n".join(filter(None, lines)), bot_user)
        text = f"{text}\n{_shown(card.get('blocks'), bot_user)}".strip() or card.get("fallback", "")
        what = "Forwarded message" if card.get("is_share") else "Attached preview"
        found.append(Quote(text, label(what, card.get("author_name", ""))))
    return tuple(quote for quote in found if quote.text)


def files(message: JsonObject) -> tuple[Attachment, ...]:
    holders = (message, *(message.get("attachments") or ()))
    return tuple(
        Attachment(
            file["id"],
            file.get("name") or file.get("title") or "file",
            file.get("size", 0),
            voice=file.get("subtype") == "slack_audio" and holder is message,
            quoted=holder is not message,
        )
        for holder in holders
        for file in holder.get("files") or ()
        if file.get("mode") != "tombstone"
    )


def _shown(node: Json, bot_user: str, gap: str = "\n") -> str:
    if isinstance(node, list | tuple):
        return gap.join(filter(None, (_shown(each, bot_user) for each in node)))
    if not isinstance(node, dict):
        return node or ""
    match node:
        case {"type": "mrkdwn"}:
            return markup.read(node["text"], bot_user)
        case {"type": "markdown"}:
            return markup.unescape(plain(node["text"]))
        case {"type": "link"}:
            return (
                f"{node['text']} ({node['url']})" if node.get("text", node["url"]) != node["url"] else str(node["url"])
            )
        case {"type": kind} if kind in _MENTIONS:
            return _MENTIONS[kind].format_map(node)
        case {"rows": rows}:
            lines = (" | ".join(_shown(cell, bot_user) for cell in row) for row in rows)
            return _shown([node.get("caption"), *lines], bot_user)
        case {"label": str(name), "value": value}:
            return f"{name}: {value}"
    gap = "" if node.get("type") in _INLINE else "\n"
    return _shown([node.get("name"), *(_shown(node.get(field), bot_user, gap) for field in _SHOWN)], bot_user)
