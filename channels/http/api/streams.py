"""Server-sent events."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import orjson
from aiohttp import web

from davepi_agent.core.storage.codec import JsonObject

HEARTBEAT_SECONDS = 15
# How long a write waits for its decision while a client holds a stream open.
APPROVAL_SECONDS = 120
TURN_HEADER = "X-Turn-Id"


def frame(name: str, data: JsonObject, turn_id: str, number: int) -> bytes:
    return f"id: {turn_id}:{number}\nevent: {name}\ndata: ".encode() + orjson.dumps(data) + b"\n\n"


@contextlib.asynccontextmanager
async def event_stream(request: web.Request, turn_id: str) -> AsyncIterator[web.StreamResponse]:
    """Send the headers now, and keep proxies from closing or buffering the stream."""
    response = web.StreamResponse(
        headers={
            "Content-Type": "text/event-stream; charset=utf-8",
            "Cache-Control": "no-store, no-transform",
            "X-Accel-Buffering": "no",
            TURN_HEADER: turn_id,
        }
    )
    # If the client has gone already, the first write fails too, and ends the block.
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
    heartbeat: asyncio.TimerHandle | asyncio.Task[None]

    def start_beating() -> None:
        nonlocal heartbeat
        heartbeat = asyncio.create_task(_beat(response))

    # Most streams end before the first beat, and a timer is cheaper to cancel than a task.
    heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, start_beating)
    try:
        with contextlib.suppress(ConnectionError):
            yield response
    finally:
        heartbeat.cancel()


async def _beat(response: web.StreamResponse) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            await response.write(b": ping\n\n")
            await asyncio.sleep(HEARTBEAT_SECONDS)
