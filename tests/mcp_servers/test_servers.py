import asyncio
import json
import logging
import os
import re
import signal
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from davepi_agent.app.settings import Settings
from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import BackendError, ConfigError, ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.mcp_servers.config_file import read_entries
from davepi_agent.mcp_servers.toolset import McpServers
from tests.fakes.mcp_server import LISTS, ODD_NAMES, READS, ROWS, TOKEN, WRITES, HttpServer, stdio_entry
from tests.fakes.ports import reserve_port

OPERATOR = Caller("operator", "http", "local", may_write=True)
DAVEPI = {"davepi_url": "http://127.0.0.1:1", "davepi_bearer": "dpk_never_sent_anywhere"}


@pytest.fixture
async def connect(monkeypatch):
    monkeypatch.setattr("davepi_agent.mcp_servers.connection.WAIT_SECONDS", 60)
    made = []

    def make(entries=None, **settings):
        if entries:
            Path("servers.json").write_text(json.dumps({"mcpServers": entries}))
            settings["agent_mcp_servers"] = "servers.json"
        read = Settings(**settings)
        made.append(McpServers(read.agent_mcp_url, read.agent_mcp_servers, bool(read.davepi_url)))
        return made[-1]

    yield make
    for servers in made:
        await servers.close()


@pytest.fixture
async def http():
    made = []

    def make(**options):
        made.append(HttpServer(reserve_port(make), **options))
        return made[-1]

    yield make
    for server in made:
        await server.kill()


@pytest.fixture(params=["stdio", "http", "http with sessions"])
async def servers(request, connect, http):
    if request.param == "stdio":
        servers = connect({"desk": stdio_entry(TOKEN=TOKEN)})
    else:
        servers = connect({"desk": (await http(legacy=request.param != "http").start()).entry})
    assert [check.ok for check in await servers.check()] == [True]
    return servers


async def offered(servers, caller=OPERATOR):
    # A turn would give up waiting for a server that starts slowly.
    await servers.check()
    return {tool.name: tool for tool in (await servers.offer(caller)).tools}


async def run(servers, name, caller=OPERATOR, **args):
    await offered(servers, caller)
    return await servers.call(ToolCall("1", name, args), SimpleNamespace(caller=caller))


async def until_offered(servers, name):
    async with asyncio.timeout(60):
        while name not in await offered(servers):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def notes():
    return Path("notes.txt").read_text().split()


async def test_tools_results_changes_and_a_lost_write(servers):
    tools = await offered(servers)
    assert len(tools) == len(READS + ODD_NAMES + WRITES)
    assert [name for name, tool in tools.items() if tool.writes] == WRITES
    assert {tool.group for tool in tools.values()} == {"desk"}
    assert servers.health() == {"desk": "connected"}
    for name in LISTS:
        assert await run(servers, name) == ROWS
    for text in ("1.10", "[draft] plan", "{} and more", "é" * 700_000):
        assert await run(servers, "echo", text=text) == text
    assert str(10**30 + 1) in await run(servers, "huge")
    assert await run(servers, "picture") == "ran picture\n[image/png image, which cannot be shown]"
    with pytest.raises(ToolError, match=r"^Bad key \[hidden\]$"):
        await run(servers, "refuse")

    offer = await servers.offer(OPERATOR)
    assert offer.guides[0](frozenset({"echo"})).splitlines()[1:] == ["- echo: Does echo."]
    await run(servers, "note", text="first")
    assert await servers.offer(OPERATOR) is offer
    await run(servers, "grow")
    await until_offered(servers, "grown")

    with pytest.raises(BackendError, match="desk gave no result") as lost:
        await run(servers, "note_and_die", text="once")
    assert type(lost.value) is BackendError
    assert notes() == ["first", "once"]


