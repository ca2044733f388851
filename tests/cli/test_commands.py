import asyncio
import json
import os
import re
import signal
import stat
import time

import aiohttp
import jwt
import pytest
from click.testing import CliRunner

from davepi_agent.app.environment import Environment
from davepi_agent.app.settings import Settings
from davepi_agent.cli import main
from davepi_agent.demo.tour import QUESTIONS
from davepi_agent.providers.settings import ModelSettings
from tests.changes.refunds import run
from tests.fakes.llm import KEY, call, fail, hold, say
from tests.turns import code_in, until, writes_to


async def address(stream):
    async for line in stream:
        if found := re.search(r"http://127[\d.:]+", line.decode()):
            return found[0]
    raise AssertionError("it never said where it listens")


async def chat(url, message):
    async with (
        aiohttp.ClientSession() as http,
        http.post(f"{url}/chat", json={"message": message, "stream": False}) as reply,
    ):
        return await reply.json()


async def test_bad_settings_name_the_variable_without_a_traceback(command):
    code, _, err = await command(agent_writes="maybe")
    assert (code, err) == (2, "davepi-agent: AGENT_WRITES: should be 'ask', 'allow' or 'deny'\n")


async def test_sigterm_lets_a_running_turn_finish_and_the_log_holds_no_secret(launch, base_settings, llm):
    release = asyncio.Event()
    llm.script(hold(release) + say(f"Finished. {KEY}"))
    daemon = await launch(
        settings=base_settings | {"agent_shutdown_seconds": 60, "agent_trace": 1, "log_level": "debug"}
    )
    answer = asyncio.create_task(chat(await address(daemon.stderr), "hi"))
    await until(lambda: llm.active)
    daemon.send_signal(signal.SIGTERM)
    while b"Stopping" not in await daemon.stderr.readline():
        pass
    release.set()
    assert (await answer)["text"].startswith("Finished.")
    _, log = await daemon.communicate()
    assert daemon.returncode == 0
    (ended,) = [entry for entry in map(json.loads, log.splitlines()) if entry["message"] == "Turn ended"]
    assert len(ended["turn"]) == 24
    assert ended["events"][-1]["text"] == "Finished. [secret]"


async def test_the_demo_tour_gives_real_figures_and_ignores_real_settings(launch, backend, owner, tmp_path):
    (tmp_path / "agent.toml").write_text("not even TOML")
    mine = {"agent_http_port": 0, "davepi_url": backend.url, "agent_auth_mode": "per-user", "slack_enabled": "true"}
    url = await address((await launch("demo", settings=mine)).stdout)
    answers = [await chat(url, question) for question in QUESTIONS[:-2]]

    total = sum(deal["amount"] for deal in backend.rows("deal") if deal["stage"] not in ("won", "lost"))
    assert f"${total:,}" in answers[0]["text"]
    assert f"${total:,}" in answers[3]["text"]
    assert ["render" in [event["type"] for event in answer["events"]] for answer in answers] == [
        True,
        True,
        False,
        True,
        True,
        False,
    ]
    finals = [answer["events"][-1] for answer in answers]
    assert [final["unconfirmed"] for final in finals] == [[]] * 5 + [[f"${total / 10:,.2f}"]]
    assert finals[0]["sources"][0]["definitions"] == ["open_pipeline"]
    assert "no model is running" in answers[0]["text"]
    assert "done" in (await chat(url, f"approve {code_in(answers[2]['text'])}"))["text"]
    assert "ANTHROPIC_API_KEY" in (await chat(url, "anything else"))["text"]
    assert backend.requests == []


async def test_the_demo_uses_a_configured_model(launch, llm):
    url = await address((await launch("demo", settings=llm.settings("ollama") | {"agent_http_port": 0})).stdout)
    assert (await chat(url, "anything"))["text"] == "ok"


async def test_chat_answers_once_with_a_meaningful_exit_code(command, llm, backend):
    llm.script(fail(400), call("create_account", {"record": {"accountName": "Nova"}}))
    code, out, _ = await command("chat", "--json", "one", llm_provider="anthropic")
    assert (code, json.loads(out)["error"]["code"]) == (1, "MODEL_ERROR")
    code, out, _ = await command("chat", "add", "Nova", store_url="file:s.json")
    assert (code, writes_to(backend)) == (3, [])
    assert (await command("chat", f"approve {code_in(out)}", store_url="file:s.json"))[:2] == (0, "ok\n")
    assert len(writes_to(backend)) == 1


async def test_an_answer_survives_a_narrow_code_page(command, llm):
    llm.script(say("Łódź ✅"))
    assert (await command("chat", "status?", pythonioencoding="cp1252"))[:2] == (0, "Łódź ✅\n")


async def test_the_repl_keeps_its_conversation_and_shows_text_as_text(command, llm):
    table = call("render_table", {"rows": [{"name": "[red]A\x1b[2J", "total": 1234.5}]})
    llm.script(table, say("Hi\x1b]0;title\x07"))
    code, out, _ = await command("chat", typed="one\ntwo\nnew\nthree\n", **llm.settings("ollama"))
    assert code == 0
    assert "[red]A" in out
    assert "1,234.5" in out
    assert "\x1b" not in out
    assert [len(request.messages) for request in llm.requests] == [1, 3, 5, 1]


@pytest.mark.parametrize(("key", "written"), [(b"y\n", 1), (b"\n", 0)])
async def test_a_terminal_asks_y_or_n(launch, base_settings, llm, backend, key, written):
    llm.script(call("create_account", {"record": {"accountName": "Nova"}}))
    keyboard, terminal = os.openpty()
    os.write(keyboard, key)
    child = await launch("chat", "add Nova", settings=base_settings | llm.settings("ollama"), stdin=terminal)
    _, err = await child.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert 'name: "Nova"' in err.decode()
    assert (child.returncode, len(writes_to(backend))) == (0, written)


