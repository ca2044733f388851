"""A turn's numbered events, for any number of readers. No reader can hold up the writer."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator

from .events import Done, Event, Failed, Token
from .requests import TurnRequest


class Feed:
    def __init__(self, turn_id: str, request: TurnRequest | None = None) -> None:
        self.turn_id = turn_id
        # What the turn was asked. None only where a restart of a shared store has lost it.
        self.request = request
        # An event's number is its position here.
        self.events: list[Event] = []
        self.finished = False
        self.first_token_at: float | None = None
        self._grown = asyncio.Event()

    def emit(self, event: Event) -> None:
        if self.finished:
            return
        self.events.append(event)
        if not isinstance(event, Token):
            self.finished = isinstance(event, (Done, Failed))
        elif self.first_token_at is None:
            self.first_token_at = time.monotonic()
        self._grown.set()
        self._grown.clear()

    def latest_text(self) -> str:
        """What was said since the last event of any other kind."""
        latest = itertools.takewhile(lambda event: isinstance(event, Token), reversed(self.events))
        said = ""
        for event in reversed(list(latest)):
            assert isinstance(event, Token)
            said = event.added_to(said)
        return said

    async def after(self, count: int) -> list[Event]:
        """Every event past the first `count`, waiting for at least one. Empty once there will be no more."""
        while len(self.events) <= count and not self.finished:
            await self._grown.wait()
        return self.events[count:]

    async def __aiter__(self) -> AsyncIterator[Event]:
        count = 0
        while batch := await self.after(count):
            count += len(batch)
            for event in batch:
                yield event
