"""The log of change sets, and who may read what of it."""

from tests.changes.refunds import add_refunds, amounts, finished, together, update
from tests.turns import until, writes_to

from .conftest import first, read_all, read_until, refusal
from .test_link import BASE, sign_in

TOKEN = "an-operators-token-of-enough-length"
OPERATOR = {"Authorization": f"Bearer {TOKEN}"}


async def test_the_log_is_paged_and_a_set_can_be_stopped(serve, llm, backend, owner):
    client, ids = await serve(agent_writes="allow"), add_refunds(backend, owner, 3)
    llm.script(update("refund", ids[0], amount=9))
    older = first(await read_all(await client.chat()), "change_set")["changeSet"]["id"]
    release = backend.stall_next(tool="update_refund")
    llm.script(together(update("refund", each, amount=50) for each in ids))
    newer = first(await read_until(await client.chat(), "change_set"), "change_set")["changeSet"]["id"]
    await until(lambda: len(writes_to(backend)) == 2)
    assert (await client.post(f"/changes/{newer}/stop")).status == 200
    release.set()
    await finished(client.app)
    assert amounts(backend) == [50, 2, 3]
    page = await client.json("/changes?limit=1")
    assert [(each["id"], each["counts"]) for each in page["changeSets"]] == [(newer, {"saved": 1, "skipped": 2})]
    page = await client.json(f"/changes?limit=1&cursor={page['nextCursor']}")
    assert ([each["id"] for each in page["changeSets"]], page["nextCursor"]) == ([older], None)
    assert await refusal(await client.get("/changes/A2B3C4")) == (404, "NOT_FOUND")


async def test_in_per_user_mode_only_the_asker_sees_values(serve, llm, backend, owner):
    linking = {"agent_auth_mode": "per-user", "agent_link_base_url": BASE, "agent_session_secret": "s" * 32}
    client = await serve(**linking, davepi_bearer=None, agent_http_token=TOKEN, agent_writes="allow")
    backend.add_user("other@example.com", "other-password")
    [record_id], asker = add_refunds(backend, owner, 1), await sign_in(client)
    other = await sign_in(client, {"email": "other@example.com", "password": "other-password"})
    llm.script(update("refund", record_id, reason="Confidential"))
    path = "/changes/" + first(await read_all(await client.chat(headers=asker)), "change_set")["changeSet"]["id"]

    for place in ("/changes", path, f"{path}/csv"):
        assert "Confidential" in await (await client.get(place, headers=asker)).text()
        for reader in (other, OPERATOR, other | OPERATOR, None):
            text = await (await client.get(place, headers=reader)).text()
            assert not any(secret in text for secret in ("Confidential", "R0", record_id))
    assert (await client.json("/changes", other))["changeSets"] == []
    assert await refusal(await client.post(f"{path}/stop", headers=other | OPERATOR)) == (404, "NOT_FOUND")
    [seen] = (await client.json("/changes", OPERATOR))["changeSets"]
    assert (seen["who"]["id"], seen["counts"], seen["mine"]) == (owner.id, {"saved": 1}, False)
