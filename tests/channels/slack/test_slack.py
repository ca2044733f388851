"""What is particular to Slack. The rest is in the contract suite."""

import asyncio
import logging
import re
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files

import pytest

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Destination
from davepi_agent.core.errors import AgentError, ConfigError, Unavailable
from davepi_agent.core.events import Done, Rendered
from davepi_agent.core.model import Usage
from davepi_agent.core.visuals import Chart, Column, Series, Table
from tests.channels.slack.harness import ROOM, SlackHarness, SocketModeHarness, is_draft
from tests.channels.stage import quick, words
from tests.fakes.llm import call, hold, say
from tests.fakes.slack import APP_TOKEN, BASIC_SCOPES, BOT_TOKEN, SIGNING_SECRET
from tests.turns import until

ANN = "U00001"
OPERATOR = Caller("operator", "cron", "local")
DEALS = Table(
    "Deals", (Column("name", "Name"), Column("sum", "Amount", "money", "EUR")), ({"name": "<!here>", "sum": 5}, {}), 2
)
STAGES = Chart("Pipeline", "bar", "Stage", "Amount", ("won", "lost"), (Series("Amount", (3.5, -1)),), currency="EUR")


@pytest.fixture
async def people(request):
    harness = getattr(request, "param", SlackHarness)()
    await harness.start()
    yield harness
    await harness.stop()


@pytest.fixture
def slack(people):
    return people.slack


@pytest.fixture
async def load(people, base_settings):
    """`await load()` gives the app with its channel, not started."""
    apps = []

    async def make(**overrides):
        apps.append(app := await App.create(Environment(base_settings | people.settings() | overrides, env_file=None)))
        if channel := app.load_channel("slack"):
            channel.limits = quick(channel.limits)
        return app, channel

    yield make
    for app in apps:
        await app.close()


@pytest.fixture
def serve(load, people):
    async def start(**overrides):
        app, channel = await load(**overrides)
        await app.start()
        await people.ready()
        return channel

    return start


def paused(llm, start, rest):
    """Have the model stop between two parts of its answer, until the returned event is set."""
    go = asyncio.Event()
    llm.responder = lambda _: say(start) + hold(go) + say(rest)
    return go


async def only_answer(slack, text):
    """Wait until `text` is all that is showing."""
    await until(lambda: [(m.text, is_draft(m)) for m in slack.messages] == [(text, False)])
    assert not slack.pings
    assert not slack.messages[0].unfurls
    return slack.messages[0]


both_modes = pytest.mark.parametrize("people", [SlackHarness, SocketModeHarness], indirect=True)
socket_mode = pytest.mark.parametrize("people", [SocketModeHarness], indirect=True)


async def test_a_mention_is_streamed_in_its_thread(serve, people, slack, llm):
    await serve()
    go = paused(llm, "Tell <!chan", "nel> the rest")
    event = await people.say(ANN, "hi", thread="t")
    await until(lambda: slack.messages and slack.messages[0].text == "Tell")
    go.set()
    answer = await only_answer(slack, "Tell <!channel> the rest")
    assert answer.thread_ts == event["event"]["ts"]
    assert answer.edits == 0
    await until(lambda: [status for *_, status in slack.statuses] == ["Thinking…", ""])
    assert not people.violations


@pytest.mark.parametrize("trouble", ["expired", "stopped", "cut", "no streams", "no status"])
async def test_the_answer_outlives_its_stream(serve, people, slack, llm, trouble):
    await serve()
    slack.broken |= {
        "no streams": {"chat.startStream": "feature_not_enabled"},
        "no status": {"assistant.threads.setStatus": "method_deprecated"},
    }.get(trouble, {})
    go = paused(llm, "One two ", "three")
    await people.say(ANN, "hi", thread="t")
    await until(lambda: any(message.text.startswith("One two") for message in slack.messages))
    if trouble == "expired":
        slack.stream_seconds = 0
    elif trouble == "stopped":
        slack.messages[0].streaming_since = None
    elif trouble == "cut":
        slack.fail("chat.stopStream", 502)
    go.set()
    await only_answer(slack, "One two three")


async def test_a_direct_message_is_one_message_edited_in_place(serve, people, slack, llm):
    await serve()
    go = paused(llm, "One two ", "three")
    await people.say(ANN, "hi")
    await until(lambda: people.previews(ANN) == ["One two"])
    go.set()
    answer = await only_answer(slack, "One two three")
    assert answer.thread_ts is None
    assert len(slack.called("chat.postMessage")) == 1


async def test_the_answer_is_sent_anew_if_its_preview_was_deleted(serve, people, slack, llm):
    await serve()
    go = paused(llm, "One two ", "three")
    await people.say(ANN, "hi")
    await until(lambda: people.previews(ANN))
    slack.messages.clear()
    go.set()
    await only_answer(slack, "One two three")


