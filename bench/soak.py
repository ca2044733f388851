"""Many turns through one daemon, to see whether its memory stays flat once its caches are full.

    python -m bench.soak [--turns 20000] [--redis]

The exit code is 1 if a turn failed, or if memory grew by more than 3% over the last third of the run.
"""

import argparse
import asyncio
import contextlib
import itertools
import statistics
import sys
import tempfile
from collections import deque

import aiohttp
import psutil

from bench import daemon
from tests.channels.telegram.harness import TelegramHarness
from tests.fakes.davepi import FakeDavepi
from tests.fakes.llm import FakeLLM, call, say
from tests.fakes.ports import reserve_port
from tests.fakes.redis_server import RedisServer
from tests.turns import until

AT_ONCE = 20
SAMPLES = 40
ALLOWED_GROWTH = 0.03
# Long enough for the largest cache, that of recent conversations, to fill in the first half of the run.
ANSWER = [f"{'word ' * 100}\n\n"] * 6 + ["End."]


def respond(request):
    if "list" in request.user_text and not request.tool_results:
        return call("list_deal")
    if "table" in request.user_text and len(request.tool_results) == 1:
        return call("render_table", {"source": "r1"})
    return say(ANSWER)


class Traffic:
    """Each kind of turn uses ids that have not been seen before."""

    def __init__(self, http, telegram):
        self._http, self._telegram = http, telegram

    async def turn(self, number):
        kinds = [self.unstored, self.stored, self.stored, self.stored_again, self.session] * 2 + [self.telegram]
        question = ("talk", "list", "list as a table")[number % 3]
        await kinds[number % len(kinds)](number, f"Question {number}: {question}. {'Please. ' * 200}")

    async def unstored(self, number, text):
        await self._ask("/chat", message=text, stream=bool(number % 2))

    async def stored(self, number, text):
        await self._ask("/chat", message=text, conversationId=f"conversation-{number}")

    async def stored_again(self, number, text):
        await self.stored(number - 111, text)

    async def session(self, number, text):
        async with self._http.post("/agent/sessions") as response:
            path = f"/agent/sessions/{(await response.json())['sessionId']}"
        await self._ask(f"{path}/messages", text=text)
        if number % 2:
            (await self._http.delete(path)).release()

    async def telegram(self, number, text):
        user = self._telegram.user(number)
        await self._telegram.say(user, text)
        await until(lambda: any(seen.text.endswith("End.") for seen in self._telegram.private(user)), 60)

    async def _ask(self, path, **body):
        async with self._http.post(path, json=body) as response:
            if b"End." not in (reply := await response.read()):
                raise RuntimeError(f"A turn failed: {reply[-300:]}")


async def start(running, on_redis):
    telegram, llm, backend = TelegramHarness(), FakeLLM(), FakeDavepi()
    for fake in (telegram, llm, backend):
        await fake.start()
        running.push_async_callback(fake.stop)
    llm.responder, llm.requests, backend.requests = respond, deque(maxlen=0), deque(maxlen=0)
    owner, port = backend.add_user("owner@example.com", "owner-password"), reserve_port(running)
    for number in range(10):
        backend.insert(owner, "deal", {"title": f"Deal {number}", "amount": number, "stage": "lead"})
    settings = {"davepi_url": backend.url, "davepi_bearer": backend.api_key(owner), "agent_http_port": port}
    settings |= llm.settings() | telegram.settings() | {"telegram_allowed_users": "*", "log_level": "warn"}
    if on_redis:
        redis = RedisServer(running.enter_context(tempfile.TemporaryDirectory()))
        running.push_async_callback(redis.kill)
        settings["store_url"] = (await redis.start()).url
    process = await running.enter_async_context(daemon.running(daemon.SERVE, settings))
    await telegram.ready()
    http = await running.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{port}"))
    return psutil.Process(process.pid), Traffic(http, telegram)


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=20_000)
    parser.add_argument("--redis", action="store_true", help="use Redis in place of a SQLite file")
    options = parser.parse_args()
    numbers, sizes, step = itertools.count(1), [], max(options.turns // SAMPLES, 1)

    async def work():
        while (number := next(numbers)) <= options.turns:
            await traffic.turn(number)
            if number % step == 0:
                sizes.append(process.memory_info().rss / 1e6)
                print(f"{number:>7,} turns: {sizes[-1]:.1f} MB, {process.num_fds()} open files", flush=True)

    async with contextlib.AsyncExitStack() as running:
        process, traffic = await start(running, options.redis)
        async with asyncio.TaskGroup() as workers:
            for _ in range(AT_ONCE):
                workers.create_task(work())
    last_third = sizes[len(sizes) * 2 // 3 :]
    before, after = statistics.median(last_third[:3]), statistics.median(last_third[-3:])
    print(f"Over the last third: {before:.1f} MB to {after:.1f} MB ({after / before - 1:+.1%})")
    return after > before * (1 + ALLOWED_GROWTH)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
