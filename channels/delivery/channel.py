"""The base of every chat channel."""

from abc import abstractmethod
from collections.abc import Sequence

from davepi_agent.core.callers import Caller, Sender
from davepi_agent.core.channel import Channel, Check, Destination, Host
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.conversations import Rating
from davepi_agent.core.errors import NotAllowed
from davepi_agent.core.events import Event
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.schedules import Place, Post

from .dispatcher import Dispatcher
from .errors import Refused
from .incoming import Attachment, Earlier, Incoming
from .posts import sorted_failures
from .reply import Limits, Reply


class ChatChannel(Channel):
    """A subclass parses the platform's events into `receive` and `press`, and opens a `Reply` when asked."""

    # Read when it is needed, so an instance can be given others before `start`.
    limits = Limits()

    def __init__(self, host: Host, name: str, allowed_users: Sequence[str] = ()) -> None:
        """`name` is the entry point's. `allowed_users` is NAME_ALLOWED_USERS: ids, or `*`."""
        self.host, self.name, self.allowed_users = host, name, allowed_users
        # For the subclass's own background work, which is cancelled first on `stop`.
        self.tasks = Tasks()
        self._dispatcher = Dispatcher(self)

    @abstractmethod
    async def connect(self) -> None:
        """Begin to take events, and return without waiting for the platform."""

    @abstractmethod
    async def disconnect(self) -> None:
        """Let go of everything. Called after the last delivery, and also if `connect` never was."""

    @abstractmethod
    async def reply(self, to: Destination, asked: Incoming | None) -> Reply:
        """Open a reply, sending nothing yet. Works without `connect`, for scheduled posts.

        `asked` is the message being answered, or None if it is not in that chat.
        """

    async def private_chat(self, message: Incoming) -> Destination:
        """Where only the sender of a message in a room can read. Raises `Undeliverable` if there is no such place."""
        return Destination(message.user_id)

    async def has_outsiders(self, chat: str) -> bool:
        """Whether a room has people from another organisation now. Asked before a task or a watch posts there."""
        return False

    async def is_member(self, user_id: str) -> bool:
        """As `Incoming.member`, for someone whose task or watch is about to run."""
        return False

    async def complete(self, message: Incoming) -> Incoming:
        """Fill in what takes a call to the platform: `name`, `member`, `outsiders`, the names of people mentioned.

        Runs after the acknowledgement, and is retried as a `Reply` is. If it fails, the message is not answered.
        """
        return message

    async def earlier(self, message: Incoming) -> Sequence[Earlier]:
        """The messages that this one follows, oldest first, where it takes a call to get them, as for a thread.

        Those that the model has read are dropped. After a `PlatformError` the message is answered without any.
        """
        return ()

    async def download(self, file: Attachment) -> bytes:
        """Fetch one of a message's `files`. Raises a `PlatformError` whose text can be shown to the sender."""
        raise Refused("this chat passes on no files")

    async def receive(self, message: Incoming) -> None:
        """Store a message to be answered, unless it is a copy of an earlier one. Acknowledge it only afterwards.

        Raises `Unavailable` if the store is down: then do not acknowledge it, so that the platform sends it again.
        """
        await self._dispatcher.receive(message)

    async def press(self, user_id: str, question_id: str, approved: bool) -> str | None:
        """Pass on a button press. If it does not count, returns why, in plain text to show to the presser alone."""
        return await self._dispatcher.questions.decide(user_id, question_id, approved)

    async def press_undo(self, user_id: str, report_id: str, press_id: str) -> str | None:
        """As `press`, for an Undo button. `press_id` is the same for every copy of one press."""
        return await self._dispatcher.questions.undo(user_id, report_id, press_id)

    async def rate(self, user_id: str, turn_id: str, rating: Rating | None) -> str:
        """Pass on a thumb for the answer of `Reply.send_last`, or None for its removal. Show what this returns."""
        return await self._dispatcher.ratings.rate(user_id, turn_id, rating)

    async def check_audience(self) -> list[Check]:
        """For `check`, on a platform where nobody is a member: says so if all would be turned away."""
        try:
            if not (self.allowed_users or self.host.linking):
                await self.host.access.admit(Sender(self.name, "anyone"))
        except NotAllowed:
            fix = "It is empty, so everyone is refused. Start the agent and write to the bot, which tells you your id."
            return [Check(f"{self.name.upper()}_ALLOWED_USERS", False, fix)]
        return []

    async def start(self) -> None:
        await self.connect()
        self._dispatcher.open(self.tasks)

    async def pause(self) -> None:
        self._dispatcher.pause()

    async def stop(self) -> None:
        await self.tasks.close()
        await self._dispatcher.close()
        await self.disconnect()

    async def post(self, destination: Destination, caller: Caller, events: Sequence[Event]) -> None:
        await self._dispatcher.posts.post(destination, caller, events)

    async def look_up(self, user_id: str) -> Sender | None:
        with sorted_failures(self.name):
            member = not (self.allowed_users or self.host.linking) and await self.is_member(user_id)
        try:
            return self._dispatcher.sender(Incoming("", user_id, "", "", member=member))
        except NotAllowed:
            return None

    async def place_of(self, ref: ConversationRef) -> Place:
        return await self._dispatcher.posts.place_of(ref)

    async def require_reachable(self, ref: ConversationRef) -> None:
        """Raise `Postponed` where the platform lets a bot write first only at certain times."""

    async def deliver(self, ref: ConversationRef, post: Post) -> None:
        await self._dispatcher.posts.deliver(ref, post)
