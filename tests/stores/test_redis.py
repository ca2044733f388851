import asyncio
import contextlib
import logging
import sys
import traceback

import pytest

from davepi_agent.core.errors import ConfigError, Unavailable
from davepi_agent.core.storage.store import FORMAT_VERSION
from davepi_agent.stores import open_store
from tests.fakes.redis_server import PASSWORD
from tests.stores.conftest import until


async def subscribe_once(store):
    async with store.subscribe("once", print):
        pass


async def assert_unavailable(store):
    calls = [store.get("k"), store.put("k", b"", None), store.publish("t", b""), subscribe_once(store)]
    assert [type(error) for error in await asyncio.gather(*calls, return_exceptions=True)] == [Unavailable] * 4


async def test_keys_are_prefixed_and_databases_are_apart(redis, opened):
    ours, theirs = await opened(redis.url), await opened(f"{redis.url}/1")
    await ours.put("k", b"x", None)
    assert sorted(await redis.command("KEYS", "*")) == [b"davepi-agent-format", b"davepi-agent:k"]
    async with ours.subscribe("topic", print):
        assert (await theirs.get("k"), await theirs.publish("topic", b"")) == (None, 0)


async def test_a_newer_format_is_refused_even_after_start_up(redis, opened):
    running = await opened(redis.url)
    await redis.command("SET", "davepi-agent-format", FORMAT_VERSION + 1)
    with pytest.raises(ConfigError, match="newer davepi-agent"):
        await open_store(redis.url)
    await redis.kill()
    await redis.start()
    await assert_unavailable(running)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:{password}x@{host}",
        "redis://{host}",
        "redis://:{password}@{host}/99",
        "redis://:{password}@{host}/one",
        "redis://:{password}@{host}?colour=red",
        "redis://{host}/{password}@{host}",
        "redis://{host}#{password}@{host}",
        "redis://127.0.0.1:{password}",
    ],
)
async def test_a_bad_url_is_refused_without_its_password(redis, url, caplog):
    with pytest.raises(ConfigError, match="STORE_URL") as refusal:
        await open_store(url.format(password=PASSWORD, host=f"127.0.0.1:{redis.port}"))
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value)) + caplog.text


async def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis.asyncio", None)
    with pytest.raises(ConfigError, match="pip install redis"):
        await open_store("redis://")


async def test_start_up_data_and_subscriptions_survive_outages(redis, opened, caplog):
    caplog.set_level(logging.INFO)
    early, heard = await opened(redis.url), asyncio.Queue()
    await early.put("k", b"kept", None)
    async with early.subscribe("topic", heard.put_nowait):
        await redis.kill()
        late = await opened(redis.url)
        await asyncio.gather(assert_unavailable(early), assert_unavailable(late))
        await redis.start()
        await until(lambda: late.publish("topic", b"back"))
        assert await heard.get() == b"back"
    assert (await late.get("k"), await late.publish("once", b"")) == (b"kept", 0)
    assert "out of reach" in caplog.text and PASSWORD not in caplog.text


async def test_a_restart_fails_only_the_writes_that_had_left(redis, opened, monkeypatch):
    monkeypatch.setattr("davepi_agent.stores.redis_pipeline.PATIENCE_SECONDS", 30)
    store = await opened(redis.url)
    await store.put("k", b"kept", None)
    with redis.frozen():
        read, write = asyncio.create_task(store.get("k")), asyncio.create_task(store.increment("n", None))
        await asyncio.sleep(0.05)
        await redis.kill()
    with pytest.raises(Unavailable):
        await write
    later = asyncio.gather(store.increment("n", None), store.increment("n", None), subscribe_once(store))
    assert await store.fault()
    await redis.start()
    assert (await read, await later) == (b"kept", [1, 2, None])

    monkeypatch.setattr("davepi_agent.stores.redis_pipeline.PATIENCE_SECONDS", 0.1)
    await redis.kill()
    await assert_unavailable(store)


async def test_a_command_with_no_reply_is_not_sent_again(redis, opened, monkeypatch):
    store = await opened(redis.url)
    with monkeypatch.context() as patch, redis.frozen():
        patch.setattr("davepi_agent.stores.redis_pipeline.TIMEOUT_SECONDS", 0.2)
        with pytest.raises(Unavailable):
            await store.increment("n", None)
        await assert_unavailable(store)
    await until(lambda: store.increment("other", None))
    assert await store.get("n") == b"1"


async def test_a_refused_or_cancelled_command_leaves_the_others_their_own_replies(redis, opened):
    store = await opened(redis.url)
    await store.put("k", b"value", None)
    calls = [asyncio.create_task(call) for call in (store.get("none"), store.read("k"), store.get("k"))]
    await asyncio.sleep(0)
    calls[0].cancel()
    _, refused, value = await asyncio.gather(*calls, return_exceptions=True)
    assert (type(refused), value) == (Unavailable, b"value")


async def test_a_thousand_subscribers_share_two_connections(redis, opened):
    store, heard = await opened(redis.url), asyncio.Queue()
    async with contextlib.AsyncExitStack() as stack:
        await asyncio.gather(
            *(stack.enter_async_context(store.subscribe(f"{n}", heard.put_nowait)) for n in range(1000))
        )
        await asyncio.gather(*(store.publish(f"{n}", b"%d" % n) for n in range(1000)))
        assert [int(await heard.get()) for _ in range(1000)] == list(range(1000))
        # The third is the one that asks.
        assert (await redis.command("INFO", "clients"))["connected_clients"] == 3
