"""The backend's rate limits, as its response headers tell them."""

import math

from davepi_agent.core.errors import RateLimited

from .http import HttpResponse

WINDOW_SECONDS = 900


def seconds_left(reply: HttpResponse) -> int:
    """Until the backend's rate limit starts afresh."""
    said = reply.headers.get("Retry-After") or reply.headers.get("RateLimit-Reset", "")
    return int(said) if said.isdecimal() else WINDOW_SECONDS


def wait(reason: str, seconds: float) -> RateLimited:
    minutes = max(math.ceil(seconds / 60), 1)
    return RateLimited(f"{reason} Try again in {minutes} minute{'s' if minutes > 1 else ''}.", math.ceil(seconds))


def rate_limited(reply: HttpResponse) -> RateLimited:
    return wait("The data backend is limiting requests for now.", seconds_left(reply))
