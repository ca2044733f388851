import asyncio
import gc
import json

import pytest

from davepi_agent.core.callers import Sender
from davepi_agent.core.errors import (
    InvalidRequest,
    NotAllowed,
    NotFound,
    Overloaded,
    RateLimited,
    TurnActive,
    Unavailable,
)
from davepi_agent.core.visuals import Column
from davepi_agent.data.datasets import Dataset
from davepi_agent.engine import turn as turn_module
from davepi_agent.engine.run import Run
from davepi_agent.render import exports
from tests.fakes.llm import call, cut, fail, hold, overflow, say
from tests.turns import ask, first, of, request_of, until

ADA = Sender("slack", "U1", "Ada", "admitted")
BOB = Sender("slack", "U2", "Bob", "admitted")


@pytest.mark.parametrize("provider", ["anthropic", "openai", "openrouter", "ollama"])
async def test_a_question_is_answered_from_the_backend(make_app, llm, provider):
    app = await make_app(**llm.settings(provider))
    routed = call("call_tool", {"name": "list_product", "arguments": {"filter": {"sku": "ESP-2"}}})
    llm.script(say("Looking.") + routed, say(["It costs ", "6,400."]))

    events = await ask(app, "What does the Duo cost?")

    assert [event.name for event in of(events, "tool_call")] == ["list_product"]
    assert json.loads(llm.requests[1].tool_results[0])["results"][0]["price"] == 6400
    assert "".join(event.text for event in of(events, "token")) == events[-1].text == "Looking.\n\nIt costs 6,400."


async def test_the_date_and_speaker_travel_with_the_message(make_app, llm):
    app = await make_app(agent_timezone="Asia/Tokyo")
    await ask(app, "hi", sender=ADA)
    assert '+0900 Asia/Tokyo, from "Ada"' in llm.requests[0].user_text
    assert "Tokyo" not in llm.requests[0].system


async def test_with_no_backend_it_says_that_it_has_no_tools(make_app, llm):
    await ask(await make_app(davepi_url=None, davepi_bearer=None), "hi")
    assert llm.requests[0].tools == []
    assert "no tools" in llm.requests[0].system


async def test_mistakes_go_back_to_the_model(make_app, llm):
    llm.script(call("list_deals") + call("call_tool", "{broken") + call("get_deal", {"id": "nonsense"}), say("Sorry."))
    events = await ask(await make_app(), "hi")
    unknown, broken, refused = llm.requests[1].tool_results
    assert "list_deal" in unknown.partition("Similar")[2]
    assert "JSON" in broken
    assert "INVALID_ID" in refused
    assert events[-1].text == "Sorry."


async def test_at_the_step_limit_the_model_sums_up(make_app, llm):
    llm.responder = lambda request: call("list_product") if request.may_call_tools else say("So far: nothing.")
    events = await ask(await make_app(llm_max_steps=2), "hi")
    assert [request.may_call_tools for request in llm.requests] == [True, True, False]
    assert events[-1].text == "So far: nothing."


async def test_a_cut_stream_is_an_error_and_the_conversation_goes_on(make_app, llm):
    app = await make_app()
    llm.script(*[say("The total is 1") + cut()] * 3)
    assert (await ask(app, "total?", "c"))[-1].code == "MODEL_CUT_OFF"
    assert (await ask(app, "again", "c"))[-1].text == "ok"
    assert "The total is 1" not in json.dumps(llm.requests[-1].body)


async def test_a_failed_turn_names_the_writes_already_made(make_app, llm):
    llm.script(call("create_account", {"record": {"accountName": "Nova"}}), fail(400))
    ending = (await ask(await make_app(), "add Nova", decide=lambda _: True))[-1]
    assert ending.code == "MODEL_ERROR"
    assert 'Already done: Create account "Nova"' in ending.message


async def test_a_second_message_is_refused_or_queued(make_app, llm):
    app, release = await make_app(), asyncio.Event()
    llm.script(hold(release) + say("one"), say("two"))
    running = asyncio.create_task(ask(app, "1", "c"))
    await until(lambda: llm.active)
    with pytest.raises(TurnActive):
        await ask(app, "2", "c")
    queued = asyncio.create_task(ask(app, "2", "c", queue=True))
    release.set()
    assert [(await task)[-1].text for task in (running, queued)] == ["one", "two"]


