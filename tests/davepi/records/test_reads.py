"""Calls that the backend answers without an error, and wrongly."""

import pytest

from davepi_agent.davepi.client import backend as backend_module
from tests.tools.asking import add_sales, answers, listing, sql, table, use
from tests.turns import ask

PIPELINE = ("aggregate_deal_pipelineByStage", {})
ANYWAY = (PIPELINE[0], {"acceptInexact": True})
TIMES = {
    "plain 1st": "2026-03-01",
    "early 1st": "2026-03-01T02:00:00Z",
    "noon 1st": "2026-03-01T12:00:00Z",
    "late 1st": "2026-03-01T20:00:00Z",
    "plain 2nd": "2026-03-02",
    "early 2nd": "2026-03-02T02:00:00Z",
}
FIRST_OF_MARCH = {
    "UTC": {"plain 1st", "early 1st", "noon 1st", "late 1st"},
    "America/New_York": {"plain 1st", "noon 1st", "late 1st", "early 2nd"},
    "Asia/Tokyo": {"plain 1st", "early 1st", "noon 1st"},
}
WHOLE_DAY = [
    "2026-03-01",
    {"$gte": "2026-03-01", "$lte": "2026-03-01"},
    {"$gt": "2026-02-28", "$lt": "2026-03-02"},
    {"$gte": "2026-03-01T00:00:00", "$lte": "2026-03-01T23:59:59"},
]


async def test_a_sound_report_is_one_request_with_no_float_noise(make_app, llm, backend):
    user = backend.add_user("cents@example.com", "a-long-password")
    for amount in (0.1, 0.2):
        backend.insert(user, "deal", {"title": "T", "amount": amount})
    view = (await use(await make_app(davepi_bearer=backend.api_key(user)), llm, PIPELINE)).last
    assert (view["results"][0]["total"], view.get("notes")) == (0.3, None)
    assert sum("tools/call" in str(request.body) for request in backend.requests) == 1


@pytest.mark.parametrize(
    ("row", "doubt"),
    [({"deletedAt": "2026-01-01"}, "deleted records, of which there are 1"), ({"currency": "EUR"}, "currencies")],
)
async def test_a_report_that_may_be_wrong_is_held_back_or_marked(make_app, llm, backend, owner, row, doubt):
    backend.insert(owner, "deal", {"title": "T", "amount": 1} | row)
    outcome = await use(await make_app(), llm, PIPELINE, ANYWAY, table())
    assert doubt in outcome.results[0] and "SQL on deal" in outcome.results[0]
    assert doubt in outcome.visuals[0].note


async def test_a_cached_report_is_held_back_after_a_write(make_app, llm, backend):
    update = ("update_deal", {"id": backend.rows("deal")[0]["_id"], "record": {"amount": 1}})
    other = ("aggregate_ticket_byStatus", {})
    before, _, after, unrelated = (
        await use(await make_app(agent_writes="allow"), llm, PIPELINE, update, PIPELINE, other)
    ).results
    assert before["results"] and unrelated["results"]
    assert "cached" in after


async def test_a_report_that_reaches_its_limit_is_partial(make_app, llm, backend, owner):
    for _ in range(51):
        backend.insert(owner, "ticket", {"title": "T", "priority": "urgent", "status": "open"})
    view = (await use(await make_app(), llm, ("aggregate_ticket_urgentOpen", {}))).last
    assert "stops at 50 rows" in view["notes"][0]


@pytest.mark.parametrize("zone", FIRST_OF_MARCH)
async def test_a_day_is_the_persons_whole_day(make_app, llm, backend, owner, zone):
    add_sales(backend, owner, *({"name": name, "at": at} for name, at in TIMES.items()), {"name": "undated"})
    app = await make_app(agent_timezone=zone)
    outcome = await use(app, llm, *(listing("sale", filter={"at": day}) for day in WHOLE_DAY), conversation="c")
    later = await use(app, llm, sql("SELECT name FROM r2"), conversation="c")
    for view in (*outcome.results, later.last):
        assert {row["name"] for row in view["results"]} == FIRST_OF_MARCH[zone]


async def test_text_is_found_and_left_out_in_any_case_also_over_rest(make_app, llm, backend, owner):
    add_sales(backend, owner, *({"name": name} for name in ("Müller", "MÜLLER", "Müller 2", "a.c", "abc", None)))
    backend.add_client("pk_shop", reads={"sale": {}})
    asked = ["müller", {"$in": ["A.C", "müller"]}, {"$ne": "müller"}, {"$nin": ["ABC", "müller"]}, {"$regex": "^m"}]
    for settings in ({}, {"davepi_bearer": None, "davepi_client_id": "pk_shop"}):
        views = await answers(
            await make_app(**settings), llm, *(listing("sale", filter={"name": each}) for each in asked)
        )
        assert [view["totalResults"] for view in views.results] == [2, 3, 4, 3, 3]


