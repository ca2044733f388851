"""python-telegram-bot's client on aiohttp, with its errors in the delivery layer's terms."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import aiohttp
from aiolimiter import AsyncLimiter
from telegram import Bot, error
from telegram.request import BaseRequest, RequestData
from telegram.warnings import PTBDeprecationWarning

from davepi_agent.core.network import proxy_for, why_unreachable
from davepi_agent.core.storage.codec import JsonObject

from ..delivery import Refused, Throttled, TooLong, Undeliverable, Unreachable
from ..delivery.downloads import fetch_file

TIMEOUT_SECONDS = 30
CONNECT_SECONDS = 10
UPDATES = ["message", "edited_message", "callback_query", "stopped_message_generation"]


class Transport(BaseRequest):
    """Stands in for the SDK's httpx client, which logs each URL, and so the token in it."""

    def __init__(self, token: str, proxy: str | None) -> None:
        self._token = token.encode()
        self._http = aiohttp.ClientSession(proxy=proxy)

    @property
    def read_timeout(self) -> float:
        return TIMEOUT_SECONDS

    async def initialize(self) -> None:
        pass

    async def shutdown(self) -> None:
        await self._http.close()

    async def do_request(
        self,
        url: str,
        method: str,
        request_data: RequestData | None = None,
        read_timeout: Any = None,
        write_timeout: Any = None,
        connect_timeout: Any = None,
        pool_timeout: Any = None,
    ) -> tuple[int, bytes]:
        # Unquoted, so that a file's name keeps its accents.
        form = aiohttp.FormData(request_data.json_parameters if request_data else {}, quote_fields=False)
        for name, (filename, content, mimetype) in (request_data.multipart_data if request_data else {}).items():
            form.add_field(name, content, filename=filename, content_type=mimetype)
        seconds = read_timeout if isinstance(read_timeout, int) else TIMEOUT_SECONDS
        timeout = aiohttp.ClientTimeout(total=seconds + CONNECT_SECONDS, sock_connect=CONNECT_SECONDS)
        try:
            async with self._http.request(method, url, data=form, timeout=timeout) as response:
                # A proxy's error page may quote the URL.
                return response.status, (await response.read()).replace(self._token, b"[token]")
        except (aiohttp.ClientError, TimeoutError) as failure:
            reason = why_unreachable(failure) or type(failure).__name__
            raise error.NetworkError(f"Telegram is out of reach ({reason})") from None


class Api:
    def __init__(self, origin: str, token: str) -> None:
        # Its debug lines hold the token and every message.
        logging.getLogger("telegram").setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", "Please use 'Bot.(getUpdates|getFile)'")
        warnings.filterwarnings("ignore", ".*`retry_after`", PTBDeprecationWarning)
        self._transport = Transport(token, proxy_for(origin))
        self._origin, self._token = origin, token
        self.bot = Bot(token, f"{origin}/bot", request=self._transport, get_updates_request=self._transport)
        # Never more than Telegram's 30 messages in any second.
        self.pace = AsyncLimiter(4, 4 / 25)

    async def updates(self, offset: int | None, hold: int) -> list[JsonObject]:
        """Unparsed, because `Bot.get_updates` fails a whole batch, for ever, over one update that it cannot read."""
        wanted = {"offset": offset, "timeout": hold, "allowed_updates": UPDATES}
        with translated():
            updates: list[JsonObject] = await self.bot.do_api_request("getUpdates", wanted, read_timeout=hold + 5)
        return updates

    async def download(self, file_id: str) -> bytes:
        """Not the SDK's download, which has no limit on size, and reads the local disk if the path exists there."""
        with translated():
            file = await self.bot.do_api_request("getFile", {"file_id": file_id})
        path = quote(file.get("file_path", ""))
        return await fetch_file(f"{self._origin}/file/bot{self._token}/{path}", {}, self._origin)

    async def close(self) -> None:
        await self._transport.shutdown()


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except error.RetryAfter as failure:
        wait = failure.retry_after
        raise Throttled(wait.total_seconds() if isinstance(wait, timedelta) else wait) from None
    except error.InvalidToken, error.EndPointNotFound:
        raise Undeliverable("Telegram rejected TELEGRAM_BOT_TOKEN. Copy it again from @BotFather.") from None
    except error.Forbidden as failure:
        raise Undeliverable(failure.message) from None
    except error.BadRequest as failure:
        reason = failure.message.lower().replace("_", " ")
        if "chat not found" in reason:
            raise Undeliverable(failure.message) from None
        raise (TooLong if "too long" in reason else Refused)(failure.message) from None
    except error.TelegramError as failure:
        raise Unreachable(failure.message) from None
