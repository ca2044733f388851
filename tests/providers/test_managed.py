import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from davepi_agent.core.errors import ConfigError, ModelError, ModelTimeout
from davepi_agent.providers import create_model
from davepi_agent.providers.settings import ModelSettings
from tests.fakes.ports import reserve_port
from tests.turns import until

ROOT = Path(__file__).parents[2]
DAEMON = """
import asyncio, uvloop
from davepi_agent.providers.settings import ModelSettings
from davepi_agent.providers import create_model

async def main():
    model = create_model(ModelSettings(llm_provider="qvac", llm_model="M"))
    await model.start()
    await asyncio.sleep(120)

uvloop.run(main())
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    for name in ("llama-server", "qvac"):
        script = f'#!/bin/sh\ncd "{ROOT}"\nexec "{sys.executable}" -m tests.fakes.llm_program "{tmp_path}" "$@"\n'
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "mode").write_text("serve")
    (tmp_path / "starts").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


@pytest.fixture
def managed(programs, talk_to, monkeypatch):
    monkeypatch.setattr("davepi_agent.providers.managed._free_port", lambda: reserve_port(talk_to))
    return lambda provider, **settings: talk_to(provider, llm_base_url=None, llm_api_key=None, **settings)


def starts(programs):
    # The last line may be half written.
    return [json.loads(line) for line in (programs / "starts").read_text().split("\n")[:-1]]


def all_gone(programs):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(alive(pid) for start in starts(programs) for pid in start["pids"])


async def test_llama_server_is_started_restarted_and_stopped(programs, managed, monkeypatch):
    monkeypatch.setenv("DAVEPI_BEARER", "dpk_secret")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    talk = managed("llamacpp", llm_model="org/name", llm_model_config='{"ctx_size": 8192, "mmap": false}')
    assert (await talk.step("hi")).message.text == "ok"
    assert talk.model.context_tokens == 7168
    (first,) = starts(programs)
    assert " ".join(first["args"]).startswith(
        "--hf-repo org/name --jinja --ctx-size 8192 --reasoning-budget 0 --no-mmap"
    )
    assert "dpk_secret" not in str(first) and first["env"]["CUDA_VISIBLE_DEVICES"] == "1"

    os.kill(first["pids"][0], signal.SIGKILL)
    await until(lambda: len(starts(programs)) == 2)
    assert (await talk.step("again")).message.text == "ok"
    await talk.model.close()
    await until(lambda: all_gone(programs))


async def test_qvac_gets_its_model_with_tools_on(programs, managed):
    assert (await managed("qvac", llm_model="QWEN3_4B").step("hi")).message.text == "ok"
    (start,) = starts(programs)
    entry = start["config"]["serve"]["models"]["QWEN3_4B"]
    assert start["args"][:2] == ["serve", "openai"] and entry["preload"]
    assert entry["config"] == {"tools": True, "ctx_size": 16384, "reasoning_budget": 0}


async def test_a_server_that_cannot_start_gives_an_error_and_is_tried_again(programs, managed, caplog):
    (programs / "mode").write_text("crash")
    talk = managed("llamacpp")
    with pytest.raises(ModelError, match="llama-server stopped before it was ready"):
        await talk.step("hi")
    assert "unknown model architecture" in caplog.text
    (programs / "mode").write_text("serve")
    await until(lambda: starts(programs))
    assert (await talk.step()).message.text == "ok"


async def test_a_question_does_not_wait_for_ever_for_the_load(programs, managed):
    (programs / "mode").write_text("load")
    with pytest.raises(ModelTimeout, match="still loading"):
        await managed("llamacpp", llm_timeout_seconds=0.1).step("hi")


async def test_killing_the_daemon_leaves_no_orphan(programs):
    (programs / "mode").write_text("stubborn")
    daemon = await asyncio.create_subprocess_exec(sys.executable, "-c", DAEMON, env=os.environ | {"TMPDIR": programs})
    try:
        await until(lambda: starts(programs))
        assert not all_gone(programs)
    finally:
        daemon.kill()
        await daemon.wait()
    await until(lambda: all_gone(programs))


@pytest.mark.parametrize(("provider", "command"), [("llamacpp", "brew install"), ("qvac", "npm install -g @qvac/cli")])
def test_a_missing_program_gives_its_install_command(provider, command, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=command):
        create_model(ModelSettings(llm_provider=provider, llm_model="m"))
