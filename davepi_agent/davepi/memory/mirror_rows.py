"""How a conversation is laid out in dAvePi's `conversation` rows, and whose a row is.

The first row has the conversation's own id, as the JS agent's does. Further rows are `<id>~<tag>~000001` and so on.
Callers who share a tenant may choose the same id, so the tag names the owner, and whoever finds the plain id taken
starts at the first tagged row.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

import orjson

from davepi_agent.core.messages import DialogueLine
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.storage.codec import JsonObject, compact, encode

# Each save copies a row four times into the backend's audit log.
ROW_BYTES = 16_000
# Even if every character is escaped twice, a row with one piece stays far below the body limit.
PIECE_LENGTH = 6000
_PART = re.compile(r"(?s)(.*)~[0-9a-f]{16}~([0-9]{6})")


@dataclass(frozen=True, slots=True)
class RowNames:
    ref: ConversationRef

    @property
    def first_part(self) -> int:
        """An id that looks like a further row must not take that row's place."""
        return 1 if _PART.fullmatch(self.ref.id) else 0

    @property
    def speaker(self) -> str:
        """The `channelUserId` of this owner's rows."""
        caller = self.ref.caller
        if self.ref.shared:
            return f"room:{caller.rights}"
        if caller.kind == "visitor":
            return f"visitor:{caller.user_id}"
        return caller.account if caller.account and caller.channel == "http" else caller.user_id

    def name(self, part: int) -> str:
        return f"{self.ref.id}{self._tag}{part:06}" if part else self.ref.id

    def filter(self) -> JsonObject:
        """This conversation's rows, and the one with its plain id whoever owns that."""
        stem = self.ref.id + self._tag
        further = {"conversationId": {"$gt": stem, "$lt": f"{stem}:", "$regex": f"{self._tag}[0-9]{{6}}$"}}
        return further if self.first_part else {"$or": [{"conversationId": self.ref.id}, further]}

    def owner_filter(self) -> JsonObject:
        """The rows of all this owner's conversations."""
        own = {"channelUserId": self.speaker}
        return {"$or": [own, {"channelUserId": None}, {"systemSnapshot": {"$gt": ""}}]} if self._inherits else own

    def owns(self, row: JsonObject) -> bool:
        # Only the JS agent stores a snapshot, or leaves the speaker out.
        from_js = bool(row.get("systemSnapshot")) or not row.get("channelUserId")
        return row.get("channelUserId") == self.speaker or (from_js and self._inherits)

    @property
    def _inherits(self) -> bool:
        """The JS agent filed a room under its first speaker, and an HTTP conversation under a cookie or nobody."""
        caller = self.ref.caller
        if self.ref.shared:
            return caller.kind != "visitor"
        return caller.channel == "http" and (caller.kind == "linked" or caller.identity == "service/http:local")

    @property
    def _tag(self) -> str:
        # From what the rows themselves hold, so that it does not depend on anything in the store.
        return f"~{hashlib.sha256(encode([self.speaker, self.ref.id])).hexdigest()[:16]}~"


def place(row: JsonObject) -> tuple[str, int]:
    """The id of a row's conversation, and which part of it the row is."""
    further = _PART.fullmatch(row["conversationId"])
    return (further[1], int(further[2])) if further else (row["conversationId"], 0)


def last_turn_at(row: JsonObject) -> float:
    return datetime.fromisoformat(row.get("lastTurnAt") or row["createdAt"]).timestamp()


def pieces(lines: Iterable[DialogueLine]) -> Iterator[JsonObject]:
    for line in lines:
        for start in range(0, len(line.content), PIECE_LENGTH):
            piece = {"role": line.role, "content": line.content[start : start + PIECE_LENGTH]}
            yield piece | {"continued": True} if start else piece


def fitting(held: list[JsonObject], waiting: Iterable[JsonObject]) -> int:
    """How many more pieces a row has room for. An empty row always takes one."""
    size, count = len(encode(compact(held))), 0
    for piece in waiting:
        size += len(encode(compact(piece)))
        if size > ROW_BYTES and (held or count):
            break
        count += 1
    return count


def history(row: JsonObject) -> list[JsonObject]:
    try:
        entries = orjson.loads(row.get("history") or "[]")
    except orjson.JSONDecodeError:
        return []
    return [entry for entry in entries if _is_line(entry)] if isinstance(entries, list) else []


def joined(entries: Iterable[JsonObject]) -> list[DialogueLine]:
    lines: list[DialogueLine] = []
    for entry in entries:
        begun = lines.pop().content if entry.get("continued") and lines and lines[-1].role == entry["role"] else ""
        lines.append(DialogueLine.of(entry["role"], begun + entry["content"]))
    return lines


def _is_line(entry: object) -> bool:
    if not isinstance(entry, dict) or entry.get("role") not in ("user", "assistant"):
        return False
    return isinstance(entry.get("content"), str) and entry["content"] != ""
