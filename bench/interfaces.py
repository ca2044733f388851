"""One way to ask for each interface. `ask` returns the answer's text once it is whole."""

import asyncio
import contextlib
import importlib
import json

import aiohttp

from tests.fakes.ports import reserve_port
from tests.turns import until

OWNER = {"email": "owner@example.com", "password": "owner-password"}


class Chat:
    arguments = ()

    async def prepare(self, stack):
        """Start what must be there before the daemon, and return the daemon's settings."""
        port = reserve_port(self)
        self.url = f"http://127.0.0.1:{port}"
        self.http = await stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.CookieJar(unsafe=True), read_bufsize=2**22
            )
        )
        return {"agent_http_port": port}

    async def connect(self, daemon):
        async with asyncio.timeout(60):
            while True:
                with contextlib.suppress(aiohttp.ClientError):
                    async with self.http.get(f"{self.url}/health"):
                        return
                await asyncio.sleep(0.05)

    async def ask(self, person, question, history):
        return await self.stream("/chat", {"message": question, "history": history})

    async def stream(self, path, body):
        async with self.http.post(self.url + path, json=body, raise_for_status=True) as response:
            events = [json.loads(line[5:]) async for line in response.content if line.startswith(b"data:")]
        return "".join(event["text"] for event in events if event.get("type") == "token")


class Stored(Chat):
    """The history is sent once, and is the conversation's from then on."""

    def __init__(self):
        self._begun = set()

    async def ask(self, person, question, history):
        first = [] if person in self._begun else history
        self._begun.add(person)
        return await self.stream("/chat", {"message": question, "history": first, "conversationId": f"c{person}"})


class PerUser(Stored):
    async def prepare(self, stack):
        linked = {"agent_auth_mode": "per-user", "agent_session_secret": "s" * 32, "agent_cookie_secure": False}
        return await super().prepare(stack) | linked | {"agent_link_base_url": self.url, "davepi_bearer": ""}

    async def connect(self, daemon):
        await super().connect(daemon)
        async with self.http.get(f"{self.url}/me") as refusal:
            link = (await refusal.json())["error"]["linkUrl"]
        await self.http.post(link, data=OWNER, raise_for_status=True)


class Sessions(Chat):
    def __init__(self):
        self._sessions = {}

    async def ask(self, person, question, history):
        if person not in self._sessions:
            async with self.http.post(f"{self.url}/agent/sessions") as response:
                self._sessions[person] = (await response.json())["sessionId"]
        return await self.stream(f"/agent/sessions/{self._sessions[person]}/messages", {"text": question})


class PythonApi:
    arguments = ("api",)

    async def prepare(self, stack):
        return {}

    async def connect(self, daemon):
        self._daemon = daemon

    async def ask(self, person, question, history):
        self._daemon.process.stdin.write(f"{question}\n".encode())
        return await until(lambda: self._daemon.answers.pop(question, None), 120)


class Platform:
    arguments = ()

    def __init__(self, harness):
        self._name = harness.lower()
        self.chat = getattr(importlib.import_module(f"tests.channels.{self._name}.harness"), f"{harness}Harness")()

    async def prepare(self, stack):
        await self.chat.start()
        stack.push_async_callback(self.chat.stop)
        return self.chat.settings() | {f"{self._name}_allowed_users": "*", "agent_http_port": 0}

    async def connect(self, daemon):
        await self.chat.ready()

    async def ask(self, person, question, history):
        user = self.chat.user(person)
        earlier = len(self.chat.private(user))
        await self.chat.say(user, question)
        async with asyncio.timeout(120):
            while "end." not in (text := " ".join(seen.text for seen in self.chat.private(user)[earlier:])):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        return text
