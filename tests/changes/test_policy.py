"""Who may change in bulk or undo, and what must be asked."""

import pytest

from davepi_agent.app import wiring
from davepi_agent.core.callers import Sender
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.core.writes import Change
from davepi_agent.tools.combined import Combined
from tests.fakes.llm import call, say
from tests.turns import ask, of, writes_to

from .refunds import add_refunds, amounts, bulk, run, update

ANN, BOB = Sender("slack", "U1", "Ann", "listed"), Sender("slack", "U2", "Bob", "listed")
RAISE = bulk("SELECT _id, amount + 1 AS amount FROM refund")
UNDO = call("undo_change")


@pytest.fixture
def ids(backend, owner):
    return add_refunds(backend, owner, 2)


class Reminders(Toolset):
    tools = Offer((Tool("remind", "", {"type": "object", "properties": {}}, writes=True, approval="always"),))

    async def offer(self, caller):
        return self.tools

    async def preview(self, call, context):
        return Change("create", "reminder")

    async def call(self, call, context):
        return {"for": context.caller.user_id, "in": context.request.conversation.id}


@pytest.mark.parametrize("writes", ["allow", "deny"])
async def test_a_tool_that_is_always_asked(make_app, llm, monkeypatch, writes):
    monkeypatch.setattr(wiring, "Combined", lambda toolsets: Combined([*toolsets, Reminders()]))
    app, reader = await make_app(agent_writes=writes, agent_auto_approve="*"), Sender("slack", "U3", "Cy", "admitted")
    turn = await run(app, llm, call("remind"), conversation="c", sender=reader)
    assert (turn.asked.text(), turn.told) == ("Create reminder", [{"for": "U3", "in": "c"}])
    turn = await run(app, llm, call("remind"), None, approvals="unattended", unattended_writes=("*",))
    assert "may not use remind" in turn.told[0]


@pytest.mark.parametrize(
    ("settings", "granted", "fate"),
    [
        ({"agent_writes": "allow"}, None, "done"),
        ({"agent_auto_approve": "update_refund"}, None, "asked"),
        ({"agent_auto_approve": "change_records,undo_change"}, None, "asked"),
        ({"agent_auto_approve": "update_refund,change_records,undo_change"}, None, "done"),
        ({"agent_tools_allow": "list_*,update_refund"}, None, "asked"),
        ({"agent_tools_allow": "list_*,update_deal,change_records,undo_change"}, None, "refused"),
        ({"agent_tools_deny": "update_refund", "agent_writes": "allow"}, None, "refused"),
        ({"agent_tools_deny": "change_records,undo_change"}, None, "refused"),
        ({"agent_writes": "deny"}, None, "refused"),
        ({"agent_writes": "allow"}, ("update_*",), "refused"),
        ({}, ("change_records", "undo_change"), "refused"),
        ({}, ("update_*", "change_records", "undo_change"), "done"),
    ],
)
async def test_an_old_grant_does_not_grow(make_app, llm, backend, ids, settings, granted, fate):
    store = {"store_url": "file:store.json"}
    options = {"decide": None, "approvals": "unattended", "unattended_writes": ("*",)} if granted else {}
    await run(earlier := await make_app(**store), llm, update("refund", ids[0], amount=9), **options)
    await earlier.close()
    app = await make_app(**store | settings)
    options |= {"unattended_writes": granted} if granted else {}
    turns = [await run(app, llm, step, **options) for step in (UNDO, RAISE)]
    assert [bool(turn.asked) for turn in turns] == [fate == "asked"] * 2
    assert amounts(backend) == ([9, 2] if fate == "refused" else [2, 3])


async def test_a_specialist_changes_in_bulk_only_what_its_list_names(make_app, llm, backend, ids, tmp_path):
    (tmp_path / "agent.toml").write_text('[[team]]\nkey = "sales"\ntools = ["list_*", "update_deal", "change_records"]')
    llm.script(call("delegate", {"agent": "sales", "task": "Raise them"}), RAISE, say("No."), say("ok"))
    await ask(await make_app(agent_writes="allow"), "go")
    assert "update_refund is not available" in llm.requests[2].tool_results[0]
    assert writes_to(backend) == []


async def test_a_set_is_its_askers_and_a_private_one_stays_out_of_rooms(make_app, llm, backend, ids):
    app, room = await make_app(), {"conversation": "C1/thread", "room": True}
    code = (await run(app, llm, update("refund", ids[0], amount=55), conversation="D1", sender=ANN)).card.id
    waiting = (await run(app, llm, update("refund", ids[1], amount=55), None, "D1", sender=ANN)).card.id
    for sender, where in ((BOB, {"conversation": "D2"}), (ANN, room)):
        events = (await run(app, llm, UNDO, sender=sender, **where)).events
        assert of(events, "tool_result")[0].is_error
        for text in (f"undo {code}", f"approve {waiting}"):
            events = events + await ask(app, text, decide=lambda _: True, sender=sender, **where)
        assert not of(events, "pending_approval") + of(events, "change_set")
        assert not any(
            "$55" in event.text or "R0" in event.text for event in of(events, "done") + of(events, "tool_result")
        )
    assert amounts(backend) == [55, 2]
    assert (await ask(app, f"undo {code}", "D1", lambda _: True, sender=ANN))[-1].text == "Undone."
    await run(app, llm, update("refund", ids[0], amount=66), sender=ANN, **room)
    await run(app, llm, UNDO, sender=ANN, **room | {"conversation": "C1/other"})
    assert amounts(backend) == [1, 2]
