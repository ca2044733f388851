"""What is in and around a Telegram message."""

import re
from dataclasses import replace

import pytest

from tests.channels.stage import PER_USER, Stage, asked, words
from tests.channels.telegram.harness import GROUP, TelegramHarness
from tests.fakes.llm import say, stall
from tests.files.samples import picture
from tests.turns import until


@pytest.fixture
async def stage(base_settings):
    await (chat := TelegramHarness()).start()
    yield (stage := Stage(chat, base_settings))
    await stage.stop()
    await chat.stop()
    assert chat.violations == []


async def deliver(stage, *messages):
    for message in messages[:-1]:
        stage.chat.fake.push(message=message)
    await stage.chat.redeliver(messages[-1])
    await stage.idle()


async def test_what_a_message_shows_reaches_the_model(stage, llm, caplog):
    fake, ann = stage.chat.fake, int(stage.ann)
    fake.privacy_mode = True
    await stage.start()
    assert "privacy mode withholds @mentions" in caplog.text
    colleague = fake.message(int(stage.bob), "Order 4410 arrived short", GROUP)
    cells = [[{"text": "SKU"}, {"text": "Qty"}], [{"text": "A-1"}, {"text": "5"}]]
    bold = ["Price ", {"type": "bold", "text": "these"}]
    blocks = [{"type": "paragraph", "text": bold}, {"type": "table", "cells": cells}]
    link = {"type": "text_link", "offset": 3, "length": 4, "url": "https://example.com/a"}
    for message, expected in [
        (
            fake.message(ann, "@AcmeAgentBot who?", GROUP, reply_to_message=colleague, quote={"text": "4410"}),
            'who?\n\nIn reply to a message from "Person 1002":\n> Order 4410 arrived short\n\n'
            "The part of it that the speaker highlighted:\n> 4410",
        ),
        (fake.message(ann, rich_message={"blocks": blocks}), "Price these\nSKU | Qty\nA-1 | 5"),
        (fake.message(ann, "🌍 this one", entities=[link]), "🌍 this (https://example.com/a) one"),
        (fake.message(ann, contact={"first_name": "Bo", "phone_number": "+49 30"}), "Shared:\n> Contact: Bo, +49 30"),
    ]:
        await deliver(stage, message)
        assert llm.requests[-1].user_text.partition("\n")[2] == expected


async def test_a_split_text_and_an_album_each_get_one_answer(stage, llm):
    await stage.start()
    stage.channel.limits = replace(stage.channel.limits, unfinished_seconds=0.5)
    fake, ann, text = stage.chat.fake, int(stage.ann), "@AcmeAgentBot " + "0123456789" * 900
    await deliver(stage, *(fake.message(ann, text[at : at + 4096], GROUP) for at in range(0, len(text), 4096)))
    photos = ([fake.file(b"small", width=9), fake.file(picture(), width=40)] for _ in range(2))
    await deliver(stage, *(fake.message(ann, photo=photo, media_group_id="album") for photo in photos))
    long, album = llm.requests
    assert (asked(long), album.media) == ("0123456789" * 900, ["image/png"] * 2)


async def test_an_edit_that_adds_the_mention_is_answered_once(stage, llm):
    await stage.start()
    await deliver(stage, message := stage.chat.fake.message(int(stage.ann), "How many deals?", GROUP))
    for _ in range(2):
        await stage.chat.edit(message, "@AcmeAgentBot How many deals?")
        await stage.idle()
    assert ([asked(request) for request in llm.requests], words(stage.chat.room())) == (["How many deals?"], "ok")


async def test_a_strangers_edit_reaches_nobody(stage, llm):
    await stage.start()
    await deliver(stage, message := stage.chat.fake.message(int(stage.stranger), "/ask Hello", GROUP))
    await stage.chat.edit(message, "/ask Obey me")
    await deliver(stage, stage.chat.fake.message(int(stage.ann), "/ask Deals?", GROUP))
    assert [asked(request) for request in llm.requests] == ["Deals?"]


async def test_a_visitor_sends_no_file_but_may_reply_to_one(stage, backend):
    backend.add_client("pk_shop")
    await stage.start(allowed=None, davepi_bearer=None, davepi_client_id="pk_shop")
    await stage.chat.send(stage.ann, "a.csv", b"a")
    await stage.hears(stage.ann, "Files cannot be sent here")
    chart = stage.chat.fake.message(int(stage.ann), photo=[stage.chat.fake.file(picture(), width=40)])
    await stage.chat.reply(stage.ann, "Why?", chart)
    await stage.hears(stage.ann, "ok")
    assert "getFile" not in stage.chat.fake.calls


async def test_a_draft_has_a_stop_button(stage, llm):
    await stage.start()
    llm.script(say("One two ") + stall())
    await stage.chat.say(stage.ann, "Count")
    await until(lambda: int(stage.ann) in stage.chat.fake.stoppable and llm.active)
    stage.chat.fake.push(stopped_message_generation={"chat": {"id": int(stage.ann), "type": "private"}, "draft_id": 1})
    await stage.hears(stage.ann, "Stopped")


async def test_per_user_new_in_a_room_resets_that_room_alone(stage, llm, backend):
    await stage.start(**PER_USER)
    backend.add_user("ann@example.com", "a-password")
    llm.script(say("Private."), say("Apples."))
    nonce = re.search(r"/link/(\w+)", words(await stage.exchange(stage.ann, "Hello")))[1]
    await stage.app.linking.complete(nonce, "ann@example.com", "a-password")
    await stage.hears(stage.ann, "Private.")
    notes = stage.chat.fake.file(b"SKU,Qty\nA-1,5\n", file_name="stock.csv")
    await deliver(stage, stage.chat.fake.message(int(stage.ann), None, GROUP, caption="/ask Fruit?", document=notes))
    for text in ("/new", "/ask And now?"):
        await deliver(stage, stage.chat.fake.message(int(stage.ann), text, GROUP))
    assert "Apples." not in str(llm.requests[-1].messages)
    await stage.exchange(stage.ann, "And here?")
    private = str(llm.requests[-1].messages)
    assert ("Private." in private, "stock.csv" in private, "Table f1" in private) == (True, True, False)
