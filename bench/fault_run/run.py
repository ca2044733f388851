"""One run from start to verdict."""

import asyncio
import contextlib
import signal
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from davepi_agent.davepi.memory.mirror import SWEEP_SECONDS
from tests.fakes.redis_server import RedisServer
from tests.fakes.telegram import TOKEN

from . import checker
from .chat_traffic import ChatPerson, SlackPerson, TelegramPerson
from .cluster import Balancer, Replica
from .faults import Backend, Dice, Model, Outages, Slack, Telegram
from .person import PASSWORD, Tenant
from .script import Script
from .web_traffic import WebPerson

REPLICAS = 3
FLUSHES = 4
SETTINGS = {
    "agent_auth_mode": "per-user",
    "agent_session_secret": "a-session-secret-of-more-than-32-characters",
    "agent_cookie_secure": "false",
    "agent_key": "fault-run",
    "agent_http_port": 0,
    "agent_rate_limit_per_minute": 0,
    "agent_approval_timeout_ms": 4000,
    "agent_shutdown_seconds": 1,
    "llm_timeout_seconds": 3,
    "llm_context_tokens": 8000,
    "telegram_bot_token": TOKEN,
    "telegram_poll_backoff_ms": 200,
}


@dataclass
class Run:
    seed: int
    turns: int
    # On each channel.
    people_each: int = 40
    # The turns between two outages. 0: none.
    outage_every: int = 150
    without: tuple = ()
    limit_seconds: float = 1200
    script: Script = field(default_factory=Script)
    people: list = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    notes: list = field(default_factory=list)
    # Each is (kind, description).
    violations: list = field(default_factory=list)

    async def execute(self, folder):
        """`folder` gets Redis's files and the replicas' logs."""
        async with contextlib.AsyncExitStack() as self._running:
            try:
                async with asyncio.timeout(self.limit_seconds):
                    await self._start(folder)
                    await self._talk()
                    await self._check()
            except TimeoutError:
                self.violations.append(("timeout", f"the run had not ended after {self.limit_seconds:g} s"))

    async def _start(self, folder):
        self._dice, self._replicas = Dice(self.seed), []
        dice, self.faults = self._dice, self._dice.counts
        self._redis, self._backend = RedisServer(folder, sync="always"), Backend(dice)
        self._running.push_async_callback(self._redis.kill)
        await self._redis.start()
        model, slack, telegram = Model(dice, self.script), Slack(dice), Telegram(dice)
        web, events = Balancer(self._replicas, "http"), Balancer(self._replicas, "slack")
        for part in (self._backend, model, slack, telegram, web, events):
            await part.start()
            self._running.push_async_callback(part.stop)
        slack.events_url = f"{events.url}/slack/events"
        self._populate(web.url, slack, telegram)

        urls = {"store_url": self._redis.url, "davepi_url": self._backend.url, "telegram_api_url": telegram.url}
        settings = SETTINGS | urls | {"agent_link_base_url": web.url} | model.settings() | slack.settings()
        for number in range(REPLICAS):
            self._replicas.append(replica := Replica(settings, self.without, folder / f"replica-{number}.log"))
            self._running.push_async_callback(replica.end, signal.SIGKILL)
        await _all(replica.start() for replica in self._replicas)
        await _all(person.link() for person in self.people)

    def _populate(self, url, slack, telegram):
        backend, tenants = self._backend, []
        backend.access_ttl = 86_400
        for resource in ("secret", "note"):
            backend.add_schema(resource, {"text": "String"})
        for number in range(self.people_each):
            user = backend.add_user(f"tenant{number}@example.com", PASSWORD)
            tenants.append(Tenant(user.id, user.email, f"secret{number}x"))
            backend.insert(user, "secret", {"text": tenants[-1].secret})
        # On the web one tenant is one person. In the chats, two people share each.
        for kind, sharing in ((WebPerson, 1), (partial(SlackPerson, slack), 2), (partial(TelegramPerson, telegram), 2)):
            group = [kind(n, tenants[n // sharing], self.script, url, self.seed) for n in range(self.people_each)]
            for place, person in enumerate(group):
                person.neighbour = group[place - 1]
                self._running.push_async_callback(person.http.close)
            self.people += group

    async def _talk(self):
        outages = Outages(self.seed, self.outage_every, self._replicas, self._redis, self._backend, self.faults)
        each, extra = divmod(self.turns, len(self.people))
        self._dice.rolling = True
        async with asyncio.TaskGroup() as tasks:
            for place, person in enumerate(self.people):
                tasks.create_task(person.talk(each + (place < extra), partial(outages.before_turn, tasks)))
        self._dice.rolling = False

    async def _check(self):
        script = self.script
        await _all(person.look() for person in self.people if isinstance(person, ChatPerson))
        stored = {person: await person.transcripts() for person in self.people if isinstance(person, WebPerson)}
        in_backend = await self._check_mirror()
        self.notes = self._backend.rows("note")
        self.violations += [
            *checker.unanswered(script),
            *checker.writes(script, self.notes),
            *checker.crossings(script, self.people),
            *checker.transcripts(script, stored, "the stored transcript"),
            *in_backend,
            *checker.crashes(self._replicas),
        ]

    async def _check_mirror(self):
        """A replica that stops copies transcripts to the backend for a few seconds, and leaves the rest to the next."""
        replicas = self._replicas
        for left in reversed(range(1 if self.without else FLUSHES)):
            await _all(replica.end(signal.SIGTERM) for replica in replicas)
            copies = checker.mirrored(self.people, self._backend.rows("conversation"))
            violations = list(checker.transcripts(self.script, copies, "the backend's transcript"))
            if not violations or not left:
                break
            await _all(replica.start() for replica in replicas)
            if left == 1:
                # On a busy machine, a new replica's whole flush can go on loading the SDK or waiting for a lease.
                await asyncio.sleep(SWEEP_SECONDS)
        return violations


async def _all(jobs):
    async with asyncio.TaskGroup() as tasks:
        for job in jobs:
            tasks.create_task(job)
