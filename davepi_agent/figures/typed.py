"""Figures that the model typed into a table or chart, as inline rows or SQL literals. They are checked as prose is."""

import re
from collections.abc import Iterator, Sequence

from davepi_agent.core.sources import Source
from davepi_agent.core.storage.codec import Json
from davepi_agent.core.visuals import Table, Visual

# An amount written as text. A label such as "31-60 days" or "90+" is none.
_AMOUNT = re.compile(r"[^\d<>]{0,4}\d[\d.,' ]{0,30}[^\d+]{0,4}")


def typed_figures(visuals: Sequence[Visual], sources: Sequence[Source]) -> str:
    """One line for each."""
    typed = [source for source in sources if source.typed]
    columns = (column for visual in visuals if typed for column in _typed_columns(visual, typed))
    # Rows may be numbered.
    cells = (
        cell for column in columns if len(column) < 2 or column != list(range(1, len(column) + 1)) for cell in column
    )
    return "".join(f"\n\n: {written}" for written in dict.fromkeys(map(_written, cells)) if written)


def _typed_columns(visual: Visual, sources: Sequence[Source]) -> Iterator[list[Json]]:
    if isinstance(visual, Table):
        keys = {key for source in sources for key in source.typed}
        yield from ([row.get(each.key) for row in visual.rows] for each in visual.columns if each.key in keys)
        return
    # A series does not say which column it came from.
    seen = [row.get(key) for each in sources if each.sample for row in each.sample.rows for key in each.typed]
    yield from (list(series.values) for series in visual.series if any(n and n in seen for n in series.values))


def _written(cell: Json) -> str:
    if isinstance(cell, str):
        return cell if _AMOUNT.fullmatch(cell) else ""
    if type(cell) not in (int, float) or not cell:
        return ""
    # Without a separator, a year is seen to be one.
    return f"{cell:.15g}" if 1900 <= cell <= 2100 else f"{cell:,.15g}"
