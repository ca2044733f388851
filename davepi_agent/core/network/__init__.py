"""What every outgoing connection shares: its proxy, and the words for why it failed."""

from .causes import why_unreachable
from .proxies import is_loopback, proxy_for

__all__ = ["is_loopback", "proxy_for", "why_unreachable"]
