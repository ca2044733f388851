"""An approved set is applied to its end, through REST, with each change's true outcome and nothing written twice."""

import asyncio
import base64

import pytest

from davepi_agent import create_agent
from davepi_agent.changes import job, proposals, service
from davepi_agent.core.concurrency import leases
from davepi_agent.davepi.client.backend import ToolRefused
from tests.fakes.llm import call, say
from tests.turns import ask, first, request_of, until, writes_to

from .refunds import REFUSAL, add_refunds, amounts, crash, finished, run, together, update


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(job, "LANDING_SECONDS", 0.1)
    monkeypatch.setattr(service, "SWEEP_SECONDS", 0.05)


@pytest.fixture
def ids(backend, owner):
    return add_refunds(backend, owner, 15)


def set_all(ids, amount=50):
    return together(update("refund", each, amount=amount) for each in ids)


async def test_hooks_refuse_and_alter_and_a_failure_holds_back_the_rest(make_app, llm, backend, ids):
    step = update("refund", ids[0], code="ab") + update("refund", ids[1], amount=900)
    turn = await run(await make_app(), llm, step + call("delete_refund", {"id": ids[2]}))
    assert [entry.verdict for entry in turn.card.entries] == [
        'Saved differently: Code is "AB".',
        f"Refused: {REFUSAL}",
        "Skipped: Held back, because an earlier change was not saved.",
    ]
    assert turn.told[0]["outcome"] == "saved differently"
    assert REFUSAL in turn.told[1]
    assert not backend.rows("refund")[2]["deletedAt"]


@pytest.mark.parametrize(("api", "outcome"), [("rest", "refused"), ("mcp", "saved")])
async def test_only_rest_obeys_a_key_that_only_reads(make_app, llm, backend, owner, ids, caplog, api, outcome):
    app = await make_app(davepi_bearer=backend.api_key(owner, scopes=["read"]), davepi_write_api=api)
    assert (await run(app, llm, call("create_refund", {"record": {"amount": 5}}))).outcomes == [outcome]
    article = backend.insert(owner, "article", {"title": "News"})
    file = {"id": article["_id"], "base64": base64.b64encode(b"PNG").decode(), "mimeType": "image/png"}
    assert (await run(app, llm, call("upload_article_heroImage", file | {"filename": "a.png"}))).outcomes == [outcome]
    assert ("skip dAvePi's create and update hooks" in caplog.text) == (api == "mcp")


async def test_a_file_goes_through_rest_whatever_its_name(make_app, llm, backend, owner):
    app, article = await make_app(), backend.insert(owner, "article", {"title": "News"})
    file = {"id": article["_id"], "base64": base64.b64encode(b"PNG").decode(), "filename": 'Ł"\r\nx.png'}
    assert "takes only" in (await run(app, llm, call("upload_article_heroImage", file | {"mimeType": "a/b"}))).told[0]
    await run(app, llm, call("upload_article_heroImage", file | {"mimeType": "image/png"}))
    saved = backend.rows("article")[-1]["heroImage"]
    assert (saved["originalName"], saved["size"]) == (file["filename"], 3)
    await run(app, llm, call("delete_article_heroImage", {"id": article["_id"]}))
    assert backend.rows("article")[-1]["heroImage"] is None


async def test_reads_are_batched_and_an_edited_record_is_skipped(make_app, llm, backend, ids):
    def edit_and_approve(_):
        backend.edit("refund", ids[3], reason="r3")
        backend.requests.clear()
        return True

    turn = await run(await make_app(), llm, set_all(ids), edit_and_approve)
    assert amounts(backend) == [50] * 3 + [4] + [50] * 11
    assert turn.card.status == "Approved. 14 saved, 1 skipped."
    assert "Someone else changed" in turn.told[3]
    assert sum(request.path == "/mcp" for request in backend.requests) <= 4


