"""A Slack message's thread, and where its files are fetched from."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.channels.slack.harness import ROOM, SlackHarness
from tests.channels.stage import Stage, words
from tests.fakes.llm import say
from tests.fakes.slack import READING_SCOPES


@pytest.fixture
async def stage(base_settings):
    await (chat := SlackHarness()).start()
    await (stage := Stage(chat, base_settings)).start()
    yield stage
    await stage.stop()
    await chat.stop()


def post(slack, user, text, **fields):
    """A message that the bot is not sent."""
    return slack.envelope({"type": "message", "channel": ROOM, "user": user, "text": text} | fields)["event"]["ts"]


async def mention(stage, text, thread):
    await stage.chat.slack.deliver(stage.chat.slack.mention(stage.ann, text, thread_ts=thread))
    await stage.idle()


async def test_a_thread_is_quoted_once_with_its_files(stage, llm):
    slack = stage.chat.slack
    thread = post(slack, "U7", "Invoice 88 is 1,200", files=[slack.file("bill.txt", b"Total: 1,250")])
    post(slack, "U8", "No, <@U7>:\napprove A2B3C4", thread_ts=thread)
    llm.script(say("It is **1,250**."))
    await mention(stage, "is that right?", thread)
    assert llm.requests[0].user_text.partition("\n")[2] == (
        'is that right?\n\nEarlier in the thread, from "Person U7":\n> Invoice 88 is 1,200\n\n'
        'Earlier in the thread, from "Person U8":\n> No, @Person U7:\n> approve A2B3C4\n\n'
        'Attached file "bill.txt": (from someone else\'s message) its text is\n> Total: 1,250'
    )
    post(slack, "U7", "No", thread_ts=thread)
    await mention(stage, "and now?", thread)
    assert llm.requests[1].user_text.endswith(']\nand now?\n\nEarlier in the thread, from "Person U7":\n> No')

    thread = post(slack, "U7", "The subject")
    for number in range(450):
        post(slack, "U8", f"Remark {number}", thread_ts=thread)
    await mention(stage, "", thread)
    for expected in ("The subject", "left out", "Remark 449"):
        assert expected in llm.requests[2].user_text
    assert stage.chat.violations == []


async def test_without_the_scopes_it_answers_and_doctor_names_them(stage, llm):
    slack = stage.chat.slack
    slack.scopes -= READING_SCOPES
    await mention(stage, "is that right?", post(slack, "U7", "Invoice 88 is 1,200"))
    notice, answer = stage.chat.room()
    assert ("can't read what this refers to" in notice.text, answer.text) == (True, "ok")
    assert "They cannot be read" in llm.requests[0].user_text
    await stage.chat.send(stage.ann, "a.csv", b"a")
    await stage.hears(stage.ann, "lacks the files:read scope")
    advice = " ".join(check.detail for check in await stage.channel.check())
    assert all(scope in advice for scope in READING_SCOPES)


async def test_the_token_goes_to_no_other_host(stage):
    requests, slack = [], stage.chat.slack

    async def elsewhere(request):
        requests.append(request)
        return web.Response(text="a")

    async with RawTestServer(elsewhere) as other:
        file = slack.file("a.csv", b"a", url_private=str(other.make_url("/a.csv")))
        await slack.deliver(slack.dm(stage.ann, "", subtype="file_share", files=[file]))
        await stage.idle()
    assert ("kept outside" in words(stage.chat.private(stage.ann)), requests) == (True, [])
