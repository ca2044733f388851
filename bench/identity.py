"""Per-user mode and durable conversations, measured through `agent.turn`.

    python bench/identity.py [refresh] [users] [requests] [long]

The model (upstreams.py) and the sample backend run in other processes, so CPU figures are the agent's alone.
"""

import asyncio
import contextlib
import json
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.core.callers import Sender
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.davepi.memory import mirror
from davepi_agent.demo.backend import SampleBackend

USERS, TURNS, PASSWORD = 200, 1000, "bench-password"
OPERATOR = Sender("http", "local", standing="operator")


class Backend(SampleBackend):
    """Counts its requests, and takes orders at /bench."""

    def __init__(self):
        super().__init__(rate_limits=True)
        self.seen, self.limits, self._limits = [], self._limits, {}
        users = [self.add_user(f"user{n}@example.com", PASSWORD) for n in range(USERS)]
        self.keys = [self.api_key(user) for user in users]
        for n, user in enumerate(users):
            self.insert(user, "product", {"name": f"Product of user{n}.", "price": n})

    def _middlewares(self):
        @web.middleware
        async def observe(request, handler):
            if request.path == "/bench":
                return web.json_response(self.obey(await request.json()))
            response = await handler(request)
            self.seen.append((request.path, response.status))
            return response

        return [observe, *super()._middlewares()]

    def obey(self, order):
        self.access_ttl = order.get("access_ttl", 900)
        self._limits = self.limits if order.get("limits") else {}
        seen, self.seen = self.seen, []
        rows = self.rows("conversation") if order.get("rows") else []
        return {"seen": seen, "key": self.keys[0], "rows": [row["history"] for row in rows]}


async def serve_backend(port):
    await Backend().start(int(port))
    await asyncio.Event().wait()


