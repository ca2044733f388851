import pytest

from tests.changes.refunds import together
from tests.fakes.llm import call, fail, say, stall
from tests.turns import until

from .conftest import first, frames, read_all, read_until, writes

ADD_ACCOUNT = call("create_account", {"record": {"accountName": "Acme"}})
DELEGATE = call("delegate", {"agent": "sales", "task": "Add Acme"})


async def new_session(client, **options):
    return "/agent/sessions/" + (await (await client.post("/agent/sessions", **options)).json())["sessionId"]


async def ask(client, session=None):
    return await client.post(f"{session or await new_session(client)}/messages", json={"text": "Go"})


async def problem(response):
    body = await response.json()
    assert body["statusCode"] == response.status
    return response.status, body["message"].split(":")[0]


@pytest.mark.parametrize(("answer", "approved"), [(True, True), (False, False), ("true", False), (1, False)])
async def test_an_approval_pauses_between_a_call_and_its_result(serve, llm, backend, answer, approved):
    client = await serve(llm_prompt_caching=True)
    session, other = await new_session(client), await new_session(client, data=b"ignored")
    llm.script(say("Sure.") + ADD_ACCOUNT, say("Done."))
    response = await client.post(f"{session}/messages", json={"text": "Add Acme"})
    seen = await read_until(response, "pending_approval")
    approval_id = seen[-1].data["approvalId"]
    assert await problem(await client.post(f"{session}/messages", json={"text": "x"})) == (409, "ERR_AGENT_TURN_ACTIVE")
    assert await problem(await client.request("DELETE", session)) == (409, "ERR_AGENT_TURN_ACTIVE")
    elsewhere = await client.post(f"{other}/approvals/{approval_id}", json={"approved": True})
    assert await problem(elsewhere) == (404, "ERR_AGENT_APPROVAL_NOT_FOUND")
    malformed = await client.post(f"{session}/approvals/{approval_id}", data=b"{approved: true}")
    assert await problem(malformed) == (400, "ERR_AGENT_VALIDATION_ERROR")
    decided = await client.post(f"{session}/approvals/{approval_id}", json={"approved": answer})
    assert await decided.json() == {"approvalId": approval_id, "approved": approved}
    seen += await read_all(response)
    assert [frame.event for frame in seen] == ["token", "tool_call", "pending_approval", "tool_result", "token", "done"]
    envelopes = [(frame.data["type"], frame.data["turnId"], frame.data["seq"]) for frame in seen]
    assert envelopes == [(frame.event, response.headers["X-Turn-Id"], n) for n, frame in enumerate(seen)]
    assert seen[0].data["text"] + seen[4].data["text"] == seen[5].data["text"]
    assert all(frame.data["ts"] > 1e12 for frame in seen) and "approvalWaitMs" in seen[3].data
    assert seen[3].data["text"].startswith("(rejected by operator") != approved
    assert (seen[3].data["isError"], len(writes(backend))) == (False, approved)


async def test_an_approval_that_times_out_is_a_refusal(serve, llm, backend):
    client = await serve(agent_approval_timeout_ms=1)
    llm.script(ADD_ACCOUNT)
    result = first(await read_all(await ask(client)), "tool_result")
    assert result["text"].startswith("(no operator decision") and writes(backend) == []


@pytest.mark.parametrize(
    ("steps", "approvals"),
    [
        ([ADD_ACCOUNT + call("create_product", {"record": {"name": "Mug", "sku": "M", "price": 4}})], 1),
        ([ADD_ACCOUNT + ADD_ACCOUNT], 1),
        ([DELEGATE + DELEGATE, ADD_ACCOUNT, ADD_ACCOUNT], 2),
    ],
    ids=["two tools", "one tool", "two specialists"],
)
async def test_approvals_come_one_at_a_time_and_each_on_an_open_call(serve, llm, backend, tmp_path, steps, approvals):
    (tmp_path / "agent.toml").write_text('[[team]]\nkey = "sales"')
    client = await serve()
    session, open_calls, waiting, decided = await new_session(client), [], None, 0
    llm.script(*steps)
    async for _, event, data in frames(await ask(client, session)):
        if event == "tool_call":
            open_calls.append(data["name"])
        elif event == "tool_result":
            open_calls.remove(data["name"])
            waiting = None if data["name"] == waiting else waiting
        elif event == "pending_approval":
            assert waiting is None and data["name"] in open_calls
            waiting, decided = data["name"], decided + 1
            # Otherwise the first specialist could finish, and the second never take its step.
            await until(lambda: len(llm.requests) >= len(steps))
            await client.post(f"{session}/approvals/{data['approvalId']}", json={"approved": True})
    assert (event, open_calls, decided, len(writes(backend))) == ("done", [], approvals, 2)


