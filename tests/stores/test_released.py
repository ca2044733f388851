"""What release 0.1.0 stored opens whole. See `tests/fixtures/store_v1/README.md`."""

import asyncio
import base64
import contextlib
import hashlib
import hmac
import json
import lzma
import re
import sqlite3
import struct
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import pytest

from davepi_agent import run_turn, start_agent
from davepi_agent.demo.backend import User
from tests.channels.slack.harness import SlackHarness
from tests.channels.telegram.harness import TelegramHarness
from tests.channels.whatsapp.harness import WhatsAppHarness
from tests.fakes.davepi import FakeDavepi
from tests.fakes.llm import call, say
from tests.fakes.redis_server import RedisServer, require_redis
from tests.turns import until

FIXTURES = Path(__file__).parents[1] / "fixtures" / "store_v1"
HARNESSES = {"telegram": TelegramHarness, "slack": SlackHarness, "whatsapp": WhatsAppHarness}
OPERATOR = {"Authorization": "Bearer the-operators-token-0123456789"}
PASSWORD = "correct horse battery"
SESSION_SECRET = "a-session-secret-of-more-than-32-characters"
SERVICE = {
    "agent_key": "shop",
    "agent_http_token": OPERATOR["Authorization"].removeprefix("Bearer "),
    "agent_http_public": True,
    "agent_public_uses_bearer": True,
}
PER_USER = {
    "agent_key": "personal",
    "agent_auth_mode": "per-user",
    "agent_link_base_url": "https://agent.example.com",
    "agent_session_secret": SESSION_SECRET,
    "davepi_bearer": None,
}
# These two are measured from times inside the stored values, which are left as they were written.
TIMELESS = {"agent_retention_days": 36_500, "agent_session_idle_seconds": 36_500 * 86_400}


def unpacked(name):
    return lzma.decompress((FIXTURES / f"{name}.xz").read_bytes())


def copy_sqlite(folder, record):
    (path := folder / "store.sqlite").write_bytes(unpacked("sqlite.db"))
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("UPDATE keys SET expires = expires + ?", (time.time() - record["written_at"],))
    return f"file:{path}"


def copy_redis(folder, record):
    dump, shift = unpacked("redis.rdb"), int((time.time() - record["written_at"]) * 1000)
    # In a dump, an expiry is the byte FC and then epoch milliseconds.
    moved = {struct.pack("<Bq", 0xFC, at): struct.pack("<Bq", 0xFC, at + shift) for at in record["expiries"]}
    dump, count = re.subn(b"|".join(map(re.escape, moved)), lambda found: moved[found[0]], dump)
    assert count == len(record["expiries"])
    # A checksum of zero is not checked. A server that keeps an append-only file takes a dump as that file.
    (folder / "appendonly.aof").write_bytes(dump[:-8] + bytes(8))


