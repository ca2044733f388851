"""Against npm's @modelcontextprotocol/server-everything. DAVEPI_REAL_EVERYTHING is the command that starts it."""

import os
import shlex

import pytest

from davepi_agent.core.errors import ToolError
from tests.mcp_servers.test_servers import offered, run

COMMAND = shlex.split(os.environ.get("DAVEPI_REAL_EVERYTHING", ""))


@pytest.mark.skipif(not COMMAND, reason="Set DAVEPI_REAL_EVERYTHING='npx -y @modelcontextprotocol/server-everything'")
async def test_a_server_that_we_did_not_write(connect, monkeypatch):
    monkeypatch.setenv("DAVEPI_BEARER", "ours")
    servers = connect({"everything": {"command": COMMAND[0], "args": COMMAND[1:], "env": {"API_KEY": "its-own-key"}}})
    assert [check.ok for check in await servers.check()] == [True]
    tools = await offered(servers)
    assert not tools["echo"].writes
    assert tools["toggle-simulated-logging"].writes
    assert await run(servers, "echo", message="héllo") == "Echo: héllo"
    assert "5" in await run(servers, "get-sum", a=2, b=3)
    assert "temperature" in (await run(servers, "get-structured-content", location="Chicago")).keys()  # noqa: SIM118
    assert "[image/png image" in await run(servers, "get-tiny-image")
    assert "[link to" in await run(servers, "get-resource-links", count=2)
    environment = await run(servers, "get-env")
    assert (environment["API_KEY"], environment.get("DAVEPI_BEARER")) == ("[hidden]", None)
    assert "logging" in await run(servers, "toggle-simulated-logging")
    with pytest.raises(ToolError, match="validation"):
        await run(servers, "get-sum", a="two")
