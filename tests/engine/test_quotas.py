"""What one caller may spend: time, tokens and room in the store."""

import asyncio

import pytest

from davepi_agent.core.callers import Sender
from davepi_agent.core.errors import BudgetExceeded, InvalidRequest, RateLimited
from davepi_agent.core.messages import DialogueLine
from davepi_agent.core.requests import Upload
from tests.fakes.llm import call, fail, hold, say
from tests.turns import ask, first, of, request_of, until

PUBLIC = {"agent_public_uses_bearer": True, "agent_rate_limit_per_minute": 0}
ANN, BOB = (Sender("slack", name, standing="listed") for name in ("ann", "bob"))


def visitor(number=0):
    return Sender("http", f"visitor{number}")


def table(rows, width=1000):
    return call("render_table", {"rows": [{"n": n, "text": "x" * width} for n in range(rows)]})


def outcome(events):
    return getattr(events[-1], "code", "done")


async def test_a_visitors_messages_are_short(make_app):
    app = await make_app(**PUBLIC)
    with pytest.raises(InvalidRequest, match="4,000 characters"):
        await ask(app, "字" * 4001, sender=visitor())
    assert outcome(await ask(app, "字" * 4000, sender=visitor())) == "done"
    assert outcome(await ask(app, "字" * 4001, sender=ANN)) == "done"


async def test_a_visitor_sends_the_model_under_10_mb_a_day(make_app, llm):
    app = await make_app(**PUBLIC, llm_context_tokens=200_000)
    history = (DialogueLine.of("user", " " * 200_000 + "."), DialogueLine.of("assistant", "Yes."))
    outcomes = []
    for _ in range(12):
        turns = await asyncio.gather(*(ask(app, "Hi", sender=visitor(), history=history) for _ in range(4)))
        outcomes += map(outcome, turns)
    assert outcomes[:8] == ["done"] * 8 and outcomes[-1] == "BUDGET_EXCEEDED"
    assert 7_000_000 < sum(request.size for request in llm.requests) < 10_000_000
    assert outcome(await ask(app, "Hi", sender=visitor(1))) == "done"


async def test_a_visitor_and_an_address_fill_only_their_share_of_the_store(make_app, llm, tmp_path):
    app = await make_app(**PUBLIC, store_url="file:store.sqlite", agent_visitor_store_mb_per_day=0.2)
    llm.responder = lambda request: say("There.") if request.tool_results else table(10)

    async def fill(number):
        for turn in range(20):
            try:
                await ask(app, "Show", f"c{turn}", sender=visitor(number), address="192.0.2.1")
            except BudgetExceeded as refusal:
                assert 0 < refusal.retry_after <= 86_400
                return turn
        raise AssertionError("never refused")

    turns = [await fill(number) for number in range(13)]
    assert turns[0] >= 4 and turns[-1] == 0
    assert outcome(await ask(app, "Show", sender=visitor(99), address="192.0.2.2")) == "done"
    await app.close()
    assert (tmp_path / "store.sqlite").stat().st_size < 2_500_000


async def test_turns_side_by_side_cannot_outrun_a_visitors_room(make_app, llm):
    app, go = await make_app(**PUBLIC), asyncio.Event()
    llm.responder = lambda _: hold(go)
    running = [asyncio.create_task(ask(app, "Hi", sender=visitor())) for _ in range(5)]
    await until(lambda: len(llm.requests) == 5)
    with pytest.raises(RateLimited, match="still being answered"):
        await ask(app, "Hi", sender=visitor())
    go.set()
    await asyncio.gather(*running)
    assert outcome(await ask(app, "Hi", sender=visitor())) == "done"


