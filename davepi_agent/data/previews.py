"""How much of a result the model sees."""

from itertools import islice

from davepi_agent.core.codec import Json, JsonObject, compact, encode

RESULT_BYTES = 16_000
LIST_BYTES = 8_000
PREVIEW_BYTES = 2_500
# Previews are drawn from this many of the first rows.
SAMPLE_ROWS = 200
MAX_VALUES = 8
# Shorter than an id or a timestamp.
MAX_VALUE_LENGTH = 23
# Ever tighter limits on the length of a string and of an array or object.
_LIMITS = ((8000, 200), (2000, 100), (500, 50), (200, 20), (100, 5), (40, 2))
_CELL_LIMITS = (300, 30)


def list_view(handle: str, rows: list[JsonObject], count: int) -> JsonObject:
    """`rows` are the first of the `count` rows behind the handle."""
    sample = rows[:SAMPLE_ROWS]
    view: JsonObject = {"handle": handle, "totalResults": count}
    view["columns"] = list(dict.fromkeys(key for row in sample for key in row))[:100]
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
    if values := _recurring_values(sample, view["columns"]):
        view["someValues"] = values
    return view | {"preview": f"Only {len(shown)} of {count} rows are shown. Query or render {handle} to use them all."}


def _recurring_values(rows: list[JsonObject], columns: list[str]) -> dict[str, list[str]]:
    """The values of columns such as a stage, which the model needs in order to filter."""
    found = {}
    for column in columns:
        texts = [value for row in rows if isinstance(value := row.get(column), str)]
        values = sorted(set(texts))
        if 0 < len(values) <= min(MAX_VALUES, len(texts) // 2) and max(map(len, values)) <= MAX_VALUE_LENGTH:
            found[column] = values
    return dict(islice(found.items(), 10))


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
