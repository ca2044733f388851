"""What the fake model can be told to do. Steps add up: `say("a") + hold(event) + say("b") + call("t", {})`."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    parts: tuple

    def __add__(self, other):
        return Step(self.parts + other.parts)


def _step(kind, **fields):
    return Step(((kind, fields),))


def say(text, gap=0.0):
    """A string, or a list of deltas `gap` seconds apart."""
    return _step("say", deltas=[text] if isinstance(text, str) else list(text), gap=gap)


def call(name, args=None, id=None):
    """A string for `args` is sent as it is, broken or not."""
    return _step("call", name=name, arguments=args if isinstance(args, str) else json.dumps(args or {}), id=id)


def fail(status, retry_after=None, message="The fake failed.", kind="api_error"):
    """An HTTP error. A 429 or 5xx is retried; `retry_after=0` makes that 4 quick attempts."""
    return _step("fail", status=status, retry_after=retry_after, message=message, type=kind)


def overflow():
    """The provider's own error for a prompt that is too long."""
    return _step("overflow")


def stream_error(message="Overloaded"):
    """An error event inside a 200."""
    return _step("stream_error", message=message)


def cut(abort=False):
    """End the stream before its final event: cleanly, or by dropping the connection."""
    return _step("cut", abort=abort)


def stall(pings=False):
    """Send nothing more, or only keep-alives."""
    return _step("stall", pings=pings)


def hold(event):
    """Wait for an `asyncio.Event`. Alone, it is followed by `say("ok")`."""
    return _step("hold", event=event)


def stop(reason):
    """End with "length", "refusal", or any stop reason of the provider's."""
    return _step("stop", reason=reason)


def raw(*events):
    """Events exactly as given (bytes as they are, anything else as a data line), and nothing before or after."""
    return _step("raw", events=events)
