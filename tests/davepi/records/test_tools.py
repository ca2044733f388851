import json

import pytest

from davepi_agent.davepi.client import discovery
from tests.fakes.llm import call, say
from tests.turns import ask, of, until


async def result_of(app, llm, name, args):
    llm.script(call("call_tool", {"name": name, "arguments": args}), say("ok"))
    return of(await ask(app, "go"), "tool_result")[0]


def prompt_bytes(request):
    return len(request.system.encode()) + len(json.dumps(request.body["tools"], separators=(",", ":")))


async def test_the_prompt_holds_the_catalog_and_stays_small(make_app, llm):
    await ask(await make_app(agent_key="demo"), "hi")
    (request,) = llm.requests
    assert {"use_resource", "call_tool"} <= set(request.tools)
    assert "parentAccountId* →account" in request.system
    assert "aggregate_deal_pipelineByStage" in request.system
    assert "customerProfile" not in request.system
    assert prompt_bytes(request) <= 16_000


async def test_with_200_resources_the_catalog_shrinks_to_names(make_app, llm, backend):
    for number in range(200):
        backend.add_schema(f"thing_{number}", {f"field{n}Of{number}": "Number" for n in range(12)})
    llm.script(call("use_resource", {"name": "thing_150"}), say("ok"))
    await ask(await make_app(), "hi")
    assert prompt_bytes(llm.requests[0]) < 30_000
    assert "thing_150" in llm.requests[0].system
    assert "field3Of150" in llm.requests[1].tool_results[0]
    assert "list_thing_150" in llm.requests[1].tool_results[0]


async def test_few_tools_are_offered_directly(make_app, llm):
    await ask(await make_app(agent_tools_allow="list_deal,get_deal"), "hi")
    assert {"list_deal", "get_deal"} <= set(llm.requests[0].tools)
    assert "call_tool" not in llm.requests[0].tools
    assert "- ticket" not in llm.requests[0].system


async def test_reads_of_one_step_share_one_request(make_app, llm, backend):
    app = await make_app()
    await ask(app, "warm")
    backend.requests.clear()
    llm.script(
        call("list_product") + call("list_ticket", {"perPage": 5}) + call("aggregate_deal_pipelineByStage"), say("ok")
    )
    events = await ask(app, "go")
    assert [event.is_error for event in of(events, "tool_result")] == [False] * 3
    assert [request.path for request in backend.requests].count("/mcp") == 1


@pytest.mark.parametrize(
    ("name", "args", "hint"),
    [
        ("list_deal", {"filter": {"status": "won"}}, "stage"),
        ("list_deal", {"filter": {"$or": [{"stage": "won"}, {"value": 1}]}}, "amount"),
        ("list_deal", {"filter": {"account.name": "x"}}, "parentAccountId"),
        ("list_deal", {"filter": {"parentAccountId.name": "x"}}, "no fields inside"),
        ("list_deal", {"filter": {"userId": "x"}}, "Valid"),
        ("list_deal", {"filter": {"deletedAt": {"$ne": None}}}, "Valid"),
        ("list_deal", {"sort": "-amount"}, "field:desc"),
        ("list_deal", {"sort": "amount:desc,title:asc"}, "one field"),
        ("list_deal", {"sort": "value:desc"}, "amount"),
        ("search_deal", {"q": "cafe", "sort": "amount:desc"}, "list_deal with q and sort"),
        ("list_deal", {"filter": {"parentAccountId": {"$in": ["Acme"]}}}, "list_account"),
        ("list_deal", {"filter": {"closedAt": {"$gte": 2026}}}, "ISO date"),
        ("list_deal", {"filter": {"$or": [{"createdAt": {"$lte": "2026-03"}}]}}, "ISO date"),
        ("update_deal", {"id": "1" * 24, "record": {"closedAt": "03/04/2026"}}, "ISO date"),
        ("list_deal", {"filter": {"title": {"$gt": 9}}}, "in SQL"),
        ("list_deal", {"limit": 5}, "perPage"),
        ("list_deal", {"perPage": 500}, "200"),
        ("list_account", {"q": "cafe"}, "$regex"),
        ("create_account", {"record": {"name": "x"}}, "accountName"),
        ("create_deal", {"record": {"title": "x"}}, "amount"),
        ("update_activity", {"id": "1" * 24, "record": {"type": "fax"}}, "call, email"),
        ("update_deal", {"id": "1" * 24, "record": {"title": None}}, "required"),
    ],
)
async def test_what_the_backend_would_ignore_is_caught_first(make_app, llm, backend, name, args, hint):
    result = await result_of(await make_app(agent_writes="allow"), llm, name, args)
    assert result.is_error
    assert hint in result.text
    assert backend.calls == []