@pytest.mark.parametrize("thread", [None, "t"])
async def test_a_link_goes_only_where_unfurling_can_be_turned_off(serve, people, slack, llm, thread):
    await serve()
    go = paused(llm, "Have a look ", "at https://example.com/?q=1 today")
    await people.say(ANN, "hi", thread=thread)
    await until(lambda: any(message.text.startswith("Have a look") for message in slack.messages))
    go.set()
    await only_answer(slack, "Have a look at https://example.com/?q=1 today")
    assert not any(state.unfurls for state in slack.history)


@pytest.mark.parametrize("in_threads", [False, True])
async def test_many_answers_never_wait_for_the_rate_limits(serve, people, slack, llm, in_threads):
    await serve(slack_allowed_users="*")
    people.enforce_rates()
    go, users = paused(llm, "One two ", "three"), [people.user(number) for number in range(110)]
    where = {"thread_ts": "1.1"} if in_threads else {}
    for user in users:
        slack.dm(user, "New chat", ts="1.1", subtype="assistant_app_thread")
    await asyncio.gather(*(slack.deliver(slack.dm(user, "hi", **where)) for user in users))
    # How many get a status depends on how soon the first previews use up edits, but 15 are always left.
    await until(lambda: len(llm.requests) == len(users) and len(slack.messages) >= 15)
    go.set()
    await until(lambda: [(m.text, is_draft(m)) for m in slack.messages] == [("One two three", False)] * len(users))
    assert not people.violations


async def test_many_answers_with_links_leave_no_status_behind(serve, people, slack, llm):
    await serve()
    people.enforce_rates()
    llm.responder = lambda _: say("https://example.com")
    for number in range(55):
        await people.say(user := people.user(number), "hi")
        await until(lambda user=user: people.private(user))
    await until(lambda: not any(map(is_draft, slack.messages)), 2)
    assert not people.violations


@pytest.mark.parametrize(("allowed", "lookups"), [(ANN, 1), (None, 3)])
async def test_an_answer_waits_for_a_profile_only_if_membership_matters(serve, people, slack, allowed, lookups):
    await serve(slack_allowed_users=allowed)
    slack.fail("users.info", 429, 2)
    await people.say(ANN, "hi")
    await only_answer(slack, "ok")
    assert len(slack.called("users.info")) == lookups


@pytest.mark.parametrize("error", ["rate_limited", "msg_blocks_too_many"])
async def test_a_passing_refusal_does_not_cost_the_formatting(load, slack, error):
    _, channel = await load()
    slack.fail("chat.postMessage", error)
    await channel.post(Destination(ROOM), OPERATOR, [Done("# Title\n\n" * 50, Usage())])
    assert sum(block["text"].count("# Title") for message in slack.messages for block in message.blocks) == 50


async def test_a_forwarded_message_is_read_but_is_no_command(serve, slack, llm):
    await serve()
    attachments = [{"is_share": True, "text": "new"}, {"is_msg_unfurl": True, "text": "a link's preview"}]
    await slack.deliver(slack.dm(ANN, "", attachments=attachments))
    await only_answer(slack, "ok")
    assert llm.requests[0].user_text.endswith("Forwarded message:\n> new\n\nAttached preview:\n> a link's preview")


async def test_mentions_reach_the_model_as_names(serve, slack, llm):
    await serve()
    slack.users = {"U2": {"profile": {"real_name": "Bo Chen"}}, "U3": None}
    await slack.deliver(slack.mention(ANN, "deals of <@U2> &amp; <@U3> in <#C9|sales>"))
    await only_answer(slack, "ok")
    assert llm.requests[0].user_text.endswith("deals of @Bo Chen & @U3 in #sales")


@pytest.mark.parametrize(
    "profile", [{"is_restricted": True}, {"is_ultra_restricted": True}, {"team_id": "T0AWAY"}, None]
)
async def test_only_full_members_are_let_in(serve, people, slack, llm, profile):
    await serve()
    slack.users[ANN] = profile
    await people.say(ANN, "hi")
    [refusal] = await until(lambda: people.private(ANN))
    assert ANN in refusal.text
    assert not llm.requests


async def test_a_listed_guest_is_let_in(serve, people, slack):
    await serve(slack_allowed_users=ANN)
    slack.users[ANN] = {"is_restricted": True}
    await people.say(ANN, "hi")
    await only_answer(slack, "ok")


