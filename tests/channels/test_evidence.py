"""Sources, unconfirmed figures and thumbs, on every chat platform."""

import pytest

from tests.channels.slack.harness import SlackHarness
from tests.channels.stage import Stage, words
from tests.channels.telegram.harness import TelegramHarness
from tests.channels.whatsapp.harness import WhatsAppHarness
from tests.fakes.llm import call, say
from tests.turns import until

SQL = "SELECT sum(amount) AS total FROM deal WHERE title <> '*<!here> [x](http://e.example)'"


@pytest.fixture
def owner(backend):
    user = backend.add_user("owner@example.com", "owner-password")
    for amount in (1200, 350):
        backend.insert(user, "deal", {"title": "Renewal", "amount": amount, "stage": "lead"})
    return user


@pytest.fixture(params=[SlackHarness, TelegramHarness, WhatsAppHarness], ids=lambda harness: harness.name)
async def stage(request, base_settings):
    chat = request.param()
    await chat.start()
    stage = Stage(chat, base_settings)
    await stage.start()
    yield stage
    await stage.stop()
    await chat.stop()
    assert chat.violations == []


async def test_an_answer_has_its_footer_its_sources_and_thumbs(stage, llm):
    chat, ann = stage.chat, stage.ann

    async def shared():
        return [(each.rating, each.question, each.comment) for each in await stage.app.agent.feedback.latest(None, 9)]

    llm.script(call("query_results", {"sql": SQL}), say("It is **$1,550**, from 17 customers.\n```\nopen"), say("Bye."))
    (answer,) = await stage.exchange(ann, "Pipeline?")
    warning, sources = answer.text.split("\n\n")[-2:]
    assert warning == "⚠ Not confirmed by the data: 17"
    assert sources.startswith("Sources: deal (2 rows) · title <> '*") and sources.endswith('send "sources" for more')

    in_full = words(await stage.exchange(ann, "sources"))
    assert "SELECT sum(amount) AS total FROM deal" in in_full and "1,550" in in_full
    assert [each.text for each in await stage.exchange(ann, "Thanks")] == ["Bye."]
    assert "did not read any data" in words(await stage.exchange(ann, "Sources"))
    assert 'Send "feedback: 👍"' in words(await stage.exchange(ann, "feedback: nothing is rated yet"))

    await chat.rate(ann, answer, up=False)
    await until(lambda: "shared with the operator" in " ".join(chat.notices(ann)))
    assert await shared() == [("down", "Pipeline?", "")]
    await stage.exchange(ann, "Feedback: We have no 17 customers")
    await stage.exchange(ann, "feedback: 👍 polite")
    assert await shared() == [("up", "Thanks", "polite"), ("down", "Pipeline?", "We have no 17 customers")]
    assert "no longer shared" in words(await stage.exchange(ann, "feedback: remove"))
    assert await shared() == [("down", "Pipeline?", "We have no 17 customers")]
    assert len(llm.requests) == 3

    if "rooms" not in chat.features:
        await chat.rate(ann, answer, up=None)
        assert await shared() == []
        return
    llm.script(say("Hello, room. I count 17."), say("Yes."))
    await chat.say(ann, "Hi", thread="t")
    await stage.idle()
    await chat.rate(stage.bob, await stage.hears(None, "Hello, room."), up=False)
    await until(lambda: chat.notices(stage.bob) == ["Only the person who asked can rate this answer."])
    await chat.say(stage.bob, "feedback: 👎", thread="t")
    await stage.hears(None, 'Send "feedback: 👍"')
    assert len(await shared()) == 1
    # The answer above is known to the model, with its footer or without.
    await chat.say(ann, "Sure?", thread="t")
    await stage.hears(None, "Yes.")
    assert "I count" not in llm.requests[-1].user_text


async def test_a_reply_does_not_confirm_the_figure_that_it_quotes(stage, llm):
    llm.script(say("I count 17."), say("Yes, 17."))
    await stage.exchange(stage.ann, "How many?")
    await stage.chat.reply(stage.ann, "Sure?")
    assert (await stage.hears(stage.ann, "Yes, 17.")).text.endswith("Not confirmed by the data: 17")
