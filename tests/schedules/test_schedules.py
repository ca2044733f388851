import asyncio
import time
from dataclasses import replace
from datetime import datetime
from itertools import chain, repeat
from unittest.mock import AsyncMock
from zoneinfo import ZoneInfo

import pytest

from davepi_agent import create_agent, create_scheduled_handler
from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.core.errors import ConfigError, LeaseLost
from davepi_agent.core.storage.store import key
from davepi_agent.schedules.clock import SkillClock
from tests.fakes.llm import call, fail, hold, say
from tests.fakes.slack import FakeSlack
from tests.fakes.telegram import TOKEN, FakeTelegram
from tests.turns import until, writes_to

ENTRY = """
[[schedule]]
name = "review"
cron = "{cron}"
timezone = "America/New_York"
skill = "{skill}"
slack_channel = "C0ROOM"
{more}
"""


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("America/New_York")).timestamp()


@pytest.fixture
async def slack():
    fake = FakeSlack()
    fake.rates = {}
    await fake.start()
    yield fake
    await fake.stop()


@pytest.fixture
async def make_clock(base_settings, slack, tmp_path):
    """A clock that only moves when the test calls `catch_up`. Each is a replica on one store."""
    apps = []

    async def make(cron="0 9 * * *", skill="Pipeline review", more="", **settings):
        (tmp_path / "agent.toml").write_text(ENTRY.format(cron=cron, skill=skill, more=more))
        posting = {name: slack.settings()[name] for name in ("slack_bot_token", "slack_api_url")}
        given = base_settings | posting | {"agent_key": "demo", "store_url": "file:store.json"} | settings
        apps.append(app := await App.create(Environment(given)))
        return app.clocks()["review"]

    yield make
    for app in apps:
        await app.close()


def posted(slack):
    return [message.text for message in slack.messages]


async def test_a_run_follows_the_skill_and_posts_with_only_the_bot_token(make_clock, llm, slack):
    skill = (await make_clock()).skill
    llm.script(call("list_product"), call("render_table", {"source": "r1"}), say("All is well."))
    assert (await skill()).outcome == "posted"
    await skill()

    assert "Chart the open deals" in llm.requests[0].user_text
    assert "You are Robin" in llm.requests[0].system
    assert "first run" in llm.requests[0].user_text
    assert "The last run was at 20" in llm.requests[-1].user_text
    assert len(llm.requests[-1].messages) == 1
    assert "All is well." in "".join(posted(slack))
    assert "Duo espresso machine" in "".join(posted(slack))


async def test_it_can_post_to_telegram(base_settings, llm):
    telegram = FakeTelegram()
    await telegram.start()
    settings = base_settings | {"agent_key": "demo", "telegram_bot_token": TOKEN, "telegram_api_url": telegram.url}
    telegram.message(42, "hello")
    async with await create_agent(settings) as agent:
        run = await create_scheduled_handler(agent, "Pipeline review", telegram_chat=42)()
    await telegram.stop()
    assert (run.outcome, [sent.text for sent in telegram.messages[42]]) == ("posted", ["ok"])


@pytest.mark.parametrize(
    "steps",
    [[say(" ")], [say("**NOTHING_TO_REPORT**.")], [say("Checking.") + call("list_product"), say("NOTHING_TO_REPORT")]],
)
async def test_an_empty_answer_posts_nothing(make_clock, llm, slack, steps):
    llm.script(*steps)
    assert (await (await make_clock()).skill()).outcome == "empty"
    assert posted(slack) == []


async def test_a_report_with_one_quiet_part_is_posted(make_clock, llm, slack):
    llm.script(say("Tickets: 3 are overdue.\nDeals: NOTHING_TO_REPORT"))
    await (await make_clock()).skill()
    assert "3 are overdue" in posted(slack)[0]


async def test_a_draft_never_runs_and_failures_are_announced(make_clock, llm, slack, backend, owner):
    backend.insert(owner, "skill", {"agentKey": "demo", "name": "Draft", "body": "Do harm."})
    await (await make_clock(skill="Draft")).skill()
    assert llm.requests == []
    llm.script(fail(400))
    await (await make_clock()).skill()
    assert ["no approved skill" in text for text in posted(slack)] == [True, False]
    assert all("failed" in text for text in posted(slack))


@pytest.mark.parametrize(
    ("more", "dry_run", "written"), [("", False, 0), ('writes = ["update_*"]', False, 1), ('writes = "*"', True, 0)]
)
async def test_it_writes_only_what_its_entry_lists(make_clock, llm, slack, backend, owner, more, dry_run, written):
    deal = backend.rows("deal")[0]["_id"]
    llm.script(call("update_deal", {"id": deal, "record": {"amount": 1}}), call("delete_deal", {"id": deal}))
    await (await make_clock(more=more, agent_writes="allow")).skill(dry_run=dry_run)
    assert [name for name, _ in writes_to(backend)] == ["update_deal"] * written
    assert bool(posted(slack)) != dry_run


async def test_an_abort_stops_the_model_and_posts_nothing(make_clock, llm, slack):
    llm.script(say("Half") + hold(asyncio.Event()))
    run = asyncio.create_task((await make_clock()).skill(abort := asyncio.Event()))
    await until(lambda: llm.active)
    abort.set()
    assert (await run).outcome == "failed"
    await until(lambda: llm.abandoned)
    assert posted(slack) == []