@pytest.mark.parametrize("opening", ["(rejected by operator)", "(no operator decision)"])
async def test_a_no_is_carried_by_every_call_that_it_covers(serve, llm, opening):
    client = await serve(agent_approval_timeout_ms=None if "rejected" in opening else 30)
    llm.script(together(call("create_account", {"record": {"accountName": name}}) for name in "AB"))
    response = await ask(client, session := await new_session(client))
    asked = first(await read_until(response, "pending_approval"), "pending_approval")
    if "rejected" in opening:
        await client.post(f"{session}/approvals/{asked['approvalId']}", json={"approved": False})
    results = [frame.data for frame in await read_all(response) if frame.event == "tool_result"]
    seen = [(each["text"].startswith(opening), each["isError"], "approvalWaitMs" in each) for each in results]
    assert seen == [(True, False, True)] * 2


async def test_a_message_sent_right_after_an_abort_starts_a_turn(serve, llm):
    client = await serve()
    llm.responder, session = lambda _: say("One") + stall(), await new_session(client)
    for _ in range(15):
        response = await ask(client, session)
        assert response.status == 200
        await read_until(response, "token")
        response.close()


async def test_results_come_in_the_order_of_their_calls(serve, llm):
    client = await serve()
    llm.script(call("list_deal") + call("list_deal", {"nope": 1}))
    seen = await read_all(await ask(client))
    assert [frame.data["isError"] for frame in seen if frame.event == "tool_result"] == [False, True]


async def test_closing_the_stream_stops_the_turn(serve, llm):
    client = await serve()
    llm.script(say("One") + stall())
    response = await ask(client, session := await new_session(client))
    await read_until(response, "token")
    response.close()
    await until(lambda: llm.abandoned and not client.app.agent.running)
    assert (await client.request("DELETE", session)).status == 200


async def test_a_session_remembers_is_never_listed_and_ends(serve, llm):
    client = await serve()
    session = await new_session(client)
    await read_all(await client.post(f"{session}/messages", json={"text": "One"}))
    llm.script(fail(400))
    assert first(await read_all(await client.post(f"{session}/messages", json={"text": "Two"})), "error")["error"]
    assert len(llm.requests[-1].messages) == 3
    assert (await client.json("/conversations"))["conversations"] == []
    for body in (b"", b"{}", b'{"text": 1}', b'{"text": "  "}', b'{"text": "\\ud800"}'):
        assert await problem(await client.post(f"{session}/messages", data=body)) == (
            400,
            "ERR_AGENT_MESSAGE_TEXT_REQUIRED",
        )
    assert await (await client.request("DELETE", session)).json() == {
        "sessionId": session.split("/")[-1],
        "deleted": True,
    }
    gone = await client.post(f"{session}/messages", json={"text": "x"})
    assert await gone.json() == {"statusCode": 404, "error": "Not Found", "message": "ERR_AGENT_SESSION_NOT_FOUND"}
    await client.app.agent.drain(0)
    assert await problem(await client.post("/agent/sessions")) == (503, "ERR_AGENT_UNAVAILABLE")


async def test_anothers_session_reads_as_missing(serve):
    client = await serve(agent_http_token="secret", agent_http_public=True, agent_public_uses_bearer=True)
    session = await new_session(client, headers={"Authorization": "Bearer secret"})
    for method, path in (("POST", "/messages"), ("POST", "/approvals/a"), ("DELETE", "")):
        response = await client.request(method, session + path, json={"text": "x"})
        assert await problem(response) == (404, "ERR_AGENT_SESSION_NOT_FOUND")