async def test_an_argument_outside_arguments_is_not_lost(make_app, llm, backend):
    llm.script(call("call_tool", {"name": "list_deal", "filter": {"stage": "won"}}), say("ok"))
    assert of(await ask(await make_app(), "go"), "tool_result")[0].is_error
    assert backend.calls == []


async def test_built_in_fields_and_nulls_are_accepted(make_app, llm):
    args = {"filter": {"createdAt": {"$gt": "2000-01-01"}}, "sort": "_id:desc", "q": None}
    assert json.loads((await result_of(await make_app(), llm, "list_deal", args)).text)["totalResults"] == 300


async def test_arguments_sent_as_json_text_are_read(make_app, llm):
    args = {"filter": '{"stage": "won"}', "perPage": "2", "include": '["account"]', "includeDeleted": "false"}
    rows = json.loads((await result_of(await make_app(), llm, "list_deal", json.dumps(args))).text)["results"]
    assert [(row["stage"], "account" in row) for row in rows] == [("won", True)] * 2


@pytest.mark.parametrize("limit", [0, 1000])
async def test_the_agents_own_schemas_cannot_be_reached(make_app, llm, backend, limit):
    names = [
        "list_conversation",
        "history_agentMemory",
        "update_agentPersona",
        "fetch_skill_attachments",
        "list_apiClient",
    ]
    step = call("use_resource", {"name": "customerProfile"})
    for name in names:
        step += call(name) + call("call_tool", {"name": name, "arguments": {}})
    llm.script(step, say("ok"))
    events = await ask(await make_app(agent_tool_limit=limit, agent_writes="allow"), "go")
    assert [event.is_error for event in of(events, "tool_result")] == [True] * 11
    assert backend.calls == []
    assert not set(names) & set(llm.requests[0].tools)


async def test_it_starts_without_the_backend_and_recovers(make_app, llm, backend, base_settings):
    port = int(backend.url.rpartition(":")[2])
    await backend.stop()
    app = await make_app()
    assert (await ask(app, "hi"))[-1].code == "BACKEND_UNAVAILABLE"
    assert app.health()["backend"] == "down"
    await backend.start(port)
    await until(lambda: app.health()["backend"] == "up")
    assert not (await result_of(app, llm, "list_product", {})).is_error


async def test_a_new_schema_appears_in_a_running_conversation(make_app, llm, backend, monkeypatch):
    app = await make_app()
    await ask(app, "hi", "c")
    backend.add_schema("invoice", {"total": "Number"})
    monkeypatch.setattr(discovery, "FRESH_SECONDS", 0)
    await ask(app, "hi", "c")
    assert "invoice: total Number" in llm.requests[1].system
    assert llm.refused == []


async def test_backend_failures_have_their_own_codes(make_app, llm, backend):
    app = await make_app(davepi_timeout_seconds=1.5)
    await until(lambda: app.health()["backend"] == "up")
    await ask(app, "warm")
    llm.responder = lambda _: call("list_deal")
    for status, code in ((500, "BACKEND_ERROR"), (401, "BACKEND_UNAUTHORIZED")):
        backend.fail_next(status, tool="list_deal")
        assert (await ask(app, "go"))[-1].code == code
    release = backend.stall_next(tool="list_deal")
    assert (await ask(app, "go"))[-1].code == "BACKEND_TIMEOUT"
    release.set()


async def test_a_write_past_the_body_limit_is_refused_unsent(make_app, llm, backend):
    record = {"accountName": "Big", "description": "x" * 110_000}
    result = await result_of(await make_app(agent_writes="allow"), llm, "create_account", {"record": record})
    assert "102,400" in result.text
    assert backend.calls == []
