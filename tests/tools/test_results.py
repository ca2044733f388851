import json
import time

import pytest

from davepi_agent.app import wiring
from davepi_agent.core.callers import Sender
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.data.previews import RESULT_BYTES, cut
from davepi_agent.engine import conversations
from davepi_agent.tools.combined import Combined
from tests.tools.asking import add_sales, answers, cells, listing, sql, table, use
from tests.turns import ask

COUNT = sql("SELECT count(*) AS n FROM r1")


async def test_a_long_list_has_a_small_preview(make_app, llm, backend, owner):
    backend.insert(owner, "deal", {"title": "Last", "amount": 1, "currency": "CHF"})
    view = (await use(await make_app(), llm, listing(include=["account"]))).last
    assert (view["handle"], view["totalResults"]) == ("r1", 301)
    assert f"Only {len(view['results'])} of 301" in view["preview"]
    assert view["someValues"]["currency"] == ["CHF", "USD"]
    assert view["availableTransitions"]["stage"]["lost"] == ["lead"]
    assert {"title", "amount", "account"} <= set(view["columns"])
    text = json.dumps(view)
    assert len(text) < 5000
    assert not any(name in text for name in ("userId", "__v", "deletedAt", "updatedAt"))


async def test_a_small_list_is_shown_whole_and_not_fetched_twice(make_app, llm, backend):
    view, counted = (await use(await make_app(), llm, listing("product"), COUNT)).results
    assert len(view["results"]) == view["totalResults"] == counted["results"][0]["n"] == 12
    assert "preview" not in view
    assert len(backend.calls) == 1


async def test_the_top_five_stay_five_and_say_what_they_are_part_of(make_app, llm, backend):
    outcome = await use(
        await make_app(), llm, listing(sort="amount:desc", perPage=5), sql("SELECT amount FROM r1"), table("r2")
    )
    amounts = sorted((deal["amount"] for deal in backend.rows("deal")), reverse=True)
    assert [row["amount"] for row in outcome.visuals[0].rows] == amounts[:5]
    assert all("5 of 300" in note for note in (outcome.visuals[0].note, *(r["notes"][0] for r in outcome.results)))


async def test_handles_outlast_a_restart_and_are_read_afresh(make_app, llm, backend, owner, tmp_path):
    settings = {"store_url": f"sqlite:{tmp_path}/agent.sqlite"}
    app = await make_app(**settings)
    await use(app, llm, listing(), COUNT, conversation="c")
    await app.close()
    backend.insert(owner, "deal", {"title": "New", "amount": 1})
    outcome = await use(await make_app(**settings), llm, COUNT, sql("SELECT * FROM r2"), conversation="c")
    assert [(view["handle"], view["results"]) for view in outcome.results] == [
        ("r3", [{"n": 301}]),
        ("r4", [{"n": 301}]),
    ]


async def test_a_write_in_the_turn_shows_in_an_earlier_handle(make_app, llm):
    create = ("create_product", {"record": {"name": "Scale", "sku": "S", "price": 1}})
    outcome = await use(
        await make_app(agent_writes="allow"), llm, listing("product"), COUNT, create, COUNT, table("r2")
    )
    assert outcome.results[2]["outcome"] == "saved"
    assert [outcome.results[n]["results"] for n in (1, 3)] == [[{"n": 12}], [{"n": 13}]]
    assert outcome.visuals[0].rows == ({"n": 13},)


async def test_handles_are_numbered_in_the_order_of_the_calls(make_app, llm):
    calls = ("SELECT count(*) FROM deal", listing("product"), "SELECT * FROM r2", listing("account"))
    slow, quick, guessed, last = (await answers(await make_app(), llm, *calls)).results
    assert [view["handle"] for view in (slow, quick, last)] == ["r1", "r2", "r3"]
    assert "No handle 'r2'" in guessed


@pytest.mark.parametrize(
    "other", [{"conversation": "d"}, {"conversation": "c", "sender": Sender("http", "eve", standing="listed")}, {}]
)
async def test_a_handle_belongs_to_one_conversation_and_identity(make_app, llm, other):
    app = await make_app()
    await use(app, llm, listing(), conversation="c")
    outcome = await use(app, llm, COUNT, table(), **other)
    assert all("No handle 'r1'" in error for error in outcome.results)