async def test_cancel_stops_the_model_and_only_the_owner_may(make_app, llm):
    app = await make_app()
    llm.script(say("a") + hold(asyncio.Event()))
    request = await request_of(app, "hi", sender=ADA)
    async with app.agent.turn(request) as feed:
        await first(feed, "token")
        with pytest.raises(NotFound):
            await app.agent.cancel(await app.access.admit(BOB), feed.turn_id)
        await app.agent.cancel(request.caller, feed.turn_id)
        assert (await first(feed, "error")).code == "CANCELLED"
    await until(lambda: llm.abandoned)


async def test_a_stored_turn_outlives_its_listener(make_app, llm):
    app, release = await make_app(), asyncio.Event()
    llm.script(say("a") + hold(release) + say("b"))
    request = await request_of(app, "hi", "c")
    async with app.agent.turn(request) as feed:
        await first(feed, "token")
    release.set()
    await until(lambda: feed.finished)
    async with app.agent.resume(request.caller, feed.turn_id) as again:
        assert again.events[-1].text == "ab"
    assert [line.content for line in await app.agent.conversations.read(request.conversation)] == ["hi", "ab"]


async def test_an_unstored_turn_without_a_listener_is_cancelled(make_app, llm, monkeypatch):
    monkeypatch.setattr(turn_module, "UNHEARD_SECONDS", 0.01)
    app = await make_app()
    llm.script(say("a") + hold(asyncio.Event()))
    async with app.agent.turn(await request_of(app, "hi")) as feed:
        await first(feed, "token")
    assert (await first(feed, "error")).code == "CANCELLED"


async def test_the_next_message_replaces_a_turn_that_nobody_hears(make_app, llm):
    app = await make_app()
    llm.script(say("a") + hold(asyncio.Event()), say("second"))
    async with app.agent.turn(await request_of(app, "1", "c")) as feed:
        await first(feed, "token")
    await asyncio.sleep(0)
    assert (await ask(app, "2", "c"))[-1].text == "second"
    assert feed.events[-1].code == "CANCELLED"


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_a_long_conversation_is_compacted_and_stays_readable(make_app, llm, provider):
    app = await make_app(**llm.settings(provider), llm_context_tokens=12_000)
    llm.responder = lambda r: say("long " * 300) if r.tool_results else call("list_product", {"perPage": 3})
    for number in range(25):
        assert (await ask(app, f"question {number}", "c"))[-1].type == "done"

    assert llm.refused == []
    assert max(len(json.dumps(request.messages)) + len(request.system) for request in llm.requests) < 36_000
    assert "question 0" in llm.requests[-1].messages[0][1]
    assert len(await app.agent.conversations.read((await request_of(app, "x", "c")).conversation)) == 50


async def test_an_overflow_compacts_and_tries_again(make_app, llm):
    app = await make_app()
    for number in range(4):
        await ask(app, f"{number} " * 500, "c")
    llm.script(overflow(), say("fits"))
    assert (await ask(app, "last", "c"))[-1].text == "fits"
    assert llm.requests[-1].size < llm.requests[-2].size


async def test_a_conversation_survives_a_restart_with_its_thinking(make_app, llm):
    store = {"store_url": "file:store.json"}
    llm.script(call("list_product", {"perPage": 1}), say("One product."))
    await ask(app := await make_app(**store), "first", "c")
    await app.close()
    await ask(await make_app(**store), "second", "c")
    assert [role for role, _ in llm.requests[-1].messages] == ["user", "call", "tool", "assistant", "user"]
    assert "signature" in json.dumps(llm.requests[-1].body)
    assert llm.refused == []


