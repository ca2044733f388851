import asyncio
import contextlib

import pytest

from davepi_agent.core.errors import Unavailable
from davepi_agent.stores import open_store
from tests.fakes.redis_server import running_redis


async def until(condition):
    """Wait for an async condition, through any outage."""
    async with asyncio.timeout(20):
        while True:
            with contextlib.suppress(Unavailable):
                if await condition():
                    return
            await asyncio.sleep(0.01)


@pytest.fixture(params=["file:store.sqlite", "memory:", "redis"])
async def store(request, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        url = request.param
        if url == "redis":
            url = (await stack.enter_async_context(running_redis(tmp_path))).url
        store = await open_store(url)
        stack.push_async_callback(store.close)
        yield store
