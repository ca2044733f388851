"""What a query may reach, and how much it may take."""

import psutil
import pytest

from davepi_agent.core.callers import Sender
from davepi_agent.data import process
from tests.fakes.llm import call, say
from tests.tools.asking import add_sales, answers, listing, sql, use, value_of
from tests.turns import ask, of, until

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
SECRET = "for staff only"


@pytest.fixture
def ticket(backend, owner):
    ticket_id = backend.rows("ticket")[0]["_id"]
    backend.insert(owner, "comment", {"ticketId": ticket_id, "body": SECRET, "internal": True})
    return {"id": ticket_id}


def workers():
    children = psutil.Process().children()
    return [each for each in children if each.status() != "zombie" and "davepi_agent.data.sql" in each.cmdline()]


@pytest.mark.parametrize(
    "policy",
    [{"agent_tools_deny": "*_comment"}, {"agent_tools_deny": "list_comment"}, {"agent_tools_allow": "*_ticket*"}],
)
async def test_a_resource_that_may_not_be_listed_cannot_be_read_by_any_route(make_app, llm, ticket, tmp_path, policy):
    store = {"store_url": f"sqlite:{tmp_path}/agent.sqlite"}
    before = await make_app(**store)
    made = listing("comment"), listing("comment", perPage=1), listing("ticket", include=["comments"])
    await use(before, llm, *made, ("list_ticket_comments", ticket), conversation="c")
    await before.close()
    routes = [
        "SELECT * FROM comment",
        "WITH comment AS (SELECT * FROM Comment) SELECT * FROM comment",
        *(f"SELECT * FROM r{number}" for number in (1, 2, 3, 4)),
        ("render_table", {"source": "comment"}),
        listing("ticket", include=["comments"]),
        ("get_ticket", ticket | {"include": ["comments"]}),
        ("list_ticket_comments", ticket),
        ("search_comment", {"q": "staff"}),
        listing("comment"),
    ]
    app = await make_app(**store, **policy)
    *refusals, allowed = (await answers(app, llm, *routes, "SELECT count(*) FROM ticket", conversation="c")).results
    assert all(isinstance(each, str) and SECRET not in each for each in refusals), refusals
    assert "list_ticket_comments" not in refusals[-1] + llm.requests[-1].system
    assert value_of(allowed) == 60


async def test_a_specialist_reads_only_through_its_own_tools(make_app, llm, tmp_path):
    (tmp_path / "agent.toml").write_text('[[team]]\nkey = "support"\ntools = ["*_ticket"]')
    tried = call(*sql("SELECT count(*) FROM deal")) + call(*sql("SELECT * FROM r1"))
    delegation = call("delegate", {"agent": "support", "task": "Count."})
    llm.script(call(*sql("SELECT sum(amount) FROM deal")), delegation, tried, say("No."), say("Done."))
    await ask(await make_app(), "Go.")
    assert llm.requests[3].tool_results == [
        "No table 'deal'. The resources are: ticket.",
        "r1 cannot be used, because list_deal is not available here.",
    ]


async def test_a_field_that_the_caller_may_not_read_is_refused_by_name(make_app, llm, backend, owner, ticket):
    uses = [
        "SELECT count(*) FROM comment WHERE internal",
        "SELECT c.internal FROM comment c",
        listing("comment", filter={"$or": [{"internal": True}]}),
        listing("comment", sort="internal:desc"),
    ]
    *refusals, whole = (await answers(await make_app(), llm, *uses, "SELECT * FROM comment")).results
    assert refusals == ["This person may not read comment.internal."] * len(uses)
    assert "internal" not in str(whole) + llm.requests[0].system
    staff = await make_app(davepi_bearer=backend.api_key(owner, ["staff"]))
    assert [view["totalResults"] for view in (await answers(staff, llm, *uses)).results] == [1] * len(uses)


