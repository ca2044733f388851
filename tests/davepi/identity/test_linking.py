"""Linking, and the care of refresh tokens."""

import asyncio
import json
import sys
import time

import pytest

from davepi_agent.core.callers import Sender
from davepi_agent.core.errors import ConfigError, NotAllowed, NotFound, RateLimited, Unlinked
from davepi_agent.core.requests import TurnRequest
from davepi_agent.davepi.client.http import Http
from tests.davepi.people import PASSWORD, PER_USER, ask, link, nonce_for
from tests.fakes.davepi import FakeDavepi
from tests.fakes.llm import call
from tests.turns import until

ANN = "ann@example.com"
SENDER = Sender("slack", "ann", standing="admitted")


@pytest.fixture(autouse=True)
def ann(backend):
    return backend.add_user(ANN, PASSWORD)


@pytest.fixture
async def app(make_app):
    return await make_app(**PER_USER, agent_key="help")


async def link_expired(app, backend, user_id="ann"):
    backend.access_ttl = -5
    caller = await link(app, ANN, user_id)
    backend.access_ttl = 900
    return caller


def refreshes(backend):
    return [request.body["refreshToken"] for request in backend.requests if request.path == "/auth/refresh"]


async def post(backend, path, body):
    http = Http(backend.url, 30)
    try:
        return await http.request("POST", path, body=json.dumps(body).encode())
    finally:
        await http.close()


@pytest.mark.parametrize("standing", ["operator", "listed", "admitted", "stranger"])
async def test_nobody_gets_in_unlinked(app, standing):
    with pytest.raises(Unlinked):
        await app.access.admit(Sender("http", "local", standing=standing))


async def test_a_link_survives_reading_and_a_wrong_password_and_works_once(app, ann):
    announced = asyncio.Queue()
    app.linking.on_linked("slack", announced.put)
    nonce = await nonce_for(app, SENDER, "my question")
    assert await app.linking.invited(nonce) == SENDER
    with pytest.raises(NotAllowed):
        await app.linking.complete(nonce, ANN, "wrong")
    both = await asyncio.gather(*(app.linking.complete(nonce, ANN, PASSWORD) for _ in "12"), return_exceptions=True)
    assert sorted(type(each).__name__ for each in both) == ["Linked", "NotFound"]
    linked = await announced.get()
    assert (linked.email, linked.waiting) == (ANN, "my question")
    assert (await app.access.admit(SENDER)).account == ann.id
    with pytest.raises(NotFound):
        await app.linking.invited(nonce)


async def test_fifty_turns_on_two_daemons_cause_one_refresh(make_app, backend):
    apps = [await make_app(**PER_USER, agent_key="help", store_url="file:store.json") for _ in "12"]
    caller = await link_expired(apps[0], backend)
    endings = await asyncio.gather(*(ask(apps[n % 2], caller, conversation=f"c{n}") for n in range(50)))
    assert {ending.type for ending in endings} == {"done"}
    assert len(refreshes(backend)) == 1


async def test_a_cancelled_turn_does_not_lose_the_new_token(app, backend):
    caller = await link_expired(app, backend)
    release = backend.stall_next(path="/auth/refresh")
    async with app.agent.turn(TurnRequest(caller, "hi")) as feed:
        await until(lambda: refreshes(backend))
        await app.agent.cancel(caller, feed.turn_id)
        assert [event async for event in feed][-1].code == "CANCELLED"
    release.set()
    assert (await ask(app, caller)).type == "done"
    assert len(refreshes(backend)) == 1


@pytest.mark.parametrize("fault", ["lost", 502])
async def test_a_token_of_unknown_fate_is_never_sent_again(app, backend, fault):
    caller = await link_expired(app, backend)
    if fault == "lost":
        backend.drop_next_reply(path="/auth/refresh")
    else:
        backend.fail_next(fault, path="/auth/refresh")
    assert [(await ask(app, caller)).code for _ in "12"] == ["UNLINKED"] * 2
    assert len(refreshes(backend)) == 1
    with pytest.raises(Unlinked):
        await app.access.admit(SENDER)


async def test_a_failing_database_does_not_unlink_one_user_after_another(app, backend):
    first, second = await link_expired(app, backend), await link_expired(app, backend, "other")
    await ask(app, await link(app, ANN, "warm"))
    # /_describe needs no database, and goes on answering.
    backend.fail_next(500, path="/auth/refresh")
    await ask(app, first)
    backend.fail_next(500, path="/auth/logout")
    await ask(app, second)
    assert len(refreshes(backend)) == 1
    await ask(app, second)
    assert len(refreshes(backend)) == 2
    assert await app.access.admit(Sender("slack", "other")) == second


