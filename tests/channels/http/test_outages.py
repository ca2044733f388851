"""What a caller meets while dAvePi, the store, the clock or another client misbehaves."""

import asyncio
import contextlib
import resource
import sqlite3
import time

import aiohttp
import pytest

from davepi_agent.channels import listening
from davepi_agent.core.concurrency.leases import Lease
from davepi_agent.core.errors import ConfigError
from davepi_agent.stores import open_store
from tests.channels.http.conftest import first, read_all, read_until
from tests.fakes.llm import call, hold, say
from tests.stores.conftest import until as eventually
from tests.turns import OPERATOR, until

FILE = "file:store.sqlite"


async def answer(client, message="hi", **body):
    response = await client.chat(message, stream=False, **body)
    return response.status, await response.json()


async def listed(client):
    return [each["conversationId"] for each in (await client.json("/conversations"))["conversations"]]


async def test_a_read_is_retried_and_a_long_outage_fails_at_once(serve, llm, backend):
    client = await serve(davepi_retry_seconds=0.5)
    llm.responder = lambda request: say("Seen.") if request.tool_results else call("list_deal")
    for fault in (
        lambda: backend.fail_next(502, 2, tool="list_deal"),
        lambda: backend.drop_next_reply(tool="list_deal"),
    ):
        fault()
        assert (await answer(client))[0] == 200
        assert "amount" in llm.requests[-1].tool_results[0]

    backend.fail_next(502, 1000, tool="list_deal")
    assert (await answer(client))[1]["error"]["code"] == "BACKEND_ERROR"
    backend.calls.clear()
    assert (await answer(client))[0] == 502
    assert len(backend.calls) == 1


async def test_stored_conversations_are_served_without_the_backend(serve, backend):
    client = await serve(agent_key="demo")
    await answer(client, conversationId="c")
    backend.fail_next(502, 1000)
    assert await listed(client) == ["c"]
    assert (await answer(client, conversationId="c"))[0] == 200
    assert len((await client.json("/conversations/c"))["history"]) == 4


@pytest.mark.parametrize("step", [15, 100 * 86_400, -86_400])
async def test_a_moved_clock_loses_no_lease_and_no_conversation(serve, llm, monkeypatch, step):
    client, go, now = await serve(store_url=FILE, davepi_url=None, davepi_bearer=None), asyncio.Event(), time.time
    await answer(client, conversationId="old")
    other = await open_store(FILE)
    await other.put("brief", b"", 0.05)
    llm.script(say("So") + hold(go))
    running = await client.chat(conversationId="new")
    await read_until(running, "token")
    monkeypatch.setattr(time, "time", lambda: now() + step)
    go.set()
    assert (await read_all(running))[-1].event == "done"
    await answer(client, conversationId="newer")
    await asyncio.sleep(0.05)
    assert await other.get("brief") is None
    await other.close()
    assert sorted(await listed(client)) == ["new", "newer", "old"]


@pytest.mark.parametrize("store", [FILE, "redis"])
async def test_a_shorter_retention_reaches_old_conversations(serve, llm, redis, store):
    url = redis.url if store == "redis" else store
    client = await serve(store_url=url, agent_writes="allow")
    llm.script(call("list_deal"), call("create_account", {"record": {"accountName": "Nova"}}))
    await answer(client, conversationId="old")
    assert await client.app.store.scan("change-set:")
    await client.app.close()
    client = await serve(store_url=url, agent_retention_days=0.001 / 86_400)

    async def gone():
        return not await client.app.store.scan("conversation:") + await client.app.store.scan("change-set:")

    await eventually(gone)
    assert (await client.get("/conversations/old")).status == 404


async def test_what_a_longer_retention_keeps_is_still_listed(serve):
    client = await serve(store_url="file:store.sqlite", agent_retention_days=1)
    turn = (await client.chat(conversationId="c", stream=False)).headers["X-Turn-Id"]
    await client.request("PUT", f"/conversations/c/feedback/{turn}", json={"rating": "up"})
    await client.app.close()
    client = await serve(store_url="file:store.sqlite", agent_retention_days=30)

    async def applied():
        return await client.app.store.get("retention") == b"2592000.0"

    await eventually(applied)
    with contextlib.closing(sqlite3.connect("store.sqlite")) as database, database:
        database.execute("UPDATE keys SET expires = expires - 2 * 86400")
    assert (await client.get("/conversations/c")).status == 200
    listed = [len((await client.json(f"/{name}"))[name]) for name in ("conversations", "feedback")]
    assert listed == [1, 1]


async def test_a_full_disk_is_not_ready_until_there_is_room(serve, caplog):
    client = await serve(store_url=FILE, llm_context_tokens=200_000)
    await answer(client)
    database = client.app.store._db
    database.execute(f"PRAGMA max_page_count = {database.execute('PRAGMA page_count').fetchone()[0] + 8}")
    assert (await client.get("/ready")).status == 200
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("davepi_agent.core.concurrency.leases.LEASE_SECONDS", 0.4)
        assert (await answer(client, "x" * 50_000, conversationId="c"))[0] == 503
    assert (await client.get("/ready")).status == 503
    assert "disk is full" in caplog.text
    database.execute("PRAGMA max_page_count = 100000")
    assert (await client.get("/ready")).status == 200