async def test_in_a_channel_shared_with_outsiders_the_answer_is_private(serve, people, slack, llm):
    await serve()
    rows = [{"name": f"secret{number}"} for number in range(300)]
    llm.script(say("A secret list ") + call("render_table", {"rows": rows}), say("The secret total"))
    await slack.deliver(slack.mention(ANN, "total?", shared=True))
    await until(lambda: people.room() and words(people.private(ANN)).endswith("The secret total"))
    assert [seen.kind for seen in people.private(ANN)] == ["text", "table", "file", "text", "text"]
    to_the_room = [arguments for _, arguments in slack.calls if ROOM in arguments.values()]
    assert [arguments["text"] for arguments in to_the_room] == ["I'm answering you in a private message."]


async def test_with_no_private_chat_outsiders_still_see_no_answer(serve, people, slack, llm):
    await serve()
    slack.broken["conversations.open"] = "missing_scope"
    await slack.deliver(slack.mention(ANN, "total?", shared=True))
    assert "privately" in words(await until(people.room))
    assert not llm.requests


async def test_the_basic_scopes_are_enough(serve, people, slack, llm):
    slack.scopes = set(BASIC_SCOPES)
    await serve(slack_allowed_users=ANN)
    rows = [{"name": f"row{number}"} for number in range(300)]
    create = call("create_account", {"record": {"accountName": "Nova"}})
    llm.script(call("render_table", {"rows": rows}), create, say("Added."))
    await people.say(ANN, "list, then add", thread="t")
    await people.press(ANN, await until(lambda: next((seen for seen in people.room() if seen.buttons), None)), True)
    await until(lambda: people.room()[-1].text == "Added.")
    assert "first 100 of 300 rows. Ask for fewer" in words(people.room())
    assert slack.refused == [("files.getUploadURLExternal", "missing_scope")]


@both_modes
async def test_only_what_people_write_to_the_bot_is_answered(serve, people, slack, llm):
    await serve()
    edit = {"type": "message", "channel_type": "im", "channel": "D1", "subtype": "message_changed", "message": {}}
    for event in (
        slack.dm(ANN, "from another bot", bot_id="B1"),
        slack.dm("U0BOT", "from ourselves"),
        slack.dm(ANN, "chatter", channel=ROOM, channel_type="channel"),
        slack.envelope(edit),
        slack.mention(ANN, "an old mention, edited", ts="1700000000.000001", edited={"ts": slack.next_ts()}),
        slack.envelope({"type": "app_home_opened", "user": ANN}),
    ):
        assert await slack.deliver(event)
    await people.say(ANN, "at last")
    await only_answer(slack, "ok")
    assert len(llm.requests) == 1


async def test_an_event_that_cannot_be_stored_is_not_acknowledged(serve, slack, monkeypatch):
    channel = await serve()
    event = slack.dm(ANN, "hi")

    async def down(*_, **__):
        raise Unavailable("The store is down.")

    with monkeypatch.context() as patch:
        patch.setattr(channel.host.store, "swap", down)
        assert (await slack.post(event))[0] == 500
    assert await slack.deliver(event, retry=1)
    await only_answer(slack, "ok")


async def test_requests_must_be_signed_and_recent(serve, slack, llm):
    await serve()
    assert (await slack.post(slack.dm(ANN, "hi"), secret="another"))[0] == 401
    assert (await slack.post(slack.dm(ANN, "hi"), age=400))[0] == 401
    assert (await slack.post("{broken"))[0] == 400
    status, body = await slack.post({"type": "url_verification", "challenge": "c-123"})
    assert (status, "c-123" in body) == (200, True)
    await slack.deliver(slack.dm(ANN, "café ☕"))
    await only_answer(slack, "ok")
    assert [request.user_text[-6:] for request in llm.requests] == ["café ☕"]


@socket_mode
@pytest.mark.parametrize("warn", [True, False])
async def test_a_lost_socket_comes_back(serve, people, slack, warn):
    channel = await serve()
    await slack.drop_sockets(warn)
    await until(lambda: slack.sockets and channel.health().state == "up")
    await people.say(ANN, "hi")
    await only_answer(slack, "ok")


@socket_mode
async def test_health_follows_an_outage(serve, people, slack):
    channel = await serve()
    slack.broken["apps.connections.open"] = 503
    await slack.drop_sockets()
    await until(lambda: channel.health().state == "down")
    slack.broken.clear()
    await until(lambda: channel.health().state == "up")
    await people.say(ANN, "hi")
    await only_answer(slack, "ok")


async def test_a_bad_token_shows_in_health_and_does_not_stop_the_daemon(serve):
    channel = await serve(slack_bot_token="xoxb-wrong")
    await until(lambda: channel.health().state == "down")
    assert "SLACK_BOT_TOKEN" in channel.health().detail


