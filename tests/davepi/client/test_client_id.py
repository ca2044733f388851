"""A client id on a backend that refuses one at /mcp."""

import pytest

from davepi_agent.core.errors import ToolError
from tests.davepi.people import admitted, ask
from tests.fakes.llm import call

CODES = ["007", "7", "1e3", "1000", ">5", "True", "a+b&c=d%20", "", "A.c", "abc"]
FILTERS = [
    *({"code": code} for code in CODES),
    {"price": 45},
    {"price": {"$gt": 10, "$lte": 50.5, "$ne": 20}},
    {"price": {"$in": [1, 2, 3], "$nin": [2]}},
    {"$and": [{"price": {"$gte": 100}}, {"price": {"$lt": 230}}, {"code": {"$ne": "abc"}}]},
    {"code": {"$regex": "^a"}},
    {"code": {"$regex": "^a", "$options": "i"}},
    {"code": {"$exists": False}},
]


@pytest.fixture
async def app(make_app, backend, owner):
    backend.add_schema("item", {"code": "String", "price": "Number"})
    for n in range(450):
        backend.insert(owner, "item", {"price": n} | ({"code": CODES[n % 11]} if n % 11 < 10 else {}))
    backend.add_client("pk_shop", reads={"item": {"price": {"$lt": 430}}})
    return await make_app(davepi_client_id="pk_shop", agent_key="demo")


@pytest.fixture
async def visitor(app):
    visitor = await admitted(app, "v1", standing="stranger")
    await app.davepi.discovery.catalog(visitor)
    return visitor


async def test_only_list_and_get_of_open_resources_are_offered(app, visitor, backend, llm):
    assert set((await app.davepi.discovery.catalog(visitor)).operations) == {"list_item", "get_item"}
    assert any(request.path == "/mcp" and request.credential == "pk_shop" for request in backend.requests)
    cheap, *_, dear = backend.rows("item")
    llm.script(call("get_item", {"id": cheap["_id"]}) + call("get_item", {"id": dear["_id"]}))
    assert (await ask(app, visitor)).type == "done"
    found, hidden = map(str, llm.requests[-1].tool_results)
    assert "007" in found and "NOT_FOUND" in hidden


async def test_filters_and_pages_give_what_mcp_gives(app, visitor):
    operator = await admitted(app)
    for query in FILTERS:
        for page, size in ((1, 200), (2, 7), (3, 13)):
            args = {"sort": "price:desc", "page": page, "perPage": size}
            scoped = {"$and": [query, {"price": {"$lt": 430}}]}
            over_mcp = await app.davepi.backend.call(operator, "list_item", args | {"filter": scoped})
            assert await app.davepi.backend.call(visitor, "list_item", args | {"filter": query}) == over_mcp, query


async def test_paging_by_id_fetches_the_whole_set(app, visitor):
    args, rows = {"sort": "_id:asc", "perPage": 200, "filter": {"price": {"$gte": 5}}}, []
    while page := (await app.davepi.backend.call(visitor, "list_item", args))["results"]:
        rows += page
        args["filter"] = {"$and": [args["filter"], {"_id": {"$gt": page[-1]["_id"]}}]}
    assert [row["price"] for row in rows] == list(range(5, 430))


@pytest.mark.parametrize(
    "query",
    [
        {"$or": [{"price": 1}, {"price": 2}]},
        {"code": None},
        {"code": {"$in": []}},
        {"code": {"$in": ["007", "x"]}},
        {"code": {"$not": {"$regex": "a"}}},
        {"code": {"$exists": True, "$ne": "a"}},
        {"price": {"$in": list(range(21))}},
        {"$and": [{"price": 1}, {"price": 2}]},
    ],
)
async def test_a_filter_that_rest_would_misread_is_refused(app, visitor, query):
    with pytest.raises(ToolError, match="cannot filter"):
        await app.davepi.backend.call(visitor, "list_item", {"filter": query})


async def test_a_revoked_client_id_is_reported(make_app, backend):
    backend.add_client("pk_old", active=False)
    app = await make_app(davepi_bearer=None, davepi_client_id="pk_old")
    assert "client id" in (await ask(app, await admitted(app))).message
