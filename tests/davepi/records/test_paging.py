from functools import partial

import pytest

from davepi_agent.davepi.records import paging, scans, tables
from davepi_agent.demo.backend import rest
from tests.fakes.llm import call, say
from tests.tools.asking import add_sales, answers, listing, sql, table, use, value_of
from tests.turns import OPERATOR, ask, of

NAMES = sql("SELECT group_concat(name) AS names FROM r1")


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(paging, "PAGE_ROWS", 10)
    monkeypatch.setattr(paging, "MAX_BATCH_PAGES", 3)


def names(outcome):
    return outcome.last["results"][0]["names"].split(",")


@pytest.mark.parametrize("direction", ["asc", "desc"])
async def test_ties_lose_no_row_and_keep_the_order_that_the_model_saw(make_app, llm, backend, owner, direction):
    add_sales(backend, owner, *({"name": str(n)} | ({"amount": n % 3} if n % 50 else {}) for n in range(450)))
    outcome = await use(await make_app(), llm, listing("sale", sort=f"amount:{direction}"), table())
    rows, preview = outcome.visuals[0].rows, outcome.results[0]["results"]
    amounts = [-1 if row["amount"] is None else row["amount"] for row in rows]
    assert sorted(int(row["name"]) for row in rows) == list(range(450))
    assert amounts == sorted(amounts, reverse=direction == "desc")
    assert [row["name"] for row in rows[: len(preview)]] == [row["name"] for row in preview]


async def test_the_filter_holds_on_every_page(make_app, llm, backend, owner, small_pages):
    sales = add_sales(backend, owner, *({"name": str(n), "amount": n % 2} for n in range(100)))
    query = {"amount": 1, "_id": {"$lt": str(sales[90]["_id"])}}
    assert names(await use(await make_app(), llm, listing("sale", filter=query), NAMES)) == list(
        map(str, range(1, 90, 2))
    )


@pytest.mark.parametrize("counted_first", [False, True])
async def test_a_row_that_leaves_between_pages_takes_no_other_with_it(
    make_app, llm, backend, owner, small_pages, counted_first
):
    sales = add_sales(backend, owner, *({"name": str(n)} for n in range(70)))
    app = await make_app()
    backend.fail_next(404, 100, path="/graphql/")
    real, deleted = app.davepi.backend.call, []

    async def racing(caller, name, args):
        """Deletes a row of a batch's first page just before its second. The backend counts apart from reading."""
        first_batch = args.get("page", 0) > 1 and args["filter"] == {"_id": {"$gt": sales[9]["_id"]}}
        if first_batch:
            deleted.append(True)
            await real(caller, "delete_sale" if len(deleted) == 1 else "list_sale", {"id": str(sales[13]["_id"])})
        reply = await real(caller, name, args)
        return reply | {"totalResults": 60} if first_batch and counted_first else reply

    app.davepi.backend.call = racing
    assert names(await use(app, llm, listing("sale"), NAMES)) == list(map(str, range(70)))
    assert deleted


async def test_past_the_limit_there_is_an_error_and_a_condition_is_the_way_on(make_app, llm, backend, monkeypatch):
    monkeypatch.setattr(scans, "FIRST_ROWS", 20)
    monkeypatch.setattr(tables, "MAX_ROWS", 50)
    narrow = "SELECT count(*) FROM deal WHERE stage = 'QUALIFIED' AND amount > 0"
    whole, part = (await answers(await make_app(), llm, "SELECT sum(amount) FROM deal", narrow)).results
    assert "has 300 such records, and a query can read 50" in whole
    assert value_of(part) == sum(deal["stage"] == "qualified" for deal in backend.rows("deal"))
    assert '["lead","lost","negotiation","proposal","won"]' in part["warnings"][0]


