"""The transcript, in a form that no provider owns."""

from dataclasses import dataclass, field
from typing import Literal, Self

from .parts import Evidence, File, Part, Text, text_of
from .storage.codec import Json, JsonObject, compact
from .visuals import Visual


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    args: JsonObject
    # Why the arguments could not be read. Such a call is answered with this text and never run.
    fault: str = ""


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    name: str
    value: Json
    is_error: bool = False

    @property
    def text(self) -> str:
        return result_text(self.value)


def result_text(value: Json) -> str:
    """A tool's result as the model reads it: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else compact(value)


@dataclass(frozen=True, slots=True)
class UserMessage:
    # Empty where the message is the agent's own note to the model.
    parts: tuple[Part, ...]
    # The date, the speaker and whatever else changes by the turn, kept out of the cached system prompt.
    note: str = ""
    role: Literal["user"] = "user"
    # The turn that it began, if that is known.
    turn_id: str = field(default="", compare=False)

    @classmethod
    def of(cls, text: str, note: str = "") -> Self:
        return cls((Text(text),), note)

    @property
    def text(self) -> str:
        return text_of(self.parts, contents=True)

    @property
    def files(self) -> list[File]:
        return [part for part in self.parts if isinstance(part, File)]

    @property
    def content(self) -> str:
        return f"[{self.note}]\n{self.text}" if self.note else self.text


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    text: str
    calls: tuple[ToolCall, ...] = ()
    # What a provider needs to replay this message exactly, such as signed thinking. It is set to None once the
    # prompt or an earlier message has changed, and may have been written by another provider.
    native: Json = None
    role: Literal["assistant"] = "assistant"
    # On the last message of an answer.
    evidence: Evidence | None = None
    # The tables and charts of a post, which has no tool results to hold them.
    shown: tuple[Visual, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolResults:
    """One result for each call of the message before it, in the same order."""

    results: tuple[ToolResult, ...]
    # What the person was shown during the step. Never sent to the model.
    shown: tuple[Part, ...] = ()
    role: Literal["tool"] = "tool"


Message = UserMessage | AssistantMessage | ToolResults


@dataclass(frozen=True, slots=True)
class DialogueLine:
    """A line of the conversation as people read it."""

    role: Literal["user", "assistant"]
    parts: tuple[Part, ...]
    turn_id: str = field(default="", compare=False)

    @classmethod
    def of(cls, role: Literal["user", "assistant"], text: str) -> Self:
        return cls(role, (Text(text),))

    @property
    def content(self) -> str:
        return text_of(self.parts)

    @property
    def visuals(self) -> list[Visual]:
        return [part for part in self.parts if isinstance(part, Visual)]

    @property
    def evidence(self) -> Evidence | None:
        return next((part for part in self.parts if isinstance(part, Evidence)), None)

    def as_message(self) -> Message:
        if self.role == "user":
            return UserMessage(self.parts, turn_id=self.turn_id)
        return AssistantMessage(self.content, evidence=self.evidence)


def dialogue(messages: list[Message]) -> list[DialogueLine]:
    """Drop the tool traffic, and join the steps of each answer in the order that they were streamed."""
    lines: list[DialogueLine] = []
    for message in messages:
        if isinstance(message, UserMessage):
            if message.parts:
                lines.append(DialogueLine("user", message.parts, message.turn_id))
            continue
        turn_id = lines[-1].turn_id if lines else ""
        earlier = lines.pop().parts if lines and lines[-1].role == "assistant" else ()
        if isinstance(message, ToolResults):
            lines.append(DialogueLine("assistant", earlier + message.shown, turn_id))
        else:
            added: tuple[Part | None, ...] = (Text(message.text) if message.text else None, message.evidence)
            lines.append(DialogueLine("assistant", (*earlier, *message.shown, *filter(None, added)), turn_id))
    return lines
