"""The few messages that are meant for the channel and not for the model."""

import re
from dataclasses import dataclass

from davepi_agent.core.channel import Host
from davepi_agent.core.writes import typed_code

# Slack keeps messages that start with a slash for itself, so the slash is optional.
_COMMAND = re.compile(r"/?(new(?: chat| conversation)?|stop|help|unlink|sources)[.!]?|/(start)", re.IGNORECASE)
# Without the slash or the colon, "feedback from Acme" is a question.
_FEEDBACK = re.compile(r"(?:/feedback\b:?|feedback:)\s*(.*)", re.IGNORECASE | re.DOTALL)
_QUESTION = re.compile(r"[?？؟](?![\w=&])|？")
STARTED_ANEW = "Started a new conversation."


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    # The code of a request for approval, or the text of feedback.
    argument: str = ""

    @property
    def urgent(self) -> bool:
        """It does not wait for the running turn."""
        return self.name not in ("new", "unlink", "sources", "feedback")


def command_in(text: str) -> Command | None:
    if feedback := _FEEDBACK.fullmatch(text.strip()):
        return Command("feedback", feedback[1])
    found = _COMMAND.fullmatch(text.strip())
    if found is None:
        return None
    return Command((found[1] or "help").lower().split()[0])


def stands_alone(text: str) -> bool:
    """Such a message is never joined to another."""
    return bool(command_in(text) or typed_code(text))


def is_bare_word(text: str) -> bool:
    return text.strip().rstrip(".!").lower() in ("new", "sources")


def asks(answer: str) -> bool:
    """After a question such as "New or existing customer?", the bare word is the reply to it."""
    return _QUESTION.search(answer) is not None


def help_text(host: Host) -> str:
    lines = [
        f"I'm {host.branding.name}. Ask me about your data in plain words.",
        *(f"• {suggestion}" for suggestion in host.branding.suggestions),
        "",
        "new chat – start a fresh conversation",
        "stop – stop the answer in progress",
        "sources – show the data behind my last answer",
        "feedback: 👍 or 👎, and a comment – share my last answer and its question with the operator",
        "help – show this",
    ]
    return "\n".join([*lines, "unlink – disconnect your dAvePi account"] if host.linking else lines)
