"""What the checks and the cards assume of dAvePi: its state machines, unique keys, hidden fields and key scopes."""

import pytest

from tests.changes.refunds import bulk, run, together, update
from tests.fakes.llm import call


@pytest.fixture
async def tenant(register):
    return await register()


@pytest.fixture
async def app(make_app, real_url, tenant):
    return await make_app(davepi_url=real_url, davepi_bearer=tenant.key, agent_timezone="America/New_York")


@pytest.fixture
async def deals(tenant):
    accounts = await tenant.create("account", {"accountName": "Acme"}, {"accountName": "Globex"})
    record = {"title": "Renewal", "amount": 1000, "closedAt": "2026-03-11T02:00:00Z"}
    return await tenant.create("deal", *(record | {"parentAccountId": each["_id"]} for each in accounts))


async def test_what_the_backend_would_refuse_or_alter_is_not_offered(app, llm, tenant, deals):
    a, b = (each["_id"] for each in deals)
    [product] = await tenant.create("product", {"name": "p", "sku": "s", "price": 5})
    new_deal = {"title": "T", "amount": 1, "parentAccountId": deals[0]["parentAccountId"], "stage": "won"}
    for step, told in [
        (call("create_deal", {"record": new_deal}), "always has stage lead"),
        (update("deal", a, stage="won") + call("delete_deal", {"id": b}), "cannot go from lead"),
        (update("deal", a, stage="banana"), "cannot go from lead"),
        (update("deal", a, notes="x") + call("delete_deal", {"id": b}), "not a writable field"),
        (update("deal", a, amount="1,200"), "takes a number"),
        (update("deal", a, amount=1000), "nothing to change"),
        (update("deal", a, parentAccountId="b" * 24), "no account has"),
        (update("product", product["_id"], price=True), "takes a number"),
        (call("create_product", {"record": {"name": "p2", "sku": "s", "price": 1}}), "sku must be unique"),
    ]:
        turn = await run(app, llm, step)
        assert (turn.asked, told in str(turn.told)) == (None, True), turn.told
    ticket = {"title": "T", "body": "B", "reporterId": "x", "priority": "urgent"}
    turn = await run(app, llm, call("create_ticket", {"record": ticket}))
    assert 'Priority is not saved as "urgent"' in turn.asked.text()
    assert (turn.outcomes, (await tenant.rows("ticket"))[0]["priority"]) == (["saved"], "normal")


async def test_no_record_seems_edited_because_of_how_a_query_read_it(app, llm, tenant, deals):
    await tenant.batch([("update_deal", {"id": deals[0]["_id"], "record": {"expectedCloseAt": "2026-04-01"}})])
    read = "concat(title, stage, currency, closedAt, expectedCloseAt, parentAccountId) <> ''"
    await run(app, llm, call("list_deal", {"filter": {"title": "Renewal"}}), conversation="c")
    # A whole resource comes over GraphQL, and the matches of a filter over /mcp.
    for table in ("deal", "r1"):
        step = bulk(f"SELECT _id, amount + 0.1 AS amount FROM {table} WHERE {read}", resource="deal")
        assert (await run(app, llm, step, conversation="c")).outcomes == ["saved"] * 2


async def test_the_card_shows_what_is_then_saved(app, llm, tenant, deals):
    a, b = (each["_id"] for each in deals)
    stages = ["qualified", "proposal", "negotiation", "won"]
    turn = await run(app, llm, together(update("deal", a, stage=stage) for stage in stages))
    assert [entry.change.fields[0].before for entry in turn.asked.entries] == ["lead", *stages[:3]]
    assert turn.outcomes == ["saved"] * 4

    [comment] = await tenant.create("comment", {"body": "Hi", "ticketId": (await _ticket(tenant)), "internal": True})
    step = (
        update("deal", a, amount=1250000.5, closedAt="2026-03-10T21:00")
        + update("deal", b, expectedCloseAt="2026-04-01")
        + update("comment", comment["_id"], internal=False)
        + call("delete_account", {"id": deals[1]["parentAccountId"]})
    )
    turn = await run(app, llm, step)
    for line in (
        'Update deal "Renewal" (Account: "Acme"',
        'Update deal "Renewal" (Account: "Globex"',
        "$1,000.00 → $1,250,000.50",
        "2026-03-10 22:00 → 2026-03-10 21:00",
        "Expected close: (empty) → 2026-04-01",
        "(hidden from you) → No",
        "1 deal record refers to it",
    ):
        assert line in turn.asked.text()
    assert turn.outcomes == ["saved"] * 4
    assert (await tenant.rows("deal"))[1]["expectedCloseAt"] == "2026-04-01T00:00:00.000Z"

    assert (await run(app, llm, call("undo_change"))).card.counts == {"saved": 3}
    restored = [(row["amount"], row["closedAt"], row.get("expectedCloseAt")) for row in await tenant.rows("deal")]
    assert restored == [(1000, "2026-03-11T02:00:00.000Z", None)] * 2
    assert len(await tenant.rows("account")) == 2


async def test_a_key_that_only_reads_cannot_write(make_app, real_url, register, llm):
    tenant = await register(scopes=["read"])
    app = await make_app(davepi_url=real_url, davepi_bearer=tenant.key)
    turn = await run(app, llm, call("create_account", {"record": {"accountName": "x"}}))
    assert (turn.outcomes, await tenant.rows("account")) == (["refused"], [])


async def _ticket(tenant):
    [ticket] = await tenant.create("ticket", {"title": "T", "body": "B", "reporterId": "x"})
    return ticket["_id"]
