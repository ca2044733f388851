"""Two agents on one Redis, with each request going to whichever a balancer might pick."""

# Fixtures are imported by name.

import asyncio
import re

import pytest

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency import leases
from davepi_agent.core.errors import Overloaded, RateLimited, Unavailable
from davepi_agent.core.events import Done, Failed, Token
from davepi_agent.core.feeds import Feed
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.core.storage.store import key
from davepi_agent.engine import relay
from tests.channels.http.conftest import first, read_all, read_until, refusal
from tests.fakes.llm import call, hold, say, stall
from tests.stores.conftest import until

MEMBER = Caller("member", "slack", "U1", may_write=True)
CREATE = call("create_note", {"record": {"text": "hello"}})


@pytest.fixture
async def replicas(redis, serve, backend):
    backend.add_schema("note", {"text": "String"})
    return [await serve(store_url=redis.url, agent_rate_limit_per_minute=3) for _ in range(2)]


def turn_of(response):
    return f"/turns/{response.headers['X-Turn-Id']}"


async def answer(client, message="hi", **body):
    response = await client.chat(message, stream=False, **body)
    assert response.status == 200, await response.text()
    return (await response.json())["text"]


async def ending(client, request):
    async with client.app.agent.turn(request) as feed:
        return [event async for event in feed][-1]


async def test_history_follows_the_conversation(replicas, llm):
    a, b = replicas
    llm.script(*(say(f"answer {n}") for n in range(4)))
    for n, client in enumerate([a, b, a, b]):
        await answer(client, f"question {n}", conversationId="c")
    said = [text.splitlines()[-1] for _, text in llm.requests[-1].messages]
    assert said == [f"{kind} {n}" for n in range(4) for kind in ("question", "answer")][:-1]
    assert await a.json("/conversations/c") == await b.json("/conversations/c")


async def test_a_busy_conversation_is_refused_and_can_be_cancelled_elsewhere(replicas, llm):
    a, b = replicas
    llm.script(say("so far") + stall())
    running = await a.chat(conversationId="c")
    await read_until(running, "token")
    assert await refusal(await b.chat(conversationId="c")) == (409, "TURN_ACTIVE")
    assert (await b.post(f"{turn_of(running)}/cancel")).status == 200
    assert (await read_all(running))[-1].data["code"] == "CANCELLED"
    assert (await b.post(f"{turn_of(running)}/cancel")).status == 404
    assert await answer(b, conversationId="c") == "ok"


async def test_stop_reaches_only_ones_own_turn_and_a_queued_one_follows(replicas, llm):
    a, b = replicas
    room = ConversationRef(MEMBER, "room", room=True)
    llm.script(say("so far") + stall())
    async with a.app.agent.turn(TurnRequest(MEMBER, "hi", room)) as feed:
        await feed.after(0)
        queued = asyncio.create_task(ending(b, TurnRequest(MEMBER, "next", room, queue=True)))
        assert not await b.app.agent.stop(ConversationRef(Caller("member", "slack", "U2"), "room", room=True))
        assert await b.app.agent.stop(room)
        assert [event async for event in feed][-1].code == "CANCELLED"
    assert (await queued).text == "ok"


@pytest.mark.parametrize("during_outage", [False, True])
async def test_the_next_message_replaces_a_turn_that_nobody_hears(replicas, redis, llm, during_outage):
    a, b = replicas
    llm.script(say("so far") + stall())
    running = await a.chat(conversationId="c")
    await read_until(running, "token")
    if during_outage:
        await redis.kill()
    running.close()
    if during_outage:
        assert [(await a.get("/ready")).status for _ in range(2)] == [503, 503]
        await redis.start()

    async def accepted():
        return (await b.chat(conversationId="c", stream=False)).status == 200

    await until(accepted)
    assert "Stopped by the next message" in str(llm.requests[-1].messages)


