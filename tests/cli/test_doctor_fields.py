async def test_doctor_says_what_it_settled_and_why_the_tools_fail(command, backend, tmp_path):
    (tmp_path / "agent.toml").write_text('[fields.deal]\nexpectedCloseAt = "day"\ntitle = "money"')
    schemas = backend._database.described["schemas"]
    schemas["v2/account"] = schemas["v1/account"]
    backend.fail_next(500, 100, path="/mcp")
    code, out, _ = await command("doctor")
    assert code == 1
    assert "amount is money in the row's currency, or else USD; expectedCloseAt is a day; closedAt is a day at" in out
    assert "deal.title is a String, so it cannot be declared money" in out
    assert "Tool list_account is already registered" in out