async def test_a_damaged_file_is_not_ready(serve, tmp_path, caplog):
    client = await serve(store_url=FILE)
    await answer(client, conversationId="c")
    await client.app.close()
    with contextlib.closing(sqlite3.connect("store.sqlite")) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'items'").fetchone()
    with (tmp_path / "store.sqlite").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    client = await serve(store_url=FILE)
    assert (await client.get("/ready")).status == 503
    assert "malformed" in caplog.text and "malformed" in await client.app.store.fault(thorough=True)


async def test_a_redis_without_memory_is_not_ready(serve, redis, caplog):
    client = await serve(store_url=redis.url)
    await redis.command("CONFIG", "SET", "maxmemory", 1)
    assert (await client.get("/ready")).status == 503
    assert "OutOfMemory" in caplog.text
    await redis.command("CONFIG", "SET", "maxmemory", 0)
    assert (await client.get("/ready")).status == 200


@pytest.mark.parametrize("url", ["memory", "localhost:6379", "cache.internal/0", "redis:/host", "sqlite:///:memory:"])
async def test_a_mistyped_store_url_makes_no_file(url, tmp_path):
    with pytest.raises(ConfigError, match="STORE_URL"):
        await open_store(url)
    assert not list(tmp_path.iterdir())


async def test_a_lease_is_free_when_its_taker_leaves_halfway(serve, redis):
    for url in ("memory:", redis.url):
        store = (await serve(store_url=url)).app.store
        for passes in range(1, 8):
            taking = asyncio.create_task(Lease.acquire(store, "c"))
            for _ in range(passes):
                await asyncio.sleep(0)
            if not taking.cancel():
                await taking.result().release()
            await asyncio.wait([taking])
            assert await store.get("lease:c") is None


@pytest.mark.parametrize(
    "sent", [b"", b"GET /hea", b"POST /chat HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"]
)
async def test_a_silent_connection_is_closed_and_a_slow_answer_is_not(serve, llm, monkeypatch, sent):
    monkeypatch.setattr(listening, "HEADERS_SECONDS", 0.3)
    monkeypatch.setattr(listening, "BODY_SECONDS", 0.3)
    client, go = await serve(), asyncio.Event()
    llm.script(hold(go))
    running = await client.chat()
    reader, writer = await asyncio.open_connection("127.0.0.1", running.url.port)
    writer.write(sent)
    assert await reader.read() == b""
    writer.close()
    go.set()
    assert (await read_all(running))[-1].event == "done"


async def test_idle_connections_make_way_when_descriptors_run_short(serve, monkeypatch, caplog):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (20, 20))
    client = await serve()
    idle = [await asyncio.open_connection("127.0.0.1", int(client.url.rpartition(":")[2])) for _ in range(30)]
    assert (await client.get("/health")).status == 200
    await until(lambda: sum(reader.at_eof() for reader, _ in idle) >= 20, seconds=5)
    assert caplog.text.count("ulimit") == 1
    for _, writer in idle:
        writer.close()


async def test_a_stopping_replica_closes_its_port_and_finishes_its_turns(serve, redis, llm):
    leaving, go = await serve(store_url=redis.url, agent_shutdown_seconds=30), asyncio.Event()
    llm.script(hold(go))
    running = await leaving.chat()
    await leaving.json("/health")
    closing = asyncio.create_task(leaving.app.close())
    await until(lambda: not leaving.app.agent.accepting)
    with pytest.raises(aiohttp.ClientConnectionError):
        await leaving.chat()
    go.set()
    assert (await read_all(running))[-1].event == "done"
    await closing


async def test_replicas_agree_on_the_persona_and_on_a_turns_end(serve, redis, llm, backend):
    a, b = [await serve(store_url=redis.url, agent_key="demo") for _ in range(2)]
    await until(lambda: b.app.davepi.state == a.app.davepi.state == "up")
    await answer(b)
    persona = backend.rows("agentPersona")[0]
    await a.app.davepi.backend.call(
        await a.app.access.admit(OPERATOR), "update_agentPersona", {"id": persona["_id"], "record": {"identity": "Sam"}}
    )
    for client in (a, b):
        await answer(client)
    assert llm.requests[-1].system == llm.requests[-2].system

    for body in ({"conversationId": "c"}, {"history": [{"role": "user", "content": "Before"}]}):
        running = await a.chat(**body)
        final = first(await read_all(running), "final")
        for client in (a, b):
            resumed = await client.get(f"/turns/{running.headers['X-Turn-Id']}/events")
            assert first(await read_all(resumed), "final") == final and final["history"]