async def test_names_are_portable_and_never_pose_as_others(connect, http):
    server = await http(token="").start()
    alone = connect(agent_mcp_url=server.url)
    plain = await offered(alone)
    assert {"echo", "files_read", "a_b", "list_conversation", "mcp__remember", "mcp__other__echo"} <= plain.keys()
    odd = [name for name, tool in plain.items() if tool.description[5:-1] in ODD_NAMES]
    assert [await run(alone, name) for name in odd] == [f"ran {name}" for name in ODD_NAMES]

    beside = connect(agent_mcp_url=server.url, **DAVEPI)
    assert (await offered(beside)).keys() ^ plain.keys() == {"list_conversation", "mcp__list_conversation"}
    assert "authorization" not in await run(beside, "headers")

    several = await offered(connect({"other": {"url": server.url}, "2nd desk": {"url": server.url}}))
    assert len(several) == 2 * len(plain)
    assert several["other__echo"].group == "other"
    assert several["mcp2nd-desk__other__echo"].group == "2nd desk"
    assert all(re.fullmatch("[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name in several | plain)


async def test_linked_users_and_visitors_get_only_what_is_shared(connect, http):
    entry = (await http().start()).entry
    servers = connect({"private": entry | {"timeoutSeconds": 0.5}, "shared": entry | {"shareWith": ["linked"]}})
    for kind, groups in {"member": {"private", "shared"}, "linked": {"shared"}, "visitor": set()}.items():
        caller = Caller(kind, "slack", "U1")
        assert {tool.group for tool in (await offered(servers, caller)).values()} == groups
        assert len((await servers.offer(caller)).guides) == len(groups)
    with pytest.raises(ToolError, match="no longer available"):
        await run(servers, "private__rows", Caller("linked", "slack", "U1"))
    change = await servers.preview(ToolCall("1", "shared__note", {"text": "x"}), SimpleNamespace(caller=OPERATOR))
    assert (change.title, change.lines()) == ("Run shared__note on shared", ['text: "x"'])
    with pytest.raises(ToolError, match="did not answer in time"):
        await run(servers, "private__hang")


async def test_dead_servers_leave_the_others_working_and_are_picked_up(connect, http):
    good, late = await http().start(), http(legacy=True)
    servers = connect(
        {
            "good": good.entry,
            "late": late.entry,
            "locked": {"url": good.url, "headers": {"Authorization": "Bearer wrong-token"}},
            "missing": {"command": "./no-such-program"},
            "off": {"command": "./no-such-program", "disabled": True},
        }
    )
    assert await run(servers, "good__rows") == ROWS
    assert servers.health() == {"good": "connected", "late": "down", "locked": "down", "missing": "down"}
    details = [check.detail for check in await servers.check() if not check.ok]
    for detail, cause in zip(details, ["connection refused", "HTTP 401", "cannot be run"], strict=True):
        assert cause in detail

    await late.start()
    await until_offered(servers, "late__rows")
    # The new process knows nothing of the session.
    await late.kill()
    await late.start()
    assert await run(servers, "late__rows") == ROWS
    await late.kill()
    for name in ("late__note", "late__rows"):
        with pytest.raises(ToolError, match="late is not available"):
            await run(servers, name, text="never")
    assert "late__rows" in await offered(servers)


async def test_a_server_that_is_busy_with_a_call_is_not_taken_for_dead(connect, monkeypatch):
    monkeypatch.setattr("davepi_agent.mcp_servers.connection.REFRESH_SECONDS", 0)
    servers = connect({"desk": stdio_entry()})
    before = (await run(servers, "environment"))["pid"]
    monkeypatch.setattr("davepi_agent.mcp_servers.session.CONNECT_SECONDS", 0.01)
    assert await run(servers, "busy") == "ran busy"
    assert (await run(servers, "environment"))["pid"] == before


async def test_a_server_that_never_answers_is_down(connect, monkeypatch):
    monkeypatch.setattr("davepi_agent.mcp_servers.session.CONNECT_SECONDS", 0.1)
    (check,) = await connect({"mute": {"command": "sh", "args": ["-c", "cat >/dev/null; true"]}}).check()
    assert "did not answer in time" in check.detail


async def test_a_child_keeps_secrets_is_restarted_and_ends_with_us(connect, monkeypatch, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("DAVEPI_BEARER", "ours")
    servers = connect({"desk": stdio_entry(TOKEN=TOKEN, FOLDER="/documents")})
    await servers.check()
    seen = await run(servers, "environment")
    assert (seen["TOKEN"], seen["FOLDER"], seen.get("DAVEPI_BEARER")) == ("[hidden]", "/documents", None)

    os.kill(seen["pid"], signal.SIGKILL)
    await run(servers, "note", text="after")
    assert notes() == ["after"]
    child = (await run(servers, "environment"))["pid"]
    await servers.close()
    assert not psutil.pid_exists(child)
    assert TOKEN not in caplog.text + "".join(capfd.readouterr())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_template_is_read_as_editors_save_it(encoding):
    text = files("davepi_agent.templates").joinpath("mcp-servers.json").read_text()
    Path("servers.json").write_text(text, encoding, newline="\r\n")
    assert McpServers(None, Path("servers.json"), False).health() == {"files": "connecting"}


def test_nulls_and_stray_spaces_are_harmless():
    entry = {"command": " npx ", "args": [" a "], "url": None, "env": None, "description": None}
    Path("servers.json").write_text(json.dumps({"mcpServers": {"a": entry}}))
    read = read_entries(None, Path("servers.json"))["a"]
    assert (read.command, read.args, read.env, read.description) == ("npx", [" a "], {}, "")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (None, "cannot be read"),
        ("[]", "should have the form"),
        ('{"a": {"command": "x"},\n}', "line [12], column"),
        ('{"a": {"command": "x"}, "a": {"command": "y"}}', '"a" twice'),
        ('{"a b": {"command": "x"}, "a_b": {"command": "y"}}', 'server "a_b".*"a b"'),
        ('{"a": "SECRET"}', 'server "a": should be an object'),
        ('{"a": {}}', 'server "a": needs either'),
        ('{"a": {"url": "SECRET"}}', 'server "a", key "url"'),
        ('{"a": {"url": "http://127.0.0.1", "type": "sse"}}', 'key "type"'),
        ('{"a": {"url": "http://127.0.0.1", "header": {"A": "SECRET"}}}', 'key "header": unknown key'),
        ('{"a": {"url": "http://127.0.0.1", "headers": {"A": "SECRET\\nx"}}}', 'key "headers.A"'),
        ('{"a": {"url": "http://127.0.0.1", "env": {"A": "SECRET"}}}', '"env" does not go with "url"'),
        ('{"a": {"command": "x", "args": "SECRET"}}', 'key "args"'),
        ('{"a": {"command": "x", "env": {"A": "${SECRET}"}}}', 'key "env.A".*not expanded'),
        ('{"a": {"url": "http://127.0.0.1/mcp?key=${SECRET}"}}', 'key "url".*not expanded'),
        ('{"a": {"url": "http://127.0.0.1", "headers": {"Authorization:": "SECRET"}}}', "no header name"),
        ('{"a": {"command": "x", "shareWith": ["all"]}}', 'key "shareWith.0"'),
    ],
)
def test_a_bad_file_is_refused_by_name(entries, message):
    if entries:
        Path("servers.json").write_text(f'{{"mcpServers": {entries}}}')
    with pytest.raises(ConfigError, match=f"AGENT_MCP_SERVERS: servers.json.*{message}") as refusal:
        McpServers(None, Path("servers.json"), False)
    assert "SECRET" not in str(refusal.value)
