"""Finds conversations by the words in their names and messages."""

import asyncio
import bisect
import contextlib
import re
import unicodedata

from davepi_agent.core.conversations import Conversations, Summary
from davepi_agent.core.errors import NotFound
from davepi_agent.core.requests import ConversationRef

# Latin accents, Hebrew points and Arabic vowels, which people leave out when they search.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
BEFORE, AFTER = 12, 100


def folded(text: str) -> str:
    return _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text)).casefold()


async def match(conversations: Conversations, ref: ConversationRef, summary: Summary, query: str) -> str | None:
    """None unless every word is there. Otherwise the text around the first, or "" if the name has them all."""
    name = folded(summary.title or summary.preview)
    words = [word for word in folded(query).split() if word not in name]
    if not words:
        return ""
    text = summary.preview
    # One that only dAvePi still has would cost a request.
    with contextlib.suppress(NotFound):
        if await conversations.exists(ref):
            text = "\n".join(line.content for line in await conversations.read(ref))
    return await asyncio.to_thread(_excerpt, text, words)


def _excerpt(text: str, words: list[str]) -> str | None:
    whole = folded(text)
    if not all(word in whole for word in words):
        return None
    # Folding changes lengths, so the place in the text is not the place in `whole`.
    at = bisect.bisect_left(range(len(text)), whole.index(words[0]), key=lambda end: len(folded(text[:end])))
    return "…" * (at > BEFORE) + " ".join(text[max(at - BEFORE, 0) : at + AFTER].split())
