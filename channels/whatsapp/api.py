"""The Cloud API, with its failures sorted by what to do about them."""

import contextlib
from urllib.parse import quote

import aiohttp
from pydantic import SecretStr

from davepi_agent.core.network import proxy_for, why_unreachable
from davepi_agent.core.requests import require_size
from davepi_agent.core.storage.codec import Json, JsonObject

from ..delivery import PlatformError, Refused, Throttled, Undeliverable, Unreachable
from ..delivery.downloads import fetch_file

VERSION = "v25.0"
TIMEOUT_SECONDS = 30
FILE_DOMAINS = ("fbsbx.com", "fbcdn.net", "facebook.com", "whatsapp.net")
BAD_TOKEN, OUTSIDE_WINDOW = 190, 131047
# Meta sends no Retry-After. One recipient takes a message every 6 seconds; the other limits are on throughput.
WAIT_SECONDS = {131056: 6, 130429: 1, 4: 30, 80007: 30}
PASSING = frozenset({1, 2, 131000, 131016})
CLOSED = {
    BAD_TOKEN: "Meta refused WHATSAPP_ACCESS_TOKEN. It may have expired",
    131026: "the recipient cannot receive WhatsApp messages",
    131030: "the recipient is not among the test number's allowed recipients",
    131031: "the business account is locked",
    OUTSIDE_WINDOW: "the 24-hour window is closed. WhatsApp delivers only to someone who wrote to this number in the "
    "last 24 hours",
}


class WindowClosed(Undeliverable):
    pass


class CloudApi:
    def __init__(self, origin: str, number_id: str, token: SecretStr) -> None:
        self.number_id = number_id
        self.token_refused = False
        self._graph = f"{origin}/{VERSION}"
        self._url, self._token = f"{self._graph}/{number_id}", token
        self._session: aiohttp.ClientSession | None = None

    async def describe(self) -> str:
        number = await self._request("GET", "", params={"fields": "display_phone_number,verified_name"})
        return f"{number.get('display_phone_number')} ({number.get('verified_name')})"

    async def nodes(self) -> list[JsonObject]:
        """The number, its business account and the token's app, each with whether it may send."""
        health = await self._request("GET", "", params={"fields": "health_status"})
        return list(health.get("health_status", {}).get("entities", ()))

    async def subscribed_apps(self, account_id: str) -> list[str]:
        listed = await self._request("GET", "/subscribed_apps", node=account_id)
        return [app.get("whatsapp_business_api_data", {}).get("id") for app in listed.get("data", ())]

    async def send(self, message: JsonObject) -> str:
        """Returns the id of the message, if it made one."""
        sent = await self._request("POST", "/messages", json={"messaging_product": "whatsapp"} | message)
        return "".join(each.get("id", "") for each in sent.get("messages", ()))

    async def download(self, media_id: str) -> bytes:
        media = await self._request(
            "GET", "", node=quote(media_id, safe=""), params={"phone_number_id": self.number_id}
        )
        require_size(int(media.get("file_size", 0)))
        bearer = {"Authorization": f"Bearer {self._token.get_secret_value()}"}
        return await fetch_file(media.get("url", ""), bearer, self._graph, FILE_DOMAINS)

    async def upload(self, name: str, content_type: str, data: bytes) -> str:
        form = aiohttp.FormData({"messaging_product": "whatsapp", "type": content_type})
        form.add_field("file", data, filename=name, content_type=content_type)
        return str((await self._request("POST", "/media", data=form))["id"])

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _request(self, method: str, path: str, node: str = "", **content: Json) -> JsonObject:
        url = f"{self._graph}/{node}{path}" if node else self._url + path
        self._session = self._session or self._open()
        body: JsonObject = {}
        try:
            async with self._session.request(method, url, **content) as response:
                with contextlib.suppress(ValueError, aiohttp.ContentTypeError):
                    body = await response.json()
        except (aiohttp.ClientError, TimeoutError) as error:
            reason = why_unreachable(error) or type(error).__name__
            raise Unreachable(f"WhatsApp cannot be reached ({reason})") from None
        error_body = body.get("error", {})
        self.token_refused = error_body.get("code") == BAD_TOKEN
        if not response.ok:
            raise failure(error_body, response.status)
        return body

    def _open(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self._token.get_secret_value()}"},
            timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS),
            proxy=proxy_for(self._url),
        )


def failure(error: JsonObject, status: int = 400) -> PlatformError:
    code = error.get("code", 0)
    if code in WAIT_SECONDS or status == 429:
        return Throttled(WAIT_SECONDS.get(code, 1))
    # Meta's own words for a bad token can quote it, so each of these has ours.
    if code in CLOSED:
        return (WindowClosed if code == OUTSIDE_WINDOW else Undeliverable)(f"WhatsApp error {code}: {CLOSED[code]}")
    reason = f"WhatsApp error {code}: {error.get('message', '')}" if code else f"WhatsApp answered HTTP {status}"
    return Unreachable(reason) if status >= 500 or code in PASSING else Refused(reason)
