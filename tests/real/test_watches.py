from tests.schedules.personal import Hand, find, use


async def test_a_watch_follows_real_records_as_they_come_and_go(real_url, register, make_app, llm, monkeypatch):
    hand, tenant, other = Hand(monkeypatch), await register(), await register()
    app = await make_app("http", davepi_url=real_url, davepi_bearer=tenant.key)
    sql = "SELECT _id, title, amount, closedAt FROM deal WHERE amount > 1000"
    card, _ = await use(app, llm, "watch_query", args={"name": "Large", "sql": sql})
    assert "No row matches now" in card

    [account] = await tenant.create("account", {"accountName": "Acme"})
    deal = {"title": "Großauftrag 大", "amount": 1000.01, "currency": "EUR", "parentAccountId": account["_id"]}
    [large, _] = await tenant.create("deal", deal, deal | {"amount": 1000})
    await other.create("deal", deal | {"title": "Another tenant's"})
    for tool in ("get_deal", "get_deal", "delete_deal", "restore_deal"):
        await tenant.batch([(tool, {"id": large["_id"]})])
        await hand.tick(app, "Large")

    lines = await app.agent.conversations.read((await find(app, "Large")).conversation)
    told = [[(row["title"], row["amount"]) for row in table.rows] for line in lines for table in line.visuals]
    assert told == [[("Großauftrag 大", 1000.01)]] * 2
    assert "€1,000.01" in lines[-2].as_message().text
