"""Refusals that are mended by sending the request in another way, and what a model has taught so far."""

import logging
import re
from dataclasses import replace

from cachetools import LRUCache

from davepi_agent.core.model import ModelRequest

from .failures import Fault
from .quirks import NO_MEDIA, Change, Quirks, lesson_in
from .wire import PDF, WireRequest

log = logging.getLogger(__name__)

# A limit below this would only pay for a reply that is cut off.
MIN_OUTPUT_TOKENS = 1024
REMEMBERED_FILES = 10_000
# OpenRouter's credit, Anthropic's limit for older models, and OpenAI's.
_LOWER_LIMIT = re.compile(r"can only afford (\d+)|max_tokens: \d+ > (\d+)|at most (\d+) completion tokens")
_ABOUT_IMAGES = ("image", "multimodal", "vision", "mmproj")


class Repairs:
    def __init__(self, source: str, quirks: Quirks) -> None:
        self._source, self.quirks = source, quirks
        # Files that made a request fail. They go as text from then on.
        self._refused: LRUCache[str, bool] = LRUCache(REMEMBERED_FILES)

    def learn(self, change: Change) -> None:
        if any(getattr(self.quirks, name) != value for name, value in change.items()):
            self.quirks = replace(self.quirks, **change)

    def unseen(self, request: ModelRequest) -> frozenset[str]:
        return frozenset(
            name
            for name, media in request.media.items()
            if name in self._refused or not (self.quirks.pdfs if media.media_type == PDF else self.quirks.images)
        )

    def succeeded(self, attempt: WireRequest) -> None:
        self._refused.update(dict.fromkeys(attempt.unseen, True))

    def mend(self, attempt: WireRequest, fault: Fault) -> WireRequest | None:
        """Another way to send it, if the refusal points to one."""
        if lower := _LOWER_LIMIT.search(fault.wording):
            limit = int(lower[lower.lastindex or 0])
            usable = limit >= MIN_OUTPUT_TOKENS and limit < (attempt.output_tokens or limit + 1)
            return replace(attempt, output_tokens=limit) if usable else None
        if fault.is_stale_reasoning and any(attempt.natives):
            return replace(attempt, natives=[None] * len(attempt.natives), afresh=True)
        # Local servers answer 500 when a chat template or an image decoder objects.
        if fault.status not in (400, 404, 413, 415, 422, 500) or fault.is_fumble or fault.is_out_of_credit:
            return None
        if change := lesson_in(fault.wording, attempt.quirks):
            log.warning("%s refused a request, so from now on it is sent with %s", self._source, change)
            self.learn(change)
            return replace(attempt, quirks=replace(attempt.quirks, **change))
        return self._without_media(attempt, fault)

    def _without_media(self, attempt: WireRequest, fault: Fault) -> WireRequest | None:
        sent = {name: media for name, media in attempt.request.media.items() if name not in attempt.unseen}
        pdfs = {name for name, media in sent.items() if media.media_type == PDF}
        images, about_images = sent.keys() - pdfs, fault.mentions(*_ABOUT_IMAGES)
        if not sent or (fault.status in (404, 500) and not about_images and not fault.mentions("file", "pdf")):
            return None
        if fault.is_overflow and fault.status != 413:
            return None
        kind, names = ("images", images) if images and (about_images or not pdfs) else ("pdfs", pdfs)
        log.warning("%s refused a request with %s (%d), so they go as text", self._source, kind, fault.status)
        if NO_MEDIA.search(fault.wording) and not fault.mentions("format"):
            self.learn({kind: False})
        return replace(attempt, unseen=attempt.unseen | names)
