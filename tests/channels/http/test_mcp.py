import asyncio
import base64
import contextlib
import json
import subprocess
import sys

import httpx2
import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.fakes.llm import call, fail, say, stall
from tests.turns import code_in, until

from .conftest import refusal, writes

both_generations = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
READ_TOOLS = ["describe_data", "query_results", "ask"]
COUNT = {"sql": "SELECT count(*) AS n FROM deal"}
NEW_ACCOUNTS = {"resource": "account", "action": "create", "sql": "SELECT unnest(['Acme', 'Bolt']) AS accountName"}
YES = types.ElicitResult(action="accept", content={"approve": True})


def new_account(name):
    return call("create_account", {"record": {"accountName": name}})


class Person:
    """Answers each form as told, and keeps what it said."""

    def __init__(self):
        self.answers, self.shown = [], []

    async def __call__(self, context, params):
        self.shown.append(params.message)
        return self.answers.pop(0)


@contextlib.asynccontextmanager
async def connected(http, mode, person=None, headers=None):
    async with httpx2.AsyncClient(headers=headers, timeout=60) as session:
        transport = streamable_http_client(f"{http.url}/mcp", http_client=session)
        async with Client(transport, mode=mode, elicitation_callback=person) as client:
            yield client


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def text(client, name, arguments=None, failed=False):
    result = await client.call_tool(name, arguments)
    assert result.is_error == failed, result
    return result.content[0].text


@both_generations
async def test_a_client_reads_the_catalog_and_queries_with_no_model(serve, llm, backend, mode):
    async with connected(await serve(agent_tools_deny="*_contact"), mode) as client:
        assert await names(client) == READ_TOOLS
        assert all(tool.annotations.read_only_hint for tool in (await client.list_tools()).tools)
        catalog = await text(client, "describe_data")
        assert "- deal" in catalog and "- contact" not in catalog and "create_R" not in catalog
        assert "amount" in await text(client, "describe_data", {"resource": "deal"})
        assert "Valid: " in await text(client, "describe_data", {"resource": "contact"}, failed=True)

        count, rows = await asyncio.gather(
            text(client, "query_results", COUNT), text(client, "query_results", {"sql": "SELECT * FROM deal"})
        )
        assert json.loads(count)["results"] == [{"n": json.loads(rows)["totalResults"]}]
        assert "handle" not in json.loads(rows) and "OFFSET" in json.loads(rows)["preview"]
        for name, arguments, cause in [
            ("query_results", {"sql": "SELECT * FROM contact"}, "contact"),
            ("query_results", {"sql": "SELECT nope FROM deal"}, "nope"),
            ("query_results", {}, "sql"),
            ("ask", {"text": "hi"}, "question"),
            ("ask", {"question": " "}, "empty"),
            ("change_records", NEW_ACCOUNTS, "No tool"),
            ("create_account", {"record": {"accountName": "Acme"}}, "No tool"),
        ]:
            assert cause in await text(client, name, arguments, failed=True)
    assert llm.requests == [] and writes(backend) == []


@both_generations
async def test_only_the_persons_yes_saves_a_change(serve, llm, backend, mode):
    http, person = await serve(), Person()
    async with connected(http, mode, person) as client:
        assert {"change_records", "undo_change"} < set(await names(client))
        for answer in [
            types.ElicitResult(action="decline"),
            types.ElicitResult(action="cancel"),
            types.ElicitResult(action="accept", content={"approve": False}),
        ]:
            person.answers = [answer]
            assert "Rejected" in await text(client, "change_records", NEW_ACCOUNTS, failed=True)
        assert '"Bolt"' in person.shown[0] and writes(backend) == []
        person.answers = [YES, YES]
        assert "All 2 saved" in await text(client, "change_records", NEW_ACCOUNTS)
        assert "All 2 saved" in await text(client, "undo_change")
        assert writes(backend) == ["create_account"] * 2 + ["delete_account"] * 2 and llm.requests == []


@both_generations
async def test_ask_is_a_whole_turn_that_can_be_followed_up_and_left(serve, llm, backend, mode):
    http = await serve(agent_writes="allow")
    async with connected(http, mode) as client:
        chart = {"source": "r1", "kind": "bar", "x": "stage", "y": "amount", "aggregate": "sum"}
        llm.script(call("list_deal"), call("render_chart", chart), say("There."))
        answer, picture, hint = (await client.call_tool("ask", {"question": "Deals?"})).content
        assert "| won |" in answer.text.lower() and "\n\nThere." in answer.text
        assert base64.b64decode(picture.data).startswith(b"\x89PNG")

        llm.script(new_account("Acme"), say("I cannot."))
        await text(client, "ask", {"question": "Add Acme", "conversation": hint.text.split()[-1]})
        assert llm.requests[-1].messages[0][1].endswith("Deals?") and writes(backend) == []
        assert "No such conversation" in await text(client, "ask", {"question": "a", "conversation": "x"}, failed=True)
        llm.script(fail(400))
        await text(client, "ask", {"question": "hi"}, failed=True)

        llm.script(stall())
        asking = asyncio.create_task(client.call_tool("ask", {"question": "hi"}))
        await until(lambda: llm.active)
        asking.cancel()
        await until(lambda: llm.abandoned and not http.app.agent.running)


