"""The part of a conversation that the model sees, kept inside its context window."""

from dataclasses import dataclass, field, replace

from davepi_agent.core.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
    dialogue,
)
from davepi_agent.core.parts import Evidence, Part
from davepi_agent.core.storage.codec import encode

# Fewer than usual, because JSON and ids take more tokens than prose.
BYTES_PER_TOKEN = 3
DIGEST_LEAD = "Earlier messages were shortened to save room. Fetch any data again before you rely on it."
DIGEST_LINE_LENGTH = 240
DIGEST_LENGTH = 6000


def weigh(message: Message) -> int:
    """About how many bytes the message adds to a request."""
    if isinstance(message, ToolResults):
        return sum(len(result.text.encode()) + 40 for result in message.results)
    if isinstance(message, UserMessage):
        return len(message.content.encode()) + 12 + sum(file.media_tokens for file in message.files) * BYTES_PER_TOKEN
    return len(message.text.encode()) + sum(map(len, map(encode, message.calls))) + 12


def latest_turns(messages: list[Message], target: int) -> tuple[int, int]:
    """Where the last whole turns that fit in `target` bytes begin, and their size. The very last always counts."""
    found, size = None, 0
    for position in reversed(range(len(messages))):
        size += weigh(message := messages[position])
        if found and size > target:
            return found
        if position == 0 or (isinstance(message, UserMessage) and message.parts):
            found = position, size
    return found or (0, 0)


@dataclass(slots=True)
class Transcript:
    window: list[Message] = field(default_factory=list)
    # The position of the window's first message in the whole conversation.
    start: int = 0
    # Stands in for the messages before the window.
    digest: str = ""
    # Messages before this position are replayed without their `native` form.
    native_from: int = 0
    unsaved: list[Message] = field(default_factory=list)
    size: int = field(init=False)
    # What the window's `native` forms and evidence take in memory. The model does not count them as prompt.
    native_size: int = 0

    def __post_init__(self) -> None:
        self.size = sum(map(weigh, self.window))

    @property
    def end(self) -> int:
        return self.start + len(self.window)

    def add(self, message: Message) -> None:
        if isinstance(message, ToolResults):
            # History keeps the very text that the model read, so that every later request repeats it exactly.
            message = replace(message, results=tuple(replace(each, value=each.text) for each in message.results))
        self.unsaved.append(message)
        self.load(message)

    def load(self, message: Message) -> None:
        """Take in a message that is already stored."""
        if isinstance(message, ToolResults) and message.shown:
            message = ToolResults(message.results)
        self.window.append(message := _plain(message) if self.end < self.native_from else message)
        if isinstance(message, AssistantMessage) and message.native:
            self.native_size += len(encode(message.native))
        if isinstance(message, AssistantMessage) and message.evidence:
            self.native_size += len(encode(message.evidence))
        self.size += weigh(message)

    def attach(self, evidence: Evidence) -> None:
        """Keep it with the answer that has just been added."""
        if self.unsaved and isinstance(last := self.unsaved[-1], AssistantMessage):
            self.unsaved[-1] = self.window[-1] = replace(last, evidence=evidence)
            self.native_size += len(encode(evidence))

    def for_model(self) -> list[Message]:
        return [UserMessage((), f"{DIGEST_LEAD}\n{self.digest}"), *self.window] if self.digest else self.window

    def unanswered(self) -> tuple[ToolCall, ...]:
        last = self.window[-1] if self.window else None
        return last.calls if isinstance(last, AssistantMessage) else ()

    def answer_all(self, reason: str, shown: tuple[Part, ...] = ()) -> None:
        """Providers refuse a call that has no result."""
        if calls := self.unanswered():
            self.add(ToolResults(tuple(ToolResult(call.id, call.name, reason, True) for call in calls), shown))

    def unbind(self) -> None:
        """Signed thinking is only valid after the exact text that preceded it, and that text is changing."""
        self.window = [_plain(message) for message in self.window]
        self.native_from, self.native_size = self.end, 0

    def shrink(self, target: int, digest_length: int = 0) -> bool:
        """Move the oldest whole turns into the digest until `target` bytes are left. False if none could go."""
        cut, size = latest_turns(self.window, target)
        if not cut:
            return False
        said = (
            f"{line.role}: {' '.join(line.content[:DIGEST_LINE_LENGTH].split())}"
            for line in dialogue(self.window[:cut])
        )
        self.digest = _ends(
            [*self.digest.splitlines(), *said], digest_length or min(DIGEST_LENGTH, max(target, 0) // 3)
        )
        self.window, self.start, self.size = self.window[cut:], self.start + cut, size
        self.unbind()
        return True


def _plain(message: Message) -> Message:
    return replace(message, native=None) if isinstance(message, AssistantMessage) and message.native else message


def _ends(lines: list[str], length: int) -> str:
    """The opening line, which often sets the subject, and as many of the latest as fit."""
    latest: list[str] = []
    length -= len(lines[0]) if lines else 0
    for line in reversed(lines[1:]):
        if (length := length - len(line) - 1) < 0:
            break
        latest.append(line)
    return "\n".join([*lines[:1], *reversed(latest)])
