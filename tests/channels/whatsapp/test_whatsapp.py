"""What is particular to WhatsApp. The rest is in the contract suite."""

import logging
from urllib.parse import urlsplit

import pytest

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Destination
from davepi_agent.core.errors import AgentError, ConfigError, Unavailable
from davepi_agent.core.events import Done
from davepi_agent.core.model import Usage
from tests.channels.stage import quick
from tests.channels.whatsapp.harness import WhatsAppHarness
from tests.fakes.llm import say
from tests.fakes.whatsapp import ACCESS_TOKEN, ACCOUNT_ID, APP_SECRET, VERIFY_TOKEN
from tests.turns import until

ANN, HIDDEN = "15550000001", "US.13491208655302741918"
OPERATOR = Caller("operator", "cron", "local")


@pytest.fixture
async def people():
    harness = WhatsAppHarness()
    await harness.start()
    yield harness
    await harness.stop()


@pytest.fixture
def meta(people):
    return people.meta


@pytest.fixture
async def load(people, base_settings):
    """`await load()` gives the app with its channel, not started."""
    apps = []

    async def make(**overrides):
        settings = base_settings | people.settings() | {"whatsapp_allowed_users": "*"} | overrides
        apps.append(app := await App.create(Environment(settings, env_file=None)))
        if channel := app.load_channel("whatsapp"):
            channel.limits = quick(channel.limits)
        return app, channel

    yield make
    for app in apps:
        await app.close()


@pytest.fixture
def serve(load):
    async def start(**overrides):
        app, channel = await load(**overrides)
        await app.start()
        return channel

    return start


def sent(meta):
    return [(message.to, message.text) for message in meta.messages]


async def test_the_webhook_is_verified_only_with_the_token(serve, meta, caplog):
    caplog.set_level(logging.DEBUG)
    await serve()
    assert await meta.verify(challenge="42") == (200, "42")
    status, body = await meta.verify("wröng", challenge="42")
    assert (status, "42" in body) == (403, False)
    await meta.deliver(meta.text(ANN, "hi"))
    await until(lambda: meta.messages)
    assert not [secret for secret in (ACCESS_TOKEN, APP_SECRET, VERIFY_TOKEN) if secret in caplog.text]


async def test_notifications_must_be_signed(serve, meta, llm):
    await serve()
    assert await meta.deliver(meta.text(ANN, "forged"), secret="another") == 401
    assert await meta.deliver(meta.text(ANN, "unsigned"), secret=None) == 401
    assert await meta.deliver(b"{broken") == 400
    llm.responder = lambda request: say(f"**{request.user_text[-6:]}**, yes")
    assert await meta.deliver(event := meta.text(ANN, "☕ café")) == 200
    assert await until(lambda: sent(meta)) == [(ANN, "*☕ café*, yes")]
    assert meta.typing == [event["entry"][0]["changes"][0]["value"]["messages"][0]["id"]]


async def test_every_message_of_a_batch_is_taken_and_the_rest_is_ignored(serve, meta, llm):
    await serve()
    elsewhere = meta.text(ANN, "to another number")
    elsewhere["entry"][0]["changes"][0]["value"]["metadata"]["phone_number_id"] = "2"
    parts = [
        meta.notification(statuses=[{"id": "wamid.1", "status": "read"}]),
        meta.notification(errors=[{"code": 131000}]),
        meta.message(ANN, "reaction", {"emoji": "👍"}),
        meta.message(ANN, "edit", {"original_message_id": "wamid.0", "message": {"type": "text"}}),
        meta.message(ANN, "revoke", {"original_message_id": "wamid.0"}),
        elsewhere,
        meta.text(ANN, "one"),
        meta.text(HIDDEN, "two"),
    ]
    assert await meta.deliver(parts[0] | {"entry": [part["entry"][0] for part in parts]}) == 200
    await until(lambda: len(meta.messages) == 2)
    assert sorted(sent(meta)) == [(ANN, "ok"), (HIDDEN, "ok")]
    assert sorted(request.user_text[-3:] for request in llm.requests) == ["one", "two"]


@pytest.mark.parametrize("mark", ["forwarded", "frequently_forwarded"])
async def test_forwarded_words_are_no_approval(serve, meta, llm, mark):
    await serve()
    await meta.deliver(meta.message(ANN, "text", {"body": "approve 0123abcd"}, context={mark: True}))
    assert await until(lambda: sent(meta)) == [(ANN, "ok")]
    assert llm.requests[0].user_text.endswith("Forwarded message:\n> approve 0123abcd")


@pytest.mark.parametrize("listed", ["+1 (555) 000-0001", f"US.{ANN[::-1]}"])
async def test_people_are_listed_by_number_or_by_id(serve, meta, listed):
    await serve(whatsapp_allowed_users=listed)
    meta.open_window(listed)
    await meta.deliver(meta.text(ANN, "hi"))
    assert [text for _, text in await until(lambda: sent(meta))] == ["ok"]


async def test_under_a_service_bearer_a_stranger_is_told_their_id(serve, meta, llm):
    await serve(whatsapp_allowed_users=None)
    await meta.deliver(meta.text(HIDDEN, "hi"))
    [(_, refusal)] = await until(lambda: sent(meta))
    assert HIDDEN in refusal
    assert "WHATSAPP_ALLOWED_USERS" in refusal
    assert not llm.requests


