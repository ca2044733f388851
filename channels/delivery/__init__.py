"""What every chat channel shares. A channel subclasses `ChatChannel` and `Reply`, and declares its `Limits`."""

from .channel import ChatChannel
from .errors import PlatformError, Refused, Throttled, TooLong, Undeliverable, Unreachable
from .incoming import Attachment, Earlier, Incoming
from .ratings import thumb_in
from .reply import Limits, Question, Reply, Report

__all__ = [
    "Attachment",
    "ChatChannel",
    "Earlier",
    "Incoming",
    "Limits",
    "PlatformError",
    "Question",
    "Refused",
    "Reply",
    "Report",
    "Throttled",
    "TooLong",
    "Undeliverable",
    "Unreachable",
    "thumb_in",
]
