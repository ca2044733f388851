import json
from datetime import date
from decimal import Decimal

import aiohttp
import pytest

from davepi_agent import create_agent, run_turn, start_agent, tool
from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import ConfigError, ToolError, TurnFailed
from davepi_agent.core.events import ApprovalRequested, ToolReturned
from tests.fakes.llm import call


def results(turn):
    return [event for event in turn.events if isinstance(event, ToolReturned)]


async def test_a_function_is_a_write_and_its_card_shows_the_defaults(base_settings, llm):
    sent = []

    async def send_voucher(amount: Decimal, until: date, asker: Caller, json: bool = False) -> str:
        sent.append((amount, until, asker.kind, json))
        return "Sent."

    async with await create_agent(base_settings, tools=[send_voucher]) as agent:
        for approved in (False, True):
            assert sent == []
            llm.script(call("send_voucher", {"amount": "10.10", "until": "2030-01-31"}))
            turn = await run_turn(agent, "send it", approve=lambda _, approved=approved: approved)
    [card] = [event for event in turn.events if isinstance(event, ApprovalRequested)]
    assert {field.field: field.after for field in card.writes[0].change.fields} == {
        "amount": "10.10",
        "until": "2030-01-31",
        "json": False,
    }
    assert sent == [(Decimal("10.10"), date(2030, 1, 31), "operator", False)]


async def test_the_rows_of_a_read_get_a_handle(base_settings, llm):
    @tool(read_only=True)
    def parcels(count: int) -> list[dict]:
        return [{"weight": number} for number in range(count)]

    llm.script(call("parcels", {"count": 1000}), call("query_results", {"sql": "SELECT sum(weight) AS kg FROM r1"}))
    async with await create_agent(base_settings, tools=[parcels]) as agent:
        listed, summed = results(await run_turn(agent, "weigh them"))
    assert (listed.value["handle"], listed.value["totalResults"]) == ("r1", 1000)
    assert len(listed.text) < 3000
    assert "499500" in summed.text


@pytest.mark.parametrize(
    ("args", "told"),
    [({"day": "soon"}, "day"), ({"day": "2030-01-01", "asker": "boss"}, "no argument 'asker'"), ({}, "day")],
)
async def test_bad_arguments_are_named_before_anyone_is_asked(base_settings, llm, args, told):
    def close_books(day: date, asker: Caller) -> None:
        raise AssertionError("ran")

    llm.script(call("close_books", args))
    async with await create_agent(base_settings, tools=[close_books]) as agent:
        turn = await run_turn(agent, "close")
    [result] = results(turn)
    assert result.is_error
    assert told in result.text
    assert not turn.awaits_approval


async def test_only_a_tool_error_reaches_the_model(base_settings, llm):
    @tool(read_only=True)
    def look(kind: str) -> None:
        raise ToolError("No such shelf.") if kind == "shelf" else RuntimeError("password=hunter2")

    def pay() -> None:
        raise RuntimeError("password=hunter2")

    llm.script(call("look", {"kind": "shelf"}), call("look", {"kind": "safe"}))
    async with await create_agent(base_settings, tools=[look, pay]) as agent:
        assert [each.text for each in results(await run_turn(agent, "look"))] == ["No such shelf.", "look failed."]
        llm.script(call("pay", {}))
        with pytest.raises(TurnFailed, match="Outcome unknown") as failure:
            await run_turn(agent, "pay", approve=lambda _: True)
    assert "hunter2" not in str(failure.value)


async def test_a_visitor_gets_only_what_is_shared(base_settings, llm):
    @tool(read_only=True)
    def payroll() -> None: ...

    @tool(read_only=True, share_with=["visitor"])
    def opening_hours() -> None: ...

    public = {
        "agent_http_port": 0,
        "agent_http_public": True,
        "agent_public_uses_bearer": True,
        "agent_http_token": "t" * 32,
    }
    async with (
        await start_agent(base_settings | public, tools=[payroll, opening_hours]) as agent,
        aiohttp.ClientSession(agent.url) as http,
    ):
        await (await http.post("/chat", json={"message": "hi"})).read()
    prompt = json.dumps(llm.requests[0].body)
    assert "opening_hours" in prompt
    assert "payroll" not in prompt


def untyped(city): ...


def render_table() -> None: ...


def plain() -> None: ...


@pytest.mark.parametrize(
    ("tools", "told"),
    [
        ([untyped], "city of untyped"),
        ([render_table], "render_table"),
        ([lambda: 1], "<lambda>"),
        ([plain, plain], "two"),
    ],
)
async def test_a_function_that_cannot_be_a_tool_is_refused_at_once(base_settings, tools, told):
    with pytest.raises(ConfigError, match=told):
        await create_agent(base_settings, tools=tools)
