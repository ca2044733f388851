"""Where a model is served, and the official SDK's client for it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from davepi_agent.core.concurrency.tasks import import_late
from davepi_agent.core.network import httpx_context, proxy_for, why_unreachable

from .failures import UNREACHABLE, Fault

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from httpx2 import Response
    from openai import AsyncOpenAI

CONNECT_SECONDS = 10
KEEP_ALIVE_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Endpoint:
    sdk: Literal["anthropic", "openai"]
    model: str
    url: str
    key: str = field(repr=False)
    # The settings that errors name.
    url_variable: str
    key_variable: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SdkClient:
    client: AsyncAnthropic | AsyncOpenAI
    sdk: ModuleType
    base_url: str = field(repr=False)
    # What reading a response can raise.
    read_errors: tuple[type[Exception], ...]

    async def request(self, path: str, body: bytes | None, stream: bool = False) -> Response:
        """POST the bytes as they are, or GET without any. The SDK's typed methods would walk the whole history."""
        import httpx2

        client: Any = self.client
        # The SDK would parse a relative URL three times, and deep-copy the default of each option that is left out.
        url = self.base_url + path if path.startswith("/") else path
        options = {"headers": {}, "max_retries": 0, "timeout": client.timeout}
        try:
            if body is None:
                response: Response = await client.get(url, cast_to=httpx2.Response, options=options)
            else:
                response = await client.post(url, cast_to=httpx2.Response, content=body, stream=stream, options=options)
        except self.sdk.APIStatusError as error:
            raise Fault.of_response(error.status_code, error.response.content, error.response.headers) from None
        except self.read_errors as error:
            raise Fault(UNREACHABLE, why_unreachable(error) or repr(error.__cause__ or error)) from None
        return response


async def connect(endpoint: Endpoint) -> SdkClient:
    # In a thread, because making a client reads the system's certificates.
    return await asyncio.to_thread(_connect, endpoint, await import_late(endpoint.sdk))


def _connect(endpoint: Endpoint, sdk: ModuleType) -> SdkClient:
    import aiohttp
    import httpx2

    # To aiohttp 0 means no cap, while None would mean 100. A redirect would carry the key to another host.
    limits = httpx2.Limits(max_connections=0, keepalive_expiry=KEEP_ALIVE_SECONDS)
    transport = {"verify": httpx_context(), "proxy": proxy_for(endpoint.url), "trust_env": False}
    client = (sdk.AsyncAnthropic if endpoint.sdk == "anthropic" else sdk.AsyncOpenAI)(
        api_key=endpoint.key,
        base_url=endpoint.url,
        default_headers=endpoint.headers,
        default_query=endpoint.query,
        max_retries=0,
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        http_client=sdk.DefaultAioHttpClient(limits=limits, follow_redirects=False, **transport),
    )
    if endpoint.sdk == "openai" and endpoint.key_variable != "OPENAI_API_KEY":
        # The SDK takes these from the environment, and they are no business of another provider's.
        client.organization = client.project = None
    read_errors = (sdk.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError)
    return SdkClient(client, sdk, str(client.base_url).removesuffix("/"), read_errors)
