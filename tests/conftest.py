"""Fixtures that put a real agent between the fake model and the sample backend."""

import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.demo.data import seed
from davepi_agent.stores import open_store
from tests.fakes.davepi import FakeDavepi
from tests.fakes.llm import FakeLLM
from tests.fakes.redis_server import running_redis

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

PRODUCT_VARIABLES = (
    "AGENT_",
    "DAVEPI_",
    "LLM_",
    "SLACK_",
    "TELEGRAM_",
    "WHATSAPP_",
    "ANTHROPIC_",
    "OPENAI_",
    "OPENROUTER_",
    "OLLAMA_",
    "STORE_",
    "TRANSCRIPTION_",
    "PORT",
    "LOG_LEVEL",
)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the developer's own settings, or writes into the checkout."""
    for name in list(os.environ):
        if name.startswith(PRODUCT_VARIABLES) and not name.startswith("DAVEPI_REAL_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def llm():
    fake = FakeLLM()
    await fake.start()
    yield fake
    await fake.stop()


@pytest.fixture
async def backend():
    fake = FakeDavepi(rate_limits=False)
    await fake.start()
    yield fake
    await fake.stop()


@pytest.fixture
def owner(backend):
    """The tenant behind the service bearer, with the sample business."""
    user = backend.add_user("owner@example.com", "owner-password")
    seed(backend, user)
    return user


@pytest.fixture
def base_settings(llm, backend, owner):
    return llm.settings("anthropic") | {
        "davepi_url": backend.url,
        "davepi_bearer": backend.api_key(owner),
        "davepi_retry_seconds": 0,
        "store_url": "memory:",
        "agent_http_port": 0,
        "agent_shutdown_seconds": 0,
    }


@pytest.fixture
async def make_app(base_settings):
    """`await make_app("http", name=value)` starts an agent with those channels. A value of None unsets a setting."""
    apps = []

    async def make(*channels, **overrides):
        apps.append(app := await App.create(Environment(base_settings | overrides, env_file=None)))
        for name in channels:
            app.load_channel(name)
        await app.start()
        return app

    yield make
    for app in reversed(apps):
        await app.close()


@pytest.fixture
async def redis(tmp_path, monkeypatch):
    async with running_redis(tmp_path) as server:
        monkeypatch.setattr("davepi_agent.stores.redis_pipeline.PATIENCE_SECONDS", 0)
        yield server


@pytest.fixture
async def opened():
    async with contextlib.AsyncExitStack() as stack:

        async def open_(url, **options):
            store = await open_store(url, **options)
            stack.push_async_callback(store.close)
            return store

        yield open_