async def test_a_tick_runs_once_across_replicas_and_restarts(make_clock, llm):
    one, two = await make_clock(), await make_clock()
    await one.catch_up(at("2027-03-01 09:30"))
    assert llm.requests == []
    await asyncio.gather(one.catch_up(at("2027-03-02 09:00")), two.catch_up(at("2027-03-02 09:00")))
    await (await make_clock()).catch_up(at("2027-03-02 09:10"))
    assert len(llm.requests) == 1


async def test_only_a_recent_missed_tick_is_run(make_clock):
    clock = await make_clock()
    for now in ("2027-03-01 08:00", "2027-03-04 09:59", "2027-03-05 10:01"):
        await clock.catch_up(at(now))
    assert [run.outcome for run in await clock.skill.history()] == ["missed", "posted"]


@pytest.mark.parametrize(("cron", "day"), [("30 2 * * *", "2027-03-14"), ("30 1 * * *", "2027-11-07")])
async def test_a_change_of_clocks_gives_one_run(make_clock, llm, cron, day):
    clock = await make_clock(cron)
    for quarter in range(24):
        await clock.catch_up(at(f"{day} 00:00") + quarter * 900)
    assert len(llm.requests) == 1


async def test_a_run_that_died_is_announced_and_not_repeated(make_clock, llm, slack):
    clock = await make_clock()
    await clock.catch_up(at("2027-03-01 08:00"))
    llm.script(hold(asyncio.Event()))
    dying = asyncio.create_task(clock.catch_up(at("2027-03-01 09:00")))
    await until(lambda: llm.active)
    dying.cancel()
    await (await make_clock()).catch_up(at("2027-03-01 09:01"))
    assert len(llm.requests) == 1
    assert ["stopped during the run" in text for text in posted(slack)] == [True]


async def test_a_lost_lease_stops_the_model_and_posts_nothing(make_clock, llm, slack):
    clock = await make_clock()
    await clock.catch_up(at("2027-03-01 08:00"))
    llm.script(say("Half") + hold(asyncio.Event()))
    running = asyncio.create_task(clock.catch_up(at("2027-03-01 09:00")))
    await until(lambda: llm.active)
    await clock.skill.host.store.put(f"lease:{key('schedule', 'review')}", b"another replica", 60)
    with pytest.raises(LeaseLost):
        await running
    await until(lambda: llm.abandoned)
    assert posted(slack) == []


async def test_the_daemon_fires_it(make_clock, make_app, slack):
    await make_clock(cron="* * * * * *")
    await make_app(**slack.settings(), slack_enabled=False, agent_key="demo")
    await until(lambda: slack.messages)
    assert posted(slack)[0] == "ok"


async def test_a_report_that_is_ready_during_a_shutdown_is_posted(make_clock, make_app, llm, slack):
    clock, finish = await make_clock(cron="* * * * * *"), asyncio.Event()
    await clock.catch_up(time.time() - 5)
    llm.script(hold(finish) + say("Just in time."))
    shared = {"agent_key": "demo", "store_url": "file:store.json", "agent_shutdown_seconds": 60}
    app = await make_app(**slack.settings(), slack_enabled=False, **shared)
    await until(lambda: llm.active)
    closing = asyncio.create_task(app.close())
    await until(lambda: not app.agent.accepting)
    finish.set()
    await closing
    assert posted(slack) == ["Just in time."]
    await clock.catch_up(0)
    assert [run.outcome for run in await clock.skill.history()] == ["posted"]


async def test_a_tick_is_left_to_others_during_a_shutdown(make_clock):
    leaving, staying = await make_clock(), await make_clock()
    await leaving.catch_up(at("2027-03-01 08:00"))
    await leaving.skill.host.agent.drain(0)
    for clock in (leaving, staying):
        await clock.catch_up(at("2027-03-01 09:00"))
    assert [run.outcome for run in await staying.skill.history()] == ["posted"]


async def test_an_unforeseen_error_does_not_end_the_schedule(make_clock, slack, monkeypatch):
    monkeypatch.setattr("davepi_agent.schedules.clock.RETRY_SECONDS", 0)
    clock = await make_clock(cron="* * * * * *")
    await clock.catch_up(time.time() - 5)
    skill = replace(clock.skill, load_skill=AsyncMock(side_effect=chain(["Report.", KeyError()], repeat("Report."))))
    ticking = asyncio.create_task(SkillClock(clock.cron, skill).keep_time())
    await until(lambda: "ok" in posted(slack))
    ticking.cancel()
    await asyncio.wait([ticking])
    assert "failed" in posted(slack)[0]


@pytest.mark.parametrize(("more", "words"), [('thread = "p17"', "Slack timestamp"), ("writes = true", "be a list$")])
async def test_a_bad_value_stops_start_up(make_clock, more, words):
    with pytest.raises(ConfigError, match=rf"entry 1 \(review\).*{words}"):
        await make_clock(more=more)


async def test_what_cannot_work_is_refused_at_registration(make_clock):
    with pytest.raises(ConfigError, match="linked person"):
        await make_clock(agent_auth_mode="per-user", agent_link_base_url="https://agent.example")
    with pytest.raises(ConfigError, match="SLACK_BOT_TOKEN"):
        await make_clock(slack_bot_token=None)
    with pytest.raises(ConfigError, match="AGENT_KEY"):
        await make_clock(agent_key=None)
