"""What a chat shows when the model, the store or the daemon fails in the middle of an answer."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from davepi_agent.core.errors import LeaseLost, Unavailable
from tests.channels.contract import copy_as_after_a_crash
from tests.channels.slack.harness import SlackHarness
from tests.channels.stage import Stage, words
from tests.fakes.llm import call, cut, hold, say, stall, stream_error
from tests.turns import ask, of, until

ADD = call("create_account", {"record": {"accountName": "Nova"}})


@pytest.fixture
async def stage(base_settings):
    await (chat := SlackHarness()).start()
    yield (stage := Stage(chat, base_settings))
    await stage.stop()
    await chat.stop()


async def crash(stage, number, **settings):
    """Returns what Ann is shown by the next daemon, which works on the store as it is now."""
    copy_as_after_a_crash(f"{number}.sqlite", f"{number + 1}.sqlite")
    await stage.stop()
    before = len(stage.chat.private(stage.ann))
    await stage.start(store_url=f"file:{number + 1}.sqlite", **settings)
    return lambda: words(stage.chat.private(stage.ann)[before:])


async def test_a_reply_that_breaks_off_starts_again(make_app, llm):
    app = await make_app(llm_timeout_seconds=1)
    looking = say("Looking.") + call("list_deal")
    llm.script(looking, say("It is 1") + stream_error(), say("It is 12") + stall(), say("It is 123."))
    events, said = await ask(app, "total?", "c"), ""
    for token in of(events, "token"):
        said = token.added_to(said)
    assert said == events[-1].text == "Looking.\n\nIt is 123."
    assert "".join(token.text for token in of(events, "token")).count("starting it again") == 2


async def test_a_chat_shows_only_the_reply_that_ended(stage, llm):
    await stage.start()
    llm.script(say("The total is 1 so far ") + hold(go := asyncio.Event()) + cut(), say("It comes to nothing."))
    await stage.chat.say(stage.ann, "Total?")
    await until(lambda: llm.active)
    go.set()
    await stage.idle()
    assert words(stage.chat.private(stage.ann)) == "It comes to nothing."


async def test_an_answer_that_cannot_be_saved_is_not_shown(stage, monkeypatch):
    await stage.start()
    monkeypatch.setattr(stage.app.agent.conversations, "close", AsyncMock(side_effect=LeaseLost()))
    assert words(await stage.exchange(stage.ann, "Hello")) == "This was interrupted. Please ask again."


async def test_a_message_waits_out_an_outage_of_redis(stage, redis, monkeypatch):
    await stage.start(store_url=redis.url)
    conversations = stage.app.agent.conversations
    monkeypatch.setattr(conversations, "revision", AsyncMock(side_effect=[Unavailable("It is down."), ""]))
    assert words(await stage.exchange(stage.ann, "Hello")) == "ok"


async def test_a_turn_that_has_written_is_not_run_again(stage, llm, backend):
    await stage.start(store_url="file:1.sqlite", agent_writes="allow")
    llm.script(ADD, stall())
    await stage.chat.say(stage.ann, "Add Nova")
    await until(lambda: len(llm.requests) == 2)
    shown = await crash(stage, 1, agent_writes="allow")
    await stage.idle()
    assert 'interrupted while answering "Add Nova"' in shown()
    assert len(llm.requests) == 2 and [row["accountName"] for row in backend.rows("account")].count("Nova") == 1


async def test_a_message_is_given_up_after_two_daemons_died_on_it(stage, llm):
    await stage.start(store_url="file:1.sqlite")
    llm.script(stall(), stall())
    await stage.chat.say(stage.ann, "Poison")
    for number in (1, 2):
        await until(lambda: len(llm.requests) == number)  # noqa: B023
        shown = await crash(stage, number)
    await stage.idle()
    assert 'interrupted while answering "Poison"' in shown() and len(llm.requests) == 2