@contextlib.asynccontextmanager
async def server(*command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = await asyncio.create_subprocess_exec(sys.executable, *command, str(port))
    try:
        while process.returncode is None:
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", port)).close()
                break
            await asyncio.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        await process.wait()


async def tell(settings, **order):
    """Set the backend's behaviour, and get the requests that it saw since the last order."""
    async with aiohttp.request("POST", settings["davepi_url"] + "/bench", json=order) as response:
        return await response.json()


@contextlib.asynccontextmanager
async def in_process(settings, **more):
    app = await App.create(Environment(settings | more, env_file=None))
    await app.start()
    try:
        yield app
    finally:
        await app.close()


def per_user(settings, **more):
    return in_process(settings, agent_auth_mode="per-user", agent_link_base_url="http://127.0.0.1", **more)


async def link(app, n):
    sender = Sender("slack", f"U{n}")
    await app.linking.complete((await app.linking.invite(sender))[-32:], f"user{n}@example.com", PASSWORD)
    return await app.access.admit(sender)


async def ask(app, caller, text, conversation):
    async with app.agent.turn(TurnRequest(caller, text, ConversationRef(caller, conversation))) as feed:
        return [event async for event in feed]


async def refresh(settings):
    async with per_user(settings) as app:
        await tell(settings, access_ttl=-5)
        caller = await link(app, 0)
        await tell(settings, limits=True)
        turns = await asyncio.gather(*(ask(app, caller, "hi", f"c{n}") for n in range(50)))
        refreshes = sum(path == "/auth/refresh" for path, _ in (await tell(settings))["seen"])
        print(f"expired token: {sum(turn[-1].type == 'done' for turn in turns)}/50 answered, {refreshes} refresh")


async def users(settings):
    async with per_user(settings, agent_link_credential="api-key") as app:
        callers = [await link(app, n) for n in range(USERS)]
        await tell(settings, limits=True)
        began = time.monotonic()
        turns = await asyncio.gather(*(ask(app, caller, "tools=1 tokens=20 gap=5", "c") for caller in callers))
        seconds = time.monotonic() - began
    seen = (await tell(settings))["seen"]
    own = sum(turn[-1].type == "done" and f"of user{n}." in str(turn) for n, turn in enumerate(turns))
    print(f"api-key, limits on: {own}/{USERS} users at once got their own data in {seconds:.1f} s; ", end="")
    print(f"{sum(status == 429 for _, status in seen)} of {len(seen)} requests were refused with 429")


async def requests(settings):
    bearer = (await tell(settings))["key"]
    uncached = {"davepi_bearer": bearer, "agent_persona_cache_ttl_seconds": 0}
    for label, more in (("", {}), (", bearer", {"davepi_bearer": bearer}), (", bearer, persona not cached", uncached)):
        async with per_user(settings, **more) as app:
            await ask(app, await link(app, 0), "hi", f"warm-up{label}")
            for n, (token, ttl) in enumerate((("valid", 900), ("expired", -5)), 1):
                await tell(settings, access_ttl=ttl)
                caller = await link(app, n)
                await tell(settings)
                await ask(app, caller, "hi", f"first{label}")
                paths = [path for path, _ in (await tell(settings))["seen"]]
                print(f'first "hi", {token} token{label}: {len(paths)} backend requests in the whole turn, {paths}')


def question(n):
    return f"Question {n}. {'lorem ipsum ' * 165} tools=0 tokens=10 gap=0"


async def talk(settings):
    """The process that is killed. It prints each turn's CPU time."""
    mirror.SWEEP_SECONDS = 0.5  # to save as often, per turn, as in a conversation at a person's pace
    async with in_process(json.loads(settings)) as app:
        caller, spent = await app.access.admit(OPERATOR), []
        for n in range(TURNS):
            began = time.process_time()
            assert (await ask(app, caller, question(n), "long"))[-1].type == "done"
            spent.append((time.process_time() - began) * 1000)
        print(json.dumps(spent), flush=True)
        await asyncio.Event().wait()


async def long(settings):
    settings = settings | {"davepi_bearer": (await tell(settings))["key"]}
    command = (sys.executable, __file__, "--talk", json.dumps(settings))
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    spent = json.loads(await process.stdout.readline())
    process.kill()
    await process.wait()
    early, late = statistics.median(spent[45:55]), statistics.median(spent[-10:])
    print(
        f"CPU per turn: {early:.1f} ms at turn 50, {late:.1f} ms at turn {TURNS} ({late / early:.2f}x; medians of 10)"
    )
    worst = max(statistics.median(spent[n : n + 10]) for n in range(50, TURNS, 10))
    print(f"  costliest ten turns: {worst:.1f} ms ({worst / early:.2f}x)")
    rows = (await tell(settings, rows=True))["rows"]
    mirrored = [line["content"] for row in rows for line in json.loads(row)]
    print(f"  mirrored before kill -9: {len(mirrored)} messages in {len(rows)} rows of at most {max(map(len, rows))} B")
    for label, more in (("store lost", {"store_url": "memory:"}), ("store kept", {})):
        async with in_process(settings, **more) as app:
            caller, began = await app.access.admit(OPERATOR), time.monotonic()
            lines = [line.content for line in await app.agent.conversations.read(ConversationRef(caller, "long"))]
            whole = lines[: len(mirrored)] == mirrored and lines[::2] == [question(n) for n in range(len(lines[::2]))]
            print(f"  {label}: {len(lines)} messages, {sum(map(len, lines)) / 1e6:.2f} MB, ", end="")
            print(f"in {time.monotonic() - began:.2f} s; none missing or repeated: {whole}; ", end="")
            print(f"next turn: {(await ask(app, caller, 'hi', 'long'))[-1].type}")


async def main(names):
    for scenario in (refresh, users, requests, long):
        if names and scenario.__name__ not in names:
            continue
        async with server(Path(__file__).with_name("upstreams.py")) as model, server(__file__, "--backend") as backend:
            with tempfile.TemporaryDirectory() as folder:
                settings = {"davepi_url": backend, "anthropic_base_url": model, "anthropic_api_key": "bench"}
                settings |= {"agent_key": "bench", "agent_session_secret": "s" * 32}
                await scenario(settings | {"store_url": f"file:{folder}/store.json", "agent_rate_limit_per_minute": 0})


if __name__ == "__main__":
    role = {"--backend": serve_backend, "--talk": talk}.get(sys.argv[1]) if sys.argv[1:] else None
    uvloop.run(role(sys.argv[2]) if role else main(sys.argv[1:]))