async def test_an_outage_that_nobody_has_noticed_yet_unlinks_nobody(app, backend):
    callers = [await link_expired(app, backend, f"user{n}") for n in range(10)]
    await ask(app, await link(app, ANN, "warm"))
    backend.fail_next(500, 1000, path="/auth/logout")
    await asyncio.gather(*(ask(app, caller) for caller in callers))
    assert refreshes(backend) == []
    assert [await app.access.admit(Sender("slack", caller.user_id)) for caller in callers] == callers


async def test_a_rate_limit_or_an_outage_is_a_wait_and_no_unlink(app, backend):
    caller = await link_expired(app, backend)
    backend.fail_next(429, path="/auth/refresh", headers={"Retry-After": "300"})
    ending = await ask(app, caller)
    assert ending.code == "RATE_LIMITED" and "5 minutes" in ending.message
    await backend.stop()
    await asyncio.sleep(0.05)  # for the pool to see its connections close
    assert (await ask(app, caller)).code == "BACKEND_UNAVAILABLE"
    await backend.start()
    assert (await ask(app, caller)).type == "done"


async def test_a_refused_access_token_is_replaced_and_a_dead_one_unlinks_mid_turn(app, backend, llm):
    caller = await link(app, ANN)
    llm.script(call("call_tool", {"name": "list_deal", "arguments": {}}))
    backend.fail_next(401, tool="list_deal")
    assert (await ask(app, caller)).type == "done"
    llm.script(call("call_tool", {"name": "list_deal", "arguments": {}}))
    backend.fail_next(401, tool="list_deal")
    backend.fail_next(401, path="/auth/refresh")
    assert (await ask(app, caller)).code == "UNLINKED"


async def test_a_revoked_token_is_not_sent_to_end_a_newer_link(app, backend):
    first, second = await link_expired(app, backend), await link_expired(app, backend, "other")
    elsewhere = (await post(backend, "/login", {"email": ANN, "password": PASSWORD})).json()
    for _ in "12":
        await post(backend, "/auth/refresh", {"refreshToken": elsewhere["refreshToken"]})
    assert (await ask(app, first)).code == "UNLINKED"
    first = await link_expired(app, backend)
    assert (await ask(app, second)).code == "UNLINKED"
    assert (await ask(app, first)).type == "done"


async def test_a_caller_never_gets_the_credential_of_a_later_link(app, backend):
    backend.add_user("bob@example.com", PASSWORD)
    earlier = await link(app, ANN, "same")
    await link(app, "bob@example.com", "same")
    assert (await ask(app, earlier)).code == "UNLINKED"


async def test_wrong_passwords_leave_room_for_refreshes(make_app):
    async with FakeDavepi(rate_limits=True) as backend:
        backend.add_user(ANN, PASSWORD)
        app = await make_app(**PER_USER, davepi_url=backend.url)
        caller = await link_expired(app, backend)
        nonces = [await nonce_for(app, Sender("http", f"guess{n}")) for n in range(20)]
        tries = await asyncio.gather(*(app.linking.complete(n, f"{n}@x", "x") for n in nonces), return_exceptions=True)
        assert [sum(type(each) is kind for each in tries) for kind in (NotAllowed, RateLimited)] == [7, 13]
        assert (await ask(app, caller)).type == "done"


async def test_one_person_cannot_use_up_the_wrong_passwords_and_a_429_is_not_one(app, backend):
    nonce = await nonce_for(app, Sender("slack", "clumsy"))
    backend.fail_next(429, path="/login")
    for expected in (RateLimited, NotAllowed, NotAllowed, NotAllowed, RateLimited):
        with pytest.raises(expected):
            await app.linking.complete(nonce, "clumsy@example.com", "wrong")
    for _ in range(5):
        with pytest.raises(RateLimited):
            await app.linking.complete(await nonce_for(app, Sender("http", "again")), "Clumsy@example.com", "wrong")
    for _ in range(2):
        with pytest.raises(NotAllowed):
            await app.linking.complete(await nonce_for(app, Sender("http", "other")), "other@example.com", "wrong")
    assert (await link(app, ANN)).kind == "linked"


@pytest.mark.parametrize("credential", ["refresh-token", "api-key"])
async def test_unlinking_revokes_the_credential(make_app, backend, credential):
    app = await make_app(**PER_USER, agent_link_credential=credential)
    caller = await link(app, ANN)
    assert (await ask(app, caller)).type == "done"
    grant = (await app.linking.links.get(caller.key)).grant
    assert [await app.linking.unlink(SENDER) for _ in "12"] == [True, False]
    if credential == "api-key":
        minted = next(request for request in backend.requests if request.path == "/api/auth/api-keys")
        assert minted.body["expiresInDays"] == 90
        service = await make_app(davepi_bearer=grant.bearer)
        assert (await ask(service, await service.access.admit(SENDER))).code == "BACKEND_UNAUTHORIZED"
    else:
        assert (await post(backend, "/auth/refresh", {"refreshToken": grant.refresh_token})).status == 401


