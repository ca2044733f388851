"""What a Telegram message shows, as text and files. It reads the raw JSON, which is ahead of the SDK."""

from collections.abc import Iterator

from davepi_agent.core.storage.codec import Json, JsonObject

from ..delivery import Attachment

# Each kind of file, with the name to give one that has none.
FILES = {
    "document": "file",
    "photo": "photo.jpg",
    "voice": "voice.ogg",
    "voice_note": "voice.ogg",
    "video_note": "video-note.mp4",
    "audio": "audio.mp3",
    "video": "video.mp4",
    "animation": "animation.mp4",
}
SPOKEN = ("voice", "voice_note", "video_note")
UNREADABLE = ("story", "game", "paid_media", "giveaway", "giveaway_winners", "live_photo")
# The fields of a rich message's nodes that hold what is shown, in the order of reading.
_SHOWN = ("label", "summary", "text", "alternative_text", "expression", "button", "buttons")
_BELOW = ("blocks", "items", "caption", "credit")


def written(message: JsonObject) -> str:
    """The text or caption, with what its styling would hide: where links lead, and what is struck out."""
    if rich := message.get("rich_message"):
        return _rich(rich).strip()
    units = (message.get("text") or message.get("caption") or "").encode("utf-16-le", "replace")
    marks: list[tuple[int, str]] = []
    for entity in message.get("entities") or message.get("caption_entities") or ():
        start, end = entity["offset"] * 2, (entity["offset"] + entity["length"]) * 2
        if entity["type"] == "text_link":
            marks.append((end, f" ({entity['url']})"))
        elif entity["type"] == "strikethrough":
            marks += [(start, "~~"), (end, "~~")]
    for position, mark in sorted(marks, reverse=True):
        units = units[:position] + mark.encode("utf-16-le") + units[position:]
    return str(units.decode("utf-16-le", "replace"))


def shared(message: JsonObject) -> str:
    """A contact, place, poll or the like, in words."""
    match message:
        case {"contact": contact}:
            return f"Contact: {name_of(contact)}, {contact['phone_number']}\n{contact.get('vcard', '')}".strip()
        case {"venue": venue}:
            return f"Place: {venue['title']}, {venue['address']}\n{shared({'location': venue['location']})}"
        case {"location": place}:
            return f"Location: {place['latitude']}, {place['longitude']}"
        case {"poll": poll}:
            options = (f"- {option['text']} ({option.get('voter_count', 0)} votes)" for option in poll["options"])
            return "\n".join([f"Poll: {poll['question']}", *options])
        case {"checklist": checklist}:
            tasks = (f"[{'x' if task.get('completion_date') else ' '}] {task['text']}" for task in checklist["tasks"])
            return "\n".join([f"Checklist: {checklist['title']}", *tasks])
        case {"invoice": bill}:
            return f"Invoice: {bill['title']}, {bill['total_amount']} in the smallest unit of {bill['currency']}"
        case {"sticker": picture} | {"dice": picture}:
            return f"Sticker: {picture.get('emoji', '')} {picture.get('value', '')}".strip()
    return ""


def files(message: JsonObject, quoted: bool) -> tuple[Attachment, ...]:
    found: dict[str, Attachment] = {}
    for holder in (message, *_blocks(message.get("rich_message", {}))):
        for kind in (kind for kind in FILES if kind in holder):
            # A photo comes in several sizes, and an animation as a document too.
            file = max(holder[kind], key=lambda size: size["width"]) if kind == "photo" else holder[kind]
            name, size, unique = file.get("file_name") or FILES[kind], file.get("file_size", 0), file["file_unique_id"]
            found[unique] = Attachment(file["file_id"], name, size, kind in SPOKEN and not quoted, quoted, unique)
    return tuple(found.values())


def name_of(party: JsonObject) -> str:
    """Of a person, a group or a channel."""
    return party.get("title") or " ".join(filter(None, (party.get("first_name"), party.get("last_name"))))


def origin_name(origin: JsonObject) -> str:
    party = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    return origin.get("sender_user_name") or name_of(party)


def _blocks(node: JsonObject) -> Iterator[JsonObject]:
    for block in (*node.get("blocks", ()), *node.get("items", ())):
        yield block
        yield from _blocks(block)


def _rich(node: Json) -> str:
    if isinstance(node, list):
        return "".join(map(_rich, node))
    if not isinstance(node, dict):
        return node or ""
    box = ("[x]" if node.get("is_checked") else "[ ]") if node.get("has_checkbox") else ""
    line = " ".join(filter(None, (*(_rich(node.get(field)) for field in _SHOWN), box)))
    line = f"~~{line}~~" if node.get("type") == "strikethrough" else line
    line += f" ({node['url']})" if node.get("url", line) != line else ""
    rows = [" | ".join(map(_rich, row)) for row in node.get("cells", ())]
    below = [node.get(field) for field in _BELOW]
    lines = [*map(_rich, (*(below[0] or ()), *(below[1] or ()), *below[2:]))]
    text = "\n".join(filter(None, (shared(node), *rows, *lines)))
    return f"{line} {text}" if "label" in node else "\n".join(filter(None, (line, text)))
