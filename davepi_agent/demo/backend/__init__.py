"""An in-memory backend that speaks the protocol of dAvePi 2.2.1, quirks and limits included."""

from .accounts import User
from .server import SampleBackend

__all__ = ["SampleBackend", "User"]