async def test_a_filter_tells_of_the_values_that_it_left_out(make_app, llm, backend, owner):
    backend.insert(owner, "ticket", {"title": "T", "status": "reopened"})
    calls = listing("ticket", filter={"status": "open"}), listing(filter={"stage": "open"})
    tickets, deals = (await use(await make_app(), llm, *calls)).results
    assert "reopened" in tickets["warnings"][0]
    assert deals == "stage is one of: lead, qualified, proposal, negotiation, won, lost."
    assert "stage (lead|qualified|proposal|negotiation|won|lost)" in llm.requests[0].system


async def test_a_report_of_ones_own_records_is_not_passed_off_as_everyones(make_app, llm, backend, owner):
    backend.insert(backend.add_user("other@example.com", "a-long-password"), "deal", {"title": "T", "amount": 90})
    backend.add_client("unused", role="admin", reads={"deal": {}})
    app = await make_app(davepi_bearer=backend.api_key(owner, ["admin"]))
    assert "only this person's own records" in (await use(app, llm, PIPELINE)).last


async def test_nothing_is_still_a_table(make_app, llm, backend):
    app = await make_app(davepi_bearer=backend.api_key(backend.add_user("new@example.com", "a-long-password")))
    total = sql("SELECT sum(count) AS n FROM r1 WHERE _id = 'open'")
    _, counted, tickets = (await use(app, llm, ("aggregate_ticket_byStatus", {}), total, listing("ticket"))).results
    assert counted["results"] == [{"n": None}]
    assert "status" in tickets["columns"]


async def test_computed_fields_are_there_and_updated_at_is_not(make_app, llm, backend, owner):
    article = backend.insert(owner, "article", {"title": "Hello World"})
    calls = [
        "SELECT slug FROM article",
        "SELECT * FROM article",
        listing("article"),
        ("get_article", {"id": article["_id"]}),
    ]
    calls += [
        "SELECT max(updatedAt) FROM deal",
        listing(filter={"updatedAt": {"$gte": "2026-01-01"}}),
        listing(sort="updatedAt"),
    ]
    *found, record, by_sql, by_filter, by_sort = (await answers(await make_app(), llm, *calls)).results
    assert [each["slug"] for each in (*(view["results"][0] for view in found), record)] == ["hello-world"] * 4
    assert all("never moves updatedAt" in error for error in (by_sql, by_filter, by_sort))
    assert "slug" in llm.requests[0].system
    assert "updatedAt" not in str([found, record, llm.requests[0].system])


async def test_text_in_the_right_case_may_match_nothing(make_app, llm):
    view = (await use(await make_app(), llm, listing(filter={"stage": "won", "amount": -1, "title": "a(b"}))).last
    assert view["totalResults"] == 0


async def test_a_nested_path_that_the_backend_drops_is_an_error(make_app, llm, backend, owner):
    backend.insert(owner, "article", {"title": "News"})
    error = (await use(await make_app(), llm, listing("article", filter={"heroImage.name": "x"}))).last
    assert "no field 'heroImage.name'" in error


async def test_a_reference_to_a_schema_with_its_own_ids_may_be_any_text(make_app, llm, backend):
    backend.add_schema("plan", {"_id": "String"})
    backend.add_schema("seat", {"planId": {"type": "String", "reference": "plan"}})
    assert (await use(await make_app(), llm, listing("seat", filter={"planId": "gold"}))).last["totalResults"] == 0


async def test_a_day_that_rest_cannot_ask_for_is_left_to_sql(make_app, llm, backend, owner):
    add_sales(backend, owner, *({"name": name, "at": at} for name, at in TIMES.items()))
    backend.add_client("pk_shop", reads={"sale": {}})
    app = await make_app(davepi_bearer=None, davepi_client_id="pk_shop", agent_timezone="America/New_York")
    calls = listing("sale", filter={"at": "2026-03-01"}), sql("SELECT name FROM sale WHERE at = '2026-03-01'")
    refusal, day = (await use(app, llm, *calls)).results
    assert "Use SQL" in refusal
    assert {row["name"] for row in day["results"]} == FIRST_OF_MARCH["America/New_York"]


async def test_a_session_that_cannot_start_fails_the_turn_and_is_tried_again(make_app, llm, monkeypatch):
    async def broken(*_):
        raise ImportError("No module named 'mcp'")

    with monkeypatch.context() as patch:
        patch.setattr(backend_module, "import_late", broken)
        app = await make_app(davepi_timeout_seconds=5)
        assert "could not start its MCP client" in (await ask(app, "hi"))[-1].message
    assert (await use(app, llm, listing())).last["totalResults"] == 300
