"""Gathers what code can say of an answer. The check itself is loaded by the first answer that has a digit."""

import asyncio
import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, tzinfo

from davepi_agent.core.concurrency.tasks import import_late
from davepi_agent.core.messages import AssistantMessage, Message
from davepi_agent.core.parts import Evidence
from davepi_agent.core.sources import Reading, Source

log = logging.getLogger(__name__)

# A longer conversation is read in a thread.
INLINE_BYTES = 12_000
# Only the latest sources keep their rows.
SAMPLED_SOURCES = 6
_DIGIT = re.compile(r"\d")


async def evidence_for(
    answer: str, messages: Sequence[Message], size: int, background: str, sources: Sequence[Source]
) -> Evidence:
    """`size` is that of the messages. With no `sources` of its own, an answer has those of the results it quotes."""
    unconfirmed: tuple[str, ...] = ()
    if _DIGIT.search(answer):
        if f"{__package__}.check" not in sys.modules:
            await import_late(".check", __package__)
        from .check import check_figures

        try:
            if size + len(answer) > INLINE_BYTES:
                verdict = await asyncio.to_thread(check_figures, answer, tuple(messages), background)
            else:
                verdict = check_figures(answer, messages, background)
        except (ArithmeticError, RecursionError) as error:
            log.warning("The figures of an answer could not be checked: %s", type(error).__name__)
        else:
            unconfirmed = verdict.unconfirmed
            sources = sources or [source for at in verdict.quoted for source in _sources_after(messages[at:])]
    return Evidence(_distinct(sources), unconfirmed)


def _sources_after(messages: Sequence[Message]) -> tuple[Source, ...]:
    ending = next((each for each in messages if isinstance(each, AssistantMessage) and not each.calls), None)
    return ending.evidence.sources if ending and ending.evidence else ()


def _distinct(sources: Sequence[Source]) -> tuple[Source, ...]:
    """A table or chart of a handle repeats the handle's source. Rows that the model typed have none."""
    found = list({(each.sql, each.reads): each for each in sources if each.reads}.values())
    return (*(replace(each, sample=None) for each in found[:-SAMPLED_SOURCES]), *found[-SAMPLED_SOURCES:])


def in_zone(evidence: Evidence, zone: tzinfo) -> Evidence:
    """Channels show the time of a read as it is written."""

    def local(read: Reading) -> Reading:
        return replace(read, at=datetime.fromisoformat(read.at).astimezone(zone).isoformat())

    sources = (replace(source, reads=tuple(map(local, source.reads))) for source in evidence.sources)
    return replace(evidence, sources=tuple(sources)) if evidence.sources else evidence
