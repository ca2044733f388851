import logging
import re
from pathlib import Path

import pytest

from tests.fakes.company_network import CompanyNetwork
from tests.fakes.llm import KEY, call, fail
from tests.fakes.slack import FakeSlack
from tests.fakes.telegram import TOKEN, FakeTelegram
from tests.fakes.whatsapp import FakeWhatsApp
from tests.turns import until

ROOT = Path(__file__).parents[2]


@pytest.fixture
async def network(tmp_path, monkeypatch):
    for name in ("https_proxy", "http_proxy", "all_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    made = CompanyNetwork(tmp_path)
    yield made
    await made.close()


def failures(out):
    return dict(re.findall(r"(?m)^FAIL (.*?): (.*)", out))


async def test_a_proxy_and_an_authority_in_the_env_file_serve_every_connection(
    command, network, llm, backend, tmp_path
):
    llm.responder = lambda _: call("ping")
    settings = {
        "anthropic_base_url": await network.secure(llm.url, "model"),
        "davepi_url": await network.secure(backend.url, "davepi"),
        "telegram_allowed_users": "*",
        "whatsapp_allowed_users": "*",
    }
    chats = {"slack": FakeSlack(), "telegram": FakeTelegram(), "whatsapp": FakeWhatsApp()}
    for name, chat in chats.items():
        await chat.start()
        settings |= (
            {"telegram_bot_token": TOKEN, "telegram_api_url": chat.url} if name == "telegram" else chat.settings()
        )
        settings[f"{name}_api_url"] = await network.secure(settings[f"{name}_api_url"], name)
    proxy = await network.proxy()
    (tmp_path / ".env").write_text(f"HTTPS_PROXY={proxy}\nSSL_CERT_FILE={network.authority}")
    code, out, _ = await command("doctor", **settings)
    refused = await command("doctor", **settings, https_proxy=proxy.replace("ann", "bob"))
    for chat in chats.values():
        await chat.stop()
    assert code == 0, out
    assert network.tunnels == {"model", "davepi", *chats}
    assert ["proxy" in detail for detail in failures(refused[1]).values()] == [True] * 5, refused
    assert "proxy-password" not in str(refused)


async def test_doctor_names_what_is_wrong_with_tls(command, network, llm, backend):
    llm.responder = lambda _: call("ping")
    private = {"anthropic_base_url": await network.secure(llm.url), "davepi_url": backend.url.replace("http", "https")}
    mcp = await network.secure(f"{backend.url}/mcp")
    found = failures((await command("doctor", **private, agent_mcp_url=mcp))[1])
    assert "certificate" in found.pop("Model") and "TLS handshake" in found.pop("dAvePi")
    assert ["certificate" in detail for detail in found.values()] == [True]
    assert list(failures((await command("doctor", **private, ssl_cert_file=network.authority))[1])) == ["dAvePi"]


async def test_doctor_finds_what_would_stop_the_start_or_a_first_question(command, llm, backend, tmp_path):
    llm.script(fail(400, message=f"Region not enabled for {KEY}"))
    backend.add_client("pk_other", role="other", reads={"deal": {}})
    backend.add_client("pk_blind")
    (tmp_path / "agent.toml").write_text((ROOT / "templates/agent.toml").read_text())
    # The first belongs to a channel that is off.
    (tmp_path / ".env").write_text("AGENT_GROUP_REPLIES=public\nAGENT_READ_ONLY=true")
    code, out, _ = await command("doctor", davepi_client_id="pk_blind", agent_tools_deny="*_deals;delete_*")
    found = failures(out)
    assert code == 1 and len(found) == 5
    assert found["Model"].endswith("Cause: Region not enabled for [key]")
    assert "can read no records" in found["DAVEPI_CLIENT_ID"]
    assert re.search(r"\*_deals matches no tool.*get_deal", found["AGENT_TOOLS_DENY"])
    assert "AGENT_KEY" in found["Schedule morning-digest"]
    assert "AGENT_READ_ONLY is not a setting" in found["Settings"]
    assert {"ping", "delegate", "query_results"} <= set(llm.requests[0].tools)


@pytest.mark.parametrize("mode", ["service", "per-user"])
async def test_a_deny_pattern_that_matches_nothing_is_logged_as_an_error(make_app, caplog, mode):
    deny = "delete_* aggregate_deal_* *_deals"
    await make_app(agent_tools_deny=deny, agent_auth_mode=mode, agent_link_base_url="http://localhost")
    errors = await until(lambda: [each.getMessage() for each in caplog.records if each.levelno == logging.ERROR])
    assert len(errors) == 1 and "*_deals matches no tool" in errors[0]


async def test_the_daemon_refuses_a_name_that_is_no_setting(command, tmp_path):
    (tmp_path / ".env").write_text("AGENT_READ_ONLY=true")
    code, _, err = await command("serve")
    assert code == 2 and "AGENT_READ_ONLY" in err
