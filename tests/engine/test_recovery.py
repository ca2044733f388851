"""Nothing that is not an answer passes for one, and no history blocks a conversation for good."""

import re

from tests.fakes.llm import call, fail, say, stop
from tests.turns import ask, of, writes_to


async def test_silence_is_asked_about_once(make_app, llm):
    app = await make_app()
    table = call("render_table", {"rows": [{"a": 1}]})
    llm.script(call("list_deal"), say(""), say("Nine."), say("Looking.") + call("list_deal"), say(""), say(" "))
    llm.script(table, say(""))
    assert (await ask(app, "deals?", "c"))[-1].text == "Nine."
    assert (await ask(app, "again?", "c"))[-1].code == "MODEL_ERROR"
    assert (await ask(app, "a table", "c"))[-1].type == "done"
    assert llm.refused == []


async def test_a_call_in_text_is_asked_for_again_and_never_run_or_shown(make_app, llm, backend):
    app = await make_app(**llm.settings("ollama"), agent_writes="allow")
    written = say('<think>Hm.</think>{"name": "create_account", "arguments": {"record": {"accountName": "Nova"}}}')
    llm.script(written, say("<think>So.</think>\nNine."), written, written, written)
    events = await ask(app, "go")
    assert [token.text for token in of(events, "token")] == [events[-1].text] == ["Nine."]
    assert "real tool call" in llm.requests[1].tool_results[0]
    assert (await ask(app, "go"))[-1].code == "MODEL_ERROR"
    assert writes_to(backend) == []


async def test_history_that_is_refused_twice_is_left_behind(make_app, llm):
    app = await make_app()
    llm.script(call("list_deal"), say("The word is poison."))
    await ask(app, "deals?", "c")
    llm.responder = lambda request: fail(400) if "poison" in str(request.messages) else say("ok")
    assert [(await ask(app, text, "c"))[-1].type for text in ("two", "three", "four")] == ["error", "done", "done"]
    assert "three" in str(llm.requests[-1].messages)


async def test_history_is_kept_when_it_was_not_the_cause(make_app, llm):
    app = await make_app()
    llm.script(say("Remember this."), *[fail(400)] * 4)
    assert [(await ask(app, "hi", "c"))[-1].type for _ in range(4)] == ["done", "error", "error", "done"]
    assert ("assistant", "Remember this.") in llm.requests[-1].messages


async def test_the_tokens_of_a_reply_that_was_cut_off_are_in_the_metrics(make_app, llm):
    app = await make_app()
    llm.script(say(["word"] * 32) + stop("length"))
    await ask(app, "hi")
    counted = dict(re.findall(r'tokens_total{kind="(\w+)"} (\d+)', app.metrics().decode()))
    assert counted["output"] == "32" and int(counted["input"]) > 1000