async def test_only_one_select_over_its_own_tables_runs(make_app, llm, tmp_path):
    (tmp_path / "own.csv").write_text("a\n1")
    refused = [
        "SELECT 1; SELECT 2",
        "-- nothing",
        "ATTACH 'other.db'",
        "COPY (SELECT 1) TO 'other.db'",
        "SET threads = 8",
        "INSTALL httpfs",
        "CREATE TABLE t AS SELECT 1",
        "WITH gone AS (DELETE FROM deal RETURNING *) SELECT * FROM gone",
        "SELECT * FROM 'own.csv'",
        "SELECT * FROM read_csv('own.csv')",
        "SELECT * FROM deal, LATERAL read_text('own.csv')",
        "SELECT * FROM query('SELECT 1')",
        "SELECT * FROM duckdb_tables",
        "SELECT (WITH duckdb_tables AS (SELECT 1) SELECT 1) FROM duckdb_tables",
        "SELECT * FROM information_schema.tables",
        "SELECT 'threads'.current_setting()",
        "SELECT * FROM conversation",
        "SELECT * FROM apiClient",
        "SELECT * FROM range(500001)",
        "SELECT repeat('x', 3000000)",
        "SELECT length(repeat('x', 900000000))",
    ]
    *errors, after = (await answers(await make_app(), llm, *refused, "SELECT count(*) FROM deal")).results
    assert [text for text, error in zip(refused, errors, strict=True) if not isinstance(error, str)] == []
    assert not (tmp_path / "other.db").exists()
    assert value_of(after) == 300


async def test_a_visitor_gets_a_small_result_at_most(make_app, llm, backend):
    backend.add_client("pk_shop", reads={"product": {}})
    app = await make_app(davepi_client_id="pk_shop", agent_http_public=True)
    queries = "SELECT repeat('x', 1800) FROM range(1000)", "SELECT count(*) FROM product", "FROM deal"
    large, small, private = (await answers(app, llm, *queries, sender=Sender("http", "guest"))).results
    assert "over 1 MB" in large and "No table" in private
    assert value_of(small) == 12


async def test_a_visitors_slow_query_is_stopped_early(make_app, llm, backend, monkeypatch):
    backend.add_client("pk_shop", reads={"product": {}})
    app = await make_app(davepi_client_id="pk_shop", agent_http_public=True)
    monkeypatch.setattr(process, "VISITOR_SECONDS", 0.5)
    [slow] = (await answers(app, llm, FOREVER, sender=Sender("http", "guest"))).results
    assert "stopped after 0.5 seconds" in slow


async def test_the_process_starts_on_first_use_is_killed_when_slow_and_ends_when_idle(make_app, llm, monkeypatch):
    app = await make_app()
    await use(app, llm, listing())
    assert not workers()
    await answers(app, llm, "SELECT 1", "SELECT 2")
    [first] = workers()
    with monkeypatch.context() as patch:
        patch.setattr(process, "RUN_SECONDS", 0.2)
        assert "was stopped" in (await use(app, llm, sql(FOREVER))).last
    await until(lambda: not first.is_running())
    assert value_of((await use(app, llm, sql("SELECT 3"))).last) == 3
    [second] = workers()
    monkeypatch.setattr(process, "IDLE_SECONDS", 0)
    await use(app, llm, sql("SELECT 4"))
    await until(lambda: not second.is_running())


async def test_the_model_reads_text_page_by_page_within_its_window(make_app, llm, backend, owner):
    add_sales(backend, owner, *({"name": f"{n} " + "word " * 400} for n in range(100)))
    query = "SELECT name FROM sale"
    steps = [call("query_results", {"sql": query, "readFrom": first}) for first in (1, 30, 59)]
    llm.script(*steps, say("Done."))
    events = await ask(await make_app(llm_context_tokens=48_000), "What do they say?")
    first, second, third = (event.value for event in of(events, "tool_result"))
    assert [row["name"] for row in first["results"]] == [f"{n} " + "word " * 400 for n in range(29)]
    assert "read 29 of 100 rows. For more, repeat this with readFrom 30" in first["read"]
    seen = sum(len(page["results"]) for page in (first, second, third))
    assert f"read {seen} of 100 rows. There is no room for more" in third["read"]
    assert '"0 word' in str(llm.requests[-1].body)
