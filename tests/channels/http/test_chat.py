import asyncio

import pytest

from davepi_agent.channels.http.api import streams
from tests.fakes.llm import call, fail, hold, say, stall
from tests.turns import until

from .conftest import first, read_all, read_until, refusal, writes

EARLIER = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "Hello"}]
NEW_ACCOUNT = {"record": {"accountName": "Acme"}}


async def test_a_stream_has_the_js_agents_events(serve, llm):
    client = await serve()
    llm.script(call("list_deal", {"perPage": 1}) + call("nope"), say(["One\n\n", "deal."]))
    response = await client.chat("Deals?", history=EARLIER)
    seen = await read_all(response)
    names = ["tool_call", "tool_call", "tool_result", "tool_result", "token", "token", "final", "done"]
    assert [frame.event for frame in seen] == names
    assert [frame.id for frame in seen] == [f"{response.headers['X-Turn-Id']}:{n}" for n in range(1, 9)]
    assert seen[0].data == {"type": "tool_call", "name": "list_deal", "args": {"perPage": 1}}
    assert seen[2].data["result"]["error"] is True and "nope" in seen[2].data["result"]["content"][0]
    assert isinstance(seen[3].data["result"], dict) and "error" not in seen[3].data["result"]
    assert seen[4].data == {"type": "token", "text": "One\n\n"}
    assert [line["content"] for line in seen[6].data["history"]] == ["hi", "Hello", "Deals?", "One\n\ndeal."]
    assert seen[7].data == {"ok": True}
    assert (await client.json("/conversations"))["conversations"] == []


async def test_without_streaming_the_reply_is_one_object(serve):
    client = await serve(llm_prompt_caching=True)
    reply = await (await client.chat(stream=False, history=None, conversationId=None, channelUserId="x")).json()
    assert (reply["text"], reply["history"][-1]) == ("ok", {"role": "assistant", "content": "ok"})
    assert [event["type"] for event in reply["events"]] == ["token", "cache", "final"]


async def test_a_failed_turn_is_an_error_event_or_status(serve, llm):
    client = await serve()
    llm.script(fail(400), fail(400))
    [frame] = await read_all(await client.chat())
    assert (frame.event, frame.data["code"]) == ("error", "MODEL_ERROR")
    assert await refusal(await client.chat(stream=False)) == (502, "MODEL_ERROR")


async def test_bad_requests_name_the_field(serve, llm):
    client = await serve()
    for body, field in [
        (b"{}", "message"),
        (b'{"message": 5}', "message"),
        (b'{"message": " "}', "message"),
        (b'{"message": "a", "history": [{"role": "system", "content": "x"}]}', "history.0.role"),
        (b'{"message": "a", "history": [{"role": "user", "content": [{"type": "text"}]}]}', "history.0.content"),
        (b'{"message": "a", "conversationId": {"$ne": 1}}', "conversationId"),
        (b'{"message": "a", "stream": "false"}', "stream"),
        (b'{"message": "\\ud800"}', "body"),
        (b"[" * 100_000, "body"),
        (b"\xff", "body"),
        (b"", "body"),
    ]:
        response = await client.post("/chat", data=body)
        assert await refusal(response) == (400, "VALIDATION_ERROR")
        assert (await response.json())["error"]["message"].startswith(f"{field}: ")
    assert await refusal(await client.chat("x" * 300_000)) == (413, "PAYLOAD_TOO_LARGE")
    assert await refusal(await client.get("/chat")) == (405, "METHOD_NOT_ALLOWED")
    assert await refusal(await client.get("/nowhere")) == (404, "NOT_FOUND")
    assert llm.requests == []


async def test_a_silent_turn_has_headers_and_heartbeats_and_can_be_cancelled(serve, llm, monkeypatch):
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 0.01)
    client = await serve()
    llm.script(stall())
    response = await client.chat()
    assert await response.content.readuntil(b"\n\n") == b": ping\n\n"
    await until(lambda: llm.active)
    cancel = f"/turns/{response.headers['X-Turn-Id']}/cancel"
    assert (await client.post(cancel)).status == 200
    assert first(await read_all(response), "error")["code"] == "CANCELLED"
    await until(lambda: llm.abandoned)
    assert await refusal(await client.post(cancel)) == (404, "NOT_FOUND")


async def test_busy_overloaded_and_stopping_are_told_apart(serve, llm):
    client = await serve(agent_max_turns=2)
    llm.script(stall(), stall())
    running = [await client.chat(conversationId="a")]
    assert await refusal(await client.chat(conversationId="a")) == (409, "TURN_ACTIVE")
    running.append(await client.chat())
    overloaded = await client.chat()
    assert (await refusal(overloaded), overloaded.headers["Retry-After"]) == ((429, "OVERLOADED"), "5")
    assert await client.json("/ready") == {"ok": True}
    await client.app.agent.drain(0)
    assert await refusal(await client.chat()) == await refusal(await client.get("/ready")) == (503, "UNAVAILABLE")
    assert (await client.json("/health"))["ok"]
    for response in running:
        assert "restarting" in first(await read_all(response), "error")["message"]


