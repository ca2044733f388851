"""HTTP to the backend: one pool, and failures as our own errors."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

import aiohttp
import orjson

from davepi_agent.core.errors import BackendError, BackendTimeout, BackendUnreachable
from davepi_agent.core.network import proxy_for
from davepi_agent.core.storage.codec import Json

from .retries import Retries

log = logging.getLogger(__name__)

# Node closes an idle connection after 5 seconds. A request sent just then would fail with its outcome unknown.
KEEPALIVE_SECONDS = 4


@dataclass(frozen=True, slots=True)
class Credential:
    bearer: str | None = field(default=None, repr=False)
    client_id: str | None = None

    def headers(self) -> dict[str, str]:
        if self.bearer:
            return {"Authorization": f"Bearer {self.bearer}"}
        return {"X-Client-Id": self.client_id} if self.client_id else {}


ANONYMOUS = Credential()


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Json:
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError:
            raise BackendError(f"The data backend gave an unreadable reply (HTTP {self.status}).") from None

    @property
    def failure(self) -> BackendError:
        return BackendError(f"The data backend failed (HTTP {self.status}).")


async def _never_twice(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would repeat a PUT or DELETE whose connection broke, and the backend would run its hooks again."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method == "GET" or isinstance(error, aiohttp.ClientConnectorError):
            raise
        raise aiohttp.ClientConnectionError from error


class Http:
    def __init__(self, base_url: str, timeout_seconds: float, retry_seconds: float = 0) -> None:
        # Wraps what is safe to repeat. `request` itself never sends anything twice.
        self.retrying = Retries(retry_seconds)
        self.timeout_seconds = timeout_seconds
        # Whether the last request got any reply; None before the first.
        self.reachable: bool | None = None
        self._base_url = base_url
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=200, keepalive_timeout=KEEPALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=timeout_seconds, sock_connect=min(timeout_seconds, 10)),
            proxy=proxy_for(base_url),
            middlewares=[_never_twice],
            # The pool serves every identity.
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept": "application/json, text/event-stream", "Content-Type": "application/json"},
        )

    async def request(
        self,
        method: str,
        path: str,
        credential: Credential = ANONYMOUS,
        body: bytes | None = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> HttpResponse:
        """Any status is returned. Raises `BackendError` only when there is no reply."""
        url, headers = self._base_url + path, {**(headers or {}), **credential.headers()}
        try:
            async with self._session.request(
                method, url, data=body, params=query, headers=headers, allow_redirects=False
            ) as response:
                reply = HttpResponse(response.status, response.headers, await response.read())
        except aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError:
            self._note(False)
            raise BackendUnreachable("The data backend cannot be reached.") from None
        except TimeoutError:
            self._note(False)
            raise BackendTimeout("The data backend took too long to answer.") from None
        except aiohttp.ClientError:
            raise BackendError("The connection to the data backend broke.") from None
        self._note(True)
        return reply

    async def close(self) -> None:
        await self._session.close()

    def _note(self, reachable: bool) -> None:
        if reachable and self.reachable is False:
            log.info("The dAvePi backend is back")
        elif not reachable and self.reachable is not False:
            log.warning("The dAvePi backend at DAVEPI_URL is not answering; the agent will keep trying")
        self.reachable = reachable