async def test_doctor_passes_a_sound_setup(command, llm):
    llm.script(call("ping"))
    code, out, _ = await command("doctor", agent_key="demo", **llm.settings("ollama"))
    assert code == 0, out
    assert "all five are there" in out


async def test_doctor_gives_the_fix_for_each_failure(command, backend, owner):
    async with aiohttp.ClientSession() as http:
        login = {"email": "owner@example.com", "password": "owner-password"}
        token = (await (await http.post(f"{backend.url}/login", json=login)).json())["accessToken"]
    assert jwt.decode(token, options={"verify_signature": False})["exp"] > time.time()
    code, out, _ = await command("doctor", davepi_bearer=token, anthropic_api_key=None, davepi_client_id="pk_wrong")
    failures = [line for line in out.splitlines() if line.startswith("FAIL")]
    assert code == 1
    assert [
        part in line
        for part, line in zip(["ANTHROPIC_API_KEY", "expires in 15 minutes", "apiClient"], failures, strict=True)
    ] == [True] * 3
    assert token not in out


async def test_doctor_notices_a_misspelt_name_and_a_missing_backend(command, llm):
    llm.script(call("ping"))
    code, out, _ = await command("doctor", davepi_url=None, davepi_bearer=None, llm_temprature=1, **llm.settings())
    assert code == 1
    assert "FAIL dAvePi: DAVEPI_URL is not set" in out
    assert "Did you mean LLM_TEMPERATURE?" in out


async def test_doctor_tells_a_running_agent_from_a_port_that_is_taken(command, llm, make_app):
    llm.responder = lambda _: call("ping")
    running = (await make_app("http")).channels["http"].url
    for url, told in ((running, "ok   HTTP: an agent is already running"), (llm.url, "FAIL HTTP: Cannot listen")):
        assert told in (await command("doctor", agent_http_port=url.rpartition(":")[2]))[1]


async def test_schedules_can_be_listed_and_tried(command, llm, tmp_path):
    entry = '[[schedule]]\nname = "r"\ncron = "0 9 * * *"\nskill = "Pipeline review"\nslack_channel = "C1"'
    (tmp_path / "agent.toml").write_text(entry)
    settings = llm.settings("ollama") | {
        "agent_key": "demo",
        "slack_bot_token": "xoxb-1",
        "slack_api_url": f"{llm.url}/api/",
    }
    assert re.search(r"09:00  next", (await command("schedule", "list", **settings))[1])
    assert (await command("schedule", "run", "r", "--dry-run", **settings))[:2] == (0, "dry run\nok\n")
    assert "Known: r" in (await command("schedule", "run", "x", **settings))[2]


def test_init_writes_a_private_env_and_never_over_one(tmp_path):
    answers = "localhost\nhttp://localhost:5050/\ndpk_1\nopenai\nsk 'a'#\\n$b\nn\nn\nsales\nBerlin\neurope/berlin\n"
    assert CliRunner().invoke(main, ["init"], input=answers).exit_code == 0
    environment = Environment()
    assert environment.read(Settings).davepi_url == "http://localhost:5050"
    assert (environment.read(Settings).agent_key, environment.read(Settings).agent_timezone.key) == (
        "sales",
        "Europe/Berlin",
    )
    assert environment.read(ModelSettings).openai_api_key.get_secret_value() == "sk 'a'#\\n$b"
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600

    before = (tmp_path / ".env").read_bytes()
    assert CliRunner().invoke(main, ["init"], input=answers).exit_code == 1
    assert (tmp_path / ".env").read_bytes() == before


async def test_changes_lists_the_log_and_shows_one_set(make_app, command, llm):
    store = {"store_url": "file:store.json"}
    assert await command("changes", **store) == (0, "", "Nothing has been changed.\n")
    card = (
        await run(await make_app(**store), llm, call("create_account", {"record": {"accountName": "No\x9bva"}}))
    ).card
    _, out, _ = await command("changes", card.id.lower(), **store)
    assert re.match(rf"{card.id}\t[-\d :]+\thttp:local\tCreate 1 account record\tApproved. Saved.", out)
    assert 'name: "No\ufffdva"' in out
    _, out, _ = await command("changes", card.id, "--csv", **store)
    assert out.splitlines()[1].endswith(",accountName,,No\x9bva,No\x9bva,saved,")


def test_init_offers_personal_tokens_which_can_be_listed_and_revoked(tmp_path):
    def run(*args, **options):
        return CliRunner().invoke(main, args, **options)

    made = run("init", input="\ndpk_1\nopenai\nsk\nn\nn\n\n\nlocal\nOlga, Ann\n")
    tokens = re.findall(r"http://127.0.0.1:5070/#token=(\S+)", made.stdout)
    assert (made.exit_code, len(tokens), "reserved" in made.output) == (0, 2, True)
    assert re.search(r"AGENT_HTTP_TOKEN=\S{40}", (tmp_path / ".env").read_text())
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"Olga" in stored and not any(token.encode() in stored for token in tokens)
    assert [run("tokens", *args).exit_code for args in (("add", "ann"), ("revoke", "ANN"), ("revoke", "ann"))] == [
        1,
        0,
        1,
    ]
    assert run("tokens", "add", "Bo").exit_code == 0
    assert [line.split()[:2] for line in run("tokens", "list").stdout.splitlines()] == [
        ["Bo", "member"],
        ["Olga", "operator"],
    ]