@both_generations
async def test_ask_puts_each_card_to_the_person_and_takes_no_code(serve, llm, backend, mode):
    http, person = await serve(), Person()
    async with connected(http, mode, person) as client:
        person.answers = [YES, types.ElicitResult(action="decline")]
        llm.script(say("First Cog.") + new_account("Cog"), new_account("Dyn"))
        answer = await text(client, "ask", {"question": "Add Cog, then Dyn"}, failed=True)
        assert answer.startswith("First Cog.") and "Saved." in answer and "Rejected" in answer
        assert "approve " not in answer and ['"Cog"' in each for each in person.shown] == [True, False]

        llm.script(new_account("Eon"))
        code = code_in((await (await http.chat("Add Eon", stream=False)).json())["text"])
        assert "Only the person" in await text(client, "ask", {"question": f"approve {code}"}, failed=True)
    assert writes(backend) == ["create_account"]


async def test_a_decision_counts_once_on_any_replica_and_only_from_the_asker(serve, backend, redis):
    named = {"agent_http_token": "secret-token", "agent_http_user_header": "X-User", "agent_writers": "*"}
    first, second = [await serve(store_url=redis.url, **named) for _ in range(2)]

    async def send(http, name, **earlier):
        async with connected(
            http, "auto", Person(), {"Authorization": "Bearer secret-token", "X-User": name}
        ) as client:
            return await client.session.call_tool("change_records", NEW_ACCOUNTS, allow_input_required=True, **earlier)

    asked = await send(first, "ann")
    yes = {"request_state": asked.request_state, "input_responses": dict.fromkeys(asked.input_requests, YES)}
    assert (await send(second, "bob", **yes)).is_error
    assert "requestState" in (await send(second, "ann", **yes | {"request_state": "{"})).content[0].text
    assert writes(backend) == []
    for http in (second, first):
        assert "All 2 saved" in (await send(http, "ann", **yes)).content[0].text
    assert writes(backend) == ["create_account"] * 2


async def test_a_client_that_connects_during_an_outage_is_still_offered_sql(serve, backend):
    backend.fail_next(503, times=10**6)
    async with connected(await serve(), "auto") as client:
        assert await names(client) == READ_TOOLS
        assert "503" in await text(client, "query_results", COUNT, failed=True)


async def test_definitions_are_described_and_can_be_queried(serve, tmp_path):
    entry = 'name = "won_deals"\ndescription = "Deals we won"\nsql = "SELECT * FROM deal WHERE stage = \'won\'"'
    (tmp_path / "agent.toml").write_text(f"[[definition]]\n{entry}")
    async with connected(await serve(), "auto") as client:
        assert "Deals we won" in await text(client, "describe_data")
        stages = await text(client, "query_results", {"sql": "SELECT DISTINCT stage FROM won_deals"})
        assert json.loads(stages)["results"] == [{"stage": "won"}]


async def test_visitors_are_refused_and_a_session_is_its_openers(serve):
    named = {"agent_http_token": "secret-token", "agent_http_user_header": "X-User"}
    http = await serve(agent_http_public=True, agent_public_uses_bearer=True, agent_rate_limit_per_minute=1, **named)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    opening = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    ann = {"Authorization": "Bearer secret-token", "X-User": "ann", "Accept": "application/json, text/event-stream"}
    for headers, expected in [
        ({}, (403, "FORBIDDEN")),
        (ann | {"Authorization": "Bearer wrong"}, (401, "UNAUTHORIZED")),
        (ann | {"Origin": "https://other.example"}, (403, "FORBIDDEN")),
    ]:
        assert await refusal(await http.post("/mcp", json=opening, headers=headers)) == expected
    opened = await http.post("/mcp", json=opening, headers=ann)
    await opened.read()
    session = ann | {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    assert (await http.post("/mcp", json=ping, headers=session | {"X-User": "bob"})).status == 404
    assert (await http.post("/mcp", json=ping, headers=session)).status == 200
    async with connected(http, "auto", Person(), ann) as client:
        assert await names(client) == READ_TOOLS
        await text(client, "ask", {"question": "hi"})
        assert "too many" in await text(client, "query_results", COUNT, failed=True)


def command(settings):
    environment = {name.upper(): str(value) for name, value in settings.items()}
    return StdioServerParameters(command=sys.executable, args=["-m", "davepi_agent", "mcp"], env=environment)


async def test_the_command_asks_an_earlier_client_over_stdio(base_settings, llm, backend):
    person = Person()
    person.answers = [YES]
    async with Client(command(base_settings), mode="legacy", elicitation_callback=person) as client:
        llm.script(new_account("Acme"), say("Added."))
        assert "Added." in await text(client, "ask", {"question": "Add Acme"})
    assert writes(backend) == ["create_account"] and '"Acme"' in person.shown[0]


async def test_the_command_needs_no_model_but_for_ask(base_settings, backend):
    person = Person()
    person.answers = [YES]
    settings = {name: value for name, value in base_settings.items() if name.startswith(("davepi_", "store_"))}
    async with Client(command(settings), mode="2026-07-28", elicitation_callback=person) as client:
        assert "query_results" in await names(client)
        assert "All 2 saved" in await text(client, "change_records", NEW_ACCOUNTS)
        assert "ANTHROPIC_API_KEY" in await text(client, "ask", {"question": "hi"}, failed=True)
    assert writes(backend) == ["create_account"] * 2


def test_the_http_channel_imports_neither_face_by_itself():
    program = "import sys, davepi_agent.app.application, davepi_agent.channels.http; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "davepi_agent.channels.http.other_clients" in loaded
    faces = ("mcp.server", "starlette", "davepi_agent.channels.mcp", "davepi_agent.channels.http.openai")
    assert not [name for name in loaded if name.startswith(faces)]
