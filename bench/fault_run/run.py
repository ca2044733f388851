"""One run from start to verdict."""

import asyncio
import contextlib
import signal
from dataclasses import dataclass, field
from functools import partial

from davepi_agent.davepi.memory.mirror import SWEEP_SECONDS
from tests.fakes.redis_server import RedisServer

from . import checker
from .cluster import Replica
from .faults import Outages
from .traffic import KINDS
from .world import World

FLUSHES = 4
SETTINGS = {
    "agent_auth_mode": "per-user",
    "agent_session_secret": "a-session-secret-of-more-than-32-characters",
    "agent_cookie_secure": "false",
    "agent_key": "fault-run",
    "agent_http_port": 0,
    "agent_rate_limit_per_minute": 0,
    "agent_shutdown_seconds": 1,
    "agent_turn_timeout_seconds": 100,
    "llm_context_tokens": 8000,
}


@dataclass
class Run:
    seed: int
    turns: int
    # On each of the four channels, and as many again in the two rooms.
    people_each: int = 24
    replicas: int = 3
    # The turns between two outages. 0: none.
    outage_every: int = 150
    # How long the replicas wait for a silent model, and twice as long for a decision. On a busy machine, a shorter
    # time would count the run's own slowness as the product's failures.
    wait_seconds: float = 10
    # The share of turns that may end in a notice of failure.
    most_notices: float = 0.1
    kinds: tuple = KINDS
    without: tuple = ()
    limit_seconds: float = 3600
    # Each is (kind, description).
    violations: list = field(default_factory=list)
    # For the report: counts, by title.
    figures: dict = field(default_factory=dict)

    async def execute(self, folder):
        """`folder` gets Redis's files and the replicas' logs."""
        async with contextlib.AsyncExitStack() as running:
            self.world = World(self.seed, self.people_each, running)
            self._traffic = [kind(self.world) for kind in self.kinds]
            try:
                async with asyncio.timeout(self.limit_seconds):
                    await self._start(folder)
                    await self._talk()
                    await self._check()
            except TimeoutError:
                self.violations.append(("timeout", f"the run had not ended after {self.limit_seconds:g} s"))

    async def _start(self, folder):
        world, self._redis = self.world, RedisServer(folder, sync="always")
        world.running.push_async_callback(self._redis.kill)
        await self._redis.start()
        world.settings |= SETTINGS | {
            "store_url": self._redis.url,
            "llm_timeout_seconds": self.wait_seconds,
            "agent_approval_timeout_ms": int(self.wait_seconds * 2000),
        }
        await world.start()
        for traffic in self._traffic:
            await traffic.prepare()
        (folder / "agent.toml").write_text("".join(world.agent_file))
        for number in range(self.replicas):
            world.replicas.append(replica := Replica(world.settings, self.without, folder / f"replica-{number}.log"))
            world.running.push_async_callback(replica.end, signal.SIGKILL)
        await _all(replica.start() for replica in world.replicas)
        await _all(person.link() for person in world.people)

    async def _talk(self):
        world = self.world
        outages = Outages(self.seed, self.outage_every, world.replicas, self._redis, world.backend, world.dice.counts)
        each, extra = divmod(self.turns, len(world.people))
        for traffic in self._traffic:
            traffic.begin()
        world.dice.rolling = True
        async with asyncio.TaskGroup() as tasks:
            for place, person in enumerate(world.people):
                tasks.create_task(person.talk(each + (place < extra), partial(outages.before_turn, tasks)))
        world.dice.rolling = False
        for traffic in self._traffic:
            traffic.calm()
        await _all(person.ask_once_more() for person in world.people)

    async def _check(self):
        world, script = self.world, self.world.script
        await _all(traffic.finish() for traffic in self._traffic)
        await _all(person.look() for person in world.people)
        in_backend = await self._check_mirror()
        self.violations += [
            *checker.answers(script, world.people, world.dice, self.most_notices),
            *checker.writes(script, world.backend.rows("note")),
            *checker.crossings(script, world.people),
            *in_backend,
            *checker.crashes(world.replicas),
        ]
        for traffic in self._traffic:
            self.violations += traffic.violations()
            self.figures |= traffic.figures()

    async def _check_mirror(self):
        """A replica that stops copies transcripts to the backend for a few seconds, and leaves the rest to the next."""
        world = self.world
        for left in reversed(range(1 if self.without else FLUSHES)):
            await _all(replica.end(signal.SIGTERM) for replica in world.replicas)
            copies = checker.mirrored(world.people, world.backend.rows("conversation"))
            violations = list(checker.transcripts(world.script, copies, "the backend's transcript"))
            if not violations or not left:
                break
            await _all(replica.start() for replica in world.replicas)
            if left == 1:
                # On a busy machine, a new replica's whole flush can go on loading the SDK or waiting for a lease.
                await asyncio.sleep(SWEEP_SECONDS)
        return violations


async def _all(jobs):
    async with asyncio.TaskGroup() as tasks:
        for job in jobs:
            tasks.create_task(job)
