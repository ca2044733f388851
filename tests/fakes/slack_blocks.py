"""Slack's rules for blocks, and what a reader sees of them."""

import html
import re

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block

TOKEN = re.compile(r"<(?:[!@#][^\s<>][^<>]*|[a-z][a-z0-9+.-]*:[^\s<>|]*\|[^<>]*)>")
BARE_PING = re.compile(r"(?<!\w)@(?:channel|here|everyone)\b")


class Refused(Exception):
    """The answer is `ok: false` with this error."""


def require(condition, error="invalid_blocks"):
    if not condition:
        raise Refused(error)


def check_blocks(blocks):
    require(len(blocks) <= 50)
    kinds = [block.get("type") for block in blocks]
    require(kinds.count("table") + kinds.count("data_table") <= 1)
    require(kinds.count("data_visualization") <= 2)
    require(sum(len(block["text"]) for block in blocks if block["type"] == "markdown") <= 12_000, "msg_too_long")
    for block in blocks:
        try:
            # The SDK's models hold Slack's limits, but the client does not apply them to dicts.
            Block.parse(dict(block)).to_dict()
            CHECKS[block["type"]](block)
        except SlackObjectFormationError, AttributeError, KeyError, TypeError:
            raise Refused("invalid_blocks") from None
    require(len(visible(blocks)) <= 13_000, "msg_blocks_too_long")


def _check_table(block):
    cells = [cell for row in block["rows"] for cell in row]
    require(all(cell["type"] in ("raw_text", "raw_number") and cell["text"].strip() for cell in cells))
    require(all(type(cell["value"]) in (int, float) for cell in cells if cell["type"] == "raw_number"))
    require(sum(len(cell["text"]) for cell in cells) <= 10_000)


def _check_chart(block):
    chart = block["chart"]
    if chart["type"] == "pie":
        require(all(part["value"] > 0 and 0 < len(part["label"]) <= 20 for part in chart["segments"]))
        require(1 <= len(chart["segments"]) <= 12)
        return
    categories, names = chart["axis_config"]["categories"], [series["name"] for series in chart["series"]]
    for labels, most in ((categories, 20), (names, 12)):
        require(1 <= len(set(labels)) == len(labels) <= most and all(0 < len(label) <= 20 for label in labels))
    for series in chart["series"]:
        require([point["label"] for point in series["data"]] == categories)
        require(all(type(point["value"]) in (int, float) for point in series["data"]))


def _check_actions(block):
    buttons = block["elements"]
    require(len({button["action_id"] for button in buttons}) == len(buttons))
    require(all(0 < len(button["text"]["text"]) <= 75 and len(button["value"]) <= 2000 for button in buttons))


def _check_context_actions(block):
    for element in block["elements"]:
        require(element["type"] == "feedback_buttons" and len(block["elements"]) <= 5)
        for button in (element["positive_button"], element["negative_button"]):
            require(button["text"]["type"] == "plain_text" and 0 < len(button["text"]["text"]) <= 75)
            require(0 < len(button["value"]) <= 2000)


CHECKS = {
    "markdown": lambda block: require(block["text"].strip()),
    "section": lambda block: require(0 < len(block["text"]["text"]) <= 3000),
    "context": lambda block: require(all(0 < len(part["text"]) <= 3000 for part in block["elements"])),
    "rich_text": lambda block: require(all(leaf["text"] for part in block["elements"] for leaf in part["elements"])),
    "image": lambda block: require(block["alt_text"] and block["image_url"]),
    "table": _check_table,
    "data_table": _check_table,
    "data_visualization": _check_chart,
    "actions": _check_actions,
    "context_actions": _check_context_actions,
}


def decoded(text):
    return re.sub("&(amp|lt|gt);", lambda entity: html.unescape(entity[0]), text)


def visible(blocks):
    return "\n".join(filter(None, map(_words, blocks)))


def _words(part):
    if "rows" in part:
        rows = [" | ".join(cell["text"] for cell in row) for row in part["rows"]]
        return "\n".join([part.get("caption", ""), *rows])
    if part["type"] in ("actions", "context_actions", "image", "data_visualization"):
        return ""
    if "elements" in part:
        return visible(part["elements"])
    if isinstance(part["text"], dict):
        return _words(part["text"])
    return decoded(part["text"]) if part["type"] in ("markdown", "mrkdwn") else part["text"]


def live_markup(part):
    """The mentions and disguised links that Slack would act on, anywhere in a block or a list of them."""
    if isinstance(part, list):
        return [token for item in part for token in live_markup(item)]
    if not isinstance(part, dict):
        return []
    if part.get("type") in ("markdown", "mrkdwn"):
        return TOKEN.findall(part["text"]) + ([] if part.get("verbatim") else BARE_PING.findall(part["text"]))
    if part.get("type") in ("broadcast", "user", "usergroup"):
        return [part["type"]]
    return live_markup(list(part.values()))
