"""A person on any chat platform."""

import asyncio
import contextlib
import re
import time

from ..person import PATIENCE_SECONDS, Person
from ..script import ANSWER, TAG

# The share of messages that the platform delivers a second time.
REPEATED = 0.2
LOOK_SECONDS = 0.2
# A question that met an ended link is taken up again once its sender has signed in.
RELINK_SECONDS = 20
# Messages that do not end a turn: half an answer, those about an approval or a link, and cards.
PASSING = re.compile(
    r"Answer|This needs your approval|(Create|Update) |Approved[.,]|.*so it was not done\.$"
    r"|I'll answer that once|You are linked|Only the person who asked|This request is no longer"
    r"|I'm answering you in a private|The list of all"
)
QUESTION = re.compile(r"This needs your approval|Do you approve all")
ABOUT_A_MESSAGE = re.compile(r"Answer|This needs your approval|I was interrupted")
TYPED_APPROVAL = re.compile(r'Reply "approve (\w+)"')
LINK = re.compile(r"http://\S+/link/\S+")


class ChatPerson(Person):
    """Sends one message at a time, so a notice that names no message is about the latest."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._latest, self._read, self._linking_until = None, set(), 0

    def chat(self):
        """The messages that are meant for this person."""
        raise NotImplementedError

    def compose(self, text):
        """An event for a private message."""
        raise NotImplementedError

    async def send(self, event):
        raise NotImplementedError

    async def press(self, presser, question, button):
        raise NotImplementedError

    def address(self, text):
        """The event for a question, and the id of its conversation."""
        return self.compose(text), self.user

    def is_lasting(self, shown):
        return True

    async def link(self):
        await self.send(self.compose("help"))
        while "You are linked" not in "".join(self.heard):
            await asyncio.sleep(LOOK_SECONDS)
            await self.look()

    async def take_turn(self, verb, **fields):
        self._latest = message = self.script.write(self, verb, **fields)
        event, message.conversation = self.address(message.text)
        self._linking_until, repeated = 0, self.random.random() < REPEATED
        await self.send(event)
        message.accepted = True
        if repeated:
            await self.send(event)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not message.answers and (not message.notice or time.monotonic() < self._linking_until):
                    await asyncio.sleep(LOOK_SECONDS)
                    await self.look()
        # The time may have gone on a press that was never acknowledged. What came meanwhile is about this message.
        await self.look()
        return message

    async def look(self):
        for shown in self.chat():
            if id(shown) not in self._read and self.is_lasting(shown):
                self._read.add(id(shown))
                self.heard.append(shown.text)
                await self._react(shown, shown.text)

    async def _react(self, shown, text):
        # A card has a field's old text, and then the new. Other notices may name a record by an old message's tag.
        named = TAG.findall(text) if ABOUT_A_MESSAGE.match(text) else []
        message = self.script.messages[named[-1]] if named else self._latest
        # Its sources may follow it.
        if answer := ANSWER.match(text):
            message.answers[answer[0]] += 1
        elif QUESTION.match(text) and (shown.buttons or TYPED_APPROVAL.search(text)):
            await self._decide(message, shown)
        elif not PASSING.match(text):
            if message:
                message.notice = message.notice or text
            if link := LINK.search(text):
                await self.sign_in(link[0])
            if link or "link it again" in text:
                self._linking_until = time.monotonic() + RELINK_SECONDS

    async def _decide(self, message, question):
        buttons, typed = list(question.buttons), TYPED_APPROVAL.search(question.text)
        if buttons:
            await self.press(self.neighbour, question, buttons[0])
        if message.decision == "ignore" or (buttons and len(buttons) < 2):
            return
        message.consented = message.decision == "approve"
        if typed:
            await self.send(self.compose(f"{message.decision} {typed[1]}"))
        else:
            for _ in range(2):
                await self.press(self, question, buttons[not message.consented])
