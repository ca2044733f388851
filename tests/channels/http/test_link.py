import time

import pytest

from davepi_agent.channels.http.signing import Signer
from davepi_agent.core.callers import Sender
from tests.fakes.llm import call

from .conftest import first, read_all, read_until, refusal

OWNER = {"email": "owner@example.com", "password": "owner-password"}
BASE = "https://agent.example"
COOKIE = "davepi_agent_session"


@pytest.fixture
async def client(serve):
    return await serve(
        agent_auth_mode="per-user", agent_link_base_url=BASE, agent_session_secret="s" * 32, davepi_bearer=None
    )


async def new_link(client, headers=None):
    response = await client.chat(headers=headers)
    assert await refusal(response) == (401, "UNLINKED")
    assert not response.cookies
    return (await response.json())["error"]["linkUrl"].removeprefix(BASE)


async def sign_in(client, form=OWNER, link=None):
    response = await client.post(link or await new_link(client), data=form)
    return {"Cookie": f"{COOKIE}={response.cookies[COOKIE].value}"}


def test_the_cookie_is_the_js_agents(monkeypatch):
    cookie = "eyJjdWlkIjoidTEiLCJpYXQiOjEsImV4cCI6Mn0.nA3CDtSQmDoJXuGed-_zBPKynoH7Pe95wbxoso9BVsQ"
    assert Signer(b"example-secret", "cuid").verify(cookie) is None
    monkeypatch.setattr(time, "time", lambda: 1.5)
    assert Signer(b"example-secret", "cuid").verify(cookie) == "u1"
    assert Signer(b"example-secret", "visitor").verify(cookie) is None
    assert Signer(b"another", "cuid").verify(cookie) is Signer(b"example-secret", "cuid").verify("é.é") is None


async def test_a_link_is_spent_only_by_signing_in_on_our_own_page(client, llm):
    link = await new_link(client)
    assert [(await client.get(link)).status for _ in range(2)] == [200, 200]
    assert (await client.post(link, data=OWNER, headers={"Origin": "https://other.example"})).status == 403
    assert (await client.post(link, data={"email": "a"})).status == 400
    for kind, body, status in (
        ("multipart/form-data; boundary=a", b"--a\r\n\xff\r\n\r\nx\r\n--a--\r\n", 400),
        ("application/x-www-form-urlencoded; charset=utf-7", b"email=%2B2AA-&password=%ff", 401),
    ):
        assert (await client.post(link, data=body, headers={"Content-Type": kind})).status == status
    wrong = await client.post(link, data={"email": '"><b>', "password": "hunter2"})
    assert wrong.status == 401 and "<b>" not in await wrong.text() and "hunter2" not in await wrong.text()
    done = await client.post(link, data=OWNER, headers={"Origin": BASE})
    flags = set(done.headers["Set-Cookie"].split("; ")[1:])
    assert flags == {"HttpOnly", "Max-Age=2592000", "Path=/", "SameSite=Lax", "Secure"}
    assert (await client.get(link)).status == (await client.post(link, data=OWNER)).status == 404
    assert llm.requests == []


async def test_a_login_limit_reads_as_a_wait(client, backend):
    link = await new_link(client)
    backend.fail_next(429, path="/login", headers={"Retry-After": "120"})
    response = await client.post(link, data=OWNER)
    assert response.status == 429 and int(response.headers["Retry-After"]) > 0
    assert (await client.post(f"{link}?chat", data=OWNER)).headers["Location"] == "../"


async def test_conversations_follow_the_user_to_any_browser_and_to_no_one_else(client, backend, llm):
    backend.add_user("eve@example.com", "eve-password")
    laptop, phone = await sign_in(client), await sign_in(client)
    eve = await sign_in(client, {"email": "eve@example.com", "password": "eve-password"})
    for text in ("One", "Two"):
        await client.chat(text, laptop, stream=False)
    [listed] = (await client.json("/conversations", phone))["conversations"]
    path = f"/conversations/{listed['conversationId']}"
    assert len((await client.json(path, phone))["history"]) == 4
    assert (await client.get(path, headers=eve)).status == 404
    assert (await client.get("/metrics", headers=laptop)).status == 403
    llm.script(call("create_account", {"record": {"accountName": "Acme"}}))
    response = await client.chat(headers=laptop, approvals=True)
    decide = "/approvals/" + (await read_until(response, "pending_approval"))[-1].data["approvalId"]
    assert [(await client.post(decide, json={"approved": False}, headers=who)).status for who in (eve, phone)] == [
        404,
        200,
    ]


async def test_logout_ends_the_cookie_and_a_link_passed_on_does_not_revive_it(client):
    browser = await sign_in(client)
    assert (await client.post("/logout", headers=browser | {"Origin": "https://other.example"})).status == 403
    assert (await client.json("/me", browser))["kind"] == "linked"
    assert (await client.post("/logout", headers=browser)).cookies[COOKIE].value == ""
    victim = await sign_in(client, link=await new_link(client, browser))
    assert [(await client.get("/me", headers=who)).status for who in (browser, victim)] == [401, 200]


async def test_a_chat_users_link_names_them_and_sets_no_cookie(client):
    link = (await client.app.linking.invite(Sender("slack", "U1", "<i>Ann</i>", "admitted"))).removeprefix(BASE)
    form = await (await client.get(link)).text()
    assert "Slack" in form and "&lt;i&gt;Ann" in form and "U1" in form
    done = await client.post(f"{link}?chat", data=OWNER)
    assert OWNER["email"] in await done.text() and not done.cookies


async def test_a_credential_that_dies_in_a_turn_gives_a_new_link(client, backend, llm):
    browser = await sign_in(client)
    backend.fail_next(401, times=100)
    llm.script(call("list_deal"))
    error = first(await read_all(await client.chat(headers=browser)), "error")
    assert error["code"] == "UNLINKED" and error["linkUrl"].startswith(f"{BASE}/link/")


async def test_doctor_notices_a_cookie_that_browsers_would_drop(serve, client):
    assert all(finding.ok for finding in await client.app.channels["http"].check())
    plain = await serve(agent_auth_mode="per-user", agent_link_base_url="http://agent.example")
    [_, finding] = await plain.app.channels["http"].check()
    assert not finding.ok and "AGENT_COOKIE_SECURE" in finding.detail


async def test_a_visit_renews_the_cookie(client, monkeypatch):
    browser, now = await sign_in(client), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 20 * 86_400)
    renewed = {"Cookie": f"{COOKIE}={(await client.get('/me', headers=browser)).cookies[COOKIE].value}"}
    monkeypatch.setattr(time, "time", lambda: now() + 40 * 86_400)
    assert [(await client.get("/me", headers=each)).status for each in (browser, renewed)] == [401, 200]