async def test_the_read_before_a_write_is_fresh(make_app, llm, backend, ids, monkeypatch):
    monkeypatch.setattr(job, "FRESH_SECONDS", 0.2)
    release = backend.stall_next(tool="update_refund")
    turn = asyncio.create_task(run(await make_app(), llm, set_all(ids[:2])))
    await until(lambda: writes_to(backend))
    backend.edit("refund", ids[1], amount=77)
    asyncio.get_running_loop().call_later(0.25, release.set)
    assert ((await turn).outcomes, amounts(backend)[:2]) == (["saved", "skipped"], [50, 77])


@pytest.mark.parametrize("resumable", [True, False])
async def test_leaving_after_approval_loses_nothing(make_app, llm, backend, ids, resumable):
    app, release = await make_app(), backend.stall_next(tool="update_refund")
    llm.script(set_all(ids))
    request = await request_of(app, "go", "c", approvals="live", resumable=resumable)
    async with app.agent.turn(request) as feed:
        await app.agent.decide(request.caller, (await first(feed, "pending_approval")).approval_id, True)
    await ask(app, "and?", "c", queue=True)
    assert "Saving: 0 of 15" in str(llm.requests[-1].messages)
    release.set()
    await finished(app)
    assert amounts(backend) == [50] * 15
    for _ in range(2):
        await ask(app, "and now?", "c")
    assert str(llm.requests[-1].messages).count("All 15 saved") == 1


@pytest.mark.parametrize("turn_waits", [True, False])
async def test_only_stop_halts_it(make_app, llm, backend, ids, monkeypatch, turn_waits):
    monkeypatch.setattr(proposals, "WAIT_SECONDS", 20 if turn_waits else -1)
    app, release = await make_app(agent_writes="allow"), backend.stall_next(tool="update_refund")
    llm.script(set_all(ids), say("It is under way."))
    request = await request_of(app, "go", "c")
    async with app.agent.turn(request) as feed:
        await until(lambda: writes_to(backend) and feed.finished != turn_waits)
        assert await app.agent.stop(request.conversation)
        release.set()
        await until(lambda: feed.finished)
    assert (await finished(app)).counts == {"saved": 1, "skipped": 14}
    assert not turn_waits or 'Already done: Update refund "R0"' in feed.events[-1].message


@pytest.mark.parametrize("moment", ["undecided", "landed", "never arrived", "graceful"])
async def test_a_restart_leaves_each_record_changed_once(make_app, llm, backend, ids, monkeypatch, moment):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 2)
    monkeypatch.setattr(service, "CLOSE_SECONDS", 5 if moment == "graceful" else 0)
    app = await make_app(store_url="file:store.json")
    llm.script(set_all(ids) + call("create_refund", {"record": {"amount": 50}}))
    request = await request_of(app, "go", "c", approvals="live")
    release = backend.stall_next(path=f"/api/v1/refund/{ids[7]}", times=moment != "undecided")
    async with app.agent.turn(request) as feed:
        code = (await first(feed, "pending_approval")).approval_id
        if moment != "undecided":
            await app.agent.decide(request.caller, code, True)
            await until(lambda: len(writes_to(backend)) == 8)
        if moment == "graceful":
            asyncio.get_running_loop().call_later(0.1, release.set)
        await (app.close() if moment == "graceful" else crash(app))
    if moment == "landed":
        release.set()
        await until(lambda: amounts(backend)[7] == 50)
    app = await make_app(store_url="file:store.json")
    assert [part.id for part in (await app.agent.conversations.read(request.conversation))[-1].parts[:1]] == [code]
    if moment == "undecided":
        await app.agent.decide(request.caller, code, True)
    assert (await finished(app)).counts == {"saved": 16}
    assert amounts(backend) == [50] * 16
    assert len(writes_to(backend)) == 16 + (moment == "never arrived")
    await ask(app, "and?", "c", queue=True)
    assert "All 16 saved" in str(llm.requests[-1].messages)
    assert (await app.agent.conversations.read(request.conversation))[1].parts[0].id == code