async def test_only_the_fields_used_are_read_once_a_turn_with_progress(make_app, llm, backend, monkeypatch):
    monkeypatch.setattr(scans, "FIRST_ROWS", 100)
    monkeypatch.setattr("davepi_agent.data.tables.PROGRESS_SECONDS", 0)
    llm.script(*(call(*sql(f"SELECT {each}(title) FROM deal")) for each in ("count", "max")), say("Done."))
    events = await ask(await make_app(), "Go.")
    assert [event.text for event in of(events, "status")] == ["Reading deal: 100 of 300 records"]
    reads = [request.body["query"] for request in backend.requests if "dealMany" in str(request.body)]
    assert len(reads) == 2 and all("{_id title}" in query for query in reads)


async def test_graphql_gives_what_is_stored_or_is_not_used(make_app, llm, backend, owner, monkeypatch, small_pages):
    monkeypatch.setattr(scans, "FIRST_ROWS", 10)
    monkeypatch.setattr(scans, "MOST_ROWS", 10)
    fields = {"size": {"type": "String", "enum": ["x-large", "small"]}, "unit": {"type": "String", "default": "kg"}}
    backend.add_schema("box", fields | {"weight": "Number"})
    ids = [backend.insert(owner, "box", {"size": "x-large", "weight": 1})["_id"] for _ in range(50)]
    boxes = [backend._database.tables["box"].rows[each] for each in ids]
    # As an import leaves them: a field missing, a value of the wrong type, and one outside its enum.
    del boxes[3]["unit"]
    boxes[14]["weight"], boxes[35]["size"] = "n/a", "huge"
    backend.insert(owner, "box", {"weight": 100, "deletedAt": "2026-01-01"})
    query = "SELECT count(*) n, count(unit) units, sum(weight) total, count(*) FILTER (size = 'x-large') large FROM box"
    view = (await use(await make_app(), llm, sql(query))).last
    assert view["results"] == [{"n": 50, "units": 49, "total": 49, "large": 49}]
    assert view["notes"] == ['"Weight" is not a number in 1 of the records, and counts as empty there.']
    assert len(backend.calls) == 2


@pytest.mark.parametrize("size", [10, 50])
async def test_a_client_id_pages_by_the_backends_page_size(make_app, llm, backend, owner, monkeypatch, size):
    monkeypatch.setattr(rest, "PAGE_SIZE", size)
    monkeypatch.setattr(rest, "ListQuery", partial(rest.ListQuery, per_page=size))
    add_sales(backend, owner, *({"amount": n} for n in range(30)))
    backend.add_client("pk_shop", reads={"sale": {}})
    app = await make_app(davepi_bearer=None, davepi_client_id="pk_shop")
    views = (await use(app, llm, listing("sale", perPage=15), listing("sale", page=2))).results
    assert [[row["amount"] for row in view["results"]] for view in views] == [[*range(15)], [*range(20, 30)]]


async def test_searches_and_histories_are_whole_too(make_app, llm, backend, owner, small_pages):
    app = await make_app()
    product = str(backend.rows("product")[0]["_id"])
    operator = await app.access.admit(OPERATOR)
    for price in range(25):
        await app.davepi.backend.call(operator, "update_product", {"id": product, "record": {"price": price}})
    searched, history = ("search_deal", {"q": "espresso"}), ("history_product", {"id": product})
    counts = sql("SELECT (SELECT count(DISTINCT _id) FROM r1) a, (SELECT count(DISTINCT _id) FROM r2) b")
    found, changes, counted = (await use(app, llm, searched, history, counts)).results
    assert counted["results"] == [{"a": found["totalResults"], "b": changes["totalResults"]}]
    assert min(found["totalResults"], changes["totalResults"]) > 20


async def test_a_client_id_gets_all_that_it_may_see_over_rest(make_app, llm, backend):
    backend.add_client("pk_shop", reads={"deal": {"stage": "won"}})
    app = await make_app(davepi_bearer=None, davepi_client_id="pk_shop")
    outcome = await use(app, llm, listing(), sql("SELECT sum(amount) AS total FROM r1"))
    won = sum(deal["amount"] for deal in backend.rows("deal") if deal["stage"] == "won")
    assert outcome.last["results"] == [{"total": won}]
