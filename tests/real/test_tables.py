"""SQL and list filters over a real dAvePi, whose GraphQL and MongoDB the sample backend only imitates."""

import pytest

from davepi_agent.davepi.records import scans, tables
from tests.data.oracle import ZONES, Oracle
from tests.tools.asking import answers, listing, value_of


@pytest.fixture
async def tenant(register):
    return await register()


@pytest.fixture
def base_settings(llm, real_url, tenant):
    return llm.settings("anthropic") | {"davepi_url": real_url, "davepi_bearer": tenant.key, "store_url": "memory:"}


@pytest.mark.parametrize("zone", ZONES)
async def test_filters_sql_and_charts_agree_with_plain_python(make_app, llm, tenant, monkeypatch, zone):
    monkeypatch.setattr(scans, "FIRST_ROWS", 30)
    monkeypatch.setattr(tables, "FILTER_COST", 0)
    oracle = Oracle(zone)
    deleted, *_ = await tenant.create(
        "deal", *(deal | {"parentAccountId": "a"} for deal in [oracle.deals[0], *oracle.deals])
    )
    await tenant.batch([("delete_deal", {"id": deleted["_id"]})])
    await oracle.check(await make_app(agent_timezone=zone), llm)


async def test_computed_hidden_and_state_fields(make_app, llm, tenant):
    [article] = await tenant.create("article", {"title": "Hello World", "tags": ["News"]})
    await tenant.create("comment", {"ticketId": "t", "body": "Hi", "internal": True})
    await tenant.create("deal", {"title": "T", "amount": 1, "parentAccountId": "a"})
    calls = [
        "SELECT slug FROM article WHERE list_contains(tags, 'news')",
        "SELECT * FROM article",
        ("get_article", {"id": article["_id"]}),
        "SELECT count(*) FROM comment WHERE internal",
        listing("comment", filter={"internal": True}),
        listing(filter={"stage": "open"}),
    ]
    slug, whole, record, *hidden, stages = (await answers(await make_app(), llm, *calls)).results
    assert value_of(slug) == whole["results"][0]["slug"] == record["slug"] == "hello-world"
    assert hidden == ["This person may not read comment.internal."] * 2
    assert stages == "stage is one of: lead, qualified, proposal, negotiation, won, lost."