@pytest.mark.parametrize("approved", [True, False])
async def test_an_approval_is_decided_once_from_anywhere(replicas, llm, backend, approved):
    a, b = replicas
    llm.script(CREATE)
    running = await a.chat(conversationId="c", approvals=True)
    path = f"/approvals/{(await read_until(running, 'pending_approval'))[-1].data['approvalId']}"
    assert (await b.post(path, json={"approved": approved})).status == 200
    for client in replicas:
        assert (await client.post(path, json={"approved": True})).status == 404
    assert (await read_all(running))[-1].event == "done"
    assert len(backend.rows("note")) == approved


async def test_a_code_sent_to_both_runs_once(replicas, llm, backend):
    llm.script(CREATE)
    reply = re.search(r"approve \w{6}", await answer(replicas[0]))[0]
    answers = await asyncio.gather(*(answer(client, reply) for client in reversed(replicas)))
    assert sorted("not valid" in text for text in answers) == [False, True]
    assert len(backend.rows("note")) == 1


async def test_a_stream_resumes_elsewhere_with_nothing_missed_or_repeated(replicas, llm):
    a, b = replicas
    go, words = asyncio.Event(), [f"word{n}\n" for n in range(60)]
    llm.script(say(words[:20]) + hold(go) + say(words[20:], gap=0.01))
    dropped = await a.chat(conversationId="c")
    seen = await read_until(dropped, "token")
    dropped.close()
    resumed = await b.get(f"{turn_of(dropped)}/events", headers={"Last-Event-ID": seen[-1].id})
    go.set()
    seen += await read_all(resumed)
    assert [int(frame.id.partition(":")[2]) for frame in seen] == list(range(1, len(seen) + 1))
    assert "".join(frame.data["text"] for frame in seen if frame.event == "token") == seen[-2].data["text"]
    assert seen[-2].data["text"].split() == "".join(words).split()
    assert await read_all(await b.get(f"{turn_of(dropped)}/events")) == seen
    assert (await b.get(f"/turns/{'0' * 24}/events")).status == 404


async def test_a_listener_elsewhere_can_approve(replicas, llm, backend):
    a, b = replicas
    go = asyncio.Event()
    llm.script(say("One moment.") + hold(go) + CREATE)
    dropped = await a.chat(conversationId="c", approvals=True)
    await read_until(dropped, "token")
    dropped.close()
    resumed = await b.get(f"{turn_of(dropped)}/events")
    await read_until(resumed, "token")
    go.set()
    asked = (await read_until(resumed, "pending_approval"))[-1]
    await b.post(f"/approvals/{asked.data['approvalId']}", json={"approved": True})
    assert (await read_all(resumed))[-1].event == "done"
    assert len(backend.rows("note")) == 1


async def test_a_rate_limit_counts_across_replicas(replicas):
    a, b = replicas
    for client in (a, b, a):
        assert isinstance(await ending(client, TurnRequest(MEMBER, "hi")), Done)
    with pytest.raises(RateLimited):
        await ending(b, TurnRequest(MEMBER, "hi"))


async def test_a_replica_that_lost_its_lease_writes_nothing_more(redis, serve, llm, backend):
    backend.add_schema("note", {"text": "String"})
    a, b = [await serve(store_url=redis.url, agent_writes="allow") for _ in range(2)]
    go = asyncio.Event()
    llm.script(say("One moment.") + hold(go) + CREATE)
    stale = await a.chat("first", conversationId="c")
    await read_until(stale, "token")
    await redis.command("DEL", *await redis.command("KEYS", "davepi-agent:lease:conversation:*"))
    await answer(b, "second", conversationId="c")
    saved = await b.json("/conversations/c")
    go.set()
    assert (await read_all(stale))[-1].data["code"] == "LEASE_LOST"
    assert (backend.rows("note"), await a.json("/conversations/c")) == ([], saved)


