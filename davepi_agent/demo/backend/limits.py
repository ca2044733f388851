"""The limits that every request meets before its route."""

import json
import math
import time

from aiohttp import web

from .errors import ApiError

BODY_LIMIT = 102_400


async def json_body(request: web.Request) -> object:
    if request.content_type != "application/json":
        return {}
    try:
        return json.loads(await request.read() or "{}")
    except web.HTTPRequestEntityTooLarge:
        raise ApiError("INTERNAL", "request entity too large", 413) from None
    except ValueError as error:
        raise ApiError("INTERNAL", str(error), 400) from None


class RateLimit:
    """A fixed window that all callers share, as they do behind one address."""

    def __init__(self, limit: int, seconds: int, message: str) -> None:
        self._limit = limit
        self._seconds = seconds
        self._message = message
        self._used = 0
        self._ends = 0.0

    def count(self, reply_headers: dict[str, str]) -> None:
        now = time.monotonic()
        if now >= self._ends:
            self._used, self._ends = 0, now + self._seconds
        self._used += 1
        reset = str(math.ceil(self._ends - now))
        reply_headers["RateLimit-Policy"] = f"{self._limit};w={self._seconds}"
        reply_headers["RateLimit-Limit"] = str(self._limit)
        reply_headers["RateLimit-Remaining"] = str(max(self._limit - self._used, 0))
        reply_headers["RateLimit-Reset"] = reset
        if self._used > self._limit:
            reply_headers["Retry-After"] = reset
            raise ApiError("RATE_LIMITED", self._message)
