"""Personal tokens, a proxy's header, and what is remembered about each person."""

import time

import pytest

from davepi_agent.channels.http.signing import LIFETIME_SECONDS
from davepi_agent.core.errors import ConfigError, InvalidRequest
from davepi_agent.core.storage.personal_tokens import PersonalTokens
from tests.fakes.llm import call

from .conftest import first, read_all, refusal

SHARED = {"Authorization": "Bearer secret"}
DAY = 86_400


async def token_for(client, name, operator=False):
    return {"Authorization": f"Bearer {await PersonalTokens(client.app.store).add(name, operator)}"}


async def tell(client, who, conversation="c", message="hi"):
    return await read_all(await client.chat(message, who, conversationId=conversation))


async def test_each_token_has_its_own_conversations_and_profile_until_it_is_revoked(serve, llm, backend):
    client = await serve(agent_http_token="secret", agent_key="help")
    ann, bo = await token_for(client, "Ann"), await token_for(client, "Bö")
    me = await client.json("/me", ann)
    assert (me["kind"], me["name"], me["memory"], me["operator"]) == ("member", "Ann", True, False)
    llm.script(call("remember", {"about": "user", "text": "Is vegan."}))
    await tell(client, ann)
    assert dict(backend.calls)["create_customerProfile"]["record"]["endUserKey"] == "http:ann"
    for other in (bo, SHARED):
        assert (await client.json("/conversations", other))["conversations"] == []
        assert (await client.json("/memory", other))["notes"] == []
        for method in ("GET", "DELETE"):
            assert (await client.request(method, "/conversations/c", headers=other)).status == 404
        await tell(client, other, "own")
        assert "vegan" not in llm.requests[-1].system
    assert await refusal(await client.get("/metrics", headers=ann)) == (403, "FORBIDDEN")
    assert (await client.chat(headers=bo | {"X-Agent-Person": me["id"]})).status == 401

    tokens, channel = PersonalTokens(client.app.store), client.app.channels["http"]
    for name in ("ANN ", "local", "Local", "a,b", "", "visitor:1"):
        with pytest.raises(InvalidRequest):
            await tokens.add(name)
    assert (await channel.look_up("ann")).standing == "listed"
    await tokens.revoke("ann")
    assert (await client.get("/me", headers=ann)).status == 401
    assert await channel.look_up("ann") is None
    assert (await client.get("/conversations/c", headers=await token_for(client, "Ann"))).status == 200


async def test_a_removed_note_leaves_the_prompt_of_an_open_conversation(serve, llm, backend, owner):
    notes = "Is vegan.\nLives in Oslo.\nPlays chess."
    backend.insert(owner, "customerProfile", {"endUserKey": "http:local", "notes": notes})
    client = await serve(agent_key="help")
    await tell(client, None)
    assert "Is vegan." in llm.requests[-1].system
    assert (await client.json("/memory"))["notes"] == notes.splitlines()
    assert [(await client.post("/memory/forget", json={"note": "Is vegan."})).status for _ in range(2)] == [200, 404]
    llm.script(call("remember", {"about": "user", "text": "", "replaces": "Lives in Oslo."}))
    await tell(client, None)
    assert [fact in llm.requests[-1].system for fact in notes.splitlines()] == [False, True, True]
    await tell(client, None)
    assert [fact in llm.requests[-1].system for fact in notes.splitlines()] == [False, False, True]


async def test_a_proxy_names_the_person_and_its_slip_names_nobody(serve):
    client = await serve(agent_http_token="secret", agent_http_user_header="X-User")
    me = await client.json("/me", SHARED | {"X-User": "Ann@example.com"})
    assert (me["kind"], me["name"]) == ("member", "Ann@example.com")
    assert (await client.json("/me", SHARED | {"X-User": "ann@example.com"}))["id"] == me["id"]
    twice = [*SHARED.items(), ("X-User", "ann"), ("X-User", "bo")]
    for headers in ({"X-User": "ann"}, SHARED, SHARED | {"X-User": " "}, SHARED | {"X-User": "LOCAL"}, twice):
        assert await refusal(await client.get("/me", headers=headers)) == (401, "UNAUTHORIZED")
    assert (await client.get("/metrics", headers=SHARED)).status == 200
    me = await client.json("/me", await token_for(client, "Olga", operator=True) | {"X-User": "ann"})
    assert (me["kind"], me["name"], me["operator"]) == ("operator", "Olga", True)
    with pytest.raises(ConfigError, match="AGENT_HTTP_TOKEN"):
        await serve(agent_http_user_header="X-User")


@pytest.mark.parametrize(("writers", "may_write"), [(None, [True, False]), ("http:BO", [False, True])])
async def test_a_token_counts_as_being_listed_and_a_proxys_name_does_not(serve, llm, writers, may_write):
    client = await serve(agent_http_token="secret", agent_http_user_header="X-User", agent_writers=writers)
    for who, expected in zip((await token_for(client, "Ann"), SHARED | {"X-User": "bo"}), may_write, strict=True):
        llm.script(call("create_account", {"record": {"accountName": "Acme"}}))
        assert ("approve " in first(await tell(client, who), "final")["text"]) == expected


async def test_a_visitor_who_keeps_coming_keeps_their_identity(serve, monkeypatch):
    client = await serve(agent_http_public=True, agent_public_uses_bearer=True)
    start, token, ids = time.time(), "new", []
    for seconds in (0, 29 * DAY, 31 * DAY, 32 * DAY + LIFETIME_SECONDS):
        monkeypatch.setattr(time, "time", lambda seconds=seconds: start + seconds)
        response = await client.get("/me", headers={"X-Agent-Visitor": token})
        token = response.headers["X-Agent-Visitor"]
        ids.append((await response.json())["id"])
    assert ids[0] == ids[1] == ids[2] != ids[3]