@both_modes
async def test_the_environment_does_not_steer_bolt_and_no_secret_is_logged(serve, people, slack, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    variables = {
        "SLACK_CLIENT_ID": "1.2",
        "SLACK_CLIENT_SECRET": "s",
        "HTTPS_PROXY": slack.url,
        "no_proxy": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    await serve()
    await people.say(ANN, "hi")
    await only_answer(slack, "ok")
    assert not [secret for secret in (BOT_TOKEN, APP_TOKEN, SIGNING_SECRET) if secret in caplog.text]


async def test_a_schedule_posts_native_blocks_with_only_the_token(load, people, slack):
    app, channel = await load(slack_enabled="false", slack_signing_secret=None)
    await channel.post(
        Destination(ROOM, "1.1"), OPERATOR, [Rendered(DEALS), Rendered(STAGES), Done("**Done**", Usage())]
    )
    table, chart, text = (message.blocks[0] for message in slack.messages)
    assert table["rows"][1] == [
        {"type": "raw_text", "text": "<!here>"},
        {"type": "raw_number", "text": "€5.00", "value": 5},
    ]
    assert chart["chart"]["series"][0]["data"] == [{"label": "won", "value": 3.5}, {"label": "lost", "value": -1}]
    assert chart["chart"]["axis_config"]["y_label"] == "Amount (EUR)"
    assert text == {"type": "markdown", "text": "**Done**"}
    assert {message.thread_ts for message in slack.messages} == {"1.1"}
    assert not people.violations
    await app.start()
    assert channel.health().detail == "scheduled posts only"


async def test_a_post_to_a_channel_without_the_bot_says_why(load, slack):
    _, channel = await load()
    slack.closed_channels.add(ROOM)
    with pytest.raises(AgentError, match="not_in_channel"):
        await channel.post(Destination(ROOM), OPERATOR, [Done("hi", Usage())])


async def test_a_chart_that_does_not_fit_is_an_image_or_with_basic_scopes_a_table(load, people, slack):
    _, channel = await load()
    events = [Rendered(replace(STAGES, labels=("won", "lost to a competitor on price")))]
    await channel.post(Destination(ROOM), OPERATOR, events)
    slack.scopes = set(BASIC_SCOPES)
    await channel.post(Destination(ROOM), OPERATOR, events)
    image, table = people.room()
    assert image.data.startswith(b"\x89PNG")
    assert "lost to a competitor on price | -€1.00" in table.text


async def test_a_table_of_wide_rows_stays_native_and_comes_with_its_csv(load, people):
    app, channel = await load()
    rows = tuple({"name": f"{number} {'x' * 150}", "sum": number} for number in range(300))
    table = replace(
        DEALS, rows=rows, total_rows=300, export_id=await app.exports.save_table(OPERATOR, DEALS.columns, rows)
    )
    await channel.post(Destination(ROOM), OPERATOR, [Rendered(table)])
    shown = [(seen.kind, seen.data.count(b"\n")) for seen in people.room()]
    assert shown == [("table", 0), ("file", 301), ("text", 0)]
    assert not people.violations


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"slack_signing_secret": None}, "SLACK_SIGNING_SECRET"),
        ({"slack_socket_mode": "true"}, "SLACK_APP_TOKEN"),
        ({"slack_bot_token": None, "slack_enabled": "true"}, "SLACK_BOT_TOKEN"),
    ],
)
async def test_a_missing_setting_is_named(serve, settings, named):
    with pytest.raises(ConfigError, match=named):
        await serve(**settings)


async def test_a_port_in_use_is_named(serve):
    await serve()
    with pytest.raises(ConfigError, match="SLACK_PORT"):
        await serve()


def test_creating_the_channel_imports_no_sdk():
    script = """
import sys, types
from davepi_agent.channels.slack import create
from davepi_agent.app.environment import Environment
def host(**values): return types.SimpleNamespace(read_settings=Environment(values, None).read, store=None)
assert create(host()) is None and create(host(slack_bot_token="xoxb-1"))
assert not [name for name in sys.modules if name.startswith("slack")]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@both_modes
async def test_doctor_passes_an_app_made_from_the_manifest(load, slack):
    manifest = files("davepi_agent.templates").joinpath("slack-manifest.yaml").read_text()
    slack.scopes = set(re.findall(r"^ +- (\w+:\w+)$", manifest, re.MULTILINE))
    _, channel = await load()
    found = await channel.check()
    assert [check.ok for check in found] == [True] * 3
    assert "files:write" not in found[1].detail


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"slack_bot_token": "xoxb-wrong"}, "SLACK_BOT_TOKEN"),
        ({"slack_socket_mode": "true", "slack_app_token": "xapp-wrong"}, "SLACK_APP_TOKEN"),
        ({"slack_signing_secret": None}, "SLACK_SIGNING_SECRET"),
        ({}, "Add im:write under"),
    ],
)
async def test_doctor_gives_the_fix(load, slack, settings, fix):
    if not settings:
        slack.scopes.remove("im:write")
    _, channel = await load(**settings)
    [failure] = [check for check in await channel.check() if not check.ok]
    assert fix in failure.detail
