"""What every person in the run has: a tenant, a browser, a neighbour and a plan."""

import asyncio
import contextlib
import random

import aiohttp

from .script import DECISIONS

PASSWORD = "a-password"
# A message that has had neither an answer nor a notice by then is lost.
PATIENCE_SECONDS = 120
RETRY_SECONDS = 0.5
# The first try may only find that a link has ended.
LAST_TRIES = 3


class Person:
    channel = ""
    # The heading under which the report counts their messages.
    group = ""

    def __init__(self, world, number, tenant):
        self.world, self.script, self.number, self.tenant = world, world.script, number, tenant
        self.random = random.Random(f"{self} {world.seed}")
        # Someone else on the same channel, who tries to approve this person's writes.
        self.neighbour = None
        # All that the agent showed them.
        self.heard = []
        self.recovered, self.sign_ins = False, 0
        self.http = aiohttp.ClientSession(
            world.url,
            connector=aiohttp.TCPConnector(force_close=True),
            cookie_jar=aiohttp.CookieJar(unsafe=True),
            read_bufsize=2**20,
        )

    def __str__(self):
        return f"{self.group} person {self.number}"

    async def link(self):
        raise NotImplementedError

    async def take_turn(self, verb, **fields):
        """Send one message, and return it once it has been answered or given up."""
        raise NotImplementedError

    async def look(self):
        """Read what has come since."""

    async def sign_in(self, link):
        form = {"email": self.tenant.user.email, "password": PASSWORD}
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                async with self.http.post(f"/link/{link.rpartition('/')[2]}", data=form) as response:
                    if response.status < 500 and response.status != 429:
                        self.sign_ins += response.ok
                        return
            await asyncio.sleep(RETRY_SECONDS)

    async def talk(self, turns, before_turn):
        verbs = self.script.verbs
        for verb in self.random.choices(list(verbs), [each.weight for each in verbs.values()], k=turns):
            (decision,) = self.random.choices(list(DECISIONS), list(DECISIONS.values()))
            await before_turn()
            await self.take_turn(verb, decision=decision if verbs[verb].writes else "", counted=True)

    async def ask_once_more(self):
        for _ in range(LAST_TRIES):
            if self.tenant.secret in "".join((await self.take_turn("read")).answers):
                self.recovered = True
                return
