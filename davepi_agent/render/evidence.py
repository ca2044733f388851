"""An answer's sources and unconfirmed figures, as JSON, as a short footer, and in full."""

import re
from collections.abc import Iterator
from datetime import datetime

from davepi_agent.core.parts import UNCONFIRMED, Evidence
from davepi_agent.core.sources import Reading, Source
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.writes import fenced

from . import payloads
from .markdown import open_fence
from .tables import clip, markdown_line

SHOWN_FIGURES, SHOWN_TABLES, FILTER_WIDTH = 8, 4, 60
# Slack gives an emoji back as its name.
_FOOTER = re.compile(rf"(?:⚠\ufe0f?|:warning:) {UNCONFIRMED}|Sources: .* · read \d")


def fields(evidence: Evidence) -> JsonObject:
    return {"sources": list(map(_source, evidence.sources)), "unconfirmed": list(evidence.unconfirmed)}


def warning(evidence: Evidence) -> str:
    figures = evidence.unconfirmed
    if not figures:
        return ""
    more = f"; and {len(figures) - SHOWN_FIGURES} more" * (len(figures) > SHOWN_FIGURES)
    return f"⚠ {UNCONFIRMED}{'; '.join(figures[:SHOWN_FIGURES])}{more}"


def summary(evidence: Evidence) -> str:
    """One line: the definitions, the resources with their rows, the filters, and the time of the oldest read."""
    sources = evidence.sources
    if not sources:
        return ""
    reads: dict[str, Reading] = {}
    for read in sorted((read for source in sources for read in source.reads), key=lambda read: -read.rows):
        reads.setdefault(read.table, read)
    tables = ", ".join(map(_table, list(reads.values())[:SHOWN_TABLES])) + ", …" * (len(reads) > SHOWN_TABLES)
    views = ", ".join(dict.fromkeys(view for source in sources for view in source.views))
    filters = "; ".join(dict.fromkeys(each for source in sources for each in _filters(source)))
    oldest = min(datetime.fromisoformat(read.at) for source in sources for read in source.reads)
    pieces = (f"{views} from {tables}" if views else tables, clip(filters, FILTER_WIDTH), f"read {_when(oldest)}")
    return f"Sources: {' · '.join(filter(None, pieces))}"


def footer(evidence: Evidence, answer: str = "", hint: str = "") -> str:
    """Markdown to add to the end of `answer`. The `hint` says how to see the sources in full."""
    line = summary(evidence)
    lines = [markdown_line(text) for text in (warning(evidence), f"{line} · {hint}" if line and hint else line) if text]
    if not lines:
        return ""
    fence = open_fence(answer)
    return (f"\n{fence[1]}" if fence else "") + "".join(f"\n\n{text}" for text in lines)


def without_footer(answer: str) -> str:
    """An answer that has come back from a client or a chat, as the model wrote it."""
    lines = answer.rstrip().split("\n")
    while lines and (not lines[-1].strip() or _FOOTER.match(lines[-1])):
        lines.pop()
    return "\n".join(lines)


def in_full(source: Source) -> str:
    """Markdown, without the rows."""
    lines = [f"{_table(read)}, read {_when(datetime.fromisoformat(read.at))}" for read in source.reads]
    lines += [f"Definition: {view}" for view in source.views] + [f"Filter: {each}" for each in _filters(source)]
    listed = "\n".join(f"- {markdown_line(line)}" for line in (*lines, *source.notes))
    return f"{listed}\n\n{fenced(source.sql)}" if source.sql else listed


def _source(source: Source) -> JsonObject:
    return {
        "sql": source.sql or None,
        "reads": [{"resource": read.table, "rows": read.rows, "readAt": read.at} for read in source.reads],
        "filters": list(_filters(source)),
        "definitions": list(source.views),
        "rows": source.rows,
        "notes": list(source.notes),
        "table": source.sample and payloads.payload(source.sample),
    }


def _filters(source: Source) -> Iterator[str]:
    yield from dict.fromkeys(read.filter for read in source.reads if read.filter not in ("", "{}"))
    yield from source.filters


def _table(read: Reading) -> str:
    return f"{read.table} ({read.rows:,} {'row' if read.rows == 1 else 'rows'})"


def _when(moment: datetime) -> str:
    return f"{moment:%H:%M}" if moment.date() == datetime.now(moment.tzinfo).date() else f"{moment:%Y-%m-%d %H:%M}"