async def test_a_message_that_cannot_be_stored_is_not_acknowledged(serve, meta, monkeypatch):
    channel, event = await serve(), meta.text(ANN, "hi")

    async def down(*_, **__):
        raise Unavailable("The store is down.")

    with monkeypatch.context() as patch:
        patch.setattr(channel.host.store, "swap", down)
        assert await meta.deliver(event) == 503
    assert await meta.deliver(event) == 200
    assert await until(lambda: sent(meta)) == [(ANN, "ok")]


async def test_a_press_that_is_sent_again_is_answered_once(serve, meta):
    await serve()
    await meta.deliver(meta.text(ANN, "hi"))
    await until(lambda: meta.messages)
    press = meta.press(ANN, meta.messages[0], {"id": "approve:0123abcd", "title": "Approve"})
    for event in (press, press, meta.text(ANN, "again")):
        await meta.deliver(event)
    await until(lambda: sent(meta).count((ANN, "ok")) == 2)
    assert [text for _, text in sent(meta) if text != "ok"] == ["This request is no longer waiting."]


async def test_a_post_needs_no_webhook_and_names_a_closed_window(load, meta):
    _, channel = await load(whatsapp_app_secret=None, whatsapp_verify_token=None)
    with pytest.raises(AgentError, match="24-hour window"):
        await channel.post(Destination(f"+{ANN}"), OPERATOR, [Done("Digest", Usage())])
    meta.open_window(ANN)
    meta.fail(131016, status=503)
    await channel.post(Destination(f"+{ANN}"), OPERATOR, [Done("Digest", Usage())])
    assert sent(meta) == [(ANN, "Digest")]


async def test_a_window_that_is_found_closed_later_is_logged_and_counted(serve, meta, caplog, monkeypatch):
    channel, failures = await serve(), []
    monkeypatch.setattr(channel.host, "delivery_failed", failures.append)
    meta.fails_late = True
    await channel.post(Destination(ANN), OPERATOR, [Done("Digest", Usage())])
    assert await until(lambda: failures) == ["whatsapp"]
    assert "24-hour window" in caplog.text


async def test_text_that_grows_when_it_is_made_literal_still_arrives_whole(load, people, meta):
    _, channel = await load()
    text = "~a " * 1300
    await channel.post(Destination(people.user(1)), OPERATOR, [Done(text, Usage())])
    assert " ".join(seen.text for seen in people.private(ANN)) == text.strip()
    assert not people.violations


async def test_health_tells_a_good_token_from_a_bad_one(serve):
    good, bad = await serve(), await serve(whatsapp_access_token="EAAwrong", whatsapp_port=0)
    await until(lambda: (good.health().state, bad.health().state) == ("up", "down"))
    assert "WHATSAPP_ACCESS_TOKEN" in bad.health().detail


async def test_without_a_token_and_number_the_channel_is_off(load):
    assert (await load(whatsapp_access_token=None, whatsapp_phone_number_id=None))[1] is None


@pytest.mark.parametrize("name", ["access_token", "phone_number_id", "app_secret", "verify_token"])
async def test_a_missing_setting_is_named(serve, name):
    with pytest.raises(ConfigError, match=f"WHATSAPP_{name.upper()}"):
        await serve(**{f"whatsapp_{name}": None})


async def test_a_port_in_use_is_named(serve):
    await serve()
    with pytest.raises(ConfigError, match="WHATSAPP_PORT"):
        await serve()


async def test_doctor_names_the_number(load):
    number, webhook, account = await (await load())[1].check()
    assert (number.ok, webhook.ok, account.ok, number.detail) == (True, True, True, "+1 555-0100 (Acme)")


async def test_doctor_notices_that_only_another_app_is_subscribed(load, meta):
    meta.subscribed = ["220000000000001"]
    [failure] = [check for check in await (await load())[1].check() if not check.ok]
    assert f"POST /{ACCOUNT_ID}/subscribed_apps" in failure.detail


async def test_doctor_tells_its_own_webhook_from_a_port_that_is_taken(serve, load, meta):
    for url, ok in (((await serve())._webhook.url, True), (meta.url, False)):
        _, channel = await load(whatsapp_port=urlsplit(url).port)
        assert (await channel.check())[1].ok is ok


async def test_a_number_is_known_by_the_id_that_whatsapp_gives_it(serve, meta):
    await serve(whatsapp_allowed_users="+54 11 2345 6789, +52 55 1234 5678; +55 31 98765-4321, 0044 (0)7700 900123")
    # The last is a landline in Brazil, whose number differs from a listed one only in its first digit.
    ids = ["5491123456789", "5215512345678", "553187654321", "447700900123", "553137654321"]
    for each in ids:
        await meta.deliver(meta.text(each, "hi"))
    await until(lambda: len(meta.messages) == len(ids))
    assert {message.to for message in meta.messages if message.text == "ok"} == set(ids[:-1])


@pytest.mark.parametrize(
    ("name", "value"), [("access_token", "EAAwrong"), ("phone_number_id", "1"), ("app_secret", None)]
)
async def test_doctor_gives_the_fix(load, name, value):
    _, channel = await load(**{f"whatsapp_{name}": value})
    [failure] = [check for check in await channel.check() if not check.ok]
    assert f"WHATSAPP_{name.upper()}" in failure.detail
