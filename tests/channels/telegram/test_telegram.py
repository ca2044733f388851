"""Telegram, through python-telegram-bot, against the strict fake."""

import asyncio
import logging

import pytest

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.channels.telegram import create
from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Destination
from davepi_agent.core.errors import AgentError, ConfigError, Unavailable
from davepi_agent.core.events import Done
from davepi_agent.core.model import Usage
from tests.channels.contract import Contract
from tests.channels.stage import PER_USER, asked, quick, words
from tests.channels.telegram.harness import GROUP, TelegramHarness
from tests.fakes.llm import call, hold, say
from tests.fakes.telegram import BOT, SENDS, TOKEN
from tests.turns import until

FORWARDED = {"type": "hidden_user", "date": 1, "sender_user_name": "Eve"}


async def deliver(stage, text, chat=GROUP, **fields):
    await stage.chat.redeliver(message := stage.chat.fake.message(int(stage.ann), text, chat, **fields))
    await stage.idle()
    return message


class TestTelegram(Contract):
    harness = TelegramHarness

    @pytest.fixture
    async def unstarted(self, chat, base_settings):
        apps = []

        async def make(**overrides):
            apps.append(await App.create(Environment(base_settings | chat.settings() | overrides, env_file=None)))
            return apps[-1].load_channel("telegram")

        yield make
        for app in apps:
            await app.close()

    async def test_under_a_bearer_it_is_closed_by_default(self, stage, llm):
        await stage.start(allowed=None)
        assert f"{stage.ann}, to TELEGRAM_ALLOWED_USERS" in words(await stage.exchange(stage.ann, "Hello"))
        assert llm.requests == []

    async def test_in_a_group_it_answers_only_when_spoken_to(self, stage, llm):
        await stage.start()
        from_bot = stage.chat.fake.message(1, "Earlier", GROUP) | {"from": BOT}
        topic = from_bot | {"forum_topic_created": {"name": "Sales", "icon_color": 1}}
        for text, fields in [
            ("just chatting", {}),
            ("mail me at x@AcmeAgentBot", {}),
            ("@AcmeAgentBotTwo hello", {}),
            ("/ask@OtherBot not for us", {}),
            ("in a topic that the bot made", {"reply_to_message": topic}),
            ("/ask as the group", {"sender_chat": {"id": GROUP, "type": "supergroup"}}),
            ("/ask in someone else's words", {"forward_origin": FORWARDED}),
            ("🌍 @acmeagentbot, one", {}),
            ("/ask two", {}),
            ("/ask@AcmeAgentBot three", {}),
            ("four", {"reply_to_message": from_bot, "message_thread_id": 77}),
        ]:
            last = await deliver(stage, text, **fields)
        assert [asked(request) for request in llm.requests] == ["🌍 one", "two", "three", "> Earlier"]
        assert "]\nfour\n" in llm.requests[-1].user_text
        assert stage.chat.fake.messages[GROUP][-1].quotes == last["message_id"]
        await deliver(stage, "/new@AcmeAgentBot")
        assert "new conversation" in stage.chat.room()[-1].text

    async def test_a_forwarded_command_is_only_text(self, stage, llm):
        await stage.start()
        await deliver(stage, "/new", int(stage.ann), forward_origin=FORWARDED)
        assert 'Forwarded message from "Eve":\n> /new' in llm.requests[0].user_text

    async def test_a_file_keeps_a_name_in_any_script(self, stage, llm):
        await stage.start()
        llm.script(call("render_table", {"rows": [{"n": n} for n in range(30)], "title": "Café 商談"}))
        answer = await stage.exchange(stage.ann, "List them")
        assert [message.text for message in answer if message.kind == "file"] == ["café-商談.csv"]

    async def test_styles_land_on_the_right_characters(self, stage, llm):
        await stage.start()
        llm.script(say("🌍 @the_boss **bold 🌍** `@code` [site](https://example.com/@me) <b>x</b> $1 and $2"))
        [answer] = await stage.exchange(stage.ann, "Say $1 and $2")
        assert answer.text == "🌍 @the_boss bold 🌍 @code site <b>x</b> $1 and $2"
        [sent] = stage.chat.fake.messages[int(stage.ann)]
        units = sent.text.encode("utf-16-le")
        covered = [units[e["offset"] * 2 :][: e["length"] * 2].decode("utf-16-le") for e in sent.entities]
        assert covered == ["bold 🌍", "@code", "site"]

    async def test_a_tool_shows_as_a_status_under_the_draft(self, stage, llm, backend):
        await stage.start()
        release = backend.stall_next(tool="list_deal")
        llm.script(say("Let me look.\n") + call("list_deal"))
        await stage.chat.say(stage.ann, "Deals?")
        await until(lambda: "Let me look.\n\nWorking: list deal…" in stage.chat.previews(stage.ann))
        release.set()
        await stage.idle()
        assert words(stage.chat.private(stage.ann)).startswith("Let me look.\n\nok\n\nSources: deal (0 rows)")

    async def test_the_answer_survives_a_deleted_preview_an_outage_and_an_upgraded_group(self, stage, llm):
        await stage.start()
        fake = stage.chat.fake
        llm.script(say("One two ") + hold(go := asyncio.Event()) + say("three."))
        await stage.chat.redeliver(fake.message(int(stage.ann), "/ask count", GROUP))
        await stage.hears(None, "One two")
        fake.messages[GROUP].clear()
        fake.fail_next(SENDS, 502, "Bad Gateway", times=5)
        go.set()
        await stage.idle()
        assert words(stage.chat.room()) == "One two three."
        fake.migrated[GROUP] = -1009000
        await deliver(stage, "/ask again")
        assert [sent.text for sent in fake.messages[-1009000]] == ["ok"]

    async def test_someone_who_never_opened_a_chat_is_asked_to(self, stage, llm):
        await stage.start(**PER_USER)
        stage.chat.fake.unopened.add(int(stage.ann))
        await deliver(stage, "/ask my deals")
        assert "Open a private chat" in words(stage.chat.room())
        assert "/link/" not in words(stage.chat.room())

    async def test_an_unseen_question_writes_nothing_and_counts_as_lost(self, stage, llm, backend, deal):
        await stage.start()
        stage.chat.fake.unopened.add(int(stage.ann))
        llm.script(call("delete_deal", {"id": deal["_id"]}))
        await stage.exchange(stage.ann, "Delete it")
        await until(lambda: not stage.app.agent.running)
        assert stage.lost == ["telegram"]
        assert not backend.rows("deal")[0].get("deletedAt")

    async def test_a_flood_is_cut_off_with_a_notice(self, stage, llm):
        await stage.start()
        llm.script(hold(go := asyncio.Event()))
        for n in range(21):
            await stage.chat.say(stage.ann, f"Message {n}")
            await until(lambda: llm.requests)
        await stage.hears(stage.ann, "Too many messages")
        go.set()
        await stage.idle()
        said = [line for request in llm.requests for line in request.user_text.splitlines()[1:]]
        assert said == [f"Message {n}" for n in range(20)]

    async def test_an_update_is_confirmed_only_once_it_is_stored(self, stage, monkeypatch):
        await stage.start()

        async def down(*_):
            raise Unavailable("The store is down.")

        with monkeypatch.context() as patch:
            patch.setattr(stage.app.store, "index", down)
            stage.chat.fake.push(message=stage.chat.fake.message(int(stage.ann), "Hello"))
            await until(lambda: stage.channel.health().state == "down")
            assert stage.chat.fake.pending
        await until(lambda: not stage.chat.fake.pending)
        await stage.idle()
        assert words(stage.chat.private(stage.ann)) == "ok"

    async def test_polling_recovers_and_never_logs_the_token(self, stage, caplog):
        caplog.set_level(logging.DEBUG)
        await stage.start()
        fake = stage.chat.fake
        await fake.stop()
        await until(lambda: "out of reach" in stage.channel.health().detail)
        fake.fail_next(["getMe"], 404, f"Cannot POST /bot{TOKEN}/getMe")
        fake.fail_next(["getUpdates"], 409, f"Conflict on /bot{TOKEN}")
        fake.push(message={"message_id": "unreadable"})
        await fake.start(fake.port)
        assert words(await stage.exchange(stage.ann, "Hello")) == "ok"
        assert stage.channel.health().state == "up"
        assert "Conflict" in caplog.text
        assert TOKEN not in caplog.text

    async def test_one_replica_polls_and_another_takes_over_what_it_leaves(self, stage, llm, monkeypatch):
        await stage.start()
        monkeypatch.setattr(stage.app.store, "shared", True)
        first, second = stage.channel, create(stage.app)
        second.limits = quick(second.limits)
        stage.app.channels["telegram"] = second
        await second.start()
        await until(lambda: "standing by" in second.health().detail)
        await first.pause()
        assert words(await stage.exchange(stage.ann, "Taken by one, answered by the other")) == "ok"
        await first.stop()
        assert words(await stage.exchange(stage.ann, "And now?")) == "ok"
        assert "polling" in second.health().detail
        assert (stage.chat.fake.conflicts, len(llm.requests)) == (0, 2)

    async def test_doctor_finds_a_bad_token_privacy_mode_and_a_webhook(self, chat, unstarted):
        token, *_ = await (await unstarted(telegram_bot_token="1:wrong")).check()
        assert (token.ok, "TELEGRAM_BOT_TOKEN" in token.detail, "wrong" in token.detail) == (False, True, False)
        chat.fake.privacy_mode, chat.fake.webhook = True, "https://example.com/hook"
        token, privacy, webhook, audience = await (await unstarted(telegram_allowed_users=None)).check()
        assert (token.ok, "/setprivacy" in privacy.detail, webhook.ok) == (True, True, False)
        assert (audience.ok, audience.subject) == (False, "TELEGRAM_ALLOWED_USERS")

    async def test_a_post_needs_no_polling_and_its_failure_is_raised(self, chat, unstarted):
        channel, caller, events = await unstarted(), Caller("operator", "schedule", "x"), [Done("Morning.", Usage())]
        await channel.post(Destination(str(GROUP)), caller, events)
        assert (words(chat.room()), chat.fake.calls) == ("Morning.", ["sendMessage"])
        chat.fake.unopened.add(5)
        with pytest.raises(AgentError, match="can't initiate"):
            await channel.post(Destination("5"), caller, events)

    async def test_settings(self, unstarted):
        assert await unstarted(telegram_enabled="false") is None
        assert await unstarted(telegram_bot_token=None) is None
        for wrong in (
            {"telegram_allowed_users": "@ann"},
            {"telegram_bot_token": "1:a b"},
            {"agent_group_replies": "x"},
        ):
            with pytest.raises(ConfigError, match=next(iter(wrong)).upper()):
                await unstarted(**wrong)
