"""Fetches a file from a platform, showing the bot's token to none but the platform's own hosts."""

from collections.abc import Mapping, Sequence

import aiohttp
from yarl import URL

from davepi_agent.core.network import proxy_for
from davepi_agent.core.requests import require_size

from .errors import Refused, Throttled, Unreachable

TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=30)
MAX_REDIRECTS = 5
CHUNK_BYTES = 2**18


async def fetch_file(address: str, headers: Mapping[str, str], api_url: str, domains: Sequence[str] = ()) -> bytes:
    """The platform's own hosts are that of `api_url` and, over HTTPS, `domains` with their subdomains."""

    def is_own(url: URL) -> bool:
        listed = any(f".{url.host}".endswith(f".{domain}") for domain in domains)
        return url.origin() == URL(api_url).origin() or (url.scheme == "https" and listed)

    try:
        if not is_own(url := URL(address, encoded=True)):
            raise Refused("it is kept outside the chat service")
        async with aiohttp.ClientSession(timeout=TIMEOUT) as session:
            for _ in range(MAX_REDIRECTS):
                sent, proxy = headers if is_own(url) else None, proxy_for(str(url))
                async with session.get(url, headers=sent, allow_redirects=False, proxy=proxy) as response:
                    if not 300 <= response.status < 400:
                        return await _body(response)
                    url = url.join(URL(response.headers.get("Location", ""), encoded=True))
                # The platform may hand over to its storage provider, who gets no token.
                if url.scheme != "https" and not is_own(url):
                    raise Refused("it is kept outside the chat service")
    except (aiohttp.ClientError, TimeoutError) as error:
        # The error's own text may hold the address, and Telegram's addresses hold the token.
        raise Unreachable(f"the chat service did not answer ({type(error).__name__})") from None
    except ValueError:
        raise Refused("its address is not valid") from None
    raise Refused("its address leads in a circle")


async def _body(response: aiohttp.ClientResponse) -> bytes:
    if response.status == 429:
        raise Throttled(1)
    if not response.ok:
        raise (Unreachable if response.status >= 500 else Refused)(f"the chat service answered {response.status}")
    require_size(response.content_length or 0)
    data = bytearray()
    async for chunk in response.content.iter_chunked(CHUNK_BYTES):
        data += chunk
        require_size(len(data))
    return bytes(data)
