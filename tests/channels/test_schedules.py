"""The part of the channel contract about tasks and watches."""

import contextlib
import re

import pytest

from davepi_agent.channels.delivery import Undeliverable, Unreachable
from davepi_agent.core.errors import Unavailable
from tests.channels.slack.harness import SlackHarness
from tests.channels.stage import PER_USER, Stage, words
from tests.channels.telegram.harness import TelegramHarness
from tests.channels.whatsapp.harness import WhatsAppHarness
from tests.davepi.people import PASSWORD, link
from tests.fakes.llm import call, say
from tests.schedules.personal import URGENT, Hand, find, ticket
from tests.turns import until

DIGEST = {"name": "*Digest*", "cron": "0 9 * * 1", "prompt": "Sum up."}


def on(*harnesses):
    return pytest.mark.parametrize("stage", harnesses, ids=lambda harness: harness.name, indirect=True)


@pytest.fixture
def owner(backend):
    return backend.add_user("owner@example.com", PASSWORD)


@pytest.fixture
async def stage(request, base_settings, monkeypatch):
    await (chat := request.param()).start()
    stage = Stage(chat, base_settings)
    stage.hand = Hand(monkeypatch)
    yield stage
    await stage.stop()
    await chat.stop()
    assert chat.violations == []


async def make(stage, llm, tool, args, seen, **where):
    """Returns the card's words."""
    llm.script(call(tool, args))
    before = len(seen())
    await stage.chat.say(stage.ann, "Please do.", **where)
    question = await until(lambda: next((each for each in seen()[before:] if each.buttons), None))
    card = words(seen()[before:])
    await stage.chat.press(stage.ann, question, True)
    await stage.idle()
    return card


async def posted(stage, name, seen):
    before = len(seen())
    await stage.hand.tick(stage.app, name)
    return seen()[before:]


@on(SlackHarness, TelegramHarness, WhatsAppHarness)
async def test_a_watch_posts_to_its_chat_while_its_owner_is_listed(stage, llm, backend, owner):
    await stage.start()
    chat, private = stage.chat, lambda: stage.chat.private(stage.ann)
    card = await make(stage, llm, "watch_query", {"name": "Urgent", "sql": URGENT}, private)
    assert ("24 hours" in card) == (chat.name == "whatsapp")
    for title in ("<!channel> @everyone", "Leak"):
        ticket(backend, owner, title)
    [message] = await posted(stage, "Urgent", private)
    assert "Urgent: 2 new rows" in message.text and "Leak" in message.text
    await stage.exchange(stage.ann, "Which came first?")
    assert "Leak" in llm.requests[-1].user_text

    if chat.name == "whatsapp":
        await stage.app.store.delete(f"whatsapp-window:{stage.ann}")
        for title in ("Came", "Went"):
            row = ticket(backend, owner, title)
            for priority in ("urgent", "low"):
                backend.edit("ticket", row["_id"], priority=priority)
                assert await posted(stage, "Urgent", private) == []
        await stage.exchange(stage.ann, "I am back.")
        [message] = await posted(stage, "Urgent", private)
        assert re.search("Came.*Went", message.text, re.DOTALL)

        # Meta finds the window closed where we do not, and says so at once or later.
        for chat.meta.fails_late, title in ((False, "Refused"), (True, "Accepted")):
            chat.meta.last_heard.clear()
            ticket(backend, owner, title)
            stage.lost.clear()
            for _ in range(4):
                assert await posted(stage, "Urgent", private) == []
            await until(lambda: bool(stage.lost) == chat.meta.fails_late)
            await stage.exchange(stage.ann, "Anything new?")
            await posted(stage, "Urgent", private)
            await stage.hears(stage.ann, title)
        await stage.exchange(stage.ann, "And now?")
        assert [words(private()).count(title) for title in ("Refused", "Accepted")] == [1, 1]
        assert chat.meta.refused.pop()[0] == 131047

    stage.channel.allowed_users = [stage.bob]
    ticket(backend, owner, "Too late")
    assert await posted(stage, "Urgent", private) == []


@on(SlackHarness, TelegramHarness)
async def test_a_room_gets_only_what_an_answer_there_would(stage, llm, owner):
    await stage.start(**PER_USER, agent_group_replies="public")
    chat, private = stage.chat, lambda: stage.chat.private(stage.ann)
    await link(stage.app, owner.email, stage.ann, chat.name)
    await make(stage, llm, "schedule_task", DIGEST | {"name": "Confidential"}, private)
    assert "for all there to read" in await make(stage, llm, "schedule_task", DIGEST, chat.room, thread="t")
    llm.script(say("All is well."))
    [message] = await posted(stage, "*Digest*", chat.room)
    assert (message.thread, message.text.split()) == ("t", ["*Digest*", "All", "is", "well."])

    llm.script(call("my_schedules"))
    await stage.exchange(stage.ann, "What do I have?", thread="t")
    assert "Digest" in llm.requests[-1].tool_results[0] and "Confidential" not in llm.requests[-1].tool_results[0]

    # The room is no longer a place for it.
    if chat.name == "slack":
        chat.slack.shared.add((await find(stage.app, "*Digest*")).conversation.chat)
    else:
        dispatcher = stage.channel._dispatcher
        dispatcher._settings = dispatcher._settings.model_copy(update={"agent_group_replies": "private"})
    in_room = len(chat.room())
    assert "ok" in words(await posted(stage, "*Digest*", private)) and len(chat.room()) == in_room


@on(SlackHarness)
async def test_on_slack_a_failed_or_doubtful_delivery_is_made_good_once(stage, llm, backend, owner, monkeypatch):
    await stage.start(allowed="")
    private, api = lambda: stage.chat.private(stage.ann), stage.channel._api
    await make(stage, llm, "watch_query", {"name": "Urgent", "sql": URGENT}, private)
    start, real = len(private()), api.call
    for fault, arrives in ((Undeliverable("no"), False), (Unreachable("reset"), True), (Unavailable("died"), True)):
        faults = [fault]

        async def faulty(method, faults=faults, arrives=arrives, **arguments):
            if method != "chat_postMessage" or not faults:
                return await real(method, **arguments)
            if arrives:
                await real(method, **arguments)
            raise faults.pop()

        monkeypatch.setattr(api, "call", faulty)
        row = ticket(backend, owner, type(fault).__name__)
        with contextlib.suppress(Unavailable):
            await posted(stage, "Urgent", private)
        backend.edit("ticket", row["_id"], priority="low")
        await posted(stage, "Urgent", private)
    assert [each.text.split()[-1] for each in private()[start:]] == ["Undeliverable", "Unreachable", "Unavailable"]
