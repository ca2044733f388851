"""Faults in single requests to the fakes, and faults in whole processes."""

import asyncio
import itertools
import random
import signal
import time
from collections import Counter, defaultdict, deque

import aiohttp
from aiohttp import web

from tests.fakes.davepi import FakeDavepi
from tests.fakes.llm import FakeLLM, cut, fail, say, stall
from tests.fakes.ports import reserve_port
from tests.fakes.slack import FakeSlack
from tests.fakes.telegram import FakeTelegram
from tests.fakes.whatsapp import FakeWhatsApp

from .script import TAKE

# The share of requests that meet each of the four faults.
SHARE = 0.015
STALL_SECONDS = 2
# Longer than a lease.
FREEZE_SECONDS = 12


class Dice:
    def __init__(self, seed):
        self.rolling = False
        self.counts = Counter()
        self._random = random.Random(f"requests {seed}")
        self._cut = Counter()

    def unconfirmed(self, answer):
        """How often a platform took an answer and its receipt was cut. The sender can only send it again, or risk
        losing it."""
        return sum(self._cut[take] for take in TAKE.findall(answer))

    def roll(self, service):
        if not self.rolling or self._random.random() >= SHARE * 4:
            return None
        fault = self._random.choice(("429", "500", "stall", "cut"))
        self.counts[f"{service} {fault}"] += 1
        return fault

    async def disturb(self, service, request, serve, throttled):
        """A cut comes after the work is done, so the caller cannot know whether it was."""
        body = await request.read()
        fault = self.roll(service)
        if fault == "429":
            return web.json_response(throttled, status=429, headers={"Retry-After": "1"})
        if fault == "500":
            return web.Response(status=500, text="Server error")
        if fault == "stall":
            await asyncio.sleep(STALL_SECONDS)
        response = await serve(request)
        if fault == "cut" and request.transport:
            request.transport.abort()
            if service != "backend" and b"End." in body:
                self._cut.update(set(TAKE.findall(body.decode(errors="replace"))))
        return response


class Model(FakeLLM):
    def __init__(self, dice, script):
        super().__init__()
        self.requests = deque(maxlen=0)
        begun = say("Answer ")
        steps = {"429": fail(429, 1), "500": fail(500), "stall": begun + stall(), "cut": begun + cut(abort=True)}
        self.responder = lambda request: steps.get(dice.roll("model"), script.respond(request))


class Backend(FakeDavepi):
    def __init__(self, dice):
        super().__init__()
        self._dice, self.port = dice, reserve_port(self)
        # Called with each refresh token that may have been spent.
        self.on_refresh = lambda token: None

    def _middlewares(self):
        return [self._disturb, *super()._middlewares()]

    @web.middleware
    async def _disturb(self, request, handler):
        throttled = {"error": {"code": "RATE_LIMITED", "message": "Too many requests"}}
        response = await self._dice.disturb("backend", request, handler, throttled)
        if request.path == "/auth/refresh" and response.status != 429:
            self.on_refresh((await request.json())["refreshToken"])
        return response


class Slack(FakeSlack):
    def __init__(self, dice):
        super().__init__()
        self._dice, self.rates = dice, {}
        # By channel and thread.
        self.chats = defaultdict(list)

    async def start(self):
        await super().start()
        await self._http.close()
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))

    async def _api(self, request):
        return await self._dice.disturb("slack", request, super()._api, {"ok": False, "error": "ratelimited"})

    def _show(self, message):
        message.at = time.time()
        self.chats[message.channel, message.thread_ts].append(message)
        return super()._show(message)


class Telegram(FakeTelegram):
    def __init__(self, dice):
        super().__init__()
        self._dice = dice

    async def _serve(self, request):
        throttled = {"ok": False, "description": "Too Many Requests", "parameters": {"retry_after": 1}}
        return await self._dice.disturb("telegram", request, super()._serve, throttled)

    def _keep(self, chat, *arguments, **fields):
        sent = super()._keep(chat, *arguments, **fields)
        self.messages[chat][-1].at = time.time()
        return sent


class WhatsApp(FakeWhatsApp):
    def __init__(self, dice):
        super().__init__()
        # These people write far faster than the limit on one recipient allows for.
        self._dice, self.rate = dice, (1000, 1000)
        self._chats, self._sorted = defaultdict(list), 0

    async def start(self):
        await super().start()
        await self._http.close()
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))

    def chat(self, user):
        for message in self.messages[self._sorted :]:
            self._chats[message.to].append(message)
        self._sorted = len(self.messages)
        return self._chats[user]

    async def _send(self, request):
        throttled = {"error": {"code": 130429, "message": "Rate limit hit"}}
        return await self._dice.disturb("whatsapp", request, super()._send, throttled)


class Outages:
    """One after every so many turns, and one at a time."""

    def __init__(self, seed, every, replicas, redis, backend, counts):
        self._every, self._replicas, self._redis, self._backend, self._counts = every, replicas, redis, backend, counts
        self._random = random.Random(f"outages {seed}")
        first = [self.replica_killed, self.redis_restarted, self.backend_restarted]
        later = [*first, self.replica_killed, self.replica_killed, self.replica_terminated, self.replica_frozen]
        shuffled = (self._random.sample(later, len(later)) for _ in itertools.count())
        self._deck = itertools.chain(first, itertools.chain.from_iterable(shuffled))
        self._turns, self._gate, self._current = 0, asyncio.Lock(), None

    async def before_turn(self, tasks):
        """Traffic waits here if an outage is due before the last has ended, so a slow machine meets just as many."""
        async with self._gate:
            self._turns += 1
            if self._every and self._turns % self._every == 0:
                if self._current:
                    await self._current
                self._current = tasks.create_task(self._strike(next(self._deck)))

    async def _strike(self, outage):
        await asyncio.sleep(self._random.uniform(0.1, 0.8))
        self._counts[outage.__name__.replace("_", " ")] += 1
        await outage()

    async def replica_killed(self):
        await self._restart(signal.SIGKILL)

    async def replica_terminated(self):
        await self._restart(signal.SIGTERM)

    async def replica_frozen(self):
        process = self._random.choice(self._replicas).process
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(FREEZE_SECONDS)
        process.send_signal(signal.SIGCONT)

    async def redis_restarted(self):
        await self._redis.kill()
        await asyncio.sleep(self._random.uniform(0, 2))
        await self._redis.start()

    async def backend_restarted(self):
        await self._backend.stop()
        await asyncio.sleep(self._random.uniform(0, 1))
        await self._backend.start()

    async def _restart(self, number):
        replica = self._random.choice(self._replicas)
        await replica.end(number)
        await replica.start()
