"""What every chat channel must do. A channel's test module subclasses `Contract` and names its `harness`."""

import asyncio
import contextlib
import re
import sqlite3

import pytest

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Destination
from davepi_agent.core.errors import AgentError, Unavailable
from davepi_agent.core.events import Done, Rendered, Token
from davepi_agent.core.model import Usage
from davepi_agent.core.visuals import Column, Table
from tests.changes.refunds import REFUSAL, add_refunds, amounts, together, update
from tests.channels.stage import PER_USER, Stage, asked, words
from tests.fakes.llm import call, fail, hold, say, stall, stop
from tests.turns import until

PINGS = "<!channel> <!here> <@U0BOSS> <!subteam^S1> @everyone @the_boss [hi](tg://user?id=5) https://example.com/x"
CHART = {"kind": "pie", "x": "stage", "y": "total", "title": "Pipeline"}
STAGES = [{"stage": "lead", "total": 1250}, {"stage": "won", "total": 730}]


def needs(*features):
    """The test applies only to channels that have these."""

    def mark(test):
        test.needs = set(features)
        return test

    return mark


class Contract:
    harness = None

    def __init_subclass__(cls):
        for name, test in vars(Contract).items():
            if not getattr(test, "needs", set()) <= cls.harness.features:
                setattr(cls, name, None)

    @pytest.fixture
    def owner(self, backend):
        return backend.add_user("owner@example.com", "owner-password")

    @pytest.fixture
    def deal(self, backend, owner):
        return backend.insert(owner, "deal", {"title": "Acme renewal", "amount": 1200, "stage": "lead"})

    @pytest.fixture
    async def chat(self):
        chat = self.harness()
        await chat.start()
        yield chat
        await chat.stop()

    @pytest.fixture
    async def stage(self, chat, base_settings):
        stage = Stage(chat, base_settings)
        yield stage
        await stage.stop()
        assert chat.violations == []

    # Answers

    async def test_a_private_chat_is_one_conversation_until_new(self, stage, llm):
        await stage.start()
        llm.script(say("It is **sunny** & 3 < 4."), say(""), say("Fresh."))
        [answer] = await stage.exchange(stage.ann, "Is 3 < 4 & héllo 🌍?")
        assert answer.text.replace("*", "") == "It is sunny & 3 < 4."
        assert asked(llm.requests[0]) == "Is 3 < 4 & héllo 🌍?"
        assert stage.chat.reacted_at(stage.ann)
        assert len(await stage.exchange(stage.ann, "An empty answer is not silence")) == 1
        assert "sunny" in str(llm.requests[1].messages)
        assert "new conversation" in words(await stage.exchange(stage.ann, "new"))
        await stage.exchange(stage.ann, "And now?")
        assert "sunny" not in str(llm.requests[-1].messages)
        assert stage.channel.health().state == "up"

    async def test_help_and_attachments_need_no_model(self, stage, llm):
        await stage.start()
        assert "stop the answer" in words(await stage.exchange(stage.ann, "help"))
        assert re.search("can't open|kept outside", words(await stage.exchange(stage.ann, "", attachment=True)))
        assert llm.requests == []

    async def test_a_long_answer_arrives_whole_and_once_through_rate_limits(self, stage, llm):
        await stage.start()
        prose = " ".join(f"**w{n}** 👨‍👩‍👧 &<>" if n % 3 else f"w{n}" for n in range(600))
        code = "\n".join(f"    w{n} = a_b * c_d" for n in range(600, 1000))
        text = f"{prose}\n\n```python\n{code}\n```\n\nw1000"
        llm.script(say([text[at : at + 700] for at in range(0, len(text), 700)], gap=0.005))
        stage.chat.throttle(2)
        answer = await stage.exchange(stage.ann, "Tell me everything")
        assert re.findall(r"w(\d+)", words(answer)) == [str(n) for n in range(1001)]
        assert (words(answer).count("👨‍👩‍👧"), words(answer).count("a_b * c_d")) == (400, 400)
        assert stage.lost == []

    @needs("previews")
    async def test_text_shows_as_it_is_written_but_never_half_marked_up(self, stage, llm):
        await stage.start()
        llm.script(say("The total is **12") + hold(go := asyncio.Event()) + say("3** in all."))
        await stage.chat.say(stage.ann, "Is the total 123?")
        await until(lambda: any("The total is" in text for text in stage.chat.previews(stage.ann)))
        assert not any("12" in text for text in stage.chat.previews(stage.ann))
        go.set()
        await stage.idle()
        assert [message.text for message in stage.chat.private(stage.ann)] == ["The total is 123 in all."]

    async def test_model_and_record_text_pings_nobody(self, stage, llm):
        await stage.start()
        llm.script(
            say(list(PINGS), gap=0.001)
            + call("render_table", {"rows": [{"note": PINGS}], "title": "<!here> @the_boss"}),
            say("Done."),
        )
        answer = await stage.exchange(stage.ann, "Repeat after me")
        assert "the_boss" in answer[0].text
        assert "the_boss" in answer[1].text
        assert stage.chat.violations == []

    async def test_a_failure_is_told_in_plain_words(self, stage, llm):
        await stage.start()
        llm.script(say("So far so good") + stop("length"), fail(400, message="Traceback in /srv/model.py"))
        partial, reason = await stage.exchange(stage.ann, "One")
        assert partial.text == "So far so good"
        assert "model" in reason.text
        [reason] = await stage.exchange(stage.ann, "Two")
        assert "Traceback" not in reason.text

    # Order, copies and crashes

    async def test_order_is_kept_and_conversations_do_not_wait_for_each_other(self, stage, llm):
        await stage.start()
        llm.script(hold(go := asyncio.Event()) + say("re first"))
        llm.responder = lambda request: say(f"re {asked(request)}")
        for text in ("first", "second", "third"):
            await stage.chat.say(stage.ann, text)
            await until(lambda: llm.requests)
        await stage.chat.say(stage.bob, "other")
        await stage.hears(stage.bob, "re other")
        go.set()
        await stage.idle()
        assert words(stage.chat.private(stage.ann)) == "re first\nre third"
        assert llm.requests[-1].user_text.endswith("]\nsecond\nthird"), "what came during an answer is one turn"

    async def test_stop_skips_the_queue(self, stage, llm):
        await stage.start()
        llm.script(stall(), say("Next."))
        await stage.chat.say(stage.ann, "Something slow")
        await until(lambda: llm.active)
        await stage.chat.say(stage.ann, "The next thing")
        assert words(await stage.exchange(stage.ann, "stop")) == "Stopped.\nNext."
        assert "Nothing" in words(await stage.exchange(stage.ann, "stop"))

    async def test_after_a_crash_each_message_is_answered_or_explained_once(self, stage, llm, tmp_path):
        await stage.start(store_url=f"file:{tmp_path}/before.sqlite")
        llm.script(say("Answered."), stall())
        events = [await stage.chat.say(stage.ann, "Answered before")]
        await stage.chat.redeliver(events[0])
        await stage.idle()
        for text in ("Under way", "Still waiting"):
            events.append(await stage.chat.say(stage.ann, text))
            await until(lambda: len(llm.requests) == 2)
        copy_as_after_a_crash(tmp_path / "before.sqlite", tmp_path / "after.sqlite")
        await stage.stop()
        before = stage.chat.private(stage.ann)
        assert words(before).count("Answered.") == 1
        assert words(before).count("restarting") == 2, "a daemon that stops tells those it cuts off"

        await stage.start(store_url=f"file:{tmp_path}/after.sqlite")
        for event in events:
            await stage.chat.redeliver(event)
        await stage.idle()
        assert words(stage.chat.private(stage.ann)[len(before) :]) == "ok\nok"
        assert [asked(request) for request in llm.requests[2:]] == ["Under way", "Still waiting"]

    async def test_an_answer_is_not_called_interrupted_after_a_blip_of_the_store(self, stage, monkeypatch):
        await stage.start()
        put, failed = stage.app.store.put, []

        async def fail_once(name, *arguments):
            if name.startswith("message:") and not failed:
                failed.append(name)
                raise Unavailable("The store is down.")
            await put(name, *arguments)

        monkeypatch.setattr(stage.app.store, "put", fail_once)
        assert words(await stage.exchange(stage.ann, "Hello")) == "ok"
        assert failed

    @needs("rooms")
    async def test_each_thread_of_a_room_is_a_conversation(self, stage, llm):
        await stage.start()
        llm.script(say(["Apples ", "are ", "red."], gap=0.03), say("Pears."), say("Still apples."))
        for user, thread in ((stage.ann, "a"), (stage.ann, "b"), (stage.bob, "a")):
            await stage.exchange(user, "Which fruit?", thread=thread)
        seen = [(message.thread, message.text) for message in stage.chat.room()]
        assert seen == [("a", "Apples are red."), ("b", "Pears."), ("a", "Still apples.")]
        assert ["Apples" in str(request.messages) for request in llm.requests] == [False, False, True]
        assert asked(llm.requests[0]) == "Which fruit?"

    # Who is served

    @pytest.mark.parametrize("mode", [{}, PER_USER], ids=["service", "per-user"])
    async def test_someone_outside_the_allow_list_reaches_nothing(self, stage, llm, backend, mode):
        await stage.start(**mode)
        for _ in range(5):
            await stage.chat.say(stage.stranger, "Show me the deals")
        await stage.idle()
        refusals = stage.chat.private(stage.stranger)
        assert len(refusals) == 3
        assert stage.stranger in refusals[0].text
        assert (llm.requests, backend.calls) == ([], [])

    async def test_two_tenants_link_and_see_only_their_own(self, stage, llm, backend):
        await stage.start(**PER_USER, allowed=None)
        llm.responder = _reads_the_deals
        for user, name in ((stage.ann, "ann"), (stage.bob, "bob")):
            _add_tenant(backend, name)
            calls = len(llm.requests)
            invitation = await stage.exchange(user, "My deals?")
            assert len(llm.requests) == calls
            await _link(stage, invitation, name)
            await stage.hears(user, f"{name}-secret")
            assert f"{name}@example.com" in words(stage.chat.private(user))
        assert "ann-secret" not in words(stage.chat.private(stage.bob))
        assert not any("ann-secret" in str(r.body) and "bob-secret" in str(r.body) for r in llm.requests)
        assert "unlinked" in words(await stage.exchange(stage.ann, "unlink"))
        assert "/link/" in words(await stage.exchange(stage.ann, "My deals?"))

    @needs("rooms")
    @pytest.mark.parametrize("replies", [None, "public"])
    async def test_in_a_room_links_are_private_and_so_are_answers_by_default(self, stage, llm, backend, replies):
        await stage.start(**PER_USER, agent_group_replies=replies)
        llm.responder = _reads_the_deals
        for user, name in ((stage.ann, "ann"), (stage.bob, "bob")):
            _add_tenant(backend, name)
            await _link(stage, await stage.exchange(user, "My deals?", thread="a"), name)
            await stage.hears(None if replies else user, f"{name}-secret")
        room = words(stage.chat.room())
        assert "private message" in room
        assert ("/link/" in room, "@example.com" in room, "secret" in room) == (False, False, bool(replies))
        # What was posted in the thread for all to read may be quoted, and nothing else of Ann's.
        for_bob = [str(r.body) for r in llm.requests if "bob-secret" in str(r.body)]
        assert not any("ann-secret" in (body.replace("> ann-secret", "") if replies else body) for body in for_bob)

    @needs("rooms")
    async def test_an_answer_moved_to_a_private_chat_is_followed_up_and_stopped_there(self, stage, llm, backend):
        await stage.start(**PER_USER)
        _add_tenant(backend, "ann")
        llm.script(say("Seven."), hold(asyncio.Event()))
        await _link(stage, await stage.exchange(stage.ann, "How many?", thread="a"), "ann")
        await stage.hears(stage.ann, "Seven.")
        await stage.chat.say(stage.ann, "And more?", thread="a")
        await until(lambda: len(llm.requests) == 2)
        await stage.chat.say(stage.ann, "stop")
        await stage.hears(stage.ann, "Stopped")
        await stage.exchange(stage.ann, "Why?")
        assert ("assistant", "Seven.") in llm.requests[-1].messages

    # Tables and charts

    async def test_a_big_table_shows_its_first_rows_and_says_where_the_rest_are(self, stage, llm):
        await stage.start()
        rows = [{"name": f"row{n}x", "size": "small"} for n in range(300)]
        llm.script(call("render_table", {"rows": rows, "title": "Deals"}), say("There."))
        answer = await stage.exchange(stage.ann, "List them")
        shown = len(re.findall(r"row\d+x", words(answer)))
        assert f"first {shown} of 300 rows" in words(answer)
        files = [message.data for message in answer if message.kind == "file"]
        assert [data.count(b"row") for data in files] == ([300] if "files" in stage.chat.features else [])
        assert answer[-1].text == "There."

    async def test_a_chart_is_drawn_or_else_tabled(self, stage, llm):
        await stage.start()
        llm.script(call("render_chart", CHART | {"rows": STAGES}), say("There."))
        chart, _ = await stage.exchange(stage.ann, "Chart it")
        if "images" in stage.chat.features:
            assert chart.kind == "chart" or chart.data.startswith(b"\x89PNG")
        else:
            assert "1,250" in chart.text

    async def test_every_rich_form_falls_back_to_text(self, stage, llm, monkeypatch):
        await stage.start()

        async def broken(chart):
            raise AgentError("No picture.")

        monkeypatch.setattr(stage.app.chart_renderer, "png", broken)
        stage.chat.refuse_rich()
        rows = [{"name": f"row{n}x"} for n in range(300)]
        llm.script(
            call("render_chart", CHART | {"rows": STAGES}), call("render_table", {"rows": rows}), say("**All** done.")
        )
        answer = await stage.exchange(stage.ann, "Chart 1250 and 730")
        assert {message.kind for message in answer} == {"text"}
        for part in ("1,250", "730", "row0x", "of 300 rows", "done."):
            assert words(answer).count(part) == 1
        assert "file" not in words(answer)

    async def test_a_post_needs_no_question_and_an_empty_one_is_not_made(self, stage):
        await stage.start()
        caller, to = Caller("operator", "schedule", "digest"), Destination(stage.ann)
        await stage.channel.post(to, caller, [Done("", Usage())])
        assert stage.chat.private(stage.ann) == []
        await stage.exchange(stage.ann, "Hello")
        table = Table("Due", (Column("name", "Name"),), ({"name": "Acme"},), 1, note="One is missing.")
        await stage.channel.post(to, caller, [Token("Morning."), Rendered(table), Done("Morning.", Usage())])
        assert re.fullmatch(r"ok\nMorning\.\n.*Acme.*\nOne is missing\.", words(stage.chat.private(stage.ann)), re.S)

    # Approvals

    async def test_a_write_is_shown_whole_and_runs_once_for_its_owner_alone(self, stage, llm, backend, deal):
        await stage.start()
        title = " ".join(f"*t{n}*" for n in range(700)) + " <!here> @the_boss"
        llm.script(call("update_deal", {"id": deal["_id"], "record": {"title": title}}), say("Renamed."))
        await stage.chat.say(stage.ann, "Rename it")
        if "buttons" in stage.chat.features:
            question = await _question(stage, stage.ann)
            await stage.chat.press(stage.bob, question, True)
            await until(lambda: any("Only the person who asked" in text for text in stage.chat.notices(stage.bob)))
        else:
            await stage.idle()
            code = re.search(r"approve \w{6}", words(stage.chat.private(stage.ann)))[0]
            assert "not valid" in words(await stage.exchange(stage.bob, code))
        shown = words(stage.chat.private(stage.ann))
        assert re.findall(r"\*t(\d+)\*", shown) == [str(n) for n in range(700)]
        assert "Acme renewal" in shown
        assert _writes(backend) == []
        for _ in range(2):
            if "buttons" in stage.chat.features:
                await stage.chat.press(stage.ann, question, True)
            else:
                await stage.chat.say(stage.ann, code)
        await stage.hears(stage.ann, "Renamed.")
        await stage.idle()
        assert _writes(backend) == ["update_deal"]
        assert backend.rows("deal")[0]["title"] == title
        if "buttons" in stage.chat.features:
            assert "Approved." in words(stage.chat.private(stage.ann))
            await until(lambda: any("no longer waiting" in text for text in stage.chat.notices(stage.ann)))

    @needs("buttons")
    @pytest.mark.parametrize(("act", "outcome"), [("reject", "Rejected"), ("stop", "Stopped, so"), ("wait", "in time")])
    async def test_anything_but_a_yes_writes_nothing_and_says_so(self, stage, llm, backend, deal, act, outcome):
        await stage.start(agent_approval_timeout_ms=50 if act == "wait" else None)
        llm.script(call("delete_deal", {"id": deal["_id"]}))
        await stage.chat.say(stage.ann, "Delete it")
        if act == "reject":
            question = await _question(stage, stage.ann)
            await stage.chat.say(stage.ann, "Hello?")
            await stage.hears(stage.ann, "once the request above")
            await stage.chat.press(stage.ann, question, False)
        elif act == "stop":
            await _question(stage, stage.ann)
            await stage.chat.say(stage.ann, "stop")
        await stage.hears(stage.ann, outcome)
        await stage.idle()
        assert _writes(backend) == []

    @needs("buttons")
    async def test_the_card_shows_each_outcome_after_a_restart_and_offers_undo(self, stage, llm, backend, owner):
        ids = add_refunds(backend, owner, 30)
        await stage.start(store_url="file:store.json")
        llm.script(together(update("refund", each, amount=900 if each == ids[27] else 50) for each in ids))
        await stage.chat.say(stage.ann, "Set them")
        question = await _question(stage, stage.ann)
        assert re.search(r"Update 30 refund records.*\$1.00 → \$50.00.*Decide by \d\d:\d\d UTC", question.text, re.S)
        [file] = [message for message in stage.chat.private(stage.ann) if message.kind == "file"]
        assert len(file.data.splitlines()) == 31
        await stage.stop()
        await stage.start(store_url="file:store.json")
        await stage.chat.press(stage.ann, question, True)
        card = await stage.hears(stage.ann, f"Refused: {REFUSAL}")
        assert "27 saved, 1 refused, 2 skipped" in card.text
        await stage.chat.press(stage.bob, card, True)
        await until(lambda: any("Only the person who asked" in text for text in stage.chat.notices(stage.bob)))
        await stage.chat.press(stage.ann, card, True)
        await stage.chat.press(stage.ann, await stage.hears(stage.ann, "This undoes"), True)
        await stage.hears(stage.ann, "Undone.")
        assert amounts(backend) == list(range(1, 31))

    @needs("buttons")
    async def test_refused_buttons_give_way_to_a_typed_reply(self, stage, llm, backend, deal):
        await stage.start()
        stage.chat.refuse_rich()
        llm.script(call("delete_deal", {"id": deal["_id"]}), say("Deleted."))
        await stage.chat.say(stage.ann, "Delete it")
        question = await stage.hears(stage.ann, "Acme renewal")
        reply = re.search(r"approve \w{6}", question.text)[0]
        await stage.chat.say(stage.bob, reply)
        await stage.hears(stage.bob, "Only the person who asked")
        assert words(await stage.exchange(stage.ann, reply)).endswith("Approved. Saved.\nDeleted.")
        assert _writes(backend) == ["delete_deal"]


async def _question(stage, user):
    return await until(lambda: next((message for message in stage.chat.private(user) if message.buttons), None))


def _writes(backend):
    return [name for name, _ in backend.calls if name.startswith(("create_", "update_", "delete_")) and "deal" in name]


def _add_tenant(backend, name):
    tenant = backend.add_user(f"{name}@example.com", "a-password")
    backend.insert(tenant, "deal", {"title": f"{name}-secret", "amount": 1, "stage": "lead"})


def _reads_the_deals(request):
    if request.tool_results:
        return say(" ".join(re.findall(r"\w+-secret", request.tool_results[0])))
    return call("list_deal")


async def _link(stage, invitation, name):
    nonce = re.search(r"https://agent\.example\.com/link/(\w+)", words(invitation))[1]
    await stage.app.linking.complete(nonce, f"{name}@example.com", "a-password")


def copy_as_after_a_crash(source, target):
    """The store as `kill -9` would leave it, once the dead daemon's leases have run out."""
    with contextlib.closing(sqlite3.connect(source)) as live, contextlib.closing(sqlite3.connect(target)) as copy:
        live.backup(copy)
        copy.execute("DELETE FROM keys WHERE key LIKE 'lease:%'")
        copy.commit()