async def test_a_room_is_shared_and_other_conversations_are_not(make_app, llm):
    app = await make_app()
    await ask(app, "in the room", "t", sender=ADA, room=True)
    await ask(app, "in private", "d", sender=ADA)
    await ask(app, "and me", "t", sender=BOB, room=True)
    await ask(app, "same id", "d", sender=BOB)
    assert "in the room" in str(llm.requests[2].messages)
    assert len(llm.requests[3].messages) == 1


async def test_refusals_start_no_turn(make_app, llm):
    app = await make_app(agent_rate_limit_per_minute=1, agent_max_turns=1)
    for text in (" ", "x" * 100_001):
        with pytest.raises(InvalidRequest):
            await ask(app, text)
    with pytest.raises(NotAllowed, match="42"):
        await ask(app, "hi", sender=Sender("telegram", "42"))
    await ask(app, "hi", sender=ADA)
    with pytest.raises(RateLimited):
        await ask(app, "hi", sender=ADA)
    llm.script(hold(asyncio.Event()))
    async with app.agent.turn(await request_of(app, "hi")):
        with pytest.raises(Overloaded):
            await ask(app, "hi")
        await until(lambda: llm.active)
    assert len(llm.requests) == 2


async def test_draining_tells_those_cut_off(make_app, llm):
    app = await make_app()
    llm.script(hold(asyncio.Event()))
    running = asyncio.create_task(ask(app, "hi", "c"))
    await until(lambda: llm.active)
    await app.agent.drain(0.01)
    assert "restarting" in (await running)[-1].message
    with pytest.raises(Unavailable):
        await ask(app, "hi")


async def test_what_was_said_before_a_stop_is_kept_and_marked(make_app, llm):
    app = await make_app()
    llm.script(say("So far") + hold(asyncio.Event()))
    request = await request_of(app, "go", "c")
    async with app.agent.turn(request) as feed:
        await first(feed, "token")
        await app.agent.stop(request.conversation)
        await until(lambda: feed.finished)
    assert (await app.agent.conversations.read(request.conversation))[
        -1
    ].content == "So far\n\n(Cut off here. Stopped.)"


async def test_only_the_latest_large_downloads_are_kept(make_app, monkeypatch):
    monkeypatch.setattr(exports, "KEPT_LARGE", 2)
    app = await make_app()
    caller, large = await app.access.admit(ADA), "x" * (exports.LARGE_BYTES + 1)
    texts = ("small", large, large, large)
    small, oldest, *latest = [await app.exports.save_table(caller, [Column("a", "A")], [{"a": text}]) for text in texts]
    files = [(await app.exports.read(caller, each)).decode("utf-8-sig").split() for each in (small, *latest)]
    assert files == [["A", "small"], ["A", large], ["A", large]]
    with pytest.raises(NotFound):
        await app.exports.read(caller, oldest)


async def test_a_finished_turn_lets_go_of_its_rows_without_the_collector(make_app, llm):
    app = await make_app()
    llm.script(call("list_deal"), call("render_table", {"source": "r1"}), say("ok"))

    def alive():
        return [each for each in gc.get_objects() if type(each) in (Dataset, Run)]

    of_other_tests = alive()
    gc.disable()
    try:
        assert (await ask(app, "go", "c"))[-1].text == "ok"
        await until(lambda: len(alive()) == len(of_other_tests), 10)
    finally:
        gc.enable()


@pytest.mark.parametrize("stored", [False, True])
async def test_a_stop_during_a_failing_save_loses_and_repeats_nothing(make_app, llm, monkeypatch, stored):
    app = await make_app()
    append, request = app.store.append, await request_of(app, "go", "c", approvals="live")

    async def stopped_and_failing(*args):
        monkeypatch.setattr(app.store, "append", append)
        await app.agent.stop(request.conversation)
        await (append(*args) if stored else asyncio.sleep(0.01))
        raise Unavailable("The store is down.")

    monkeypatch.setattr(app.store, "append", stopped_and_failing)
    llm.script(call("create_account", {"record": {"accountName": "Nova"}}))
    async with app.agent.turn(request) as feed:
        await until(lambda: feed.finished)
    saved = await app.agent.conversations.messages(request.conversation)
    assert [message.role for message in saved] == ["user", "assistant", "tool", "assistant"]
