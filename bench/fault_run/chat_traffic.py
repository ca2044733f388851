"""People who talk to the agent on Slack and Telegram."""

import asyncio
import contextlib
import re

import aiohttp

from tests.channels.slack.harness import is_draft
from tests.fakes.slack import dm_of

from .person import PATIENCE_SECONDS, Person
from .script import ANSWER, TAG

# The share of messages that the platform delivers a second time.
REPEATED = 0.2
LOOK_SECONDS = 0.05
SLACK_ACK_SECONDS = 3
# Messages that do not end a turn: half an answer, and those about an approval.
PASSING = re.compile(r"Answer|This needs your approval|Approved\.|.*so it was not done\.$|I'll answer that once")
# Failures that can come between an answer's last word and its saving.
LATE_FAILURE = re.compile(r"The agent's store is not|The agent is restarting, so|This was interrupted")
TYPED_APPROVAL = re.compile(r'Reply "approve (\w+)"')


class ChatPerson(Person):
    """Sends one message at a time, so a notice that names no message is about the latest."""

    def __init__(self, platform, *arguments):
        super().__init__(*arguments)
        self.platform = platform
        self._latest, self._read = None, set()

    async def link(self):
        await self.send(self.compose("help"))
        await self.sign_in((await self._wait_for(r"http://\S+"))[0])
        await self._wait_for("You are linked")

    async def take_turn(self, intent):
        self._latest = message = self.script.write(self, intent)
        event, repeated = self.compose(message.text), self.random.random() < REPEATED
        await self.send(event)
        message.accepted = True
        if repeated:
            await self.send(event)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while message.outcome == "lost":
                    await asyncio.sleep(LOOK_SECONDS)
                    await self.look()

    async def look(self):
        for shown in self.chat():
            if id(shown) in self._read or not self.is_lasting(shown):
                continue
            self._read.add(id(shown))
            text = shown.text
            if LATE_FAILURE.match(text) and (answer := ANSWER.fullmatch(self.heard[-1])):
                self.script.messages[answer[1]].retracted = True
            self.heard.append(text)
            named = TAG.search(text)
            message = self.script.messages[named[0]] if named else self._latest
            if ANSWER.fullmatch(text):
                message.answers.add(text)
            elif shown.buttons or TYPED_APPROVAL.search(text):
                await self._decide(message, shown)
            elif message and not PASSING.match(text):
                message.notice = text

    async def _decide(self, message, question):
        buttons, typed = question.buttons, TYPED_APPROVAL.search(question.text)
        if buttons:
            await self.press(self.neighbour, question, buttons[0])
        if message.intent == "ignore":
            return
        message.consented = message.intent == "approve"
        if typed:
            await self.send(self.compose(f"{message.intent} {typed[1]}"))
        else:
            for _ in range(2):
                await self.press(self, question, buttons[not message.consented])

    async def _wait_for(self, pattern):
        while not (found := re.search(pattern, "\n".join(self.heard))):
            await asyncio.sleep(LOOK_SECONDS)
            await self.look()
        return found


class SlackPerson(ChatPerson):
    channel = "slack"

    @property
    def user(self):
        return f"U{self.number:05}"

    def chat(self):
        return self.platform.chats[dm_of(self.user)]

    def is_lasting(self, shown):
        return not shown.only_for and not is_draft(shown)

    def compose(self, text):
        return self.platform.dm(self.user, text)

    async def send(self, event):
        retry = 0
        while not await self._deliver(event, retry):
            retry += 1
            await asyncio.sleep(1)

    async def press(self, presser, question, button):
        await self._deliver(self.platform.press(presser.user, question, button))

    async def _deliver(self, event, retry=0):
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            return await asyncio.wait_for(self.platform.deliver(event, retry), SLACK_ACK_SECONDS)
        return False


class TelegramPerson(ChatPerson):
    channel = "telegram"

    @property
    def user(self):
        return str(1000 + self.number)

    def chat(self):
        return self.platform.messages[int(self.user)]

    def is_lasting(self, shown):
        return True

    def compose(self, text):
        return self.platform.message(int(self.user), text)

    async def send(self, event):
        self.platform.push(message=event)

    async def press(self, presser, question, button):
        self.platform.press(int(presser.user), int(self.user), question.id, button[1])
