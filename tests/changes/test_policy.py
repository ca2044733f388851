"""Who may change in bulk or undo, and what must be asked."""

import pytest

from davepi_agent.app import wiring
from davepi_agent.core.callers import Sender
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.core.writes import Change
from davepi_agent.tools.combined import Combined
from tests.fakes.llm import call

from .refunds import run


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
