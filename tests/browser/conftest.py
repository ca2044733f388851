"""The web chat in a real Chromium, with third-party cookies blocked."""

import asyncio
import contextlib
import json
import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

expect.set_options(timeout=30_000)


@pytest.fixture
async def page(tmp_path):
    """Fails the test if a page throws, breaks its content policy, or asks anything of another host."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("The browser tests need `chromium` on PATH. On Debian: sudo apt-get install chromium")
    (profile := tmp_path / "profile" / "Default").mkdir(parents=True)
    (profile / "Preferences").write_text(json.dumps({"profile": {"cookie_controls_mode": 1}}))
    faults = []
    async with async_playwright() as playwright:
        context = await playwright.chromium.launch_persistent_context(
            profile.parent,
            executable_path=chromium,
            locale="en-US",
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"],
        )
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "-src " in line.text and faults.append(line.text))
        context.on("request", lambda request: ".example" in request.url and faults.append(request.url))
        yield context.pages[0]
        await context.close()
    assert faults == []


class Wire:
    """A relay on a port that is known before the agent starts, and whose connections can be cut."""

    def __init__(self):
        self.target, self._writers = None, []
        # While `down`, no connection is served. Replies to messages are lost "once" or "always".
        self.down = self.losing_replies = False

    async def serve(self, reader, writer):
        if self.down:
            writer.transport.abort()
            return
        from_agent, to_agent = await asyncio.open_connection("127.0.0.1", int(self.target.rsplit(":", 1)[1]))
        self._writers += [writer, to_agent]
        await asyncio.gather(self._copy(reader, to_agent), self._copy(from_agent, writer))

    async def _copy(self, reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(65536):
                if self.losing_replies and b"X-Turn-Id: " in data:
                    self.losing_replies = self.losing_replies == "always" and "always"
                    writer.transport.abort()
                    return
                writer.write(data)

    def cut(self, down=False):
        self.down = down
        while self._writers:
            self._writers.pop().transport.abort()


@pytest.fixture
async def wire():
    relay = Wire()
    server = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    relay.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    yield relay
    server.close()
    relay.cut()


@pytest.fixture
def visit(make_app, wire, page):
    """`await visit(name=value)` starts an agent and opens its chat."""

    async def start(**settings):
        app = await make_app("http", **settings)
        wire.target = app.channels["http"].url
        await page.goto(wire.url)
        return app

    return start


async def ask(page, text):
    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    await page.get_by_role("textbox", name="Message").fill(text)
    await page.get_by_role("textbox", name="Message").press("Enter")