async def test_old_handles_make_way_without_their_names_being_reused(make_app, llm, monkeypatch):
    monkeypatch.setattr(conversations, "KEPT_HANDLES", 2)
    app = await make_app()
    await use(app, llm, listing("product"), listing("account"), listing("ticket"), conversation="c")
    outcome = await use(app, llm, COUNT, sql("SELECT count(*) AS n FROM r3"), conversation="c")
    assert "No handle 'r1'" in outcome.results[0]
    assert outcome.last["results"] == [{"n": 60}]


async def test_a_handles_name_is_not_reused_while_its_conversation_lives(make_app, llm, monkeypatch):
    app, now = await make_app(agent_retention_days=1), time.time
    await use(app, llm, listing("deal"), conversation="c")
    monkeypatch.setattr(time, "time", lambda: now() + 60_000)
    await use(app, llm, conversation="c")
    monkeypatch.setattr(time, "time", lambda: now() + 120_000)
    assert (await use(app, llm, listing("ticket"), conversation="c")).last["handle"] == "r2"


class Helpdesk(Toolset):
    OFFER = Offer((Tool("tickets", "", {"type": "object"}, group="helpdesk"),))

    async def offer(self, caller):
        return self.OFFER

    async def call(self, call, context):
        return call.args["reply"]


@pytest.fixture
def helpdesk(monkeypatch):

    monkeypatch.setattr(wiring, "Combined", lambda sources: Combined([*sources, Helpdesk()]))


@pytest.mark.parametrize(
    ("reply", "note"),
    [
        ([{"userId": 1}, {"userId": 2}], None),
        ({"items": [{"userId": 1}, {"userId": 2}], "errors": [], "total": 9, "offset": 0}, "2 of 9"),
        ({"invoice": "A", "lines": [{"userId": 1}, {"userId": 2}], "total": 1250}, "If that counts records"),
        ({"items": [{"userId": 1}, {"userId": 2}], "nextCursor": "abc"}, "there are more"),
    ],
)
async def test_any_servers_list_gets_a_handle(helpdesk, make_app, llm, reply, note):
    outcome = await use(await make_app(), llm, ("tickets", {"reply": reply}), sql("SELECT max(userId) AS top FROM r1"))
    assert outcome.last["results"] == [{"top": 2}]
    assert note in outcome.last["notes"][0] if note else "notes" not in outcome.last


async def test_a_64_bit_id_keeps_its_digits(helpdesk, make_app, llm):
    reply = [{"id": 1234567890123456789, "n": 1}, {"id": 1234567890123456788, "n": 2}]
    picked = ("render_table", {"sql": "SELECT id, id::BIGINT + 1 AS next FROM r1 WHERE id = 1234567890123456789"})
    whole, one = (await use(await make_app(), llm, ("tickets", {"reply": reply}), table(), picked)).visuals
    assert [row["id"] for row in whole.rows] == cells(whole, "id") == ["1234567890123456789", "1234567890123456788"]
    assert one.rows == ({"id": "1234567890123456789", "next": "1234567890123456790"},)


async def test_a_large_record_is_cut_and_says_so(make_app, llm, backend, owner):
    [sale] = add_sales(backend, owner, {"name": "x" * 90_000, "amount": 7})
    record = (await use(await make_app(), llm, ("get_sale", {"id": str(sale["_id"])}))).last
    assert record["amount"] == 7
    assert "Shortened" in record["cut"]
    assert len(json.dumps(record)) < RESULT_BYTES


@pytest.mark.parametrize("bulk", [{"body": "é" * 50_000}, {f"k{n}": "v" * 50 for n in range(5000)}])
def test_a_warning_survives_the_cut(bulk):
    short = cut(bulk | {"warning": "These fields were dropped: " + "a, " * 100})
    assert short["warning"].count("a, ") == 100
    assert len(json.dumps(short, ensure_ascii=False).encode()) < RESULT_BYTES * 1.1


async def test_what_is_offered(make_app, llm):
    async def offered(**settings):
        await ask(await make_app(**settings), "Hello")
        return json.dumps(llm.requests[-1].tools) + llm.requests[-1].system

    everything, without_render = await offered(), await offered(agent_include_render=False)
    assert all(name in everything for name in ("query_results", "render_table", "render_chart"))
    assert llm.requests[0].size < 16_000
    assert "query_results" in without_render
    assert "render_" not in without_render
    assert "query_results" not in await offered(davepi_url=None, davepi_bearer=None)
