"""What every store does alike."""

import asyncio

import pytest

from davepi_agent.core.concurrency import leases
from davepi_agent.core.concurrency.leases import Lease, holding
from davepi_agent.core.errors import LeaseLost
from davepi_agent.core.storage.store import Fence
from tests.stores.conftest import until

BINARY = bytes(range(256)) * 4000


async def test_values(store):
    assert await store.get("é key") is None
    for value in (b"", BINARY):
        await store.put("é key", value, None)
        assert await store.get("é key") == value
    takes = await asyncio.gather(*(store.take("é key") for _ in range(5)))
    assert takes == [BINARY, None, None, None, None]


async def test_swap_tells_absent_from_empty_and_has_one_winner(store):
    assert not await store.swap("k", b"", b"x")
    assert await store.swap("k", None, b"")
    assert not await store.swap("k", None, b"x")
    assert sum(await asyncio.gather(*(store.swap("k", b"", BINARY) for _ in range(5)))) == 1
    assert await store.swap("k", BINARY, None)
    assert await store.get("k") is None


async def test_counters(store):
    assert await asyncio.gather(*(store.increment("n", 60) for _ in range(50))) == list(range(1, 51))
    assert await store.get("n") == b"50"


async def test_lists(store):
    assert await store.append("list", [], None) == 0
    items = [b"%d" % n for n in range(10_000)]
    assert await store.append("list", items, None) == 10_000
    assert await store.append("list", [b"", BINARY], None) == 10_002
    assert await store.read("list") == [*items, b"", BINARY]
    assert await store.read("list", 3, 2) == [b"3", b"4"]
    assert await store.read("list", 0, 0) == await store.read("list", 10_002) == await store.read("none") == []


async def test_indexes(store):
    now = 1798912345.1234567
    for member, score in [("a", 9), ("é", now), ("b", 2), ("a", 2), ("c", 0)]:
        await store.index("index", member, score, None)
    assert await store.ranked("index") == [("é", now), ("b", 2), ("a", 2), ("c", 0)]
    assert await store.ranked("index", below=now, limit=2) == [("b", 2), ("a", 2)]
    assert await store.ranked("index", below=0) == await store.ranked("index", limit=0) == []
    for _ in range(2):
        await store.unindex("index", "é")
        assert "é" not in dict(await store.ranked("index"))


async def test_delete_takes_every_kind(store):
    await store.put("value", b"x", None)
    await store.append("list", [b"x"], None)
    await store.index("index", "x", 1, None)
    await store.delete()
    await store.delete("value", "list", "index", "none")
    assert (await store.get("value"), await store.read("list"), await store.ranked("index")) == (None, [], [])


async def test_the_last_write_sets_the_lifetime_except_on_a_counter(store):
    short = 0.4
    await asyncio.gather(
        store.put("kept", b"x", short),
        store.put("kept", b"x", None),
        store.append("renewed", [b"x"], short),
        store.append("renewed", [], 60),
        store.put("value", b"x", short),
        store.swap("swapped", None, b"x", short),
        store.append("list", [b"x"], short),
        store.index("index", "x", 1, short),
        store.increment("counter", short),
        store.increment("counter", 60),
    )

    async def expired():
        return await store.get("counter") is None

    await until(expired)
    assert [await store.get(key) for key in ("kept", "value", "swapped")] == [b"x", None, None]
    assert (await store.read("renewed"), await store.ranked("index")) == ([b"x"], [])
    assert await store.append("list", [b"new"], None) == 1


async def test_a_fence_stops_writes(store):
    fence = Fence("lease", b"mine")
    await store.put("lease", b"mine", None)
    await store.put("value", b"1", None, fence)
    await store.append("list", [b"1"], None, fence)
    await store.put("gone", b"1", None)
    await store.delete("gone", "none", fence=fence)
    assert await store.get("gone") is None
    for before, after in [(b"mine", b"theirs"), (b"theirs", None)]:
        await store.swap("lease", before, after)
        with pytest.raises(LeaseLost):
            await store.put("value", b"2", None, fence)
        with pytest.raises(LeaseLost):
            await store.append("list", [b"2"], None, fence)
        with pytest.raises(LeaseLost):
            await store.delete("list", fence=fence)
    assert (await store.get("value"), await store.read("list")) == (b"1", [b"1"])


async def test_messages_reach_those_subscribed_now(store):
    first, second = asyncio.Queue(), asyncio.Queue()
    assert await store.publish("topic", b"early") == 0
    async with store.subscribe("topic", first.put_nowait):
        async with store.subscribe("topic", second.put_nowait):
            assert await store.publish("topic", b"") > 0
            assert await first.get() == await second.get() == b""
        assert await store.publish("other", b"no") == 0
        assert await store.publish("topic", BINARY) > 0
        assert await first.get() == BINARY
    assert await store.publish("topic", b"late") == 0
    assert first.empty() and second.empty()


async def test_a_lease_has_one_holder_and_is_handed_on(store):
    inside = []

    async def work(number):
        async with holding(store, "job"):
            inside.append(number)
            assert await Lease.acquire(store, "job") is None
            inside.append(number)

    await asyncio.gather(*map(work, range(8)))
    assert inside[::2] == inside[1::2] and len(inside) == 16


async def test_a_dead_holder_is_replaced_and_a_replaced_one_is_stopped(store, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.8)
    await store.put("lease:job", b"dead", 0.1)
    with pytest.raises(LeaseLost):
        async with holding(store, "job") as lease:
            await store.put(lease.fence.key, b"theirs", None)
            await asyncio.Event().wait()
    assert await store.get("lease:job") == b"theirs"