async def test_an_outage_gives_503_and_then_recovers(replicas, redis, llm):
    a, b = replicas
    await answer(a, "before", conversationId="c")
    await redis.kill()
    assert await refusal(await b.chat(conversationId="c")) == (503, "UNAVAILABLE")
    assert [(await a.get(path)).status for path in ("/health", "/ready")] == [200, 503]
    await redis.start()

    async def answered():
        return (await b.chat("after", conversationId="c", stream=False)).status == 200

    await until(answered)
    assert llm.requests[-1].messages[0][1].endswith("before")


@pytest.mark.parametrize("persisted", [True, False])
async def test_a_reader_elsewhere_outlasts_a_restart_of_redis(replicas, redis, llm, persisted):
    a, b = replicas
    go = asyncio.Event()
    llm.script(say("one ") + hold(go) + say("two"))
    running = await a.chat()
    await read_until(running, "token")
    resumed = await b.get(f"{turn_of(running)}/events")
    seen = await read_until(resumed, "token")
    if not persisted:
        await redis.command("FLUSHALL")
    await redis.kill()
    go.set()
    await read_all(running)
    await redis.start()
    seen += await read_all(resumed)
    assert seen[-1].event == "done"
    assert [frame.data["text"].strip() for frame in seen if frame.event == "token"] == ["one", "two"]


async def test_a_reader_is_told_when_the_replica_dies(redis, opened, monkeypatch):
    monkeypatch.setattr(relay, "PRESENCE_SECONDS", 0.3)
    store, source = await opened(redis.url), Feed("id")
    source.emit(Token("so far"))
    await relay.announce(store, "topic")
    copying = asyncio.create_task(relay.copy_out(store, "topic", source))
    async with store.subscribe("topic", lambda _: None), relay.following(store, "topic", "id") as feed:
        await feed.after(0)
    copying.cancel()
    async with relay.following(store, "topic", "id") as feed:
        assert [event async for event in feed] == [Token("so far"), Failed("INTERRUPTED", relay.INTERRUPTED)]


async def test_a_turn_stops_when_its_lease_cannot_be_renewed(replicas, redis, llm, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.5)
    llm.script(say("so far") + stall())
    running = await replicas[0].chat(conversationId="c")
    await read_until(running, "token")
    await redis.kill()
    assert (await read_all(running))[-1].data["code"] in ("LEASE_LOST", "UNAVAILABLE")
    await redis.start()


async def test_a_turn_can_be_cancelled_elsewhere_as_soon_as_it_has_an_id(replicas, llm):
    a, b = replicas
    llm.script(stall())
    async with a.app.agent.turn(TurnRequest(MEMBER, "hi")) as feed:
        await b.app.agent.cancel(MEMBER, feed.turn_id)
        assert [event async for event in feed][-1].code == "CANCELLED"


async def test_an_outage_gives_503_without_a_conversation_too(replicas, redis):
    await redis.kill()
    assert (await replicas[0].chat()).status == 503


async def test_an_approval_reaches_a_replica_that_is_subscribing_again(replicas, redis, llm):
    llm.script(CREATE)
    running = await replicas[0].chat(approvals=True)
    asked = (await read_until(running, "pending_approval"))[-1]
    await redis.command("CLIENT", "KILL", "TYPE", "pubsub")
    assert (await replicas[1].post(f"/approvals/{asked.data['approvalId']}", json={"approved": True})).status == 200
    assert (await read_all(running))[-1].event == "done"


async def test_messages_are_saved_once_when_the_reply_to_saving_is_lost(replicas, llm, monkeypatch):
    store, lost = replicas[0].app.store, []
    append = store.append

    async def lose_first_reply(name, *arguments):
        length = await append(name, *arguments)
        if name.endswith(":messages") and not lost:
            lost.append(name)
            raise Unavailable("The reply was lost.")
        return length

    monkeypatch.setattr(store, "append", lose_first_reply)
    llm.script(CREATE)
    await read_all(await replicas[0].chat("only once", conversationId="c", approvals=True))
    assert sum(b"only once" in item for item in await store.read(lost[0])) == 1


