"""What becomes of each message: a refusal, a link, a command or a turn."""

import contextlib
import logging
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Literal

from aiolimiter import AsyncLimiter

from davepi_agent.core.callers import Caller, Sender
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError, LeaseLost, NotAllowed, Overloaded, RateLimited, Unavailable, Unlinked
from davepi_agent.core.events import Done, Failed
from davepi_agent.core.parts import text_of
from davepi_agent.core.requests import ConversationRef, TurnRequest
from davepi_agent.core.settings import EnvSettings, Lowercase
from davepi_agent.core.storage.store import key
from davepi_agent.core.writes import typed_code
from davepi_agent.render.tables import clip

from .commands import STARTED_ANEW, Command, asks, command_in, help_text, is_bare_word, stands_alone
from .errors import PlatformError, Refused
from .inbox import MAX_WAITING, Begin, Inbox, InboxEntry, Revision
from .incoming import Incoming
from .invitations import Invitations
from .outbox import SENT_PRIVATELY, Outbox
from .platform import Platform
from .posts import Posts
from .presenter import Presenter
from .questions import Questions
from .ratings import Ratings, show_sources
from .reply import Limits
from .sender import persist
from .surroundings import Surroundings

log = logging.getLogger(__name__)

URGENT = "urgent "
PREVIEW_BURST = 8
CLOSE_SECONDS = 5
MOVED_SECONDS = 86_400
NO_ATTACHMENTS = "I can't open what you attached, so I can only read text that comes with it."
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
        self._settings = platform.host.read_settings(DeliverySettings)
        self._inbox = Inbox(platform.host.store, platform.name, self._handle)
        self._outbox = Outbox(platform)
        self.questions = Questions(platform, self._outbox, self.receive)
        self._invitations = Invitations(platform, self._outbox, self.receive)
        self._surroundings, self.ratings = Surroundings(platform), Ratings(platform.host, platform.name)
        self.posts = Posts(platform, self._outbox, self.questions, self._surroundings, self._answered_aside)
        self._notices = Tasks()

    def open(self, tasks: Tasks) -> None:
        tasks.spawn(self._inbox.sweep(self._platform.limits.sweep_seconds))
        tasks.spawn(self.questions.sweep(self._platform.limits.sweep_seconds, self._notices))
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
        if message.edited and await self._took_edit(message):
            return
        command, lane = await self._command(message), self._lane(message)
        lane = URGENT + lane if command and command.urgent else lane
        ahead = await self._inbox.add(lane, message)
        if ahead == MAX_WAITING:
            self._notices.spawn(self._outbox.tell_sparingly(message, TOO_MANY))
        elif ahead and await self.questions.holding_up(lane):
            self._notices.spawn(self._outbox.tell_sparingly(message, HELD_UP))

    @cached_property
    def _budget(self) -> AsyncLimiter:
        per_second = self._platform.limits.previews_per_minute / 60
        burst = max(PREVIEW_BURST, per_second)
        return AsyncLimiter(burst, burst / per_second)

    async def _command(self, message: Incoming) -> Command | None:
        """A typed decision on a card that was posted here must get past the turn that waits for it."""
        typed = typed_code(message.text)
        if typed and typed[0] != "undo" and await self.questions.was_asked(typed[1]):
            return Command(*typed)
        return command_in(message.text)

    def _lane(self, message: Incoming) -> str:
        # People with rights of their own have conversations of their own, in a room too.
        return f"{message.conversation} {message.user_id}" if self._host.linking else message.conversation

    async def _took_edit(self, message: Incoming) -> bool:
        """False if the edit is the first that we see of the message, as when it adds the mention."""
        if stands_alone(message.text):
            return True
        amended = await self._inbox.amend(message)
        if amended is False:
            with contextlib.suppress(NotAllowed):
                self.sender(message)
                await self._surroundings.edited(message)
        return amended is not None

    async def _completed(self, message: Incoming) -> Incoming:
        return await persist(self._platform.limits, partial(self._platform.complete, message))

    async def _handle(self, entry: InboxEntry, begin: Begin) -> None:
        async def gathered(limits: Limits, before: Revision) -> Incoming:
            joined = await begin(limits, before)
            return completed if joined == message else await self._completed(joined)

        message = entry.message
        try:
            if entry.begun and not await self._is_unchanged(entry.before):
                about = message.text or text_of(message.quotes) or ", ".join(file.name for file in message.files)
                await self._outbox.tell(message, INTERRUPTED.format(clip(about, 60)))
            else:
                await self._serve(completed := await self._completed(message), gathered)
        except LeaseLost:
            raise
        except (NotAllowed, RateLimited) as error:
            await (self._outbox.tell if isinstance(error, Overloaded) else self._outbox.tell_sparingly)(
                message, str(error)
            )
        except AgentError as error:
            # It stays in the inbox, for when Redis is back or for a replica that is not stopping.
            if isinstance(error, Unavailable) and self._host.store.shared:
                raise
            await self._outbox.tell(message, str(error))
        except PlatformError as error:
            self._outbox.lost(error)
            if message.room or isinstance(error, Refused):
                await self._outbox.tell(message, "I couldn't get my answer through to you. Please ask again.")
        except Exception:
            log.exception("A chat message could not be handled")
            await self._outbox.tell(message, "Something went wrong on our side.")

    async def _is_unchanged(self, before: Revision | None) -> bool:
        conversations = self._host.agent.conversations
        return before is not None and await conversations.revision(before.conversation, settled=True) == before.value

    async def _serve(self, message: Incoming, begin: Begin) -> None:
        sender, command = self.sender(message), await self._command(message)
        if command == Command("unlink") and self._host.linking:
            unlinked = await self._host.linking.unlink(sender)
            return await self._outbox.tell(
                message, "Your account is unlinked." if unlinked else "No account is linked."
            )
        try:
            caller = await self._host.access.admit(sender)
        except Unlinked:
            return await self._invitations.invite(sender, message.without_words() if command else message)
        if is_bare_word(message.text) and await self._was_asked(message, caller):
            command = None
        if command or not (message.has_words or message.attachment):
            return await self._outbox.tell(message, await self._obey(command or Command("help"), message, caller))
        if not message.has_words:
            return await self._outbox.tell(message, NO_ATTACHMENTS)
        return await self._answer(message, sender, caller, begin)

    def sender(self, message: Incoming) -> Sender:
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
            return await self.questions.decide(caller.user_id, command.argument, command.name == "approve") or ""
        if command.name in ("sources", "feedback"):
            return await self._look_back(command, message, caller)
        if command.name not in ("new", "stop"):
            return help_text(self._host)
        agent, ref = self._host.agent, self._conversation(message, caller)
        if command.name == "new":
            await agent.conversations.reset(ref)
            return STARTED_ANEW
        # An answer to a question from a room may be appearing in this private chat.
        moved = None if message.room else await self._host.store.get(self._moved_key(message))
        stopped = await agent.stop(ref) or (moved and await agent.stop(ConversationRef(caller, moved.decode())))
        return "" if stopped else "Nothing of yours is running here."

    async def _look_back(self, command: Command, message: Incoming, caller: Caller) -> str:
        said = await self._surroundings.dialogue(self._conversation(message, caller))
        if command.name == "feedback":
            return await self.ratings.typed(caller, said, command.argument)
        aside = self._answered_aside(message, caller)
        if (to := await self._outbox.private_chat(message) if aside else message.origin) is None:
            return ""
        async with self._outbox.open(to, None if aside else message) as out:
            await show_sources(out, caller, said)
        return SENT_PRIVATELY * aside

    async def _was_asked(self, message: Incoming, caller: Caller) -> bool:
        said = await self._surroundings.dialogue(self._conversation(message, caller))
        return any(line.role == "assistant" and asks(line.content) for line in said[-1:])

    async def _answer(self, message: Incoming, sender: Sender, caller: Caller, begin: Begin) -> None:
        """Run the turn and deliver it."""
        aside = self._answered_aside(message, caller)
        if (to := await self._outbox.private_chat(message) if aside else message.origin) is None:
            return
        limits, ref = (
            self._platform.limits,
            replace(self._conversation(message, caller), chat=to.chat, thread=to.thread),
        )
        pace = limits.room_preview_seconds if message.room and not aside else limits.preview_seconds
        asked = replace(message, chat=to.chat, thread=to.thread, room=False, outsiders=False) if aside else message
        async with self._outbox.open(to, None if aside else message) as out:
            presenter = Presenter(out, self.questions, caller, {self._lane(message)}, pace, asked)
            await presenter.react()
            message = await begin(limits, Revision(ref, await self._host.agent.conversations.revision(ref)))
            around = await self._surroundings.of(message, ref)
            await out.text("\n".join(filter(None, (NO_ATTACHMENTS * message.attachment, around.notice))))
            request = TurnRequest(
                caller,
                message.text,
                ref,
                approvals="live" if limits.question else "code",
                queue=True,
                attached=around.quotes,
                files=around.files,
            )
            if aside:
                await self._host.store.put(self._moved_key(message), ref.id.encode(), MOVED_SECONDS)
                self._notices.spawn(self._outbox.tell(message, SENT_PRIVATELY))
            async with self._host.agent.turn(request) as feed:
                await self.ratings.note(feed.turn_id, ref)
                await presenter.follow(feed, self._budget)
            if not presenter.answered:
                await out.text(NO_ANSWER)
        ending = feed.events[-1]
        if aside and isinstance(ending, Done):
            # People follow an answer up where they read it.
            exchange = [line for line in (await self._surroundings.dialogue(ref))[-2:] if line.parts]
            await self._host.agent.conversations.add(ConversationRef(caller, to.chat), exchange)
        if isinstance(ending, Failed) and ending.code == Unlinked.code:
            # A question that has already written something is not asked again for them.
            await self._invitations.invite(sender, message.without_words() if ending.writes else message)

    def _answered_aside(self, message: Incoming, caller: Caller) -> bool:
        """Whether a message in a room is answered in its sender's private chat."""
        personal = caller.kind == "linked" and self._settings.agent_group_replies == "private"
        return message.room and (message.outsiders or personal)

    def _conversation(self, message: Incoming, caller: Caller) -> ConversationRef:
        """What is answered privately is not shared with the rest of the room."""
        return ConversationRef(caller, message.conversation, message.room and not self._answered_aside(message, caller))

    def _moved_key(self, message: Incoming) -> str:
        return key("moved", self._platform.name, message.user_id)
