"""How much of a result the model sees."""

from collections.abc import Collection, Iterable
from itertools import islice

from davepi_agent.core.storage.codec import Json, JsonObject, compact, encode
from davepi_agent.core.visuals import Column

from .datasets import Dataset
from .sql.messages import FEW_VALUES

RESULT_BYTES = 16_000
LIST_BYTES = 8_000
PREVIEW_BYTES = 2_500
# Previews are drawn from this many of the first rows.
SAMPLE_ROWS = 200
# Few-valued columns are looked for in no more bytes of rows than this.
SURVEYED_BYTES = 2_000_000
# Shorter than an id or a timestamp.
MAX_VALUE_LENGTH = 23
# Ever tighter limits on the length of a string and of an array or object.
_LIMITS = ((8000, 200), (2000, 100), (500, 50), (200, 20), (100, 5), (40, 2))
_CELL_LIMITS = (300, 30)


def list_view(handle: str, dataset: Dataset, count: int) -> JsonObject:
    """`dataset` has the first of the `count` rows behind the handle, or all."""
    sample = dataset.rows.first(SAMPLE_ROWS)
    view: JsonObject = {"handle": handle, "totalResults": count, "columns": dataset.top_level[:100]}
    if len(sample) == count and len(encode(sample)) <= LIST_BYTES:
        return view | {"results": sample}
    # When the model may see every row by shortening long values, that is worth more room.
    room = LIST_BYTES if len(sample) == count else PREVIEW_BYTES
    shown: list[JsonObject] = []
    for row in sample:
        shown.append(short := cut(_shortened(row, *_CELL_LIMITS), PREVIEW_BYTES))
        if (room := room - len(encode(short))) < 0:
            break
    view["results"] = shown
    if len(shown) == count:
        return view | {"preview": "Long values are cut here. They are whole in the handle."}
    whole = dataset.rows.count == count and dataset.rows.size <= SURVEYED_BYTES
    if whole and (values := recurring_values(dataset.rows, dataset.top_level)):
        view["someValues"] = values
    return view | {"preview": f"Only {len(shown)} of {count} rows are shown. Query or render {handle} to use them all."}


def recurring_values(rows: Iterable[JsonObject], keys: Collection[str]) -> dict[str, list[str]]:
    """The values of columns such as a stage, which the model needs in order to filter."""
    texts: dict[str, list[str]] = {key: [] for key in keys}
    for row in rows:
        for key, value in row.items():
            if isinstance(value, str) and key in texts:
                texts[key].append(value)
    found = {}
    for key, held in texts.items():
        values = sorted(set(held))
        if 0 < len(values) <= min(FEW_VALUES, len(held) // 2) and max(map(len, values)) <= MAX_VALUE_LENGTH:
            found[key] = values
    return dict(islice(found.items(), 10))


def currencies(columns: Iterable[Column]) -> JsonObject:
    """Of each amount: its code, or which column has it."""
    found = {
        each.key: " or else ".join(filter(None, (each.currency_key and f"as in {each.currency_key}", each.currency)))
        for each in columns
        if each.kind == "money" and (each.currency or each.currency_key)
    }
    return {"currencies": found} if found else {}


def remarks(dataset: Dataset) -> JsonObject:
    """What goes with the figures from a dataset, whatever the tool."""
    source = dataset.source
    said = {"notes": source.notes, "warnings": source.warnings, "typed": source.typed}
    return {name: list(each) for name, each in said.items() if each}


def values_warning(field: str, others: Iterable[str]) -> str:
    return f"{field} also holds {compact(sorted(others))}. If the question means any of those too, run it again."


def cut(value: Json, budget: int = RESULT_BYTES) -> Json:
    """The value itself if it fits. Otherwise its long parts are shortened, and it says so."""
    size = len(encode(value))
    if size <= budget:
        return value
    notice = f"Shortened from {size:,} bytes; … marks what is missing."
    if not isinstance(value, str):
        record = value if isinstance(value, dict) else {"value": value}
        kept = {"cut": notice} | ({"warning": _shortened(record["warning"], 2000, 20)} if "warning" in record else {})
        for limits in _LIMITS:
            short = {key: _shortened(each, *limits) for key, each in islice(record.items(), 200)} | kept
            if len(record) <= 200 and len(encode(short)) <= budget:
                return short
        return {"start": _start(compact(value), budget // 2)} | kept
    return f"{_start(value, budget)}\n[{notice}]"


def _start(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore") + "…"


def _shortened(value: Json, length: int, items: int, depth: int = 5) -> Json:
    if isinstance(value, str):
        return value if len(value) <= length else f"{value[:length]}…"
    if not isinstance(value, (list, dict)):
        return value
    if not depth:
        return "…"
    more = f"… {len(value) - items} more"
    if isinstance(value, list):
        first = [_shortened(each, length, items, depth - 1) for each in value[:items]]
        return [*first, more] if len(value) > items else first
    fields = {key: _shortened(each, length, items, depth - 1) for key, each in islice(value.items(), items)}
    return fields | {"…": more} if len(value) > items else fields