async def test_a_lost_reply_is_settled_by_looking(make_app, llm, backend, ids):
    app = await make_app(davepi_timeout_seconds=0.5)
    for tool in ("update_refund", "delete_refund", "create_refund"):
        backend.drop_next_reply(tool=tool)
    step = set_all(ids[:1]) + call("delete_refund", {"id": ids[1]}) + call("create_refund", {"record": {"amount": 9}})
    assert (await run(app, llm, step)).outcomes == ["saved"] * 3
    assert [name[:6] for name, _ in writes_to(backend)] == ["update", "delete", "create", "create"]
    assert len(backend.rows("refund")) == 16
    for status, outcome in ((502, "saved"), (429, "saved"), (500, "refused")):
        backend.fail_next(status, tool="update_refund", headers={"Retry-After": "0"})
        assert (await run(app, llm, set_all(ids[2:3], status / 10))).outcomes == [outcome]
    backend.calls.clear()
    backend.stall_next(tool="update_refund")
    turn = await run(app, llm, set_all(ids[3:5]))
    assert (turn.outcomes, len(writes_to(backend))) == (["unknown", "skipped"], 1)
    assert 'Outcome unknown, so check before trying again: Update refund "R3"' in turn.events[-1].message


async def test_an_outage_is_waited_out(make_app, llm, backend, ids):
    app = await make_app()
    llm.script(set_all(ids))
    request = await request_of(app, "go", approvals="live")
    async with app.agent.turn(request) as feed:
        code = (await first(feed, "pending_approval")).approval_id
        await backend.stop()
        await app.agent.decide(request.caller, code, True)
        await until(lambda: app.davepi.state == "down")
        await backend.start()
        assert (await finished(app)).counts == {"saved": 15}


async def test_writes_are_paced_so_that_none_is_sent_again(make_app, llm, backend, ids):
    backend.limit_api(10, 1)
    assert (await run(await make_app(), llm, set_all(ids))).card.counts == {"saved": 15}
    assert len(writes_to(backend)) == 15


async def test_a_daemon_that_now_denies_writes_makes_none(make_app, llm, backend, ids):
    app = await make_app(store_url="file:store.json")
    code = (await run(app, llm, set_all(ids), decide=None)).card.id
    await app.close()
    await ask(app := await make_app(store_url="file:store.json", agent_writes="deny"), f"approve {code}")
    assert ((await finished(app)).counts, writes_to(backend)) == ({"skipped": 15}, [])


async def test_deleting_the_conversation_is_no_stop(make_app, llm, backend, ids):
    app, release = await make_app(agent_writes="allow"), backend.stall_next(tool="update_refund")
    llm.script(set_all(ids))
    request = await request_of(app, "go", "c")
    async with app.agent.turn(request):
        await until(lambda: writes_to(backend))
        await app.agent.erase(request.conversation)
    release.set()
    assert (await finished(app)).counts == {"saved": 15}


async def test_a_script_that_leaves_early_finishes_what_it_approved(base_settings, llm, backend, ids):
    llm.script(set_all(ids))
    async with await create_agent(**base_settings) as agent:
        events = agent.stream("go", approve=lambda request: request.writes[14].change.action == "update")
        while (await anext(events)).type != "approval_settled":
            pass
        await events.aclose()
    assert amounts(backend) == [50] * 15


async def test_a_database_failure_during_an_mcp_write_is_an_unknown_outcome(make_app, llm, ids, monkeypatch):
    app = await make_app(davepi_write_api="mcp")
    passing = app.davepi.backend.call

    async def failing(caller, name, args):
        if name == "create_refund":
            raise ToolRefused("connection 4 to the database closed")
        return await passing(caller, name, args)

    monkeypatch.setattr(app.davepi.backend, "call", failing)
    turn = await run(app, llm, call("create_refund", {"record": {"amount": 5}}))
    assert turn.outcomes == ["unknown"]
    assert "Outcome unknown" in turn.events[-1].message
