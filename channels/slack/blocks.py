"""Block Kit. Record text goes only into fields that Slack never reads as markup."""

from collections.abc import Sequence

from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Chart, Column, Table
from davepi_agent.render.cells import format_cell, is_number, is_numeric
from davepi_agent.render.tables import MAX_CELL_WIDTH, clip

from ..delivery import Question, Refused, TooLong

MARKDOWN_LENGTH = 12_000
TABLE_COLUMNS, TABLE_CHARACTERS, PAGE_ROWS = 20, 10_000, 15
CHART_POINTS, CHART_SERIES, LABEL_LENGTH, TITLE_LENGTH = 20, 12, 20, 50
URL_LENGTH = 3000
APPROVE, REJECT, UNDO = "approve", "reject", "undo"
RATE = "rate"


def markdown(escaped: str) -> JsonObject:
    if len(escaped) > MARKDOWN_LENGTH:
        raise TooLong("markdown block")
    return {"type": "markdown", "text": escaped}


def footnote(text: str) -> JsonObject:
    return {"type": "context", "elements": [_plain(text)]}


def verbatim(text: str) -> JsonObject:
    code = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": text}]}
    return {"type": "rich_text", "elements": [code]}


def buttons(question: Question) -> JsonObject:
    shared = {"type": "button", "value": question.id}
    approve = shared | {"action_id": APPROVE, "text": _plain("Approve"), "style": "primary"}
    return {"type": "actions", "elements": [approve, shared | {"action_id": REJECT, "text": _plain("Reject")}]}


def undo_button(set_id: str) -> JsonObject:
    button = {"type": "button", "value": set_id, "action_id": UNDO, "text": _plain("Undo")}
    return {"type": "actions", "elements": [button]}


def thumbs(turn_id: str) -> JsonObject:
    buttons = {
        name: {"text": _plain(f"{word} answer: share it with the operator"), "value": f"{rating}:{turn_id}"}
        for name, word, rating in (("positive_button", "Good", "up"), ("negative_button", "Bad", "down"))
    }
    return {"type": "context_actions", "elements": [{"type": "feedback_buttons", "action_id": RATE} | buttons]}


def image(url: str, title: str) -> JsonObject:
    if len(url) > URL_LENGTH:
        raise Refused("the image's URL is too long")
    label = _short(title, MAX_CELL_WIDTH) or "Chart"
    return {"type": "image", "image_url": url, "alt_text": label, "title": _plain(label)}


def table(data: Table) -> JsonObject:
    if not data.rows or not 0 < len(data.columns) <= TABLE_COLUMNS:
        raise Refused("a table needs a row, and 1 to 20 columns")
    rows = [[_text_cell(column.label) for column in data.columns]]
    characters = sum(len(cell["text"]) for cell in rows[0])
    for row in data.rows:
        rows.append([_cell(column, row) for column in data.columns])
        characters += sum(len(cell["text"]) for cell in rows[-1])
        if characters > TABLE_CHARACTERS:
            raise TooLong("table")
    caption = clip(data.title or "", MAX_CELL_WIDTH) or "Results"
    return {"type": "data_table", "caption": caption, "rows": rows, "page_size": PAGE_ROWS}


def chart(data: Chart) -> JsonObject:
    """Raises `Refused` unless Slack's chart can show every figure and label as it is."""
    gaps = any(None in series.values for series in data.series)
    # Slack spaces its points evenly, which would bend a line over dates or numbers.
    bent = data.kind in ("line", "area") and data.scale != "category"
    if data.kind == "point" or gaps or bent or not _are_labels(data.labels, CHART_POINTS):
        raise Refused("the chart does not fit Slack's")
    title = data.title or data.y_title or "Chart"
    if data.kind == "pie":
        return {"type": "data_visualization", "title": _titled(title, data.currency), "chart": _pie(data)}
    return {"type": "data_visualization", "title": _titled(title), "chart": _plot(data)}


def _pie(data: Chart) -> JsonObject:
    if len(data.series) != 1 or len(data.labels) > CHART_SERIES or any((v or 0) <= 0 for v in data.series[0].values):
        raise Refused("a pie takes up to 12 positive values")
    return {"type": "pie", "segments": _points(data.labels, data.series[0].values)}


def _plot(data: Chart) -> JsonObject:
    # A lone series is named by the axis too, so nothing is lost by shortening its name.
    names = [series.name if data.series[1:] else _short(series.name, LABEL_LENGTH) for series in data.series]
    if not _are_labels(names, CHART_SERIES):
        raise Refused("the series do not fit Slack's chart")
    titles = {"x_label": _titled(data.x_title), "y_label": _titled(data.y_title, data.currency)}
    return {
        "type": data.kind,
        "series": [
            {"name": name, "data": _points(data.labels, series.values)}
            for name, series in zip(names, data.series, strict=True)
        ],
        "axis_config": {"categories": list(data.labels)} | {axis: title for axis, title in titles.items() if title},
    }


def _points(labels: Sequence[str], values: Sequence[float | None]) -> list[JsonObject]:
    return [{"label": label, "value": value} for label, value in zip(labels, values, strict=True)]


def _are_labels(labels: Sequence[str], most: int) -> bool:
    return 0 < len(set(labels)) == len(labels) <= most and all(0 < len(label) <= LABEL_LENGTH for label in labels)


def _titled(title: str, currency: str = "") -> str:
    unit = f" ({currency})" if currency and currency not in title else ""
    return (_short(title, TITLE_LENGTH - len(unit)) + unit).strip()


def _short(text: str, length: int) -> str:
    return clip(text, length)[:length]


def _cell(column: Column, row: JsonObject) -> JsonObject:
    value = row.get(column.key)
    cell = _text_cell(format_cell(value, column, row))
    # With its value, a number sorts as one.
    return cell | {"type": "raw_number", "value": value} if is_numeric(column) and is_number(value) else cell


def _text_cell(text: str) -> JsonObject:
    # One empty cell makes Slack refuse the whole table.
    return {"type": "raw_text", "text": clip(text, MAX_CELL_WIDTH) or "–"}


def _plain(text: str) -> JsonObject:
    return {"type": "plain_text", "text": text, "emoji": False}
