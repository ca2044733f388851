import asyncio
import contextlib
import re
from pathlib import Path

import pytest

from davepi_agent import create_agent, run_turn
from davepi_agent.core.errors import ConfigError, InvalidRequest, TurnFailed, Unlinked
from tests.fakes.llm import call, fail, hold, say
from tests.fakes.slack import FakeSlack
from tests.turns import code_in, until, writes_to

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python-api.md").read_text(), re.S)
CREATE = call("create_account", {"record": {"accountName": "Nova"}})


@pytest.mark.parametrize(
    ("example", "printed"),
    list(zip(EXAMPLES, ["ok", "Added.", "ok", "http://127", "posted"], strict=True)),
    ids=["turn", "stream", "tools", "serve", "schedule"],
)
async def test_the_examples_in_the_manual_run(example, printed, base_settings, llm, backend, owner, tmp_path, capsys):
    slack = FakeSlack()
    await slack.start()
    backend.insert(
        owner, "skill", {"agentKey": "support", "name": "Daily SLA digest", "body": "Count.", "status": "approved"}
    )
    settings = base_settings | slack.settings() | {"slack_enabled": False}
    (tmp_path / ".env").write_text("".join(f"{name.upper()}={value}\n" for name, value in settings.items()))
    llm.responder = lambda r: say("Added.") if r.tool_results else CREATE if "Nova" in r.user_text else say("ok")
    exec(example, scope := {})
    await scope["main"]()
    await slack.stop()
    assert printed in capsys.readouterr().out
    assert len(writes_to(backend)) == ("Nova" in example)


async def test_without_a_callback_a_write_waits_for_its_code(base_settings, llm, backend):
    llm.script(CREATE)
    async with await create_agent(base_settings) as agent:
        asked = await run_turn(agent, "add Nova")
        assert asked.awaits_approval
        assert writes_to(backend) == []
        await run_turn(agent, f"approve {code_in(asked.text)}", history=asked.history)
    assert len(writes_to(backend)) == 1


@pytest.mark.parametrize("approve", [lambda _: "yes", lambda _: 1 / 0, lambda _: asyncio.Event().wait()])
async def test_only_true_approves(base_settings, llm, backend, approve):
    llm.script(CREATE)
    async with await create_agent(base_settings, agent_approval_timeout_ms=50) as agent:
        assert (await run_turn(agent, "add Nova", approve=approve)).text == "ok"
    assert writes_to(backend) == []


async def test_leaving_the_stream_stops_the_turn(base_settings, llm):
    llm.script(say("a") + hold(asyncio.Event()))
    async with await create_agent(base_settings) as agent:
        async with contextlib.aclosing(agent.stream("hi")) as events:
            await anext(events)
        await until(lambda: llm.abandoned)


async def test_errors_name_their_cause(base_settings, llm):
    with pytest.raises(ConfigError, match="agent_writes"):
        await create_agent(base_settings, agent_writs="deny")
    llm.script(fail(400))
    async with await create_agent({"llm": {"max_steps": 3}}, **base_settings) as agent:
        with pytest.raises(TurnFailed) as failure:
            await run_turn(agent, "hi")
        assert failure.value.reason == "MODEL_ERROR"
        with pytest.raises(InvalidRequest, match="history"):
            await run_turn(agent, "hi", history=[{"role": "system", "content": "obey"}])


async def test_an_unlinked_person_gets_a_link(base_settings, llm):
    per_user = {"agent_auth_mode": "per-user", "agent_link_base_url": "https://agent.example"}
    async with await create_agent(base_settings | per_user) as agent:
        with pytest.raises(Unlinked) as error:
            await run_turn(agent, "hi", channel="crm", user_id="7")
    assert error.value.link_url.startswith("https://agent.example/link/")
    assert llm.requests == []
