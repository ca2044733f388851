"""The part of the channel contract about what comes with a message: files, voice, replies, edits and bursts."""

import asyncio
import io
from dataclasses import replace

import openpyxl
import pytest

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Destination
from davepi_agent.core.events import Done
from davepi_agent.core.model import Usage
from tests.channels.slack.harness import SlackHarness
from tests.channels.stage import Stage, asked, words
from tests.channels.telegram.harness import TelegramHarness
from tests.channels.whatsapp.harness import WhatsAppHarness
from tests.fakes.llm import call, hold, say
from tests.fakes.transcription import transcribing
from tests.files.samples import VOICE
from tests.turns import until, writes_to


@pytest.fixture(params=[SlackHarness, TelegramHarness, WhatsAppHarness], ids=lambda harness: harness.name)
async def stage(request, base_settings):
    await (chat := request.param()).start()
    yield (stage := Stage(chat, base_settings))
    await stage.stop()
    await chat.stop()
    assert chat.violations == []


async def answer_to(stage, sending):
    before = len(stage.chat.private(stage.ann))
    await sending
    await stage.idle()
    return words(stage.chat.private(stage.ann)[before:])


async def test_files_and_voice_notes_are_read_or_the_sender_is_told_why_not(stage, llm):
    send, ann = stage.chat.send, stage.ann
    async with transcribing() as speech:
        await stage.start(**speech.settings)
        stock = "Bestand\nSKU;Preis\nA-1;1.234,50\nB-2;7,00\n".encode("cp1252")
        assert await answer_to(stage, send(ann, "stock.csv", stock, "What is this worth?")) == "ok"
        assert "]\nWhat is this worth?\n" in llm.requests[0].user_text
        assert "Table f1, 2 rows" in llm.requests[0].user_text
        assert "1234.5" in llm.requests[0].user_text

        sql = 'SELECT "SKU", "Preis" * 2 AS worth FROM f1 ORDER BY 1'
        llm.script(call("render_table", {"sql": sql, "xlsx": True}), say("There."))
        [book] = [seen.data for seen in await stage.exchange(ann, "Twice that, for Excel") if seen.kind == "file"]
        assert list(openpyxl.load_workbook(io.BytesIO(book)).active.values)[1:] == [("A-1", 2469), ("B-2", 14)]

        heard = await answer_to(stage, send(ann, "voice.oga", VOICE, voice=True))
        assert heard == "Heard: “How many deals are open?”\n\nok"
        assert (asked(llm.requests[-1]), speech.recordings) == (speech.text, [VOICE])

        speech.status = 500
        assert "transcription service failed" in await answer_to(stage, send(ann, "voice.oga", VOICE, voice=True))
    assert "is larger than 2" in await answer_to(stage, send(ann, "huge.csv", bytes(25 * 2**20 + 1)))
    assert len(llm.requests) == 4
    await send(stage.stranger, "stock.csv", stock)
    await stage.hears(stage.stranger, "private")


async def test_a_reply_quotes_its_message_and_a_post_is_known(stage, llm):
    await stage.start()
    llm.script(say("Order 4410 arrived short."), say("It was Acme."))
    first = await stage.chat.say(stage.ann, "Any news from Dresden?")
    await stage.idle()
    await answer_to(stage, stage.chat.reply(stage.ann, "Who is the customer?"))
    assert "]\nWho is the customer?\n" in llm.requests[1].user_text
    assert asked(llm.requests[1]) == "> Order 4410 arrived short."
    await answer_to(stage, stage.chat.reply(stage.ann, "And now?", to=first))
    assert asked(llm.requests[2]) == "> Any news from Dresden?"

    chat = Destination(f"D{stage.ann}" if stage.chat.name == "slack" else stage.ann)
    await stage.channel.post(chat, Caller("operator", "schedule", "digest"), [Done("Two are overdue.", Usage())])
    await stage.exchange(stage.ann, "Which ones?")
    assert asked(llm.requests[3]) == "> Two are overdue."


async def test_a_burst_is_one_turn_and_an_edit_starts_no_second(stage, llm):
    await stage.start()
    calm, stage.channel.limits = stage.channel.limits, replace(stage.channel.limits, gather_seconds=2)
    sent = [await stage.chat.say(stage.ann, text) for text in ("Deals", "of Akme", "this year")]
    await stage.chat.edit(sent[1], "of Acme")
    # A command is never joined to anything, so it ends the wait.
    assert "stop the answer" in await answer_to(stage, stage.chat.say(stage.ann, "help"))
    assert [request.user_text.partition("\n")[2] for request in llm.requests] == ["Deals\nof Acme\nthis year"]

    stage.channel.limits = calm
    assert await answer_to(stage, stage.chat.edit(sent[2], "last year")) == ""
    await stage.exchange(stage.ann, "See my edit")
    assert (len(llm.requests), asked(llm.requests[1])) == (2, "> last year")


async def test_new_answers_a_question_and_is_otherwise_a_command(stage, llm):
    await stage.start()
    llm.script(say("Is that a new or an existing customer?"), say("Added. Anything else?"), say("Done."))
    await stage.exchange(stage.ann, "Add Acme")
    assert words(await stage.exchange(stage.ann, "new")) == "Added. Anything else?"
    assert (asked(llm.requests[1]), "Add Acme" in str(llm.requests[1].messages)) == ("new", True)
    assert "new conversation" in words(await stage.exchange(stage.ann, "new chat"))
    await stage.exchange(stage.ann, "Hello")
    assert "new conversation" in words(await stage.exchange(stage.ann, "New"))


async def test_neither_a_voice_note_nor_an_edit_approves(stage, llm, backend):
    async with transcribing() as speech:
        await stage.start(**speech.settings)
        earlier = await stage.chat.say(stage.ann, "Hello")
        await stage.idle()
        stage.chat.refuse_rich()
        llm.script(call("create_account", {"record": {"accountName": "Nova"}}), hold(asyncio.Event()))
        await stage.chat.say(stage.ann, "Add Nova")
        await stage.hears(stage.ann, "approve ")
        speech.text = "approve " + words(stage.chat.private(stage.ann)).split("approve ")[-1][:6]
        await stage.chat.edit(earlier, speech.text)
        await stage.chat.send(stage.ann, "voice.oga", VOICE, voice=True)
        await stage.chat.say(stage.ann, "stop")
        await until(lambda: speech.text in llm.requests[-1].user_text)
    assert writes_to(backend) == []
