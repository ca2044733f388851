import pytest

from davepi_agent.davepi.records import paging
from tests.tools.asking import add_sales, listing, sql, table, use
from tests.turns import OPERATOR

NAMES = sql("SELECT group_concat(name) AS names FROM r1")


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(paging, "PAGE_ROWS", 10)
    monkeypatch.setattr(paging, "MAX_BATCH_PAGES", 3)


def names(outcome):
    return outcome.last["results"][0]["names"].split(",")


@pytest.mark.parametrize("direction", ["asc", "desc"])
async def test_ties_lose_no_row_and_keep_the_order_that_the_model_saw(
    make_app, llm, backend, owner, monkeypatch, direction
):
    monkeypatch.setattr(paging, "RUN_ROWS", 64)
    add_sales(backend, owner, *({"name": str(n)} | ({"amount": n % 3} if n % 50 else {}) for n in range(450)))
    outcome = await use(await make_app(), llm, listing("sale", sort=f"amount:{direction}"), table())
    rows, preview = outcome.visuals[0].rows, outcome.results[0]["results"]
    amounts = [-1 if row["amount"] is None else row["amount"] for row in rows]
    assert sorted(int(row["name"]) for row in rows) == list(range(450))
    assert amounts == sorted(amounts, reverse=direction == "desc")
    assert [row["name"] for row in rows[: len(preview)]] == [row["name"] for row in preview]
    assert sum(request.path == "/mcp" and "list_sale" in str(request.body) for request in backend.requests) == 2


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
    real, deleted = app.davepi.backend.call, []

    async def racing(caller, name, args):
        """Deletes a row of the first page just before the second is read. The backend counts apart from reading."""
        first_batch = args.get("page", 0) > 1 and "filter" not in args
        if first_batch:
            deleted.append(True)
            await real(caller, "delete_sale" if len(deleted) == 1 else "list_sale", {"id": str(sales[3]["_id"])})
        reply = await real(caller, name, args)
        return reply | {"totalResults": 70} if first_batch and counted_first else reply

    app.davepi.backend.call = racing
    assert names(await use(app, llm, listing("sale"), NAMES)) == list(map(str, range(70)))
    assert deleted


async def test_past_the_limit_both_the_model_and_the_person_are_told(make_app, llm, monkeypatch, small_pages):
    monkeypatch.setattr(paging, "MAX_ROWS", 50)
    outcome = await use(await make_app(), llm, listing(), sql("SELECT sum(amount) AS total FROM r1"), table("r2"))
    assert outcome.results[1]["notes"] == [outcome.visuals[0].note] == ["Partial: based on 50 of 300 matching records."]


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
