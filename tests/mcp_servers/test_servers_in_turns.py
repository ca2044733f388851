"""Other MCP servers through the whole agent."""

import json
from pathlib import Path

import pytest

from davepi_agent.core.callers import Sender
from tests.davepi.people import PASSWORD, PER_USER, link
from tests.fakes.llm import call, say
from tests.fakes.mcp_server import TOKEN, HttpServer, stdio_entry
from tests.fakes.ports import reserve_port
from tests.tools.asking import sql, table, use
from tests.turns import ask, code_in, of

NO_DAVEPI = {"davepi_url": None, "davepi_bearer": None}
NOTES = Path("notes.txt")


@pytest.fixture
async def server(llm):
    fake = HttpServer(reserve_port(llm), token="")
    yield await fake.start()
    await fake.kill()


@pytest.fixture
def with_servers(make_app):
    async def make(entries=None, **settings):
        if entries:
            Path("servers.json").write_text(json.dumps({"mcpServers": entries}))  # noqa: ASYNC240
            settings["agent_mcp_servers"] = "servers.json"
        app = await make_app(**settings)
        await app.servers.check()
        return app

    return make


def notes():
    return NOTES.read_text().split() if NOTES.exists() else []


@pytest.mark.parametrize("settings", [{}, NO_DAVEPI], ids=["beside dAvePi", "alone"])
async def test_lists_get_handles_for_queries_and_tables(with_servers, server, llm, backend, settings):
    app = await with_servers(agent_mcp_url=server.url, **settings)
    outcome = await use(app, llm, ("page", {}), sql("select sum(id) as total from r1"), table())
    assert outcome.results[0]["handle"] == "r1"
    assert outcome.results[1]["results"] == [{"total": 3}]
    assert [visual.total_rows for visual in outcome.visuals] == [2]
    assert "- page: Does page." in llm.requests[0].system and "no tools" not in llm.requests[0].system
    assert ("page" in llm.requests[0].tools) == bool(settings)
    assert "page" not in [name for name, _ in backend.calls]
    assert app.health()["servers"] == {"mcp": "connected"}


@pytest.mark.parametrize("settings", [{}, NO_DAVEPI], ids=["beside dAvePi", "alone"])
async def test_writes_wait_for_consent(with_servers, llm, settings):
    app = await with_servers({"desk": stdio_entry()}, **settings)
    for text, approved in (("no", False), ("yes", True)):
        llm.script(call("note", {"text": text}), say("Over."))
        events = await ask(app, "Note it.", decide=lambda _, approved=approved: approved)
        assert of(events, "pending_approval")[0].writes[0].change.title == "Run note on desk"
    llm.script(call("note", {"text": "coded"}))
    code = code_in((await ask(app, "Note it."))[-1].text)
    assert notes() == ["yes"]
    await ask(app, f"approve {code}")
    llm.script(call("note", {"text": "reader"}))
    await ask(app, "Note it.", sender=Sender("slack", "U3", standing="admitted"), decide=lambda _: True)
    assert notes() == ["yes", "coded"]

    llm.script(call("note_and_die", {"text": "lost"}))
    ending = (await ask(app, "Note it.", decide=lambda _: True))[-1]
    assert (ending.type, [write.state for write in ending.writes]) == ("error", ["unknown"])
    assert notes() == ["yes", "coded", "lost"]


async def test_a_visitor_reads_what_is_shared_and_nothing_else(with_servers, server, llm):
    entries = {"private": {"url": server.url}, "open": {"url": server.url, "shareWith": ["visitor"]}}
    app = await with_servers(entries, agent_writes="allow", **NO_DAVEPI)
    await use(app, llm, ("private__rows", {}))
    llm.requests.clear()
    calls = [("private__rows", {}), ("open__note", {"text": "x"}), table("r1"), ("open__rows", {})]
    *refused, shared = (await use(app, llm, *calls, sender=Sender("http", "someone"))).results
    assert [text[:7] for text in refused[:2]] == ["No tool"] * 2 and "r1" in refused[2]
    assert shared["totalResults"] == 2
    assert "private" not in json.dumps(llm.requests[0].body)
    assert notes() == []


async def test_a_linked_user_brings_no_credential_to_a_shared_server(with_servers, server, llm, backend):
    shared = {"url": server.url, "headers": {"X-Api-Key": TOKEN}, "shareWith": ["linked"]}
    app = await with_servers({"private": {"url": server.url}, "open": shared}, **PER_USER)
    backend.add_user("ann@example.com", PASSWORD)
    await link(app, "ann@example.com")
    calls = [("list_deal", {}), ("private__rows", {}), ("open__headers", {}), ("open__note", {"text": "ann"})]
    outcome = await use(app, llm, *calls, sender=Sender("slack", "ann", standing="admitted"), decide=lambda _: False)
    deals, refused, headers, rejected = outcome.results
    assert (deals["totalResults"], refused[:7], notes()) == (0, "No tool", [])
    assert "rejected" in rejected
    assert headers["x-api-key"] == "[hidden]" and not {"authorization", "cookie", "x-client-id"} & headers.keys()


async def test_either_source_works_while_the_other_is_down(with_servers, server, llm):
    down = f"http://127.0.0.1:{reserve_port(server)}"
    without_davepi = await with_servers(agent_mcp_url=server.url, davepi_url=down)
    assert (await use(without_davepi, llm, ("rows", {}))).last["totalResults"] == 2
    without_server = await with_servers(agent_mcp_url=down)
    assert (await use(without_server, llm, ("list_product", {}))).last["totalResults"] == 12
    assert "The server mcp has no tools at present" in llm.requests[-1].system


async def test_a_specialist_passes_a_servers_handle_to_its_leader(with_servers, server, llm, tmp_path):
    (tmp_path / "agent.toml").write_text('[[team]]\nkey = "support"\ntools = ["page"]')
    app = await with_servers(agent_mcp_url=server.url, **NO_DAVEPI)
    llm.script(call("delegate", {"agent": "support", "task": "Look."}), call("page"), say("Two."))
    await ask(app, "Go.")
    assert "rows" not in llm.requests[1].tools
    assert json.loads(llm.requests[-1].tool_results[0])["handles"] == ["r1"]
