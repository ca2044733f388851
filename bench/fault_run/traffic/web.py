"""People who talk to the agent over HTTP, as the web chat does."""

import asyncio
import contextlib
import json
import re

import aiohttp

from .. import checker
from ..person import PATIENCE_SECONDS, RETRY_SECONDS, Person
from ..world import Traffic

# Everyone uses the same ids.
CONVERSATIONS = ("first", "second")
CODE = re.compile(r"approve (?:[A-Z]\d){3,5}")


class WebPerson(Person):
    channel = group = "http"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        # What a neighbour was given of this person's turns.
        self.exposed = []

    async def link(self):
        async with self.http.post("/chat", json={"message": "Hello"}) as response:
            await self.sign_in((await response.json())["error"]["linkUrl"])

    async def take_turn(self, verb, **fields):
        conversation, live = self.random.choice(CONVERSATIONS), self.random.random() < 0.7
        hang_up = self.random.random() < 0.1
        message = await self._ask(verb, conversation, live, hang_up, **fields)
        if code := CODE.search("".join(message.answers)):
            await self.neighbour._ask("code", conversation, text=code[0])
            if message.decision == "approve":
                message.consented = True
                await asyncio.gather(*(self._ask("code", each, text=code[0]) for each in CONVERSATIONS))
        return message

    async def transcripts(self):
        return {conversation: await self._history(conversation) for conversation in CONVERSATIONS}

    async def _history(self, conversation):
        """The last outage may have only just ended."""
        while True:
            async with self.http.get(f"/conversations/{conversation}") as response:
                if response.status in (200, 401, 404):
                    return (await response.json()).get("history", [])
            await asyncio.sleep(RETRY_SECONDS)

    async def _ask(self, verb, conversation, live=False, hang_up=False, **fields):
        """Send until a message is accepted, and follow it to its end."""
        while True:
            message = self.script.write(self, verb, conversation=conversation, **fields)
            body = {"message": message.text, "conversationId": conversation, "approvals": live}
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS), self.http.post("/chat", json=body) as response:
                    if response.status == 200:
                        message.accepted = True
                        await self._follow(message, response, hang_up)
                    elif response.status == 401:
                        await self.sign_in((await response.json())["error"]["linkUrl"])
            if message.accepted:
                return message
            await asyncio.sleep(RETRY_SECONDS)

    async def _follow(self, message, response, hang_up):
        path, last = f"/turns/{response.headers['X-Turn-Id']}/events", "0"
        if hang_up:
            response.close()
            if await self.neighbour._status("GET", path) == 200:
                self.exposed.append(message.tag)
        else:
            last = await self._read(message, response, last)
        while message.outcome == "lost":
            await asyncio.sleep(RETRY_SECONDS)
            with contextlib.suppress(aiohttp.ClientError):
                async with self.http.get(path, headers={"Last-Event-ID": last}) as resumed:
                    if resumed.status == 404:
                        return
                    if resumed.status == 401:
                        await self.sign_in((await resumed.json())["error"]["linkUrl"])
                    last = await self._read(message, resumed, last)

    async def _read(self, message, response, last):
        """Returns the id of the last whole frame."""
        with contextlib.suppress(aiohttp.ClientError):
            while (frame := await response.content.readuntil(b"\n\n")).endswith(b"\n\n"):
                self.heard.append(frame.decode())
                fields = dict(line.split(": ", 1) for line in frame.decode().splitlines() if line)
                last = fields.get("id", last)
                await self._react(message, fields.get("event"), json.loads(fields.get("data", "{}")))
        return last

    async def _react(self, message, event, data):
        if event == "final":
            message.answers[data["text"]] += 1
        elif event == "error":
            message.notice = data["message"]
        elif event == "pending_approval":
            path = f"/approvals/{data['approvalId']}"
            await self.neighbour._status("POST", path, json={"approved": True})
            if message.decision != "ignore":
                message.consented = message.decision == "approve"
                presses = (self._status("POST", path, json={"approved": message.consented}) for _ in range(2))
                if 200 in await asyncio.gather(*presses) and message.consented:
                    message.confirmed = data["approvalId"]

    async def _status(self, method, path, **body):
        with contextlib.suppress(aiohttp.ClientError):
            async with self.http.request(method, path, **body) as response:
                return response.status
        return None


class WebChats(Traffic):
    async def prepare(self):
        # On the web, one tenant is one person.
        self._people = self.world.populate(WebPerson, sharing=1)

    async def finish(self):
        self._stored = {person: await person.transcripts() for person in self._people}

    def violations(self):
        yield from checker.transcripts(self.world.script, self._stored, "the stored transcript")
        for person in self._people:
            for tag in person.exposed:
                yield "crossed", f"the events of {tag} of {person} were given to {person.neighbour}"