@pytest.mark.parametrize("store", ["memory:", "redis"])
async def test_a_turn_that_would_store_too_much_is_told_so_and_still_saved(make_app, llm, redis, store):
    app = await make_app(agent_turn_store_mb=0.1, store_url=redis.url if store == "redis" else store)
    llm.script(table(60), table(15) + table(15) + table(15), say("That is all I can show."))
    events = await ask(app, "Show", "c")
    refused = [event.value for event in of(events, "tool_result") if event.is_error]
    assert len(refused) >= 2 and all("may keep 0.1 MB" in reason for reason in refused)
    assert len(of(events, "render")) <= 2
    lines = await app.agent.conversations.read((await request_of(app, "", "c")).conversation)
    assert lines[-1].content == "That is all I can show."
    llm.script(table(15), say("Here."))
    assert len(of(await ask(app, "Again", "c"), "render")) == 1


async def test_each_attached_file_has_room_of_its_own(make_app, llm):
    app = await make_app(agent_turn_store_mb=0.1)
    files = tuple(Upload.of(f"{n}.txt", f"File {n}. ".encode() + b"word " * 8000) for n in range(4))
    assert "too much" not in (await ask(app, "Read these", "c", files=files))[-1].text
    assert len(await app.store.scan("conversation:")) > 4 and "File 3." in llm.requests[-1].user_text


async def test_a_visitors_uploads_count_against_their_day(make_app):
    app = await make_app(**PUBLIC, agent_visitor_files=True)
    caller = await app.access.admit(visitor())
    with pytest.raises(InvalidRequest, match="larger than 5 MB"):
        await app.agent.count_upload(caller, "", 5_000_001)
    for _ in range(9):
        await app.agent.count_upload(caller, "", 5_000_000)
    with pytest.raises(BudgetExceeded):
        await app.agent.count_upload(caller, "", 1)


async def test_a_visitors_query_cannot_bring_a_large_result_into_the_daemon(make_app, llm):
    app, large = await make_app(**PUBLIC), {"sql": "SELECT i, repeat(md5(i::text), 56) AS x FROM range(2000) t(i)"}
    for sender, refused in ((visitor(), True), (ANN, False)):
        llm.script(call("render_table", large))
        assert of(await ask(app, "Show", "c", sender=sender), "tool_result")[0].is_error == refused


async def test_a_persons_tokens_are_counted_across_replicas(make_app, llm, redis, tmp_path):
    (tmp_path / "agent.toml").write_text('[[team]]\nkey = "sales"\n')
    one, two = [await make_app(store_url=redis.url, agent_tokens_per_person_per_day=50) for _ in range(2)]
    llm.script(fail(400), call("delegate", {"agent": "sales", "task": "Look"}), say("Seen."), say("Done."))
    assert outcome(await ask(one, "A failure costs nothing", sender=ANN)) == "MODEL_ERROR"
    spent = (await ask(one, "A turn that has begun may finish", sender=ANN))[-1].usage
    stopped = (await ask(two, "More", sender=ANN))[-1]
    assert (stopped.code, len(llm.requests)) == ("BUDGET_EXCEEDED", 4) and "today's limit" in stopped.message
    assert outcome(await ask(two, "Hi", sender=BOB, approvals="unattended")) == "done"

    await one.agent.usage.close()
    ann, bob = await two.agent.usage.of(two.agent.usage.today())
    assert (ann.person, ann.channel, ann.turns) == ("slack:ann", "slack", 3)
    assert (ann.input_tokens, ann.output_tokens) == (spent.input_tokens, spent.output_tokens)
    assert (bob.person, bob.channel, bob.turns) == ("slack:bob", "schedule", 1)


async def test_a_turn_has_a_deadline_that_waits_for_approvals(make_app, llm):
    app = await make_app(agent_turn_timeout_seconds=0.8, agent_max_turns=1)
    await until(lambda: app.davepi.state == "up")
    await ask(app, "Load the SDK")
    llm.script(call("create_account", {"record": {"accountName": "Acme"}}), say(["word "] * 1000, gap=0.05))
    request = await request_of(app, "Go on for ever", "c", approvals="live")
    async with app.agent.turn(request) as feed:
        question = await first(feed, "pending_approval")
        await asyncio.sleep(0.9)
        await app.agent.decide(request.caller, question.approval_id, True)
        await first(feed, "token")
    await until(lambda: feed.finished)
    assert feed.events[-1].code == "TURN_TIMEOUT"
    assert outcome(await ask(app, "Next")) == "done"