async def test_tokens_are_encrypted_and_a_new_secret_means_linking_again(make_app, tmp_path):
    app = await make_app(**PER_USER, store_url="file:store.json")
    grant = (await app.linking.links.get((await link(app, ANN)).key)).grant
    on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("store.sqlite*"))
    assert b"link:slack" in on_disk
    assert grant.refresh_token.encode() not in on_disk and grant.bearer.encode() not in on_disk
    other = await make_app(**PER_USER | {"agent_session_secret": "b" * 40}, store_url="file:store.json")
    with pytest.raises(Unlinked):
        await other.access.admit(SENDER)
    assert (await ask(other, await link(other, ANN))).type == "done"


@pytest.mark.parametrize("url", ["file:./old.json", "sqlite:old.sqlite"])
async def test_the_js_store_is_imported_once(make_app, backend, ann, tmp_path, url):
    token = (await post(backend, "/login", {"email": ANN, "password": PASSWORD})).json()["refreshToken"]
    entry = {"channel": "http", "channel_user_id": "0123456789abcdef", "refresh_token": token, "access_token": None}
    entry |= {"access_expires_at": None, "davepi_user_id": ann.id, "created_at": 1, "updated_at": time.time() * 1000}
    file, sender = tmp_path / "old.json", Sender("http", "0123456789abcdef")
    file.write_text(content := json.dumps({"http::0123456789abcdef": entry}))
    app = await make_app(**PER_USER, store_url=url)
    assert not file.exists()
    assert (await ask(app, await app.access.admit(sender))).type == "done"
    await app.linking.unlink(sender)
    file.write_text(content)
    with pytest.raises(Unlinked):
        await (await make_app(**PER_USER, store_url=url)).access.admit(sender)


async def test_a_damaged_js_store_is_named_and_left_alone(make_app, tmp_path):
    (tmp_path / "old.json").write_text('{"slack::U1": {"chan')
    with pytest.raises(ConfigError, match=r"old\.json"):
        await make_app(**PER_USER, store_url="file:old.json")
    assert (tmp_path / "old.json").exists()


async def test_a_first_hi_costs_a_check_a_refresh_and_one_batch(app, backend, monkeypatch):
    await ask(app, await link(app, ANN, "earlier"))
    monkeypatch.setattr("davepi_agent.davepi.client.discovery.FRESH_SECONDS", 0)
    monkeypatch.setattr("davepi_agent.davepi.client.backend.POLL_SECONDS", 1000)
    caller = await link_expired(app, backend)
    backend.requests.clear()
    await ask(app, caller, conversation="new")
    assert [request.path for request in backend.requests] == ["/auth/logout", "/auth/refresh", "/mcp"]


async def test_the_operators_persona_is_read_before_a_first_hi(make_app, llm, backend, owner):
    backend.insert(owner, "agentPersona", {"agentKey": "help", "identity": "the-persona"})
    bearer = backend.api_key(owner)
    app = await make_app(**PER_USER | {"davepi_bearer": bearer}, agent_key="help")
    await until(lambda: backend.calls)
    caller = await link_expired(app, backend)
    backend.requests.clear()
    await ask(app, caller, conversation="new")
    assert "the-persona" in llm.requests[0].system
    assert bearer not in [request.credential for request in backend.requests]


async def test_the_operators_persona_is_renewed_with_nobody_asking(make_app, backend, monkeypatch):
    monkeypatch.setattr("davepi_agent.davepi.memory.snapshot.MIN_WARM_SECONDS", 0)
    settings = {name: value for name, value in PER_USER.items() if name != "davepi_bearer"}
    await make_app(**settings, agent_key="help", agent_persona_cache_ttl_seconds=0.05)
    await until(lambda: [name for name, _ in backend.calls].count("list_agentPersona") > 2)


async def test_an_expired_link_leaves_the_index(app):
    await app.store.index("links", "slack:gone", time.time() - 91 * 86_400, None)
    await link(app, ANN)
    assert [sender for sender, _ in await app.store.ranked("links")] == ["slack:ann"]


async def test_the_links_command(make_app, base_settings, ann):
    settings = base_settings | PER_USER | {"store_url": "file:store.json"}
    app = await make_app(**settings)
    await link(app, ANN)

    async def command(*args):
        env = {name.upper(): str(value) for name, value in settings.items() if value is not None}
        program = "from davepi_agent.cli import main; main()"
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", program, "links", *args, env=env, **pipes)
        return (await process.communicate())[0].decode()

    assert (await command("list")).split("\t")[:4] == ["slack:ann", ANN, ann.id, "refresh-token"]
    assert await command("revoke", ANN) == "Unlinked slack:ann.\n"
    with pytest.raises(Unlinked):
        await app.access.admit(SENDER)