@pytest.mark.parametrize("stored", [{}, {"conversationId": "c"}])
async def test_a_dropped_stream_resumes_with_nothing_missed_or_repeated(serve, llm, stored):
    client = await serve()
    llm.script(say("a") + hold(release := asyncio.Event()) + say(["b", "c"]))
    response = await client.chat("Go", history=EARLIER, **stored)
    seen = await read_until(response, "token")
    response.close()
    events = f"/turns/{response.headers['X-Turn-Id']}/events"
    resumed = await client.get(events, headers={"Last-Event-ID": seen[-1].id})
    release.set()
    seen += await read_all(resumed)
    assert [frame.data.get("text") for frame in seen] == ["a", "b", "c", "abc", None]
    assert len(first(seen, "final")["history"]) == 4
    assert await read_all(await client.get(events)) == seen
    for count, frame in enumerate(seen, 1):
        assert await read_all(await client.get(events, headers={"Last-Event-ID": frame.id})) == seen[count:]
    assert (await client.get(events, headers={"Last-Event-ID": "other:1"})).status == 400
    assert (await client.get("/turns/unknown/events")).status == 404


@pytest.mark.parametrize("approved", [True, False])
async def test_one_approval_shows_and_decides_all_the_writes(serve, llm, backend, approved):
    client = await serve()
    product = {"record": {"name": "Mug", "sku": "M", "price": 4}}
    llm.script(
        call("create_account", NEW_ACCOUNT) + call("create_product", product) + call("create_account", NEW_ACCOUNT)
    )
    response = await client.chat(approvals=True)
    asked = first(await read_until(response, "pending_approval"), "pending_approval")
    assert asked["name"] == "create_account, create_product"
    assert asked["args"]["writes"][1] == {"name": "create_product", "args": product}
    assert asked["changes"][0]["fields"] == [{"field": "accountName", "before": None, "after": "Acme"}]
    decide = f"/approvals/{asked['approvalId']}"
    assert (await client.post(decide, json={"approved": "true"})).status == 400
    assert writes(backend) == []
    assert (await client.post(decide, json={"approved": approved})).status == 200
    assert first(await read_all(response), "approval_settled")["outcome"] == ("approved" if approved else "rejected")
    assert (await client.post(decide, json={"approved": True})).status == 404
    assert len(writes(backend)) == 3 * approved


async def test_a_request_outlives_its_stream(serve, llm, backend):
    client = await serve()
    llm.script(call("create_account", NEW_ACCOUNT))
    response = await client.chat(approvals=True, conversationId="c")
    asked = first(await read_until(response, "pending_approval"), "pending_approval")
    assert (asked["name"], asked["args"]) == ("create_account", NEW_ACCOUNT)
    assert asked["deadline"] > asked["changeSet"]["createdAt"]
    response.close()
    assert (await client.json(f"/changes/{asked['approvalId']}"))["state"] == "proposed"
    assert (await client.post(f"/approvals/{asked['approvalId']}", json={"approved": True})).status == 200
    await until(lambda: not client.app.agent.running)
    assert "saved" in str(llm.requests[-1].tool_results)
    assert writes(backend) == ["create_account"]


@pytest.mark.parametrize("options", [{}, {"stream": False, "approvals": True}])
async def test_a_client_without_buttons_approves_by_code(serve, llm, backend, options):
    client = await serve()
    llm.script(call("create_account", NEW_ACCOUNT))
    reply = (await (await client.chat(**options)).text()).split("reply `")[1].split("`")[0]
    assert writes(backend) == []
    await client.chat(reply, stream=False)
    assert writes(backend) == ["create_account"]


async def test_conversations_are_paged_and_read_back(serve):
    client = await serve()
    for name in ("a", "b/{é}", "c", "a"):
        reply = await (await client.chat(f"About {name}", conversationId=name, stream=False)).json()
    page = await client.json("/conversations?limit=2")
    assert [(each["conversationId"], each["preview"]) for each in page["conversations"]] == [
        ("a", "About a"),
        ("c", "About c"),
    ]
    rest = await client.json(f"/conversations?limit=2&cursor={page['nextCursor']}")
    assert ([each["conversationId"] for each in rest["conversations"]], rest["nextCursor"]) == (["b/{é}"], None)
    assert len(reply["history"]) == 4 and (await client.json("/conversations/a"))["history"] == reply["history"]
    assert (await client.json("/conversations/b%2F%7B%C3%A9%7D"))["conversationId"] == "b/{é}"
    assert await refusal(await client.get("/conversations/d")) == (404, "NOT_FOUND")
    for query in ("limit=0", "cursor=nan"):
        assert await refusal(await client.get(f"/conversations?{query}")) == (400, "VALIDATION_ERROR")


async def test_tables_and_charts_are_sent_kept_and_downloaded(serve, llm):
    client = await serve()
    rows = [{"name": f"Row {n}", "size": n} for n in range(600)]
    llm.script(
        call("render_table", {"rows": rows}),
        call("render_chart", {"rows": rows[:3], "kind": "bar", "x": "name", "y": "size"}),
    )
    seen = await read_all(await client.chat(conversationId="c"))
    table, chart = (frame.data["payload"] for frame in seen if frame.event == "render")
    assert (len(table["rows"]), table["totalRows"], chart["type"]) == (500, 600, "chart")
    assert len((await (await client.get(table["csvUrl"])).text()).splitlines()) == 601
    stored = await client.json("/conversations/c")
    assert stored["renders"] == [{"index": 1, "payload": table}, {"index": 1, "payload": chart}]