def signed(secret, **claims):
    """The cookie or visitor token that a browser would hold, had it kept visiting."""

    def text(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    body = text(json.dumps(claims | {"iat": int(time.time()), "exp": int(time.time()) + 3600}).encode())
    return f"{body}.{text(hmac.digest(secret.encode(), body.encode(), 'sha256'))}"


def sent(request):
    """What the model was sent ahead of the latest question."""
    body = request.body
    items = body.get("input") or [block for message in body["messages"] for block in message["content"]]
    calls = [[item["id"], item["input"]] for item in items if item.get("type") == "tool_use"]
    calls += [[item["call_id"], json.loads(item["arguments"])] for item in items if item.get("type") == "function_call"]
    return {
        "prompt": hashlib.sha256(json.dumps([request.system, body.get("tools")]).encode()).hexdigest(),
        "background": request.system.partition("## Your persona")[2],
        "lines": [list(line) for line in request.messages[:-1]],
        "calls": calls,
        "native": [item for item in items if item.get("type") in ("thinking", "reasoning")],
    }


def assert_same_history(request, released):
    now = sent(request)
    # Signed reasoning is bound to the prompt, so a release that words its prompt differently has to leave it out.
    if now["prompt"] != released["prompt"]:
        released = released | {"prompt": now["prompt"], "native": []}
    assert now == released


def assert_holds(found, released, path="reply"):
    """Equal, except that a later release may add fields to an object, and lay a chart out anew."""
    if path.endswith(".vegaLiteSpec"):
        first = released.get("layer", [released])[0]
        assert_holds(found.get("layer", [found])[0]["mark"]["type"], first["mark"]["type"], f"{path}.mark")
        released = {name: released[name] for name in ("data", "title") if name in released}
    if isinstance(released, dict):
        assert isinstance(found, dict) and released.keys() <= found.keys(), (path, found)
        for name, value in released.items():
            assert_holds(found[name], value, f"{path}.{name}")
    elif isinstance(released, list):
        assert len(found) == len(released), path
        for place, value in enumerate(released):
            assert_holds(found[place], value, f"{path}[{place}]")
    else:
        assert (type(found), found) == (type(released), released), path


class RememberedBackend(FakeDavepi):
    """The backend as it stood when the store was copied."""

    def __init__(self, state):
        super().__init__()
        users = {id: self._accounts.add(User(id, email, PASSWORD, "Sam", "Sample")) for id, email in state["users"]}
        for token, id in state["refresh_tokens"].items():
            self._accounts._refresh_owners[token] = users[id]
            self._accounts._unspent[id].add(token)
        for resource, rows in state["rows"].items():
            for row in rows:
                self.insert(users[row["userId"]], resource, row)
        self.bearer = self.api_key(next(iter(users.values())))


class Upgrade:
    """The product on a copy of the old store, and the people who come back to it."""

    def __init__(self, record, llm, backend, store_url):
        self.record, self.llm, self.backend = record, llm, backend
        self.agent, self.chat, self.settings = None, None, {}
        self._base = llm.settings() | TIMELESS | {"davepi_url": backend.url, "davepi_bearer": backend.bearer}
        self._base |= {"store_url": store_url, "agent_http_port": 0, "agent_shutdown_seconds": 5}
        self.headers = {
            "operator": OPERATOR,
            "visitor": {"X-Agent-Visitor": signed(record["generated_secret"], visitor=record["visitor"])},
        } | {
            who: {"Cookie": f"davepi_agent_session={signed(SESSION_SECRET, cuid=browser)}"}
            for who, browser in record["browsers"].items()
        }

    async def start(self, mode=SERVICE, chat=None, **settings):
        if chat:
            self.chat = HARNESSES[chat]()
            await self.chat.start()
            settings |= self.chat.settings() | {f"{chat}_allowed_users": "*", "agent_writers": "*"}
            settings |= {} if chat == "telegram" else {f"{chat}_host": "127.0.0.1"}
        self.settings = self._base | mode | settings
        await self.restart()

    async def restart(self):
        await self.stop()
        self.agent = await start_agent(self.settings)
        if self.chat:
            await self.chat.ready()

    async def stop(self):
        agent, self.agent = self.agent, None
        if agent:
            await agent.close()

    async def request(self, who, method, path, status=200, **options):
        async with aiohttp.request(method, self.agent.url + path, headers=self.headers.get(who), **options) as response:
            assert response.status == status, await response.text()
            return await response.read()

    async def get(self, who, path):
        return json.loads(await self.request(who, "GET", path))

    async def ask(self, who, conversation, message):
        body = {"message": message, "conversationId": conversation, "stream": False}
        return json.loads(await self.request(who, "POST", "/chat", json=body))

    async def heard(self, question):
        """The model's first request for this question."""
        return await until(lambda: next((each for each in self.llm.requests if question in each.user_text), None))

    async def told(self, user, text):
        """Wait for `text` in a person's private chat, or with None for `user`, in the room."""
        await until(lambda: any(text in seen.text for seen in (self.chat.private(user) if user else self.chat.room())))

    async def command(self, *words):
        variables = {name.upper(): str(value) for name, value in self.settings.items() if value is not None}
        command = [sys.executable, "-m", "davepi_agent", *words]
        return await asyncio.to_thread(subprocess.check_output, command, env=variables, text=True)


@pytest.fixture(params=["sqlite", "redis"])
async def old(request, tmp_path, llm):
    record = json.loads(unpacked(f"{request.param}.json"))
    async with contextlib.AsyncExitStack() as stack:
        if request.param == "redis":
            require_redis()
            copy_redis(tmp_path, record)
            stack.push_async_callback((server := RedisServer(tmp_path)).kill)
            url = (await server.start()).url
        else:
            url = copy_sqlite(tmp_path, record)
        upgrade = Upgrade(record, llm, await stack.enter_async_context(RememberedBackend(record["backend"])), url)
        yield upgrade
        await upgrade.stop()
        if upgrade.chat:
            await upgrade.chat.stop()
    assert llm.refused == []


def mode_of(who):
    return SERVICE if who in ("operator", "visitor") else PER_USER


@pytest.mark.parametrize("who", ["operator", "visitor", "ann"])
async def test_lists_transcripts_and_downloads_read_as_they_did(old, who):
    await old.start(mode_of(who))
    for _ in range(2):
        for path, reply in old.record["pages"][who].items():
            assert_holds(await old.get(who, path), reply, path)
        for path, csv in old.record["downloads"][who].items():
            assert await old.request(who, "GET", path) == csv.encode()
        await old.restart()


async def test_what_was_one_callers_is_still_not_anothers(old):
    await old.start()
    for path in ["/conversations/sales", *old.record["downloads"]["operator"]]:
        await old.request("visitor", "GET", path, 404)


@pytest.mark.parametrize(
    ("who", "provider", "conversations"),
    [
        ("operator", "anthropic", ["sales", "long", "write", "restored", "big", "odd id: 商談/50%"]),
        ("operator", "openai", ["reasoned"]),
        ("visitor", "anthropic", ["widget"]),
        ("ann", "anthropic", ["mine"]),
    ],
    ids=["operator", "openai", "visitor", "linked"],
)
async def test_web_conversations_go_on_with_their_history(old, llm, who, provider, conversations):
    await old.start(mode_of(who), **llm.settings(provider))
    for name in conversations:
        await old.ask(who, name, "And now?")
        assert_same_history(llm.requests[-1], old.record["sent"][name])
    await old.restart()
    for name, before in zip(conversations, list(llm.requests), strict=True):
        await old.ask(who, name, "And then?")
        assert llm.requests[-1].messages[:-1] == [*before.messages, ("assistant", "ok")]
        assert llm.requests[-1].system == before.system
        path = old.record["paths"][name]
        page = old.record["pages"][who][path]
        added = [{"content": text} for text in ("And now?", "ok", "And then?", "ok")]
        assert_holds(await old.get(who, path), page | {"history": page["history"] + added})


async def test_old_handles_can_be_queried_and_shown_and_their_names_are_not_reused(old, llm):
    await old.start()
    for number in (4, 5):
        sql = "SELECT stage, total, (SELECT count(*) FROM r1) AS deals FROM r2 ORDER BY stage"
        llm.script(call("query_results", {"sql": sql}), call("render_table", {"source": "r2", "title": "By stage"}))
        reply = await old.ask("operator", "sales", "Once more")
        result = json.loads(llm.requests[-1].tool_results[0])
        assert result["handle"] == f"r{number}"
        assert result["results"] == [
            {"stage": "lead", "total": 15300.0, "deals": 24},
            {"stage": "won", "total": 14100.0, "deals": 24},
        ]
        (table,) = [event["payload"] for event in reply["events"] if event["type"] == "render"]
        renders = old.record["pages"]["operator"]["/conversations/sales"]["renders"]
        (first,) = [each["payload"] for each in renders if each["payload"]["title"] == "By stage"]
        assert_holds(table, first | {"csvUrl": table["csvUrl"]})
        csv = await old.request("operator", "GET", table["csvUrl"])
        assert csv == old.record["downloads"]["operator"][first["csvUrl"]].encode()
        await old.restart()


async def test_a_session_and_a_python_conversation_go_on(old, llm):
    await old.start()
    session = f"/agent/sessions/{old.record['session']}"
    await old.request("operator", "POST", f"{session}/messages", json={"text": "And now?"})
    await run_turn(old.agent, "And now?", conversation_id="script")
    for request, name in zip(llm.requests, ["session", "script"], strict=True):
        assert_same_history(request, old.record["sent"][name])
    await old.restart()
    await old.request("operator", "POST", f"{session}/messages", json={"text": "And then?"})
    assert llm.requests[-1].messages[:-1] == [*llm.requests[0].messages, ("assistant", "ok")]
    await old.request("operator", "DELETE", session)
    await old.request("operator", "POST", f"{session}/messages", 404, json={"text": "Still there?"})


async def test_a_waiting_approval_code_works_once(old):
    await old.start()
    for valid in (True, False):
        reply = await old.ask("operator", "pending", f"approve {old.record['code']}")
        assert ("not valid" not in reply["text"]) == valid
        assert [row["accountName"] for row in old.backend.rows("account")].count("Waiting Ltd") == 1
        await old.restart()


@pytest.mark.parametrize("old", ["redis"], indirect=True)
async def test_a_finished_turn_can_be_read_again(old):
    await old.start()
    stream = (await old.request("operator", "GET", f"/turns/{old.record['turn']}/events")).decode()
    frames = [json.loads(line.removeprefix("data: ")) for line in stream.splitlines() if line.startswith("data: ")]
    assert_holds(frames, old.record["frames"])


@pytest.mark.parametrize("platform", HARNESSES)
async def test_chats_go_on_with_their_history(old, llm, platform):
    await old.start(chat=platform)
    chat = old.chat
    places = {"private": (chat.user(1), None)}
    if "rooms" in chat.features:
        places |= {"room": (chat.user(2), "plans"), "reset": (chat.user(2), None)}
    if platform == "slack":
        chat._threads["plans"] = old.record["slack_thread"]
    llm.responder = lambda request: say(f"Heard: {request.user_text.splitlines()[-1]}")
    for when in ("now", "then"):
        for place, (user, thread) in places.items():
            await chat.say(user, question := f"And {when}, {place}?", thread=thread)
            await old.told(None if thread else user, f"Heard: {question}")
            request = await old.heard(question)
            if when == "now":
                assert_same_history(request, old.record["sent"][f"{platform} {place}"])
            else:
                assert request.messages[:-2] == (await old.heard(f"And now, {place}?")).messages
        await old.restart()


async def test_what_a_killed_daemon_left_in_a_chat_is_taken_up(old, llm):
    await old.start(chat="telegram")
    user = old.chat.user(4)
    await old.told(user, 'I was interrupted while answering "Add Lost Ltd"')
    assert_same_history(await old.heard("Queued behind it"), old.record["sent"]["queued"])
    await old.chat.redeliver(old.record["answered_message"])
    await old.chat.say(old.chat.user(1), "Anything new?")
    await old.heard("Anything new?")
    assert len(llm.requests) == 2
    assert "Lost Ltd" not in str(old.backend.rows("account"))


async def test_the_mirror_queue_is_copied_once(old):
    def mirrored():
        rows = [row for row in old.backend.rows("conversation") if row["agentKey"] == "shop"]
        return sorted([row["channel"], row["conversationId"], json.loads(row["history"])] for row in rows)

    assert mirrored() != old.record["mirrored"]
    for _ in range(2):
        await old.start()
        # Once it has reached the backend, a daemon copies what is queued as it stops.
        await run_turn(old.agent, "Hello")
        await old.stop()
        assert_holds(mirrored(), old.record["mirrored"])


async def test_links_still_work(old, llm):
    await old.start(PER_USER, "telegram")
    assert await old.command("links", "list") == old.record["links"]
    for question in ("And now?", "And then?"):
        llm.script(call("list_account"), say("One."), call("list_account"), say(f"Heard: {question}"))
        await old.ask("ann", "fresh", "Which accounts?")
        assert "Ann's own" in llm.requests[-1].tool_results[0]
        await old.chat.say(old.chat.user(5), question)
        await old.told(old.chat.user(5), f"Heard: {question}")
        assert "Bob's own" in llm.requests[-1].tool_results[0]
        await old.restart()
    assert_same_history(await old.heard("And now?"), old.record["sent"]["linked chat"])


async def test_a_sign_in_link_still_answers_the_question_behind_it(old):
    await old.start(PER_USER, "telegram")
    form = {"email": "bob@example.com", "password": PASSWORD}
    await old.request(None, "POST", old.record["invitation"], data=form)
    await old.heard("Asked before linking")
    await old.request(None, "POST", old.record["invitation"], 404, data=form)
    await old.request(None, "POST", old.record["locked_invitation"], 429, data=form)


async def test_a_token_that_the_backend_revoked_is_not_sent_again(old):
    await old.start(PER_USER)
    body = {"message": "Hello", "stream": False}
    old.llm.script(call("list_account"))
    assert b"UNLINKED" in await old.request("carol", "POST", "/chat", 401, json=body)
    assert "/auth/refresh" not in [request.path for request in old.backend.requests]


async def test_a_schedule_knows_its_past(old, tmp_path):
    # A tick that has just passed is owed only by a schedule that remembers an earlier one.
    cron = f"{datetime.fromtimestamp(time.time() - 1, UTC):%S %M %H} * * *"
    entry = f'[[schedule]]\nname = "digest"\nskill = "Digest"\ncron = "{cron}"\ntelegram_chat = "1009"\n'
    (tmp_path / "agent.toml").write_text(entry)
    await old.start(chat="telegram")
    assert old.record["last_run"] in (await old.heard("# Digest")).user_text
    await old.told("1009", "ok")
    await old.restart()
    runs = await old.agent.scheduled_skill("Digest", name="digest", telegram_chat="1009").history()
    assert runs[0].outcome == "posted"
    assert [[run.started_at, run.outcome, run.text] for run in runs[1:]] == old.record["runs"]
