"""What every outgoing connection shares: its proxy, its authorities, and the words for why it failed."""

from .causes import why_unreachable
from .proxies import is_loopback, proxy_for
from .tls import add_authorities, httpx_context

__all__ = ["add_authorities", "httpx_context", "is_loopback", "proxy_for", "why_unreachable"]
