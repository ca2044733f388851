"""Slack's Web API, with its failures sorted by what to do about them."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

import aiohttp
from pydantic import SecretStr

from davepi_agent.core.concurrency.tasks import import_late
from davepi_agent.core.network import proxy_for, why_unreachable
from davepi_agent.core.storage.codec import Json

from ..delivery import PlatformError, Refused, Throttled, TooLong, Undeliverable, Unreachable
from ..delivery.downloads import fetch_file

if TYPE_CHECKING:
    from slack_sdk.web.async_client import AsyncWebClient
    from slack_sdk.web.async_slack_response import AsyncSlackResponse

TIMEOUT_SECONDS = 30
FILE_DOMAINS = ("slack.com", "slack-gov.com")
BAD_TOKEN = frozenset({"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"})
CLOSED = BAD_TOKEN | {
    "cannot_dm_bot",
    "channel_not_found",
    "is_archived",
    "messages_tab_disabled",
    "not_in_channel",
    "restricted_action",
    "restricted_action_non_threadable_channel",
    "restricted_action_read_only_channel",
    "restricted_action_thread_locked",
    "restricted_action_thread_only_channel",
    "user_disabled",
}
PASSING = frozenset({"internal_error", "fatal_error", "service_unavailable", "request_timeout", "team_added_to_org"})
TOO_LONG = frozenset({"msg_too_long", "msg_blocks_too_long", "msg_blocks_too_many"})


class SlackApi:
    def __init__(self, token: SecretStr, base_url: str) -> None:
        self._token, self._base_url = token, base_url
        self._client: AsyncWebClient | None = None
        # Slack's word for why it refused the bot token, until a call succeeds again.
        self.token_fault = ""

    async def client(self) -> AsyncWebClient:
        if self._client is None:
            sdk = await import_late("slack_sdk.web.async_client")
            self._client = self._client or self._build(sdk.AsyncWebClient)
        return self._client

    async def call(self, method: str, **arguments: Json) -> AsyncSlackResponse:
        """One attempt at one of the SDK's methods. Raises a `PlatformError`."""
        client = await self.client()
        from slack_sdk.errors import SlackApiError, SlackRequestError

        with_bot_token = "app_token" not in arguments
        try:
            response: AsyncSlackResponse = await getattr(client, method)(**arguments)
        except SlackApiError as error:
            # After a body that is not JSON, `response` is aiohttp's and has neither attribute.
            status, body = getattr(error.response, "status_code", 502), getattr(error.response, "data", None)
            code = str(body.get("error", "")) if isinstance(body, dict) else ""
            if code in BAD_TOKEN and with_bot_token:
                self.token_fault = code
            raise _failure(method, status, code, error.response.headers) from None
        except (aiohttp.ClientError, TimeoutError, SlackRequestError) as error:
            raise Unreachable(f"{method}: {why_unreachable(error) or type(error).__name__}") from None
        if with_bot_token:
            self.token_fault = ""
        return response

    async def download(self, url: str) -> bytes:
        bearer = {"Authorization": f"Bearer {self._token.get_secret_value()}"}
        return await fetch_file(url, bearer, self._base_url, FILE_DOMAINS)

    async def close(self) -> None:
        if self._client and self._client.session:
            await self._client.session.close()

    def _build(self, make: type[AsyncWebClient]) -> AsyncWebClient:
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS))
        # The SDK's own retries would be made for posts too, and would ignore our deadlines.
        client = make(self._token.get_secret_value(), self._base_url, session=session, retry_handlers=[])
        # The SDK follows HTTPS_PROXY but not NO_PROXY.
        client.proxy = proxy_for(self._base_url)
        # Its successor is only for apps declared as agents. When it is refused, the status becomes a message.
        warnings.filterwarnings("ignore", "assistant.threads.setStatus is deprecated")
        return client


def _failure(method: str, status: int, code: str, headers: Mapping[str, str]) -> PlatformError:
    if status == 429 or code in ("ratelimited", "rate_limited"):
        wait = headers.get("Retry-After", "")
        return Throttled(int(wait) if wait.isdigit() else 1)
    reason = f"{method}: {code or f'HTTP {status}'}"
    if status >= 500 or code in PASSING:
        return Unreachable(reason)
    if code in CLOSED:
        return Undeliverable(reason)
    return TooLong(reason) if code in TOO_LONG else Refused(reason)
