"""What becomes of each message: a refusal, a link, a command or a turn."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Literal

from aiolimiter import AsyncLimiter

from davepi_agent.core.callers import Caller, Sender
from davepi_agent.core.channel import Destination
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError, LeaseLost, NotAllowed, Overloaded, RateLimited, Unlinked
from davepi_agent.core.events import Done, Event, Failed, Token
from davepi_agent.core.parts import text_of
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.core.settings import EnvSettings, Lowercase
from davepi_agent.render.tables import clip

from .commands import Command, command_in, help_text
from .errors import PlatformError, Refused
from .inbox import MAX_WAITING, Begin, Inbox, InboxEntry
from .incoming import Incoming
from .invitations import Invitations
from .outbox import SENT_PRIVATELY, Outbox
from .platform import Platform
from .presenter import Presenter
from .questions import Questions
from .sender import persist

log = logging.getLogger(__name__)

URGENT = "urgent "
PREVIEW_BURST = 8
CLOSE_SECONDS = 5
NO_ATTACHMENTS = "I can only read text, so I can't open photos, voice notes or files."
NO_ANSWER = "I have no answer to that. Try asking in another way."
TOO_MANY = "Too many messages are waiting, so I skipped that one. Send it again once I have caught up."
HELD_UP = 'I\'ll answer that once the request above is approved or rejected. Whoever asked can also send "stop".'
INTERRUPTED = (
    'I was interrupted while answering "{}". If you asked for a change, check whether it was made before asking again.'
)


class DeliverySettings(EnvSettings):
    agent_group_replies: Annotated[Literal["private", "public"], Lowercase] = "private"


class Dispatcher:
    def __init__(self, platform: Platform) -> None:
        self._platform, self._host = platform, platform.host
        self.questions = Questions(platform.host, platform.name)
        self._settings = platform.host.read_settings(DeliverySettings)
        self._inbox = Inbox(platform.host.store, platform.name, self._handle)
        self._outbox = Outbox(platform)
        self._invitations = Invitations(platform, self._outbox, self.receive)
        self._notices = Tasks()

    def open(self, tasks: Tasks) -> None:
        tasks.spawn(self._inbox.sweep(self._platform.limits.sweep_seconds))
        if self._host.linking:
            self._host.linking.on_linked(self._platform.name, self._invitations.linked)

    def pause(self) -> None:
        # With no other replica to leave them to, messages go on to the agent, which says that it is restarting.
        if self._host.store.shared:
            self._inbox.serves = lambda lane: lane.startswith(URGENT)

    async def close(self) -> None:
        await self._inbox.close(CLOSE_SECONDS)
        await self._notices.close(1)

    async def receive(self, message: Incoming) -> None:
        command, lane = command_in(message.text), self._lane(message)
        lane = URGENT + lane if command and command.urgent else lane
        ahead = await self._inbox.add(lane, message)
        if ahead == MAX_WAITING:
            self._notices.spawn(self._outbox.tell_sparingly(message, TOO_MANY))
        # An answer moved here from a room holds up a lane in which nothing is ahead.
        elif (ahead or (ahead == 0 and self._host.linking)) and await self.questions.holding_up(lane):
            self._notices.spawn(self._outbox.tell_sparingly(message, HELD_UP))

    async def post(self, destination: Destination, caller: Caller, events: Sequence[Event]) -> None:
        streamed = any(isinstance(event, Token) for event in events)
        try:
            async with self._outbox.open(destination, None) as out:
                presenter = Presenter(out, self.questions, caller)
                for event in events:
                    if isinstance(event, Done) and not streamed:
                        await presenter.take(Token(event.text))
                    await presenter.take(event)
        except PlatformError as error:
            self._outbox.lost(error)
            raise AgentError(f"The post to {self._platform.name} chat {destination.chat} failed: {error}") from None

    @cached_property
    def _budget(self) -> AsyncLimiter:
        per_second = self._platform.limits.previews_per_minute / 60
        burst = max(PREVIEW_BURST, per_second)
        return AsyncLimiter(burst, burst / per_second)

    def _lane(self, message: Incoming) -> str:
        # People with rights of their own have conversations of their own, in a room too.
        return f"{message.conversation} {message.user_id}" if self._host.linking else message.conversation

    async def _handle(self, entry: InboxEntry, begin: Begin) -> None:
        message = entry.message
        try:
            if entry.begun:
                await self._outbox.tell(message, INTERRUPTED.format(clip(message.text or text_of(message.quotes), 60)))
            else:
                await self._serve(
                    await persist(self._platform.limits, partial(self._platform.complete, message)), begin
                )
        except LeaseLost:
            raise
        except (NotAllowed, RateLimited) as error:
            await (self._outbox.tell if isinstance(error, Overloaded) else self._outbox.tell_sparingly)(
                message, str(error)
            )
        except AgentError as error:
            await self._outbox.tell(message, str(error))
        except PlatformError as error:
            self._outbox.lost(error)
            if message.room or isinstance(error, Refused):
                await self._outbox.tell(message, "I couldn't get my answer through to you. Please ask again.")
        except Exception:
            log.exception("A chat message could not be handled")
            await self._outbox.tell(message, "Something went wrong on our side.")

    async def _serve(self, message: Incoming, begin: Begin) -> None:
        sender, command = self._sender(message), command_in(message.text)
        if command == Command("unlink") and self._host.linking:
            unlinked = await self._host.linking.unlink(sender)
            return await self._outbox.tell(
                message, "Your account is unlinked." if unlinked else "No account is linked."
            )
        try:
            caller = await self._host.access.admit(sender)
        except Unlinked:
            return await self._invitations.invite(sender, message.without_words() if command else message)
        if message.attachment:
            await self._outbox.tell(message, NO_ATTACHMENTS)
        if command or not (message.has_words or message.attachment):
            return await self._outbox.tell(message, await self._obey(command or Command("help"), message, caller))
        ending = await self._answer(message, caller, begin) if message.has_words else None
        if isinstance(ending, Failed) and ending.code == Unlinked.code:
            # A question that has already written something is not asked again for them.
            await self._invitations.invite(sender, message.without_words() if ending.writes else message)
        return None

    def _sender(self, message: Incoming) -> Sender:
        allowed, name = self._platform.allowed_users, self._platform.name
        sender = Sender(name, message.user_id, message.name)
        if message.user_id in allowed:
            return replace(sender, standing="listed")
        if allowed and "*" not in allowed:
            raise NotAllowed(
                f"This assistant is private. To use it, ask whoever runs it to add your id, {message.user_id}, "
                f"to {name.upper()}_ALLOWED_USERS."
            )
        return replace(sender, standing="admitted") if allowed or message.member else sender

    async def _obey(self, command: Command, message: Incoming, caller: Caller) -> str:
        """Returns what to say, or "" where the running turn will say it."""
        if command.name in ("approve", "reject"):
            return await self.questions.decide(caller.user_id, command.question_id, command.name == "approve") or ""
        if command.name not in ("new", "stop"):
            return help_text(self._host)
        if (moved := await self._where_answered(message, caller)) is None:
            return ""
        ref = ConversationRef(caller, moved.conversation, moved.room)
        if command.name == "stop":
            return "" if await self._host.agent.stop(ref) else "Nothing of yours is running here."
        await self._host.agent.conversations.reset(ref)
        return "Started a new conversation."

    async def _answer(self, message: Incoming, caller: Caller, begin: Begin) -> Event | None:
        """Run the turn and deliver it. Returns its last event."""
        if (moved := await self._where_answered(message, caller)) is None:
            return None
        limits, aside = self._platform.limits, moved is not message
        ref = ConversationRef(caller, moved.conversation, moved.room)
        request = TurnRequest(
            caller,
            message.text,
            ref,
            approvals="live" if limits.question else "code",
            queue=True,
            attached=message.quotes,
        )
        pace = limits.room_preview_seconds if moved.room else limits.preview_seconds
        await begin()
        async with (
            self._outbox.open(moved.origin, None if aside else message) as out,
            self._host.agent.turn(request) as feed,
        ):
            if aside:
                self._notices.spawn(self._outbox.tell(message, SENT_PRIVATELY))
            presenter = Presenter(out, self.questions, caller, {self._lane(message), self._lane(moved)}, pace)
            await presenter.follow(feed, self._budget)
            if not presenter.answered:
                await out.text(NO_ANSWER)
        return feed.events[-1]

    async def _where_answered(self, message: Incoming, caller: Caller) -> Incoming | None:
        """A message that is answered privately counts as said there, where people will follow it up or stop it."""
        personal = caller.kind == "linked" and self._settings.agent_group_replies == "private"
        if not (message.room and (message.outsiders or personal)):
            return message
        to = await self._outbox.private_chat(message)
        return replace(message, chat=to.chat, thread=to.thread, room=False) if to else None
