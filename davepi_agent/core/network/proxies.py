"""The proxy for a URL."""

import ipaddress
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from ..errors import ConfigError


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def proxy_for(url: str) -> str | None:
    """Follows HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. What is meant for this machine never leaves it.

    aiohttp's `trust_env` would look them up in a thread for every request.
    """
    address, proxies = urlsplit(url), getproxies()
    kind = address.scheme if address.scheme in proxies else "all"
    if kind not in proxies or is_loopback(address.hostname or "") or proxy_bypass(address.netloc):
        return None
    proxy = proxies[kind] if "://" in proxies[kind] else f"http://{proxies[kind]}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise ConfigError(
            f"{kind.upper()}_PROXY must be an http:// or https:// URL, or NO_PROXY must list {address.hostname}."
        )
    return proxy