async def test_expired_conversations_leave_the_index(replicas):
    store, index = replicas[0].app.store, key("conversations", MEMBER.identity)
    await store.index(index, "old", 1, None)
    await ending(replicas[0], TurnRequest(MEMBER, "hi", ConversationRef(MEMBER, "new")))
    assert [name for name, _ in await store.ranked(index)] == ["new"]


@pytest.mark.parametrize("seen", ["0", "1", "5"])
async def test_a_reader_is_told_even_if_no_event_had_been_copied(replicas, llm, monkeypatch, seen):
    a, b = replicas
    monkeypatch.setattr(relay, "PRESENCE_SECONDS", 0.3)
    llm.script(stall())
    running = await a.chat()
    await a.app.store.close()
    resumed = await b.get(f"{turn_of(running)}/events", headers={"Last-Event-ID": seen})
    assert [frame.data["code"] for frame in await read_all(resumed)] == ["INTERRUPTED"]


async def test_an_answer_that_ends_during_a_restart_of_redis_is_saved(replicas, redis, llm):
    a, b = replicas
    llm.script(say("one ") + hold(go := asyncio.Event()) + say("two"))
    running = await a.chat("count", conversationId="c")
    await read_until(running, "token")
    await redis.kill()
    go.set()
    await read_until(running, "token")
    assert (await a.get("/ready")).status == 503
    await redis.start()
    assert (await read_all(running))[-1].event == "done"
    await until(lambda: b.app.store.increment("back", 1))
    assert [line["content"] for line in (await b.json("/conversations/c"))["history"]] == ["count", "one two"]


async def test_a_stale_first_turn_does_not_wipe_the_conversation(redis, serve, backend):
    a, b = [await serve(store_url=redis.url, agent_key="sales") for _ in range(2)]
    for client in (a, b):
        await answer(client)
    restoring = backend.stall_next(tool="list_conversation")
    stale = await a.chat("first", conversationId="c")
    await until(lambda: asyncio.sleep(0, any(name == "list_conversation" for name, _ in backend.calls)))
    await redis.command("DEL", *await redis.command("KEYS", "davepi-agent:lease:conversation:*"))
    await answer(b, "second", conversationId="c")
    restoring.set()
    assert (await read_all(stale))[-1].data["code"] == "LEASE_LOST"
    assert [line["content"] for line in (await a.json("/conversations/c"))["history"]] == ["second", "ok"]


async def test_a_burst_does_not_pass_the_limit_on_running_turns(redis, serve, llm):
    client = await serve(store_url=redis.url, agent_max_turns=2)
    llm.responder = lambda request: hold(go)
    go = asyncio.Event()
    requests = [TurnRequest(MEMBER, "hi", ConversationRef(MEMBER, str(n))) for n in range(6)]
    turns = [asyncio.create_task(ending(client, request)) for request in requests]
    await until(lambda: asyncio.sleep(0, llm.active + sum(turn.done() for turn in turns) == 6))
    go.set()
    endings = await asyncio.gather(*turns, return_exceptions=True)
    assert [type(each) for each in endings] == [Done] * 2 + [Overloaded] * 4
    assert isinstance(await ending(client, requests[-1]), Done)


async def test_a_deleted_session_leaves_nothing_to_read(replicas, llm):
    a, b = replicas
    llm.script(call("render_table", {"rows": [{"name": "Acme"}]}))
    session = "/agent/sessions/" + (await (await a.post("/agent/sessions")).json())["sessionId"]
    turn = await a.post(f"{session}/messages", json={"text": "Show it"})
    download = first(await read_all(turn), "render")["payload"]["csvUrl"]
    assert (await b.get(download)).status == 200
    assert (await b.request("DELETE", session)).status == 200
    for client in replicas:
        assert [(await client.get(path)).status for path in (download, f"{turn_of(turn)}/events")] == [404, 404]
        assert (await client.post(f"{session}/messages", json={"text": "Again"})).status == 404
